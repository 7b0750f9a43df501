package launch

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/internal/job"
	"github.com/gpuagent/gpuagent/sdk/render"
	"github.com/gpuagent/gpuagent/sdk/visible"
)

// gpuPool is the job's GPUs. They are of one vendor, since a program is built for one runtime.
type gpuPool struct {
	vendor  string
	devices []core.Device
	// limited says that the environment or a plugin narrowed the vendor's GPUs.
	limited bool
	// perTask says that srun gave devices to this task alone.
	perTask bool
	// rivals are other vendors with GPUs in the pool; tied, that one has as many.
	rivals []string
	tied   bool
}

func (s *planning) findGPUs(ctx context.Context) error {
	limits, err := s.Launchers.Pools(ctx, s.Host, core.PoolRequest{Env: s.Env, Share: s.opts.Share})
	if err != nil {
		return err
	}
	vendor := s.opts.Vendor
	if first := s.opts.GPUs.Min(); vendor == "" && first >= 0 && first < len(s.node.GPUs) {
		vendor = s.node.GPUs[first].Vendor
	}
	if s.gpus, err = choosePool(s.node, limits, vendor); err != nil {
		return err
	}
	for _, limit := range limits {
		if s.gpus.vendor == "" || limit.Vendor == "" || limit.Vendor == s.gpus.vendor {
			for _, warning := range limit.Warnings {
				s.warn("%s", warning)
			}
		}
	}
	if s.SlurmIgnoresGPUs {
		return nil
	}
	allocation, err := job.SlurmGPUs(s.Env, s.rank, len(s.gpus.devices), s.gpus.limited)
	if allocation != nil && len(s.gpus.devices) > 0 {
		s.applySlurm(*allocation)
	}
	return err
}

func (s *planning) applySlurm(a job.Allocation) {
	if a.GPUs == 0 {
		s.gpus = gpuPool{limited: true}
		s.warn("this Slurm job has no GPUs, so all are hidden: ask Slurm for some, or set run.slurm_manages_gpus to false if it does not allocate them here")
		return
	}
	s.gpus.perTask = a.PerTask
	if len(s.gpus.devices) > a.GPUs {
		s.warn("Slurm allocated %s, but %d are visible and some may be another job's: leave out --gpu-bind=none",
			render.Count(a.GPUs, "GPU"), len(s.gpus.devices))
	}
	if a.TasksPerGPU > 1 && s.opts.Slot == nil && s.opts.Share != core.ShareNone {
		s.warn("srun lets %d tasks share this GPU without saying which, so it is not divided: leave out --gpu-bind", a.TasksPerGPU)
	}
}

// choosePool returns the wanted vendor's pool, or else the largest.
func choosePool(node *core.Node, limits []core.Pool, want string) (gpuPool, error) {
	var vendors []string
	for _, gpu := range node.GPUs {
		if !slices.Contains(vendors, gpu.Vendor) {
			vendors = append(vendors, gpu.Vendor)
		}
	}
	if want != "" {
		if !slices.Contains(vendors, want) {
			return gpuPool{}, fmt.Errorf("the node has no usable GPU of vendor %q; it has: %s", want, cmp.Or(strings.Join(vendors, ", "), "none"))
		}
		vendors = []string{want}
	}
	var pools []gpuPool
	var empty gpuPool
	for _, vendor := range vendors {
		if pool := poolOf(node, limits, vendor); len(pool.devices) > 0 {
			pools = append(pools, pool)
		} else {
			empty.limited = true
		}
	}
	if len(pools) == 0 {
		return empty, nil
	}
	slices.SortStableFunc(pools, func(a, b gpuPool) int { return cmp.Compare(len(b.devices), len(a.devices)) })
	for _, other := range pools[1:] {
		pools[0].rivals = append(pools[0].rivals, other.vendor)
		pools[0].tied = pools[0].tied || len(other.devices) == len(pools[0].devices)
	}
	return pools[0], nil
}

// poolOf applies every limit to one vendor's GPUs. The first sets the order.
func poolOf(node *core.Node, limits []core.Pool, vendor string) gpuPool {
	pool := gpuPool{vendor: vendor, devices: visible.Devices(visible.Of(node, vendor))}
	for _, limit := range limits {
		if !limit.Limited || limit.Vendor != "" && limit.Vendor != vendor {
			continue
		}
		var kept []core.Device
		if !pool.limited {
			kept = slices.DeleteFunc(slices.Clone(limit.Devices), func(d core.Device) bool {
				return d.GPU != core.UnknownGPU && node.GPUs[d.GPU].Vendor != vendor
			})
		} else {
			kept = intersect(pool.devices, limit.Devices)
		}
		pool.devices, pool.limited = kept, true
	}
	return pool
}

// intersect keeps what both lists allow, where a whole GPU allows its pieces.
func intersect(devices, others []core.Device) []core.Device {
	var kept []core.Device
	for _, d := range devices {
		for _, other := range others {
			switch {
			case d == other, d.GPU == other.GPU && other.Name == "":
				kept = append(kept, d)
			case d.GPU == other.GPU && d.Name == "":
				kept = append(kept, other)
			}
		}
	}
	return kept
}
