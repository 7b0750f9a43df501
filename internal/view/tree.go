package view

import (
	"io"
	"strings"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/render"
)

// Tree draws the node as text.
func Tree(w io.Writer, style render.Style, node *core.Node) error {
	var out strings.Builder
	out.WriteString(style.Paint(render.Bold, Title(node.Origin)) + "\n" + Summary(node) + "\n")
	branches(&out, style, outline(node), "")
	_, err := io.WriteString(w, out.String())
	return err
}

func branches(out *strings.Builder, style render.Style, parts []part, indent string) {
	colours := map[string]render.Colour{"numa": render.Bold, "gpu": render.Green, "fault": render.Red}
	for i, p := range parts {
		twig, trunk := "├─ ", "│  "
		if i == len(parts)-1 {
			twig, trunk = "└─ ", "   "
		}
		words := append([]string{style.Paint(colours[p.kind], p.title)}, p.details...)
		out.WriteString(indent + twig + strings.Join(words, "  ") + "\n")
		branches(out, style, p.children, indent+trunk)
	}
}
