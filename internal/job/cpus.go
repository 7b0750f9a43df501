package job

import (
	"context"
	"fmt"
	"slices"

	"github.com/gpuagent/gpuagent/core"
)

// CPUs is the job's pool of CPUs on this node. A launcher has usually bound
// each rank already, so the rank's own affinity is only a part of it.
type CPUs struct {
	Pool core.IDSet
	// Undivided says that Pool is the rank's own affinity, because the job's
	// could not be found. It must not be divided again.
	Undivided bool
	// masks are those of srun's tasks, if it bound them.
	masks []core.IDSet
}

// FindCPUs returns the pool. On another machine's data it reads no affinity.
func FindCPUs(ctx context.Context, host core.Host, node *core.Node, env core.Env, rank Rank) (CPUs, error) {
	self, found := process{cpus: node.CPUs}, CPUs{}
	live := host.Origin().Live()
	if live {
		var err error
		if self, err = readProcess(ctx, host, "self"); err != nil {
			return found, fmt.Errorf("read own affinity: %w", err)
		}
	}
	found.Pool = self.cpus
	launcher := rank.Launcher
	if live && launcher != "" && launcher != Srun {
		switch ancestor, ok := findLauncher(ctx, host, self, rank.marker); {
		case !ok:
			found.Undivided = true
		case ancestor.name == stepDaemon:
			launcher = Srun
		default:
			found.Pool = ancestor.cpus
		}
	}

	var err error
	switch {
	case launcher == Srun:
		if found.masks, err = taskMasks(env, node); len(found.masks) > 0 {
			found.Pool = core.IDSet{}
		}
		for _, mask := range found.masks {
			found.Pool = found.Pool.Union(mask)
		}
	case launcher == OpenMPI && !found.Undivided:
		found.Pool, err = narrowByOpenMPI(found.Pool, env, node)
	}
	found.Pool = found.Pool.Intersect(node.CPUs)
	return found, err
}

// Peers serves tasks whose GPUs srun chose, and who cannot know each other's.
// They keep srun's pairing of CPUs with GPUs: the result is the rank's own mask,
// and its place among the tasks that have the same. Masks that overlap in any
// other way are pooled.
func (c CPUs) Peers(rank Rank) (cpus core.IDSet, among Rank) {
	if len(c.masks) == 0 || rank.Size == 0 {
		return c.Pool, rank
	}
	maskOf := func(task int) core.IDSet { return c.masks[task%len(c.masks)] }
	for _, a := range c.masks {
		if slices.ContainsFunc(c.masks, func(b core.IDSet) bool { return a.Overlaps(b) && !a.Equal(b) }) {
			return c.Pool, rank
		}
	}
	own := maskOf(rank.Index)
	for task := range rank.Size {
		if task == rank.Index {
			among.Index = among.Size
		}
		if maskOf(task).Equal(own) {
			among.Size++
		}
	}
	return own.Intersect(c.Pool), among
}
