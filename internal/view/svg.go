package view

import (
	"fmt"
	"html"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/gpuagent/gpuagent/core"
)

// The picture's measures, in pixels. The font is monospaced, so text needs no measuring.
const (
	charWidth  = 7.3
	lineHeight = 16
	padding    = 7
	margin     = 14
	headerSize = 58
	maxColumns = 4
	wrapAt     = 44
)

const svgStyle = `.gpuagent text{font:12px "DejaVu Sans Mono",Menlo,Consolas,monospace;fill:#1f2933}` +
	`.gpuagent .title{font-weight:bold}.gpuagent .page{fill:#fff}` +
	`.gpuagent .numa{fill:#f4f6f8;stroke:#8793a1}.gpuagent .l3{fill:#e1ecfb;stroke:#7ea4dc}` +
	`.gpuagent .switch{fill:#fff;stroke:#8793a1;stroke-dasharray:4 3}.gpuagent .gpu{fill:#d5f2dc;stroke:#3f9b59}` +
	`.gpuagent .nic{fill:#fdf0d2;stroke:#c99a2e}.gpuagent .drive{fill:#ece3f8;stroke:#9675c9}.gpuagent .fault{fill:#fbdede;stroke:#c94a4a}`

// troubleStyle outlines the devices that have findings.
const troubleStyle = `.gpuagent .fail{fill:#fbdede;stroke:#b42318;stroke-width:3}.gpuagent .warn{stroke:#d97706;stroke-width:3}`

// SVG draws the node as nested boxes, a column for each NUMA node.
func SVG(w io.Writer, node *core.Node) error { return MarkedSVG(w, node, nil) }

// MarkedSVG also marks the devices that warn or fail. statuses is keyed by PCI address.
func MarkedSVG(w io.Writer, node *core.Node, statuses map[string]core.Status) error {
	parts, title, summary, style := outline(node), Title(node.Origin), Summary(node), svgStyle
	if statuses != nil {
		mark(parts, statuses)
		style += troubleStyle
	}
	columnWidth := 0
	for _, p := range parts {
		columnWidth = max(columnWidth, p.width())
	}
	var boxes strings.Builder
	y := headerSize
	for row := range slices.Chunk(parts, maxColumns) {
		tallest := 0
		for _, p := range row {
			tallest = max(tallest, p.height())
		}
		for column, p := range row {
			p.draw(&boxes, margin+column*(columnWidth+margin), y, columnWidth, tallest)
		}
		y += tallest + margin
	}
	width := margin + max(min(len(parts), maxColumns)*(columnWidth+margin), textWidth(title)+margin, textWidth(summary)+margin)
	_, err := fmt.Fprintf(w, `<svg xmlns="http://www.w3.org/2000/svg" class="gpuagent" role="img" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d">
<title>%[3]s</title>
<style>%[5]s</style>
<rect class="page" width="100%%" height="100%%"/>
<text class="title" x="%[6]d" y="24">%[3]s</text>
<text x="%[6]d" y="42">%[4]s</text>
%[7]s</svg>
`, width, y, html.EscapeString(title), html.EscapeString(summary), style, margin, boxes.String())
	return err
}

func mark(parts []part, statuses map[string]core.Status) {
	for i, p := range parts {
		if status := statuses[p.addr]; p.addr != "" && (status == core.Warn || status == core.Fail) {
			parts[i].kind += " " + string(status)
			parts[i].title += " [" + string(status) + "]"
		}
		mark(p.children, statuses)
	}
}

func textWidth(text string) int { return int(float64(utf8.RuneCountInString(text))*charWidth) + 1 }

// lines wraps the title and the details. The first line starts with the title.
func (p part) lines() []string {
	lines := []string{p.title}
	for _, detail := range p.details {
		if last := &lines[len(lines)-1]; len(*last)+2+len(detail) <= wrapAt {
			*last += "  " + detail
		} else {
			lines = append(lines, detail)
		}
	}
	return lines
}

func (p part) width() int {
	inner := 0
	for _, line := range p.lines() {
		inner = max(inner, textWidth(line))
	}
	for _, child := range p.children {
		inner = max(inner, child.width())
	}
	return inner + 2*padding
}

func (p part) height() int {
	height := len(p.lines())*lineHeight + padding + padding/2
	for _, child := range p.children {
		height += child.height() + padding
	}
	return height
}

func (p part) draw(out *strings.Builder, x, y, width, height int) {
	fmt.Fprintf(out, `<rect class="%s" x="%d" y="%d" width="%d" height="%d" rx="5"/>`+"\n", p.kind, x, y, width, height)
	for i, line := range p.lines() {
		text := html.EscapeString(line)
		if i == 0 {
			text = `<tspan class="title">` + html.EscapeString(p.title) + "</tspan>" + html.EscapeString(line[len(p.title):])
		}
		y += lineHeight
		fmt.Fprintf(out, `<text x="%d" y="%d" xml:space="preserve">%s</text>`+"\n", x+padding, y+1, text)
	}
	y += padding + padding/2
	for _, child := range p.children {
		child.draw(out, x+padding, y, width-2*padding, child.height())
		y += child.height() + padding
	}
}
