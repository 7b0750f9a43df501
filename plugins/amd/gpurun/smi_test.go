package gpurun_test

import (
	"bytes"
	"context"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/plugins/amd"
	"github.com/gpuagent/gpuagent/plugins/amd/smi"
	"github.com/gpuagent/gpuagent/sdk/plugintest"
)

const rocmSMI = "rocm-smi --showtoponuma --showbus"

// withRocmSMI returns a captured node, and what the real rocm-smi printed of it.
func withRocmSMI(t *testing.T, name string) (*plugintest.Host, string) {
	t.Helper()
	host := plugintest.NewHost(t, plugintest.Archive(t, plugintest.Shared(t, "data/amd/sysfs", name+".tar.gz")), amd.Plugin{})
	printed, err := os.ReadFile(plugintest.Shared(t, "data/amd/tool-output/rocm-smi-7.0.2."+name+".txt"))
	if err != nil {
		t.Fatal(err)
	}
	host.Live, host.Helpers = true, map[string]core.Output{rocmSMI: {Stdout: printed, Status: 2}}
	return host, string(printed)
}

func runWithSMI(t *testing.T, host *plugintest.Host, args ...string) (out core.Outcome, stdout, stderr string) {
	t.Helper()
	var o, e bytes.Buffer
	out, err := amd.Plugin{}.Run(t.Context(), host, core.Invocation{Name: "gpurun", Args: args, Stdout: &o, Stderr: &e})
	if err != nil {
		t.Fatal(err)
	}
	return out, o.String(), e.String()
}

func TestRocmSMIsNumbersBecomeTheRuntimes(t *testing.T) {
	host, printed := withRocmSMI(t, "mi210-8gpu-with-drm")
	listed, err := smi.ParseRocmSMI(strings.ReplaceAll(printed, "\n", "\r\n"))
	var got []int
	for _, gpu := range listed {
		got = append(got, gpu.Position(host.Topology.GPUs))
	}
	if want := []int{2, 3, 1, 0, 6, 7, 5, 4}; !slices.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
	for _, name := range []string{"mi210-8gpu-with-drm", "mi308x-cpx-with-drm"} {
		host, _ := withRocmSMI(t, name)
		_, want, _ := runWithSMI(t, host, "-topo")
		if _, got, warnings := runWithSMI(t, host, "-topo", "-rocmsmi"); got != want || warnings != "" {
			t.Errorf("%s: got\n%s%swant\n%s", name, got, warnings, want)
		}
	}
}

func TestTheToolsAnswerDecidesTheBinding(t *testing.T) {
	host, printed := withRocmSMI(t, "mi210-8gpu-with-drm")
	moved := strings.Replace(printed, "GPU[0]\t\t: (Topology) Numa Affinity: 0", "GPU[0]\t\t: (Topology) Numa Affinity: 1", 1)
	host.Helpers[rocmSMI] = core.Output{Stdout: []byte(moved)}
	host.OnPlace = func(_ context.Context, opts core.LaunchOptions) (core.Plan, error) {
		return core.Plan{LocalSize: 4, Ranks: []core.Assignment{{Rank: 1, GPUs: []int{1 + opts.Bias}}}}, nil
	}
	if out, _, _ := runWithSMI(t, host, "-rocmsmi", "true"); !slices.Equal(out.Launch.Options.NUMA, []int{0, 0, 1, 0}) {
		t.Errorf("rocm-smi's GPU 0 is the runtime's 2, but the ranks' nodes are %v", out.Launch.Options.NUMA)
	}
}

func TestAToolThatFailsLeavesSysfsAndSaysSo(t *testing.T) {
	host, printed := withRocmSMI(t, "mi210-8gpu-with-drm")
	_, sysfs, _ := runWithSMI(t, host, "-topo")
	for want, helpers := range map[string]map[string]core.Output{
		"-rocmsmi: rocm-smi is not installed":     nil,
		"-rocmsmi: Driver not initialized":        {rocmSMI: {Stderr: []byte("Driver not initialized\n"), Status: 1}},
		"-rocmsmi: it does not list partition 0":  {rocmSMI: {Stdout: []byte(strings.Replace(printed, "0000:E3", "0000:E4", 1))}},
		"-amdsmi: libamd_smi.so is version 27":    {"gpuagent amdsmi --json": {Stderr: []byte("gpuagent: libamd_smi.so is version 27\n"), Status: 1}},
		"-amdsmi: read the amdsmi drop's answer:": {"gpuagent amdsmi --json": {Stdout: []byte("{")}},
	} {
		host.Helpers = helpers
		_, got, warnings := runWithSMI(t, host, "-topo", strings.Split(want, ":")[0])
		if got != sysfs || !strings.Contains(warnings, want) || !strings.Contains(warnings, "comes from sysfs") {
			t.Errorf("want %q, got %q", want, warnings)
		}
	}
}

func FuzzParseRocmSMI(f *testing.F) {
	f.Add("GPU[0]\t\t: PCI Bus: 0000:0A:00.1\nGPU[0]\t\t: (Topology) Numa Affinity: -1\nGPU[999999]: x")
	f.Fuzz(func(t *testing.T, text string) {
		gpus, _ := smi.ParseRocmSMI(text)
		for i, gpu := range gpus {
			if gpu.Index != i || gpu.PCI == "" || gpu.NUMA() != nil && *gpu.NUMA() < 0 {
				t.Fatalf("got %+v", gpu)
			}
		}
	})
}
