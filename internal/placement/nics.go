package placement

import (
	"cmp"
	"slices"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/pci"
)

// nicChooser pairs every GPU of the node with a NIC, whatever the job, so that
// jobs that share a node spread over its NICs too.
type nicChooser struct {
	nics []core.NIC
	// ofGPU holds indexes into nics, or -1.
	ofGPU []int
}

// newNICChooser passes over a NIC that is down, unless it is wired beside a GPU
// and is only to be named: mustWork says that programs will be held to it.
func newNICChooser(node *core.Node, mustWork bool) nicChooser {
	nics := slices.DeleteFunc(slices.Clone(node.NICs), func(n core.NIC) bool {
		return n.Name == n.PCI || n.Down && (mustWork || !besideGPU(node, n))
	})
	// Ethernet serves only where there is no faster fabric.
	if slices.ContainsFunc(nics, func(n core.NIC) bool { return n.Kind != core.NICEthernet }) {
		nics = slices.DeleteFunc(nics, func(n core.NIC) bool { return n.Kind == core.NICEthernet })
	}
	c := nicChooser{nics: nics, ofGPU: slices.Repeat([]int{-1}, len(node.GPUs))}
	load := make([]int, len(nics))
	for g, gpu := range node.GPUs {
		from := node.Device(gpu.PCI)
		if from == nil || len(nics) == 0 {
			continue
		}
		// Among NICs on other NUMA nodes, the firmware's distance counts before the hops.
		cost := func(n int) []int {
			numa := 0
			if from.NUMA != nil && nics[n].NUMA != nil {
				numa = node.Distance(*from.NUMA, *nics[n].NUMA)
			}
			hops := pci.Distance(*from, *node.Device(nics[n].PCI))
			return []int{hops / pci.CrossRootPort, numa, hops, load[n]}
		}
		c.ofGPU[g] = slices.MinFunc(core.IDRange(0, len(nics)-1).Slice(), func(a, b int) int {
			return cmp.Or(slices.Compare(cost(a), cost(b)), cmp.Compare(a, b))
		})
		load[c.ofGPU[g]]++
	}
	return c
}

func besideGPU(node *core.Node, nic core.NIC) bool {
	return slices.ContainsFunc(node.GPUs, func(gpu core.GPU) bool {
		device := node.Device(gpu.PCI)
		return device != nil && pci.CommonBridges(*device, *node.Device(nic.PCI)) > 0
	})
}

// choose returns the NICs of a rank's GPUs. A rank without any takes its turn on those near its CPUs.
func (c nicChooser) choose(rank int, devices []core.Device, cpus core.IDSet) []core.NIC {
	var chosen core.IDSet
	for _, d := range devices {
		if d.GPU != core.UnknownGPU && c.ofGPU[d.GPU] >= 0 {
			chosen = chosen.Union(core.IDs(c.ofGPU[d.GPU]))
		}
	}
	var nics []core.NIC
	for n := range chosen.All() {
		nics = append(nics, c.nics[n])
	}
	if len(nics) > 0 || len(c.nics) == 0 {
		return nics
	}
	near := slices.DeleteFunc(slices.Clone(c.nics), func(n core.NIC) bool { return !n.CPUs.Overlaps(cpus) })
	if len(near) == 0 {
		near = c.nics
	}
	return []core.NIC{near[rank%len(near)]}
}
