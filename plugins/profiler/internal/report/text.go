package report

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/gpuagent/gpuagent/sdk/render"
)

// WriteText prints a table of the kernels, and then each one's name and limit.
func (v *View) WriteText(w io.Writer, style render.Style) error {
	out := bufio.NewWriter(w)
	for side, r := range v.workloads {
		if v.compares() {
			fmt.Fprintf(out, "%s: %s\n   ", v.sideName(side), render.Plain(r.Folder))
		}
		fmt.Fprintln(out, render.Plain(r.summary()))
	}
	fmt.Fprintln(out)

	header := slices.Concat([]string{"#", "Kernel"}, metricHeader(), []string{"Bound"})
	for i := range header {
		header[i] = strings.ToUpper(header[i])
	}
	table := render.NewTable(style, header...)
	for i := range metricHeader() {
		table.AlignRight(i + 2)
	}
	for i, e := range v.entries {
		for side, k := range e.sides {
			if k != nil {
				name := shorten(withoutParameters(e.name), 24)
				table.Row(slices.Concat([]string{v.label(i, side), name}, metricCells(k), []string{string(k.Bound)})...)
			}
		}
	}
	if err := table.Print(out); err != nil {
		return err
	}
	if v.omitted > 0 {
		fmt.Fprintf(out, "… and %d more; --top 0 shows all\n", v.omitted)
	}

	fmt.Fprintln(out)
	for i, e := range v.entries {
		fmt.Fprintf(out, "%-3d %s\n", i+1, style.Paint(render.Bold, render.Plain(shorten(e.name, 110))))
		if v.compares() {
			fmt.Fprintf(out, "    %s\n", v.change(e))
		}
		for side, k := range e.sides {
			if k != nil {
				fmt.Fprintf(out, "    %s\n", strings.TrimPrefix(v.sideName(side)+": "+k.Reason, ": "))
			}
		}
	}
	return out.Flush()
}
