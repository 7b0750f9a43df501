package view

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/idset"
	"github.com/gpuagent/gpuagent/sdk/render"
	"github.com/gpuagent/gpuagent/sdk/visible"
)

// PlanDocument is the JSON form of a plan.
type PlanDocument struct {
	Schema int `json:"schema"`
	core.Plan
}

// NodeDocument is the JSON form of a node.
type NodeDocument struct {
	Schema int `json:"schema"`
	*core.Node
}

// PlanTable prints a row for each rank, with its variables if withEnv is set.
func PlanTable(w io.Writer, style render.Style, plan core.Plan, withEnv bool) error {
	if label := plan.Origin.Label(); label != "" {
		fmt.Fprintf(w, "Node: %s\n\n", render.Plain(label))
	}
	header := []string{"RANK", "GPU", "CORES", "CPUS", "MEMORY", "NIC"}
	if withEnv {
		header = append(header, "ENVIRONMENT")
	}
	table := render.NewTable(style, header...).AlignRight(0, 2)
	for _, a := range plan.Ranks {
		row := []string{strconv.Itoa(a.Rank), gpusOf(a), strconv.Itoa(a.Cores), render.OrDash(a.CPUs.String()), memoryOf(a), render.OrDash(strings.Join(a.NICs, ","))}
		if withEnv {
			row = append(row, render.OrDash(strings.Join(a.Env.Pairs(), " ")))
		}
		table.Row(row...)
	}
	return table.Print(w)
}

func gpusOf(a core.Assignment) string {
	text := strings.Join(append(numbers(a.GPUs), a.Devices...), ",")
	if a.Slot != nil {
		text += fmt.Sprintf(" (slot %d/%d)", a.Slot.Index, a.Slot.Count)
	}
	return render.OrDash(text)
}

func numbers(ints []int) []string {
	texts := make([]string, len(ints))
	for i, n := range ints {
		texts[i] = strconv.Itoa(n)
	}
	return texts
}

func memoryOf(a core.Assignment) string {
	if a.MemoryPolicy == core.MemoryNone {
		return "no policy"
	}
	return fmt.Sprint(a.MemoryPolicy, " ", a.MemoryNodes)
}

// AssignmentLine describes one rank's place in a line.
func AssignmentLine(plan core.Plan) string {
	a := plan.Ranks[0]
	line := fmt.Sprintf("rank %d of %d: GPU %s, CPUs %s, memory %s", a.Rank, plan.LocalSize, gpusOf(a), render.OrDash(a.CPUs.String()), memoryOf(a))
	if len(a.NICs) > 0 {
		line += ", NIC " + strings.Join(a.NICs, ",")
	}
	if len(a.Env) > 0 {
		line += "; " + render.ShellLine(a.Env.Pairs())
	}
	return render.Plain(line)
}

// PlanShell prints a script that exports the variables of the local rank that
// sources it. A plan of one rank needs no choice.
func PlanShell(w io.Writer, plan core.Plan) error {
	var out strings.Builder
	if label := plan.Origin.Label(); label != "" {
		out.WriteString("# Node: " + render.Plain(label) + "\n")
	}
	exports := func(a core.Assignment, indent string) {
		if len(a.Unset) > 0 {
			out.WriteString(indent + "unset " + strings.Join(a.Unset, " ") + "\n")
		}
		env := core.Env{"GPUAGENT_CPUS": a.CPUs.String(), "GPUAGENT_MEMORY_NODES": a.MemoryNodes.String()}
		maps.Copy(env, a.Env)
		for _, name := range slices.Sorted(maps.Keys(env)) {
			out.WriteString(indent + "export " + name + "=" + render.ShellWord(env[name]) + "\n")
		}
	}
	if len(plan.Ranks) == 1 {
		exports(plan.Ranks[0], "")
	} else {
		out.WriteString(`case "${GPUAGENT_RANK:-${OMPI_COMM_WORLD_LOCAL_RANK:-${MPI_LOCALRANKID:-${SLURM_LOCALID:-}}}}" in` + "\n")
		for _, a := range plan.Ranks {
			fmt.Fprintf(&out, "%d)\n", a.Rank)
			exports(a, "  ")
			out.WriteString("  ;;\n")
		}
		fmt.Fprintf(&out, "*) echo 'gpuagent: set GPUAGENT_RANK to a local rank below %d' >&2; false ;;\nesac\n", len(plan.Ranks))
	}
	_, err := io.WriteString(w, out.String())
	return err
}

// PlanSrun prints the arguments with which srun binds in the same way by itself.
func PlanSrun(w io.Writer, node *core.Node, plan core.Plan) error {
	var cpuMasks, gpuMasks, gpuIDs []string
	single := true
	for _, a := range plan.Ranks {
		if len(a.Devices) > 0 {
			return errors.New("srun's --gpu-bind cannot name " + a.Devices[0])
		}
		if !a.CPUs.IsZero() {
			cpuMasks = append(cpuMasks, idset.Hex(a.CPUs))
		}
		if len(a.GPUs) == 0 {
			continue
		}
		// Slurm counts one vendor's GPUs.
		first := visible.Of(node, node.GPUs[a.GPUs[0]].Vendor)[0].Index
		var ids core.IDSet
		for _, gpu := range a.GPUs {
			ids = ids.Union(core.IDs(gpu - first))
		}
		gpuMasks, gpuIDs = append(gpuMasks, idset.Hex(ids)), append(gpuIDs, ids.String())
		single = single && ids.Len() == 1
	}
	args := []string{"--cpu-bind=none"}
	if len(cpuMasks) > 0 {
		args[0] = "--cpu-bind=mask_cpu:" + strings.Join(cpuMasks, ",")
	}
	switch {
	case len(gpuIDs) == 0:
	case single:
		args = append(args, "--gpu-bind=map_gpu:"+strings.Join(gpuIDs, ","))
	default:
		args = append(args, "--gpu-bind=mask_gpu:"+strings.Join(gpuMasks, ","))
	}
	_, err := fmt.Fprintln(w, strings.Join(args, " "))
	return err
}
