package placement

import (
	"cmp"
	"slices"

	"github.com/gpuagent/gpuagent/core"
)

// memoryFor returns the allowed node nearest to each NUMA node of cpus, and how to use them.
func memoryFor(p *pool, job Job, policy core.MemoryPolicy, cpus core.IDSet, keepsAll bool) (core.IDSet, core.MemoryPolicy) {
	var allowed []int
	for _, n := range p.node.NUMA {
		if n.Allowed && job.Mems.Has(n.ID) {
			allowed = append(allowed, n.ID)
		}
	}
	policy = cmp.Or(policy, core.MemoryPreferred)
	if len(allowed) == 0 || policy == core.MemoryNone || keepsAll && policy == core.MemoryPreferred {
		return core.IDs(allowed...), core.MemoryNone
	}
	var nearest core.IDSet
	for _, z := range p.zones {
		if z.cpus.Overlaps(cpus) {
			id := slices.MinFunc(allowed, func(a, b int) int {
				return cmp.Compare(p.node.Distance(z.numa, a), p.node.Distance(z.numa, b))
			})
			nearest = nearest.Union(core.IDs(id))
		}
	}
	if policy == core.MemoryInterleave || nearest.IsZero() {
		nearest = core.IDs(allowed...)
	}
	// Every other policy falls back to any node, and so could leave the pool.
	if job.StrictMems {
		policy = core.MemoryBind
	}
	return nearest, policy
}
