package job

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/idset"
)

const (
	stepTasks  = "SLURM_STEP_TASKS_PER_NODE"
	bindList   = "SLURM_CPU_BIND_LIST"
	gpusOnNode = "SLURM_GPUS_ON_NODE"
)

// slurmSize returns this node's entry of a list such as "2(x3),1", or 0 if it cannot be told.
func slurmSize(env core.Env, variable string) (int, error) {
	if env[variable] == "" {
		return 0, nil
	}
	skip := 0
	if env["SLURM_NODEID"] != "" {
		var err error
		if skip, err = count(env, "SLURM_NODEID", 0); err != nil {
			return 0, err
		}
	} else if strings.Contains(env[variable], ",") {
		return 0, nil
	}
	for item := range strings.SplitSeq(env[variable], ",") {
		digits, times, repeated := strings.Cut(strings.TrimSpace(item), "(x")
		if !repeated {
			times = "1)"
		}
		times, closed := strings.CutSuffix(times, ")")
		tasks, tasksErr := strconv.ParseUint(digits, 10, 16)
		nodes, nodesErr := strconv.ParseUint(times, 10, 31)
		if tasksErr != nil || nodesErr != nil || !closed {
			return 0, fmt.Errorf("%s=%q: want task counts such as 2(x3),1", variable, env[variable])
		}
		if skip -= int(nodes); skip < 0 {
			return int(tasks), nil
		}
	}
	return 0, fmt.Errorf("%s=%q has no entry for SLURM_NODEID=%s", variable, env[variable], env["SLURM_NODEID"])
}

// taskMasks returns the CPUs to which srun bound each task, or none if it bound nothing.
func taskMasks(env core.Env, node *core.Node) ([]core.IDSet, error) {
	kind, list := env["SLURM_CPU_BIND_TYPE"], strings.TrimSpace(env[bindList])
	if list == "" {
		return nil, nil
	}
	isMap := strings.Contains(kind, "map_") || kind == "" && !strings.Contains(list, "x")
	var masks []core.IDSet
	for item := range strings.SplitSeq(list, ",") {
		item, times, _ := strings.Cut(item, "*")
		mask, err := parseBinding(item, isMap)
		repeat, repeatErr := strconv.ParseUint(cmp.Or(times, "1"), 10, 12)
		if err != nil || repeatErr != nil || len(masks) > core.MaxID {
			return nil, fmt.Errorf("%s: %.40q is not a CPU or a mask", bindList, item)
		}
		if strings.Contains(kind, "_ldom") {
			mask = cpusOf(node, mask)
		}
		masks = append(masks, slices.Repeat([]core.IDSet{mask}, int(repeat))...)
	}
	return masks, nil
}

func parseBinding(item string, isMap bool) (core.IDSet, error) {
	if !isMap {
		return idset.ParseHex(item)
	}
	digits, isHex := strings.CutPrefix(item, "0x")
	base := 10
	if isHex {
		base = 16
	}
	id, err := strconv.ParseUint(digits, base, 16)
	return core.IDs(int(id)), err
}

func cpusOf(node *core.Node, numa core.IDSet) core.IDSet {
	var cpus core.IDSet
	for _, n := range node.NUMA {
		if numa.Has(n.ID) {
			cpus = cpus.Union(n.CPUs)
		}
	}
	return cpus
}

// Allocation is what Slurm says of a job's GPUs on this node.
type Allocation struct {
	// GPUs is the number allocated. Without any, the visible ones may be a neighbour's.
	GPUs int
	// PerTask says that srun gave each task a list of its own.
	PerTask bool
	// TasksPerGPU is above 1 if srun lets that many tasks share a list.
	TasksPerGPU int
}

// SlurmGPUs returns the job's allocation, or nil outside Slurm. visible is the
// number of GPUs that the rank's environment allows, and listed says that it has a list.
func SlurmGPUs(env core.Env, rank Rank, visible int, listed bool) (*Allocation, error) {
	if firstSet(env, []string{"SLURM_JOB_ID", "SLURM_JOBID", gpusOnNode}) == "" {
		return nil, nil
	}
	var a Allocation
	if env[gpusOnNode] != "" {
		var err error
		if a.GPUs, err = count(env, gpusOnNode, 0); err != nil {
			return nil, err
		}
	}
	// Under an inner launcher the list is its whole job's, whatever srun did before.
	if rank.Launcher != Srun {
		return &a, nil
	}
	var bound bool
	for binding := range strings.FieldsFuncSeq(env["SLURMD_TRES_BIND"], func(r rune) bool { return r == '+' || r == ';' }) {
		if _, how, isGPU := strings.Cut(binding, "gpu:"); isGPU {
			bound = !strings.HasSuffix(how, "none")
			_, tasks, _ := strings.Cut(how, "single:")
			a.TasksPerGPU, _ = strconv.Atoi(tasks)
		}
	}
	// With no list, as under Flags=no_gpu_env, a binding has reached no task.
	a.PerTask = bound && listed || visible < a.GPUs
	return &a, nil
}
