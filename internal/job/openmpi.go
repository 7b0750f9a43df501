package job

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpuagent/gpuagent/core"
)

// narrowByOpenMPI applies mpirun's --cpu-set or --cpu-list. Those count cores,
// or hardware threads, in hwloc's logical order: they are not the kernel's CPU numbers.
func narrowByOpenMPI(pool core.IDSet, env core.Env, node *core.Node) (core.IDSet, error) {
	variable := firstSet(env, []string{"OMPI_MCA_hwloc_base_cpu_set", "OMPI_MCA_hwloc_base_cpu_list", "PRTE_MCA_hwloc_default_cpu_list"})
	if variable == "" || node.CPUs.IsZero() {
		return pool, nil
	}
	logical, err := core.ParseIDs(env[variable])
	if err != nil {
		return pool, fmt.Errorf("%s: %w", variable, err)
	}
	threads := strings.ToLower(env["OMPI_MCA_hwloc_base_use_hwthreads_as_cpus"])
	var chosen core.IDSet
	for i, unit := range logicalOrder(node, threads == "1" || threads == "true") {
		if logical.Has(i) {
			chosen = chosen.Union(unit)
		}
	}
	if !chosen.Overlaps(pool) {
		return pool, fmt.Errorf("%s=%s names none of mpirun's own CPUs, %s", variable, env[variable], pool)
	}
	return pool.Intersect(chosen), nil
}

// logicalOrder walks the tree as hwloc does: at each level, by lowest CPU.
func logicalOrder(node *core.Node, threads bool) []core.IDSet {
	levels := slices.Concat(node.Packages, node.L3s)
	for _, n := range node.NUMA {
		levels = append(levels, n.CPUs)
	}
	path := func(c core.IDSet) []int {
		var firsts []int
		for _, group := range levels {
			if group.Overlaps(c) {
				firsts = append(firsts, group.Min())
			}
		}
		// The groups are nested, so a larger one never starts later.
		slices.Sort(firsts)
		return append(firsts, c.Min())
	}
	cores := slices.Clone(node.Cores)
	slices.SortFunc(cores, func(a, b core.IDSet) int { return slices.Compare(path(a), path(b)) })
	if !threads {
		return cores
	}
	var cpus []core.IDSet
	for _, c := range cores {
		for cpu := range c.All() {
			cpus = append(cpus, core.IDs(cpu))
		}
	}
	return cpus
}
