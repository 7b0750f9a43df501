package render

import (
	"io"
	"strings"
	"unicode/utf8"
)

// Table prints aligned columns. Every cell is passed through [Plain].
type Table struct {
	style Style
	rows  [][]string
	right map[int]bool
	// hasHeader says that the first row is the header.
	hasHeader bool
	paint     map[int]func(string) Colour
}

// NewTable starts a table. With no header it prints only its rows.
func NewTable(style Style, header ...string) *Table {
	t := &Table{style: style, right: map[int]bool{}, paint: map[int]func(string) Colour{}, hasHeader: len(header) > 0}
	if t.hasHeader {
		t.Row(header...)
	}
	return t
}

// AlignRight aligns columns, counted from 0, on their right edge.
func (t *Table) AlignRight(columns ...int) *Table {
	for _, c := range columns {
		t.right[c] = true
	}
	return t
}

// Colour paints each cell of a column by its text.
func (t *Table) Colour(column int, by func(cell string) Colour) *Table {
	t.paint[column] = by
	return t
}

// Row adds a row.
func (t *Table) Row(cells ...string) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		row[i] = Plain(cell)
	}
	t.rows = append(t.rows, row)
}

// Print writes the table.
func (t *Table) Print(w io.Writer) error {
	var widths []int
	for _, row := range t.rows {
		for i, cell := range row {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	var out strings.Builder
	for r, row := range t.rows {
		var line strings.Builder
		for i, cell := range row {
			pad := strings.Repeat(" ", widths[i]-utf8.RuneCountInString(cell))
			if r == 0 && t.hasHeader {
				cell = t.style.Paint(Bold, cell)
			} else if by := t.paint[i]; by != nil {
				cell = t.style.Paint(by(cell), cell)
			}
			if t.right[i] {
				cell, pad = pad, cell
			}
			line.WriteString(cell + pad + "  ")
		}
		out.WriteString(strings.TrimRight(line.String(), " ") + "\n")
	}
	_, err := io.WriteString(w, out.String())
	return err
}
