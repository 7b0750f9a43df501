package plugintest

import (
	"context"
	"fmt"
	"io/fs"
	"strings"
	"testing"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/machine"
	"github.com/gpuagent/gpuagent/sdk/pci"
)

// Host is a [core.CommandHost] for tests. Its fields may be changed before use.
type Host struct {
	core.Machine
	// Topology is what Node returns.
	Topology *core.Node
	// Live makes the machine claim to be the real one. A helper that is not in
	// Helpers is then "not installed".
	Live bool
	// Helpers gives the output of helper programs, by their words joined with blanks.
	Helpers map[string]core.Output
	// FileSystems gives the answers of StatFS, by path.
	FileSystems map[string]core.FSInfo
	// GPUReadings is what Readings returns.
	GPUReadings core.Readings
	// OnSpawn and OnPlace answer those calls, which otherwise fail.
	OnSpawn func(context.Context, core.Program) (int, error)
	OnPlace func(context.Context, core.LaunchOptions) (core.Plan, error)
}

// NewTree returns an empty machine for a test to fill.
func NewTree() *machine.Tree {
	return machine.NewTree(core.Origin{Kind: core.OriginSnapshot, Name: "test"})
}

// NewHost returns a Host on m. Its node holds m's PCI devices and the GPUs that
// the vendors find there, but no CPUs, NICs or drives.
func NewHost(t testing.TB, m core.Machine, vendors ...core.Vendor) *Host {
	t.Helper()
	devices, err := pci.Scan(t.Context(), m, pci.Matters)
	if err != nil {
		t.Fatal(err)
	}
	node := &core.Node{Origin: m.Origin(), PCI: devices}
	host := &Host{Machine: m, Topology: node}
	for _, vendor := range vendors {
		found, err := vendor.Discover(t.Context(), host, core.DiscoverRequest{PCI: devices})
		if err != nil {
			t.Fatal(err)
		}
		for _, gpu := range found.GPUs {
			gpu.Index = len(node.GPUs)
			if device := node.Device(gpu.PCI); device != nil && device.NUMA != nil {
				gpu.Locality = device.Locality
			}
			node.GPUs = append(node.GPUs, gpu)
		}
		node.Unusable = append(node.Unusable, found.Unusable...)
	}
	return host
}

// Origin implements [core.Host].
func (h *Host) Origin() core.Origin {
	if h.Live {
		return core.Origin{Kind: core.OriginLive}
	}
	return h.Machine.Origin()
}

// Node implements [core.Host].
func (h *Host) Node(context.Context) (*core.Node, error) { return h.Topology, nil }

// Output implements [core.Host].
func (h *Host) Output(ctx context.Context, argv ...string) (core.Output, error) {
	line := strings.Join(argv, " ")
	if out, ok := h.Helpers[line]; ok {
		return out, nil
	}
	if h.Live {
		return core.Output{}, &fs.PathError{Op: "run", Path: line, Err: fs.ErrNotExist}
	}
	return h.Machine.Output(ctx, argv...)
}

// StatFS implements [core.Files].
func (h *Host) StatFS(ctx context.Context, path string) (core.FSInfo, error) {
	if info, ok := h.FileSystems[path]; ok {
		return info, nil
	}
	return h.Machine.StatFS(ctx, path)
}

// Readings implements [core.CommandHost].
func (h *Host) Readings(context.Context) (core.Readings, error) { return h.GPUReadings, nil }

// Spawn implements [core.CommandHost].
func (h *Host) Spawn(ctx context.Context, p core.Program) (int, error) {
	if h.OnSpawn == nil {
		return 0, fmt.Errorf("spawn %q: the test set no OnSpawn", p.Argv)
	}
	return h.OnSpawn(ctx, p)
}

// Place implements [core.CommandHost].
func (h *Host) Place(ctx context.Context, opts core.LaunchOptions) (core.Plan, error) {
	if h.OnPlace == nil {
		return core.Plan{}, fmt.Errorf("place %+v: the test set no OnPlace", opts)
	}
	return h.OnPlace(ctx, opts)
}
