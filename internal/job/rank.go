// Package job finds out, from a process's environment and ancestors, which
// local rank it is and which CPUs its whole job has on this node.
package job

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/gpuagent/gpuagent/core"
)

// The launchers that get special treatment.
const (
	Torchrun = "torchrun"
	OpenMPI  = "Open MPI"
	Srun     = "srun"
	pals     = "PALS"
)

// Rank is a process's place among the ranks on its node.
type Rank struct {
	// Launcher is the innermost one, or "" for a lone process or a batch script.
	Launcher string
	Index    int
	// Size is 0 if the launcher does not tell.
	Size int
	// marker is the variable that the launcher sets for its ranks, and lacks itself.
	marker string
}

// Lone is the rank of a process that no launcher started.
func Lone() Rank { return Rank{Size: 1} }

type family struct {
	name         string
	ranks, sizes []string
}

// families are ordered from the inside out: an outer launcher's variables are
// inherited, and stale.
func families() []family {
	return []family{
		{Torchrun, []string{"LOCAL_RANK"}, []string{"LOCAL_WORLD_SIZE"}},
		{OpenMPI, []string{"OMPI_COMM_WORLD_LOCAL_RANK"}, []string{"OMPI_COMM_WORLD_LOCAL_SIZE"}},
		{"MVAPICH2", []string{"MV2_COMM_WORLD_LOCAL_RANK"}, []string{"MV2_COMM_WORLD_LOCAL_SIZE"}},
		{"Hydra", []string{"MPI_LOCALRANKID"}, []string{"MPI_LOCALNRANKS"}},
		{pals, []string{"PALS_LOCAL_RANKID", "PMI_LOCAL_RANK"}, []string{"PMI_LOCAL_SIZE", "PALS_LOCAL_SIZE"}},
		{"jsrun", []string{"JSM_NAMESPACE_LOCAL_RANK"}, []string{"JSM_NAMESPACE_LOCAL_SIZE"}},
		{"Flux", []string{"FLUX_TASK_LOCAL_ID"}, nil},
		{Srun, []string{"SLURM_LOCALID"}, nil},
	}
}

// Detect takes rank and size from the innermost launcher's variables.
func Detect(env core.Env) (Rank, error) {
	rank, err := detect(env, families())
	if err == nil && rank.Launcher == "" {
		return Lone(), nil
	}
	return rank, err
}

func detect(env core.Env, from []family) (Rank, error) {
	for i, f := range from {
		rank, err := f.read(env)
		if err != nil {
			return Rank{}, err
		}
		if rank.Launcher == "" {
			continue
		}
		// Wrapper scripts copy the real launcher's rank into LOCAL_RANK, and
		// Cray's srun sets PALS's variables. Neither is another launcher.
		if f.name == Torchrun && !env.Has("TORCHELASTIC_RUN_ID") || f.name == pals {
			outer, err := detect(env, from[i+1:])
			isCopy := outer.Index == rank.Index && outer.Size > 1 && (rank.Size == outer.Size || rank.Size == 0)
			if err == nil && isCopy {
				return outer, nil
			}
		}
		return rank, nil
	}
	return Rank{}, nil
}

func (f family) read(env core.Env) (rank Rank, err error) {
	rank.marker = firstSet(env, f.ranks)
	// PyTorch scripts set LOCAL_RANK to -1 for "not distributed".
	if rank.marker == "" || f.name == Torchrun && env[rank.marker] == "-1" {
		return Rank{}, nil
	}
	if rank.Index, err = count(env, rank.marker, 0); err != nil {
		return Rank{}, err
	}
	source := firstSet(env, f.sizes)
	switch {
	case source != "":
		rank.Size, err = count(env, source, 1)
	case f.name == "Flux":
		source = "FLUX_JOB_SIZE"
		rank.Size = fluxSize(env, rank.Index)
	case f.name == Srun && !env.Has(stepTasks) && rank.Index == 0:
		return Rank{}, nil // a batch script
	case f.name == Srun:
		source = cmp.Or(firstSet(env, []string{stepTasks}), "SLURM_TASKS_PER_NODE")
		rank.Size, err = slurmSize(env, source)
	}
	if err == nil && rank.Size > 0 && rank.Index >= rank.Size {
		err = fmt.Errorf("%s=%d, but %s gives this node only %d ranks", rank.marker, rank.Index, source, rank.Size)
	}
	rank.Launcher = f.name
	return rank, err
}

func firstSet(env core.Env, names []string) string {
	for _, name := range names {
		if env[name] != "" {
			return name
		}
	}
	return ""
}

func count(env core.Env, name string, least int) (int, error) {
	n, err := strconv.ParseUint(strings.TrimSpace(env[name]), 10, 16)
	if err != nil || int(n) < least {
		return 0, fmt.Errorf("%s=%q: want a whole number from %d to %d", name, env[name], least, core.MaxID)
	}
	return int(n), nil
}

// fluxSize is known only if the tasks divide evenly among the nodes.
func fluxSize(env core.Env, index int) int {
	tasks, _ := strconv.Atoi(env["FLUX_JOB_SIZE"])
	nodes, _ := strconv.Atoi(env["FLUX_JOB_NNODES"])
	if nodes < 1 || tasks%nodes != 0 || index >= tasks/nodes {
		return 0
	}
	return tasks / nodes
}
