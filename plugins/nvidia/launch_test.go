package nvidia

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/machine"
	"github.com/gpuagent/gpuagent/sdk/nodebuild"
	"github.com/gpuagent/gpuagent/sdk/plugintest"
)

// minorsReversed has GPUs whose device minors run against their PCI order.
func minorsReversed(models ...nodebuild.Model) *machine.Tree {
	spec := nodebuild.Spec{NUMA: nodebuild.Nodes(1, 1, 4, 16)}
	for i, model := range models {
		spec.GPUs = append(spec.GPUs, nodebuild.GPU{Slot: nodebuild.BehindSwitch(uint64(0x80-0x10*i), 0, 0), Model: model})
	}
	return nodebuild.Build(spec)
}

func TestAContainerSeesOnlyItsGPUsInPCIOrder(t *testing.T) {
	tree := minorsReversed(nodebuild.H100(), nodebuild.H100(), nodebuild.H100())
	tree.Remove("/dev/nvidia1")
	node := plugintest.NewHost(t, tree, Plugin{}).Topology
	if len(node.GPUs) != 2 || node.GPUs[0].DeviceFile != "/dev/nvidia2" || node.GPUs[1].DeviceFile != "/dev/nvidia0" || !node.Unusable[0].Withheld {
		t.Errorf("got %+v and %+v", node.GPUs, node.Unusable)
	}
}

func TestPoolTracesWhatItCan(t *testing.T) {
	alike := plugintest.NewHost(t, minorsReversed(nodebuild.H100(), nodebuild.H100()), Plugin{})
	mixed := plugintest.NewHost(t, minorsReversed(nodebuild.H100(), nodebuild.A100()), Plugin{})
	for _, c := range []struct {
		host       core.Host
		list, more string
		want       string
	}{
		{alike, "1,0", "", "[{1 } {0 }] 0"},
		{alike, "0,-1,1", "", "[{0 }] 0"},
		{alike, "1,7,0", "", "[{1 }] 1"},
		{alike, "", "", "[] 0"},
		{alike, "GPU-e0000000", "", "[{1 }] 0"},
		{alike, "GPU-e", "", "[] 1"},
		{alike, "MIG-GPU-e0000001/1/0,MIG-abc", "", "[{0 MIG-GPU-e0000001/1/0} {-1 MIG-abc}] 0"},
		{mixed, "1", "", "[{-1 1}] 1"},
		{mixed, "1", deviceOrder + "=" + pciOrder, "[{1 }] 0"},
	} {
		env := core.ParseEnv(append(strings.Fields(c.more), cudaVisible+"="+c.list))
		pool, err := Plugin{}.Pool(t.Context(), c.host, core.PoolRequest{Env: env})
		if got := fmt.Sprint(pool.Devices, len(pool.Warnings)); err != nil || got != c.want {
			t.Errorf("%v: got %s and error %v, want %s", env, got, err, c.want)
		}
	}
}

func FuzzVisibleDevices(f *testing.F) {
	f.Add("1,GPU-a,MIG-GPU-b/1/0,-1")
	gpus := []core.GPU{{UUID: "GPU-a1"}, {Index: 1, UUID: "GPU-b2", DeviceID: 1}}
	f.Fuzz(func(t *testing.T, list string) {
		for _, order := range []string{"", pciOrder} {
			devices := poolOf(gpus, core.Env{cudaVisible: list, deviceOrder: order}).Devices
			for i, d := range devices {
				if d.GPU >= len(gpus) || slices.Index(devices, d) != i {
					t.Errorf("%q gives %+v", list, devices)
				}
			}
		}
	})
}
