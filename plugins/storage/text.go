package storage

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/plugins/storage/internal/route"
	"github.com/gpuagent/gpuagent/plugins/storage/internal/system"
	"github.com/gpuagent/gpuagent/sdk/render"
)

// footnotes numbers blockers, so that one which many rows share is printed once.
type footnotes struct{ blockers []route.Blocker }

// cite returns the numbers of the blockers, as a list such as 1-3,5.
func (f *footnotes) cite(blockers []route.Blocker) string {
	var numbers core.IDSet
	for _, b := range blockers {
		i := slices.IndexFunc(f.blockers, func(known route.Blocker) bool { return known.Key() == b.Key() })
		if i < 0 {
			i, f.blockers = len(f.blockers), append(f.blockers, b)
		}
		numbers = numbers.Union(core.IDs(i + 1))
	}
	return render.OrDash(numbers.String())
}

func (f *footnotes) print(w io.Writer, style render.Style) {
	for i, b := range f.blockers {
		effect := strings.ReplaceAll(string(b.Effect), "-", " ") + " " + route.Join(b.Routes, ", ")
		if b.Vendor != "" {
			effect += " for " + strings.ToUpper(b.Vendor)
		}
		fmt.Fprintf(w, "\n%-3d %s: %s [%s]\n    evidence: %s\n    fix:      %s\n", i+1, style.Paint(render.Bold, effect),
			render.Plain(b.Message), b.ID, render.Plain(b.Evidence), render.Plain(b.Fix))
	}
}

func (c *command) printRoutes(paths []route.Path) error {
	var (
		out   strings.Builder
		notes footnotes
	)
	out.WriteString(c.heading())
	table := render.NewTable(c.style(), "PATH", "STORAGE", "GPUS", "ROUTE", "STATUS", "BLOCKERS").Colour(4, render.StatusColour)
	for _, p := range paths {
		name, storage := p.Path, describeStorage(p)
		for _, g := range groupGPUs(p.GPUs, func(a route.Answer) string { return a.Describe() + notes.cite(a.Blockers) }) {
			table.Row(name, storage, g.gpus.String(), g.answer.Describe(), string(g.answer.Status), notes.cite(g.answer.Blockers))
			name, storage = "", ""
		}
		if len(p.GPUs) == 0 {
			table.Row(name, storage, "-", string(route.Unknown), string(p.Status), notes.cite(p.Blockers))
		}
	}
	if err := table.Print(&out); err != nil {
		return err
	}
	if len(c.node.GPUs) == 0 {
		out.WriteString("\nNo GPU is usable here, so only the storage itself is judged.\n")
	}
	notes.print(&out, c.style())
	_, err := io.WriteString(c.inv.Stdout, out.String())
	return err
}

// describeStorage gives the layers in a line: "xfs on md0 (raid0) on nvme0n1 and 7 more".
func describeStorage(p route.Path) string {
	var layers []string
	if p.FileSystem != "" {
		layers = append(layers, p.FileSystem)
	}
	if p.Device == nil && system.IsNetwork(p.FileSystem) {
		layers = append(layers, p.Source)
	}
	for level := []*system.Block{p.Device}; p.Device != nil && len(level) > 0; {
		first := level[0]
		text := first.Name
		switch {
		case first.Level != "" || first.Label != "":
			text += " (" + cmp.Or(first.Level, string(first.Kind)) + ")"
		case first.Kind == system.NVMe && first.Controllers[0].Transport != "pcie":
			text += " (" + first.Controllers[0].Transport + ")"
		}
		if len(level) > 1 {
			text += fmt.Sprintf(" and %d more", len(level)-1)
		}
		layers = append(layers, text)
		var below []*system.Block
		for _, b := range level {
			for _, next := range b.Below {
				if b.Kind != system.Partition && !slices.Contains(below, next) { // a partition's name tells its disk
					below = append(below, next)
				}
			}
		}
		level = below
	}
	return render.OrDash(strings.Join(layers, " on "))
}
