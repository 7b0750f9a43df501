package report

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/gpuagent/gpuagent/sdk/render"
)

// View is a report or a comparison, laid out for the terminal and the page.
type View struct {
	workloads []*Report
	entries   []entry
	// omitted counts the kernels below the top.
	omitted int
}

// entry is a kernel with one side for each workload; nil where it did not run.
type entry struct {
	name    string
	sides   []*Kernel
	speedup *float64
}

// View lays the report out.
func (r *Report) View() *View {
	v := &View{workloads: []*Report{r}, omitted: r.KernelCount - len(r.Kernels)}
	for i, k := range r.Kernels {
		v.entries = append(v.entries, entry{name: k.Name, sides: []*Kernel{&r.Kernels[i]}})
	}
	return v
}

// View lays the comparison out.
func (c *Comparison) View() *View {
	v := &View{workloads: []*Report{c.Before, c.After}, omitted: c.KernelCount - len(c.Kernels)}
	for _, p := range c.Kernels {
		v.entries = append(v.entries, entry{p.Name, []*Kernel{p.Before, p.After}, p.Speedup})
	}
	return v
}

func (v *View) compares() bool { return len(v.workloads) > 1 }

// sideName tells the workloads of a comparison apart.
func (v *View) sideName(side int) string {
	if !v.compares() {
		return ""
	}
	return [...]string{"A", "B"}[side]
}

func (v *View) label(entry, side int) string { return strconv.Itoa(entry+1) + v.sideName(side) }

func metricHeader() []string {
	return []string{"Calls", "Time", "Share", "L2 hit", "GB/s", "Of peak", "GFLOP/s", "FLOP/B", "Occupancy", "Imbalance"}
}

// metricCells returns the values under metricHeader.
func metricCells(k *Kernel) []string {
	percent := func(v *float64) string {
		return optional(v, func(v float64) string { return fmt.Sprintf("%.1f%%", v) })
	}
	return []string{
		strconv.FormatUint(k.Dispatches, 10), duration(float64(k.TimeNs)), percent(&k.TimePercent),
		percent(k.L2HitPercent), optional(k.BandwidthGBps, quantity), percent(k.BandwidthPercent),
		optional(k.GFLOPS, quantity), optional(k.Intensity, quantity), percent(k.OccupancyPercent),
		optional(k.ChannelImbalance, func(v float64) string { return fmt.Sprintf("%.2f", v) }),
	}
}

func optional(v *float64, format func(float64) string) string {
	if v == nil {
		return "-"
	}
	return format(*v)
}

// quantity shows three significant digits, or a whole number.
func quantity(v float64) string {
	if v >= 99.95 {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}

func duration(ns float64) string {
	for _, unit := range []string{"ns", "µs", "ms"} {
		if ns < 999.5 {
			return quantity(ns) + " " + unit
		}
		ns /= 1000
	}
	return quantity(ns) + " s"
}

// change describes an entry of a comparison.
func (v *View) change(e entry) string {
	switch {
	case !v.compares():
		return ""
	case e.sides[0] == nil:
		return "only in B"
	case e.sides[1] == nil:
		return "only in A"
	}
	times := duration(e.sides[0].MeanNs()) + " to " + duration(e.sides[1].MeanNs()) + " a dispatch"
	switch speedup := *e.speedup; {
	case speedup >= 1.005:
		return fmt.Sprintf("%.2f times faster in B: %s", speedup, times)
	case speedup <= 1/1.005:
		return fmt.Sprintf("%.2f times slower in B: %s", 1/speedup, times)
	}
	return "no change: " + times
}

// summary describes a workload in one line.
func (r *Report) summary() string {
	var parts []string
	if r.Name != "" || r.GPU.Arch != "" {
		parts = append(parts, fmt.Sprintf("%s on %s (%s)",
			cmp.Or(r.Name, "workload"), cmp.Or(r.GPU.Model, "an unknown GPU"), cmp.Or(string(r.GPU.Arch), "unknown")))
	}
	dispatches := fmt.Sprintf("%d dispatches", r.Dispatches)
	if r.Dispatches == 1 {
		dispatches = "1 dispatch"
	}
	parts = append(parts, fmt.Sprintf("%s of %s in %s",
		dispatches, render.Count(r.KernelCount, "kernel"), duration(float64(r.TimeNs))))
	if peak, known := r.GPU.PeakGBps[levelHBM]; known {
		parts = append(parts, fmt.Sprintf("peak %s GB/s (%s)", quantity(peak.Value), peak.source()))
	}
	return strings.Join(parts, ", ")
}

func (p Peak) source() string {
	if p.Measured {
		return "measured"
	}
	return "from clocks"
}

// withoutParameters drops the parameter list from a kernel's name.
func withoutParameters(name string) string {
	name = bareName(name)
	depth := 0
	for i := len(name) - 1; i > 0 && strings.HasSuffix(name, ")"); i-- {
		switch name[i] {
		case ')':
			depth++
		case '(':
			if depth--; depth == 0 {
				return name[:i]
			}
		}
	}
	return name
}

// shorten keeps both ends of a name: templates differ at either.
func shorten(name string, width int) string {
	runes := []rune(strings.TrimPrefix(bareName(name), "void "))
	if len(runes) <= width {
		return string(runes)
	}
	tail := width / 4
	return string(runes[:width-tail-1]) + "…" + string(runes[len(runes)-tail:])
}

// Warnings returns those of the workloads, each marked with its side.
func (v *View) Warnings() []string {
	var all []string
	for side, r := range v.workloads {
		for _, warning := range r.Warnings {
			all = append(all, strings.TrimPrefix(v.sideName(side)+": "+warning, ": "))
		}
	}
	return all
}
