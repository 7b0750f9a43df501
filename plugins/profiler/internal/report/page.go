package report

import (
	"cmp"
	_ "embed" // the page's template
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
	"strings"
)

//go:embed page.html
var pageTemplate string

// page is what page.html shows. The template escapes every string in it.
type page struct {
	Title     string
	Header    []string
	Rows      []pageRow
	Omitted   int
	Workloads []pageWorkload
	Legend    []heatCell
}

type pageRow struct {
	Label, Short, Name, Reason, Change string
	Bound                              Bound
	Cells                              []string
}

type pageWorkload struct {
	Side, Folder, Command, Summary string
	Warnings                       []string
	Roofline                       *plot
	Heat                           []heatRow
	// Groups names the XCDs above the heat map.
	Groups []string
}

type heatRow struct {
	Label, Name string
	Groups      [][]heatCell
}

type heatCell struct {
	// Step picks the colour: 0 for an idle channel, heatEven for its fair share.
	Step  int
	Title string
}

// heatSteps are the upper ends of the colour steps, as multiples of the mean.
func heatSteps() []float64 { return []float64{0.25, 0.5, 0.8, 0.95, 1.05, 1.25, 2, 4} }

// WriteHTML writes one page that needs no script and no other file.
func (v *View) WriteHTML(w io.Writer) error {
	tmpl, err := template.New("page").Parse(pageTemplate)
	if err != nil {
		return err
	}
	p := page{Header: metricHeader(), Omitted: v.omitted}
	var names []string
	for side, r := range v.workloads {
		names = append(names, cmp.Or(r.Name, r.Folder))
		p.Workloads = append(p.Workloads, v.pageWorkload(side))
	}
	p.Title = strings.Join(names, " against ")
	for i, e := range v.entries {
		change := v.change(e)
		for side, k := range e.sides {
			if k != nil {
				p.Rows = append(p.Rows, pageRow{
					Label: v.label(i, side), Short: shorten(e.name, 110), Name: k.Name,
					Reason: k.Reason, Bound: k.Bound, Cells: metricCells(k),
				})
			}
		}
		p.Rows[len(p.Rows)-1].Change = change
	}
	for step, limit := range heatSteps() {
		p.Legend = append(p.Legend, heatCell{step, fmt.Sprintf("≤ %g", limit)})
	}
	p.Legend = append(p.Legend, heatCell{len(p.Legend), "more"})
	return tmpl.Execute(w, p)
}

func (v *View) pageWorkload(side int) pageWorkload {
	r := v.workloads[side]
	w := pageWorkload{
		Side: v.sideName(side), Folder: r.Folder, Command: r.Command, Summary: r.summary(), Warnings: r.Warnings,
		Roofline: v.roofline(side),
	}
	perXCD := r.GPU.Arch.Channels()
	for i, e := range v.entries {
		k := e.sides[side]
		if k == nil || k.ChannelImbalance == nil {
			continue
		}
		mean := meanOf(k.ChannelRequests)
		var cells []heatCell
		for channel, requests := range k.ChannelRequests {
			share := float64(requests) / mean
			step, _ := slices.BinarySearch(heatSteps(), share)
			cells = append(cells, heatCell{step, fmt.Sprintf("channel %d: %d requests, %.2f of the mean", channel, requests, share)})
		}
		row := heatRow{v.label(i, side), shorten(withoutParameters(e.name), 36), slices.Collect(slices.Chunk(cells, perXCD))}
		for n := len(w.Groups); n < len(row.Groups); n++ {
			w.Groups = append(w.Groups, fmt.Sprintf("%d–%d", n*perXCD, min((n+1)*perXCD, len(cells))-1))
		}
		w.Heat = append(w.Heat, row)
	}
	return w
}

// The roofline's frame, in SVG units.
const (
	plotLeft, plotRight = 70.0, 740.0
	plotTop, plotBottom = 16.0, 390.0
	labelHeight         = 13.0
)

// plot is a roofline with every coordinate worked out.
type plot struct {
	XTicks, YTicks []mark
	Slope          line
	Roofs          []line
	Points, Badges []mark
	// Absent lists the kernels that a logarithmic plot cannot show.
	Absent string
}

type mark struct {
	X, Y, BadgeY float64
	Label, Title string
	Bound        Bound
}

type line struct {
	X1, Y1, X2, Y2 float64
	// LabelX and LabelY place Label, turned by Angle degrees.
	LabelX, LabelY, Angle float64
	Label                 string
}

// axis maps whole decades onto a stretch of the plot.
type axis struct{ low, high, from, to float64 }

func newAxis(values []float64, from, to float64) axis {
	return axis{math.Floor(math.Log10(slices.Min(values) / 1.5)), math.Ceil(math.Log10(slices.Max(values) * 1.2)), from, to}
}

