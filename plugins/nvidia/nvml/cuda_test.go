//go:build linux && cgo

package nvml

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/plugins/nvidia"
	"github.com/gpuagent/gpuagent/plugins/nvidia/smctrl"
	"github.com/gpuagent/gpuagent/plugins/nvidia/tpc"
	"github.com/gpuagent/gpuagent/sdk/machine"
	"github.com/gpuagent/gpuagent/sdk/nodebuild"
	"github.com/gpuagent/gpuagent/sdk/plugintest"
)

func TestAnIdleGPUsMapIsReadUnderAContext(t *testing.T) {
	const addr = "0000:23:00.0"
	tree := nodebuild.Build(nodebuild.Spec{NUMA: nodebuild.Nodes(1, 1, 2, 8), GPUs: []nodebuild.GPU{
		{Slot: nodebuild.BehindSwitch(0x10, 0, 0), Model: nodebuild.A100()},
		{Slot: nodebuild.BehindSwitch(0x20, 0, 0), Model: nodebuild.A100()},
	}})
	nodebuild.Nvdebug(tree, 1, nodebuild.RoundRobin(54, 7))
	const register = "/proc/gpu1/CWD_GPC_TPC_ID0"
	active, _ := tree.ReadFile(t.Context(), register)
	tree.Write("/active", string(active))
	tree.Write(register, "0xbadf1201\n")
	dir := t.TempDir()
	if err := tree.Save(dir); err != nil {
		t.Fatal(err)
	}
	folder, err := machine.OpenFolder(dir, core.Origin{})
	if err != nil {
		t.Fatal(err)
	}
	defer folder.Close()
	host := plugintest.NewHost(t, folder, nvidia.Plugin{})
	host.Live = true
	library := plugintest.Compile(t, t.TempDir()+"/libcuda.so.1", "-shared", "-fPIC", "../testdata/libcuda.c",
		fmt.Sprintf("-DDEVICE=%q", addr), fmt.Sprintf("-DIDLE=%q", dir+register), fmt.Sprintf("-DACTIVE=%q", dir+"/active"))
	run := func(addr string) (string, error) {
		var out strings.Builder
		_, err := new(Plugin).Run(t.Context(), host, core.Invocation{
			Args: []string{"gpc-map", addr}, Settings: fmt.Appendf(nil, `{"cuda_library":%q}`, library), Stdout: &out,
		})
		return out.String(), err
	}
	answer, err := run(addr)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := run("0000:13:00.0"); err == nil || !strings.Contains(err.Error(), "cuDeviceGetByPCIBusId gave CUDA error 101") {
		t.Errorf("another GPU: %v", err)
	}

	// The context is closed again, so nvtaskset's own reading fails, and it turns to the drop.
	var settings tpc.Settings
	gpu := settings.Describe(host.Topology.GPUs[1])
	if _, err := settings.GPCMap(t.Context(), host, gpu); !errors.Is(err, smctrl.ErrIdle) {
		t.Errorf("without the drop: %v", err)
	}
	host.Helpers = map[string]core.Output{"gpuagent nvml gpc-map " + addr: {Stdout: []byte(answer)}}
	if gpcs, err := settings.GPCMap(t.Context(), host, gpu); err != nil || gpcs[0].String() != "0,7,14,21,28,35,42,49" {
		t.Errorf("with the drop: %v, %v", gpcs, err)
	}
}
