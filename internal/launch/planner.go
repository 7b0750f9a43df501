// Package launch turns a job's environment into a plan, and carries out one
// rank's part of it: bind, then exec.
package launch

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/internal/job"
	"github.com/gpuagent/gpuagent/internal/placement"
)

// Launchers answers for all launcher plugins at once.
type Launchers interface {
	Pools(ctx context.Context, host core.Host, req core.PoolRequest) ([]core.Pool, error)
	Confine(ctx context.Context, host core.Host, req core.ConfineRequest) (core.Confinement, error)
}

// Planner places the ranks of the job that Env describes.
type Planner struct {
	Host      core.Host
	Launchers Launchers
	Env       core.Env
	// Program is what the rank is about to run, or empty for a plan.
	Program string
	// SlurmIgnoresGPUs is for sites whose Slurm does not allocate GPUs.
	SlurmIgnoresGPUs bool
	// LocalSize, if above 0, replaces the launcher's count of ranks on this node.
	LocalSize int
}

// planning is the state of one call.
type planning struct {
	Planner
	node     *core.Node
	opts     core.LaunchOptions
	rank     job.Rank
	cpus     job.CPUs
	gpus     gpuPool
	warnings []string
}

// All returns the placement of size ranks that a launcher would start from this
// process. Size 0 means one for each GPU.
func (p Planner) All(ctx context.Context, size int, opts core.LaunchOptions) (core.Plan, error) {
	// The Slurm job that we may be in has nothing to do with another machine.
	p.SlurmIgnoresGPUs = p.SlurmIgnoresGPUs || !p.Host.Origin().Live()
	s, err := p.start(ctx, job.Lone(), opts)
	if err != nil {
		return core.Plan{}, err
	}
	if size == 0 {
		size = s.onePerGPU()
	}
	s.rank.Size = size
	ranks, err := placement.Place(s.node, s.job(s.cpus.Pool, size), s.opts)
	if err != nil {
		return core.Plan{}, err
	}
	return s.finish(ctx, 0, ranks, ranks)
}

// Self returns the placement of this process alone.
func (p Planner) Self(ctx context.Context, opts core.LaunchOptions) (core.Plan, error) {
	rank, err := job.Detect(p.Env)
	if err != nil {
		return core.Plan{}, err
	}
	if p.LocalSize > 0 {
		if rank.Launcher == "" || rank.Index >= p.LocalSize {
			return core.Plan{}, fmt.Errorf("--local-size %d needs a launcher that gives this process a local rank below it", p.LocalSize)
		}
		rank.Size = p.LocalSize
	}
	s, err := p.start(ctx, rank, opts)
	if err != nil {
		return core.Plan{}, err
	}
	cpus, among, divideCPUs := s.seat()
	ranks, err := placement.Place(s.node, s.job(cpus, among.Size), s.opts)
	if err != nil {
		return core.Plan{}, err
	}
	own := ranks[among.Index%len(ranks)]
	if !divideCPUs {
		own.CPUs, own.Cores, own.Far, own.Crowded = cpus, s.node.CoresIn(cpus), false, false
		own.Mems, own.Policy = s.job(cpus, 1).Mems, core.MemoryNone
	}
	return s.finish(ctx, rank.Index, []placement.Rank{own}, ranks)
}

func (p Planner) start(ctx context.Context, rank job.Rank, opts core.LaunchOptions) (*planning, error) {
	node, err := p.Host.Node(ctx)
	if err != nil {
		return nil, err
	}
	s := &planning{Planner: p, node: node, opts: opts, rank: rank, warnings: slices.Clone(node.Warnings)}
	if s.cpus, err = job.FindCPUs(ctx, p.Host, node, p.Env, rank); err != nil {
		return nil, err
	}
	if node.CPUs.IsZero() {
		s.warn("the node's data lists no CPUs, so only GPUs are placed")
	}
	return s, s.findGPUs(ctx)
}