func (a axis) at(value float64) float64 {
	return math.Round(10*(a.from+(math.Log10(value)-a.low)/(a.high-a.low)*(a.to-a.from))) / 10
}

func (a axis) ticks() (marks []mark) {
	for exponent := a.low; exponent <= a.high; exponent++ {
		value := math.Pow(10, exponent)
		marks = append(marks, mark{X: a.at(value), Y: a.at(value), Label: quantity(value)})
	}
	return marks
}

type roof struct {
	label  string
	gflops float64
}

// roofs returns, from the top, the peaks of vector arithmetic and of the units
// that the kernels used. Equal peaks share a line.
func roofs(gpu *GPU, kernels []*Kernel) []roof {
	var all []roof
	for _, u := range units() {
		peak := gpu.PeakGFLOPS[u.name].Value
		used := slices.ContainsFunc(kernels, func(k *Kernel) bool { return k.Operations[u.name] > 0 })
		if peak == 0 || u.dataType == "I8" || !used && u.name != "valu_f32" {
			continue
		}
		if i := slices.IndexFunc(all, func(r roof) bool { return r.gflops == peak }); i >= 0 {
			all[i].label += ", " + u.dataType
		} else {
			all = append(all, roof{u.label(), peak})
		}
	}
	slices.SortFunc(all, func(a, b roof) int { return cmp.Compare(b.gflops, a.gflops) })
	return all
}

// roofline returns nil if the peaks are unknown.
func (v *View) roofline(side int) *plot {
	gpu := &v.workloads[side].GPU
	var (
		kernels        []*Kernel
		labels, absent []string
	)
	for i, e := range v.entries {
		if k := e.sides[side]; k != nil && k.Intensity != nil && *k.Intensity > 0 {
			kernels, labels = append(kernels, k), append(labels, v.label(i, side))
		} else if k != nil {
			absent = append(absent, v.label(i, side))
		}
	}
	memory, ceilings := gpu.PeakGBps[levelHBM], roofs(gpu, kernels)
	if memory.Value == 0 || len(ceilings) == 0 {
		return nil
	}

	ridge := ceilings[0].gflops / memory.Value
	xs, ys := []float64{ridge / 50, ridge * 3}, []float64{ceilings[0].gflops}
	for _, k := range kernels {
		xs, ys = append(xs, *k.Intensity), append(ys, *k.GFLOPS)
	}
	x := newAxis(xs, plotLeft, plotRight)
	leftEdge := math.Pow(10, x.low)
	y := newAxis(append(ys, leftEdge*memory.Value), plotBottom, plotTop)

	p := &plot{XTicks: x.ticks(), YTicks: y.ticks(), Absent: strings.Join(absent, ", ")}
	s := line{X1: plotLeft, Y1: y.at(leftEdge * memory.Value), X2: x.at(ridge), Y2: y.at(ceilings[0].gflops)}
	s.LabelX, s.LabelY = s.X1+(s.X2-s.X1)/10, s.Y1+(s.Y2-s.Y1)/10
	s.Angle = math.Round(math.Atan2(s.Y2-s.Y1, s.X2-s.X1) * 180 / math.Pi)
	s.Label = fmt.Sprintf("memory %s GB/s (%s)", quantity(memory.Value), memory.source())
	p.Slope = s
	free := 0.0 // the first height that no label has taken
	for _, r := range ceilings {
		height := y.at(r.gflops)
		free = max(free, height)
		p.Roofs = append(p.Roofs, line{
			X1: max(plotLeft, x.at(r.gflops/memory.Value)), Y1: height, X2: plotRight, Y2: height,
			LabelX: plotRight + 6, LabelY: free + 4, Label: fmt.Sprintf("%s: %s", r.label, quantity(r.gflops)),
		})
		free += labelHeight
	}
	for i, k := range kernels {
		p.addPoint(mark{
			X: x.at(*k.Intensity), Y: y.at(*k.GFLOPS), Label: labels[i], Bound: k.Bound,
			Title: fmt.Sprintf("%s\n%s FLOP/B, %s GFLOP/s", shorten(k.Name, 200), quantity(*k.Intensity), quantity(*k.GFLOPS)),
		})
	}
	return p
}

// addPoint hangs the point's numbered badge below it, clear of other badges.
// In a crowd, the shorter kernels go without.
func (p *plot) addPoint(m mark) {
	const size, tries = 19.0, 6
	for y := m.Y + size; y < min(m.Y+tries*size, plotBottom+size/2) && m.BadgeY == 0; y += size {
		if !slices.ContainsFunc(p.Badges, func(b mark) bool { return math.Hypot(b.X-m.X, b.BadgeY-y) < size-1 }) {
			m.BadgeY = y
			p.Badges = append(p.Badges, m)
		}
	}
	p.Points = append(p.Points, m)
}
