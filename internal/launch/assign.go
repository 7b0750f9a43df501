package launch

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/internal/job"
	"github.com/gpuagent/gpuagent/internal/placement"
)

// assign adds the environment to one rank's place.
func (s *planning) assign(ctx context.Context, index int, rank placement.Rank, all []placement.Rank) (core.Assignment, error) {
	req, err := s.confineRequest(index, rank, all)
	if err != nil {
		return core.Assignment{}, err
	}
	confined, err := s.Launchers.Confine(ctx, s.Host, req)
	if err != nil {
		return core.Assignment{}, err
	}
	for _, warning := range confined.Warnings {
		s.warn("%s", warning)
	}
	change := core.EnvChange{Set: core.Env{}}
	for name, value := range s.optionalEnv(rank) {
		if !s.Env.Has(name) {
			change.Put(name, value)
		}
	}
	change.Then(confined.EnvChange)

	a := core.Assignment{
		Rank: index, GPUs: []int{}, CPUs: rank.CPUs, Cores: rank.Cores, MemoryNodes: rank.Mems, MemoryPolicy: rank.Policy,
		NICs: []string{}, Env: change.Set, Unset: change.Unset, Prepare: confined.Prepare,
	}
	if s.opts.NoCPUBind {
		a.CPUs, a.Cores = core.IDSet{}, 0
	}
	for _, d := range rank.Devices {
		if d.GPU != core.UnknownGPU && !slices.Contains(a.GPUs, d.GPU) {
			a.GPUs = append(a.GPUs, d.GPU)
		}
		if d.Name != "" {
			a.Devices = append(a.Devices, d.Name)
		}
	}
	if len(rank.Slots) > 0 && rank.Slots[0].Shared() {
		a.Slot = &rank.Slots[0]
	}
	for _, nic := range rank.NICs {
		a.NICs = append(a.NICs, nic.Name)
	}
	return a, nil
}

func (s *planning) confineRequest(index int, rank placement.Rank, all []placement.Rank) (core.ConfineRequest, error) {
	req := core.ConfineRequest{
		Env: s.Env, Rank: index, Ranks: cmp.Or(s.rank.Size, len(all)), Vendor: s.gpus.vendor, CPUs: rank.CPUs,
		Own: rank.Devices, Slots: rank.Slots, Visible: s.gpus.devices,
		Share: s.opts.Share, Force: s.opts.Force, ByIndex: s.opts.ByIndex, Program: s.Program,
	}
	keepsAll := req.Ranks == 1 && len(rank.Devices) == len(s.gpus.devices) && s.opts.Slot == nil && s.opts.GPUsPerRank == 0 && !s.opts.RoundRobin
	switch {
	case s.opts.NoGPUBind:
		req.Share = core.ShareNone
	case s.gpus.vendor == "":
		req.Select = s.gpus.limited
	case keepsAll:
		// The program may be a launcher, and pass its environment to other nodes,
		// where our UUIDs mean nothing. A preset list is only made consistent.
		req.Select, req.ByIndex = s.gpus.limited, true
	case s.gpus.tied:
		return req, fmt.Errorf("the pool has as many GPUs of %s as of %s: choose with --vendor", s.gpus.vendor, strings.Join(s.gpus.rivals, " or "))
	default:
		if len(s.gpus.rivals) > 0 {
			s.warn("placing on the GPUs of %s, not of %s: choose with --vendor", s.gpus.vendor, strings.Join(s.gpus.rivals, " or "))
		}
		req.Select, req.Visible = true, s.visibleTo(rank, all)
	}
	return req, nil
}

// visibleTo returns the devices that a rank is to see, in order.
func (s *planning) visibleTo(rank placement.Rank, all []placement.Rank) []core.Device {
	underTorchrun := s.rank.Launcher == job.Torchrun && s.opts.Slot == nil
	mode := s.opts.Visible
	if mode == "" && underTorchrun {
		mode = core.VisibleAll
	}
	var list []core.Device
	switch {
	case mode == "" || mode == core.VisibleOwn:
		return rank.Devices
	case mode == core.VisibleOwnFirst:
		list = slices.Clone(rank.Devices)
	case underTorchrun:
		// PyTorch programs select entry LOCAL_RANK.
		for _, r := range all {
			if !slices.Contains(list, r.Devices[0]) {
				list = append(list, r.Devices[0])
			}
		}
	}
	for _, d := range s.gpus.devices {
		if !slices.Contains(list, d) && (s.opts.GPUs.IsZero() || s.opts.GPUs.Has(d.GPU)) {
			list = append(list, d)
		}
	}
	return list
}

// optionalEnv returns the OpenMP and NIC variables that were asked for.
func (s *planning) optionalEnv(rank placement.Rank) core.Env {
	env := core.Env{}
	if s.opts.OpenMP && rank.Cores > 0 {
		env["OMP_NUM_THREADS"] = strconv.Itoa(rank.Cores)
		// Unbound ranks would all pin their threads to the same first cores.
		if !s.opts.NoCPUBind {
			env["OMP_PLACES"], env["OMP_PROC_BIND"] = "cores", "close"
		}
	}
	if !s.opts.NICEnv {
		return env
	}
	var ports, cxi []string
	for _, nic := range rank.NICs {
		switch {
		case nic.CXI != "":
			cxi = append(cxi, nic.CXI)
		case nic.Kind == core.NICRDMA:
			ports = append(ports, fmt.Sprint(nic.Name, ":", max(1, nic.Ports.Min())))
		}
	}
	if len(ports) > 0 {
		// Without the "=", NCCL takes mlx5_1 as a prefix of mlx5_10.
		env["UCX_NET_DEVICES"], env["NCCL_IB_HCA"] = strings.Join(ports, ","), "="+strings.Join(ports, ",")
	}
	if len(cxi) > 0 {
		env["FI_CXI_DEVICE_NAME"] = strings.Join(cxi, ",")
	}
	if len(ports)+len(cxi) == 0 {
		s.warn("no NIC variable is set: the node has no active RDMA or Slingshot NIC")
	}
	return env
}
