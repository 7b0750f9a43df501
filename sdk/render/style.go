package render

import "github.com/gpuagent/gpuagent/core"

// Style says whether output may be coloured. The zero value is plain.
type Style struct{ colour bool }

// NewStyle allows colour on a terminal, unless NO_COLOR or TERM forbids it.
func NewStyle(isTerminal bool, env core.Env) Style {
	return Style{colour: isTerminal && env["NO_COLOR"] == "" && env["TERM"] != "dumb"}
}

// Colour is an ANSI graphic rendition. The empty one changes nothing.
type Colour string

// The colours in use.
const (
	Bold   Colour = "1"
	Dim    Colour = "2"
	Red    Colour = "31"
	Green  Colour = "32"
	Yellow Colour = "33"
	Purple Colour = "35"
)

// Paint colours text, if the style allows.
func (s Style) Paint(c Colour, text string) string {
	if !s.colour || c == "" || text == "" {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

// StatusColour returns the colour of a [core.Status], for [Table.Colour].
func StatusColour(status string) Colour {
	switch core.Status(status) {
	case core.Pass:
		return Green
	case core.Warn:
		return Yellow
	case core.Fail:
		return Red
	case core.Unknown:
		return Purple
	}
	return Dim
}
