package pci

import "github.com/gpuagent/gpuagent/core"

// What leaving a root port costs, on the scale of nvidia_fs's peer_distance.
const (
	CrossRootPort = 127
	CrossNUMA     = 2 * CrossRootPort
)

// CommonBridges counts the bridges that lie above both devices.
func CommonBridges(a, b core.PCIDevice) int {
	n := 0
	for n < len(a.Bridges) && n < len(b.Bridges) && a.Bridges[n] == b.Bridges[n] {
		n++
	}
	return n
}

// Distance counts the hops between two devices as nvidia_fs does: 3 under one
// switch, about 130 within a NUMA node, about 257 across nodes.
func Distance(a, b core.PCIDevice) int {
	common := CommonBridges(a, b)
	hops := len(a.Bridges) + len(b.Bridges) - 2*common + 1
	switch {
	case common > 0:
		return hops
	case a.NUMA == nil && b.NUMA == nil, a.NUMA != nil && b.NUMA != nil && *a.NUMA == *b.NUMA:
		return CrossRootPort + hops
	default:
		return CrossNUMA + hops
	}
}
