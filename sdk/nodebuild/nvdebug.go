package nodebuild

import (
	"fmt"
	"slices"

	"github.com/gpuagent/gpuagent/sdk/machine"
)

// Nvdebug adds the nvdebug module's /proc/gpuN for a GPU that has a context open.
// gpcOf gives each TPC's GPC. One more GPC, the first on the die, is fused off.
func Nvdebug(tree *machine.Tree, n int, gpcOf []int) {
	const tpcsPerGPC = 12
	write := func(name string, value uint32) {
		tree.Write(fmt.Sprintf("/proc/gpu%d/%s", n, name), fmt.Sprintf("%#x\n", value))
	}
	sizes, words := make([]int, slices.Max(gpcOf)+1), make([]uint32, 24)
	for tpc, gpc := range gpcOf {
		words[tpc/4] |= uint32(gpc<<4|sizes[gpc]) << (8 * (tpc % 4))
		sizes[gpc]++
	}
	write("num_gpcs", uint32(len(sizes)+1))
	write("num_tpc_per_gpc", tpcsPerGPC)
	write("gpc_mask", 1)
	for gpc, size := range sizes {
		write(fmt.Sprintf("gpc%d_tpc_mask", gpc+1), ^uint32(0)<<size)
	}
	for i, word := range words {
		write(fmt.Sprint("CWD_GPC_TPC_ID", i), word)
	}
}

// RoundRobin deals so many TPCs to so many GPCs in turn, as an A100 does.
func RoundRobin(tpcs, gpcs int) []int {
	gpcOf := make([]int, tpcs)
	for tpc := range gpcOf {
		gpcOf[tpc] = tpc % gpcs
	}
	return gpcOf
}