// seat returns the CPUs to divide and this process's place among those that
// divide them, which differs from its rank where it cannot know the whole job.
func (s *planning) seat() (cpus core.IDSet, among job.Rank, divideCPUs bool) {
	cpus, among, divideCPUs = s.cpus.Pool, s.rank, !s.cpus.Undivided
	if s.cpus.Undivided {
		s.warn("cannot see the %s process that started this rank, so the job's CPUs are unknown: keeping %s", s.rank.Launcher, cpus)
	}
	switch {
	case s.opts.Slot != nil:
		return cpus, job.Lone(), divideCPUs
	case s.gpus.perTask && among.Size > 0:
		cpus, among = s.cpus.Peers(s.rank)
	case among.Size == 0:
		among.Size = s.onePerGPU()
		guess := "assuming one per GPU"
		if among.Size == 1 || s.gpus.perTask {
			among.Size, divideCPUs, guess = 1, false, "leaving the CPUs undivided"
		}
		s.warn("%s does not say how many ranks this node has: %s; give --local-size", s.rank.Launcher, guess)
	case s.rank.Launcher == job.Torchrun && among.Size > len(s.gpus.devices) && len(s.gpus.devices) > 0:
		// Entry LOCAL_RANK cannot exist for every rank; programs then count modulo.
		s.opts.RoundRobin = true
	}
	if !divideCPUs {
		s.opts.CoresPerRank, s.opts.Reserve, s.opts.CPUs = 0, "", core.IDSet{}
	}
	return cpus, among, divideCPUs
}

// onePerGPU returns the number of ranks that fills the pool's GPUs without sharing.
func (s *planning) onePerGPU() int {
	gpus := len(s.gpus.devices)
	if !s.opts.GPUs.IsZero() {
		gpus = s.opts.GPUs.Len()
	}
	if s.opts.Slot != nil {
		return 1
	}
	return max(1, gpus/max(1, s.opts.GPUsPerRank))
}

func (s *planning) job(cpus core.IDSet, ranks int) placement.Job {
	j := placement.Job{Ranks: ranks, CPUs: cpus, Devices: s.gpus.devices, OwnDevices: s.gpus.perTask}
	for _, n := range s.node.NUMA {
		if n.Allowed {
			j.Mems = j.Mems.Union(core.IDs(n.ID))
		}
	}
	if s.Host.Origin().Live() {
		if bound := inheritedBinding(); bound.Overlaps(j.Mems) {
			j.Mems, j.StrictMems = j.Mems.Intersect(bound), true
		}
	}
	return j
}

// finish turns the shown ranks, numbered from first, into a plan.
func (s *planning) finish(ctx context.Context, first int, shown, all []placement.Rank) (core.Plan, error) {
	plan := core.Plan{Origin: s.node.Origin, LocalSize: cmp.Or(s.rank.Size, len(all))}
	var far []int
	for i, rank := range shown {
		assignment, err := s.assign(ctx, first+i, rank, all)
		if err != nil {
			return core.Plan{}, err
		}
		plan.Ranks = append(plan.Ranks, assignment)
		if rank.Far {
			far = append(far, first+i)
		}
	}
	switch {
	case len(far) == 0 || s.opts.NoCPUBind:
	case s.gpus.perTask:
		s.warn("rank %s: srun chose CPUs and a GPU on different NUMA nodes: try --gpu-bind=closest, or --gpus-per-node and no --gpu-bind", core.IDs(far...))
	default:
		s.warn("rank %s: the GPU's NUMA node has too few cores in the job's pool, so cores are taken from further out", core.IDs(far...))
	}
	if shown[0].Crowded && !s.opts.NoCPUBind {
		s.warn("the job's pool has fewer cores than ranks or slots, so ranks share cores")
	}
	plan.Warnings = append([]string{}, s.warnings...)
	return plan, nil
}

func (s *planning) warn(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(s.warnings, text) {
		s.warnings = append(s.warnings, text)
	}
}
