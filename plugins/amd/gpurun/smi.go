package gpurun

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/plugins/amd/smi"
)

// home is a GPU's NUMA node as the original tells it: by KFD's links, and by its PCI
// device. Either is -1 if it is not known.
type home struct{ node, affinity int }

func numaOf(gpu core.GPU) int { return *cmp.Or(gpu.NUMA, new(-1)) }

func homesOf(gpus []core.GPU) []home {
	homes := make([]home, len(gpus))
	for i, gpu := range gpus {
		homes[i] = home{numaOf(gpu), numaOf(gpu)}
	}
	return homes
}

// askSMI returns the home of each of gpus according to a tool, which numbers them in
// another order. With no tool it is that of discovery.
func askSMI(ctx context.Context, host core.Host, env core.Env, tool string, gpus []core.GPU) (homes []home, err error) {
	var listed []smi.GPU
	switch tool {
	case "":
		return homesOf(gpus), nil
	case "amdsmi":
		listed, err = smi.FromLibrary(ctx, host)
	default:
		listed, err = smi.FromRocmSMI(ctx, host, env)
	}
	if err != nil {
		return nil, err
	}
	for i, gpu := range gpus {
		at := slices.IndexFunc(listed, func(g smi.GPU) bool { return g.Position(gpus) == i })
		if at < 0 {
			return nil, fmt.Errorf("it does not list partition %d of %s", gpu.Partition, gpu.PCI)
		}
		// Only a card's first partition has a PCI device, and so an affinity.
		first := slices.IndexFunc(listed, func(g smi.GPU) bool { return g.Alone("").PCI == listed[at].Alone("").PCI })
		affinity := cmp.Or(listed[at].NUMAAffinity, listed[first].NUMAAffinity, listed[at].NUMANode, new(numaOf(gpu)))
		homes = append(homes, home{*cmp.Or(listed[at].NUMANode, affinity), *affinity})
	}
	return homes, nil
}

// disagree reports whether homes would place any rank otherwise than discovery does.
func disagree(homes []home, gpus []core.GPU) bool {
	return !slices.ContainsFunc(homes, func(h home) bool { return h.affinity < 0 }) &&
		!slices.EqualFunc(homes, gpus, func(h home, gpu core.GPU) bool { return h.affinity == numaOf(gpu) })
}

// numaByRank returns the home of every local rank's GPU, since ranks divide a node's
// cores among them. GPUs are dealt in turn, so another rank's is ours at another bias.
func numaByRank(ctx context.Context, host core.CommandHost, opts core.LaunchOptions, plan core.Plan, firstGPU int, homes []home,
) ([]int, error) {
	own := plan.Ranks[0].Rank
	nodes := make([]int, max(plan.LocalSize, own+1))
	for rank := range nodes {
		shifted := opts
		shifted.Bias += (rank - own) * max(1, opts.GPUsPerRank)
		other, err := host.Place(ctx, shifted)
		if err != nil {
			return nil, err
		}
		nodes[rank] = homes[other.Ranks[0].GPUs[0]-firstGPU].affinity
	}
	return nodes, nil
}
