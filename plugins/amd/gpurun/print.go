package gpurun

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/sysfs"
)

const unknown = "<unknown>"

// printTopology prints the original's table, but numbers the GPUs as the runtime does.
func printTopology(ctx context.Context, w io.Writer, files core.Files, node *core.Node, gpus []core.GPU, homes []home) {
	root := sysfs.At(ctx, files, "/")
	balancing, _ := root.Text("proc/sys/kernel/numa_balancing")
	pages, _ := root.Text("sys/kernel/mm/transparent_hugepage/enabled")
	fmt.Fprintf(w, "Topology     numa_balancing: %s   PageSize: %s\n\n", cmp.Or(balancing, unknown), cmp.Or(pages, unknown))
	fmt.Fprintln(w, "GPU     Node  Affinity       UUID               Cores")
	for i, gpu := range gpus {
		cores := unknown
		if near := node.NUMANode(homes[i].affinity); near != nil {
			cores = cmp.Or(near.CPUs.String(), "-")
		}
		fmt.Fprintln(w, i, "\t", homes[i].node, "\t", homes[i].affinity, "\t", cmp.Or(gpu.UUID, "GPU-XX"), "\t", cores)
	}
	if label := node.Origin.Label(); label != "" {
		fmt.Fprintln(w, "\nNode:", label)
	}
}

// printBinding prints the original's line. Its list is the command that would
// bind in the same way; neither numactl nor taskset is run.
func printBinding(inv core.Invocation, o options, homes []home, plan core.Plan, extra core.Env) {
	w, rank := inv.Stdout, plan.Ranks[0]
	if o.verbosity > 1 {
		fmt.Fprintln(w, "#GPUs ", len(homes), "numRanks", plan.LocalSize, "localRank", rank.Rank,
			"adjRank", rank.Env[rocrVisible], "RVD", cmp.Or(inv.Env[rocrVisible], "-1"), "gpurun_device_bias", o.bias)
		for _, name := range []string{cuMask, teamProcs} {
			if value := cmp.Or(rank.Env[name], extra[name], inv.Env[name]); value != "" {
				fmt.Fprintln(w, name, value)
			}
		}
	}
	if o.verbosity > 2 {
		fmt.Fprintln(w, "\nGPU Affinity:")
		for i, h := range homes {
			fmt.Fprintf(w, "  GPU %d: Affinity = %d\n", i, h.affinity)
		}
		fmt.Fprintln(w, "\n GPU NUMA Nodes:")
		for i, h := range homes {
			fmt.Fprintf(w, "  GPU %d: NUMA Node = %d\n", i, h.node)
		}
	}
	fmt.Fprintln(w, rocrVisible, rank.Env[rocrVisible], " ", pythonList(append(equivalent(o.method, rank), o.program...)))

	if label := plan.Origin.Label(); label != "" {
		fmt.Fprintln(inv.Stderr, "gpurun: nothing is bound on", label)
	}
	if o.dryRun && !o.quiet {
		for _, warning := range plan.Warnings {
			fmt.Fprintln(inv.Stderr, "gpurun: warning:", warning)
		}
	}
}

func equivalent(m method, rank core.Assignment) []string {
	if m == nobind || rank.CPUs.IsZero() {
		return nil
	}
	if m == taskset {
		return []string{"taskset", "-c", rank.CPUs.String()}
	}
	command := []string{"numactl", "--physcpubind", rank.CPUs.String()}
	switch rank.MemoryPolicy {
	case core.MemoryLocal:
		return append(command, "--localalloc")
	case core.MemoryBind:
		return append(command, "--membind", rank.MemoryNodes.String())
	}
	return command
}

// pythonList writes words as Python prints a list of strings.
func pythonList(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = strconv.Quote(word)
		if !strings.Contains(word, "'") || strings.Contains(word, `"`) {
			inner := quoted[i][1 : len(quoted[i])-1]
			quoted[i] = "'" + strings.NewReplacer(`\\`, `\\`, `\"`, `"`, `'`, `\'`).Replace(inner) + "'"
		}
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}
