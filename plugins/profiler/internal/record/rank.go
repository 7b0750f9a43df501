package record

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuagent/gpuagent/core"
)

const rankPrefix = "rank"

// rank is this process's place in a parallel job.
type rank struct {
	id int
	// size is 0 if the launcher does not tell.
	size int
}

// findRank returns nil outside a parallel job. It wants the rank in the whole
// job, since the ranks of all nodes share a file system.
func findRank(env core.Env) (*rank, error) {
	for _, names := range [][2]string{
		{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
		{"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
		{"PMI_RANK", "PMI_SIZE"},
		{"PALS_RANKID", ""},
		{"FLUX_TASK_RANK", "FLUX_JOB_SIZE"},
		{"JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"},
		{"RANK", "WORLD_SIZE"},
		{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
		{"PMIX_RANK", ""},
	} {
		// A batch script has SLURM_PROCID too, and RANK could be anybody's.
		needsSize := names[0] == "SLURM_PROCID" || names[0] == "RANK"
		if env[names[0]] == "" || needsSize && env[names[1]] == "" {
			continue
		}
		id, err := strconv.ParseUint(env[names[0]], 10, 24)
		if err != nil {
			return nil, fmt.Errorf("%s is %q, which is not a rank", names[0], env[names[0]])
		}
		size, err := strconv.ParseUint(env[names[1]], 10, 24)
		if err != nil {
			size = 0
		}
		if size == 1 {
			return nil, nil
		}
		return &rank{int(id), int(size)}, nil
	}
	return nil, nil
}

func rankDir(base string, id int) string { return filepath.Join(base, rankPrefix+strconv.Itoa(id)) }

// profiled returns the ranks that record below base, from the lowest.
func (r *rank) profiled(base string, chosen core.IDSet) []int {
	if chosen.Len() > 0 {
		return chosen.Slice()
	}
	ids := []int{0, r.id}
	for id := range r.size {
		ids = append(ids, id)
	}
	entries, _ := os.ReadDir(base)
	for _, entry := range entries {
		number, isRank := strings.CutPrefix(entry.Name(), rankPrefix)
		if id, err := strconv.ParseUint(number, 10, 20); isRank && err == nil && r.size == 0 {
			ids = append(ids, int(id))
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}
