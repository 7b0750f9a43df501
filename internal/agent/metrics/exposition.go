package metrics

import (
	"bufio"
	"io"
	"strconv"
	"strings"
)

// ContentType names Prometheus's text format.
const ContentType = "text/plain; version=0.0.4; charset=utf-8"

// maxLabelBytes bounds a label's value, which may be a plugin's text.
const maxLabelBytes = 200

// exposition writes the text format. The client library would add to the start
// of every rank, and its registry has nothing to do where all values come from one snapshot.
type exposition struct {
	out *bufio.Writer
	// header is the present family's, until its first sample is written.
	name, header string
	// seen holds the present family's label sets. Prometheus rejects a repeat, and plugins may cause one.
	seen map[string]bool
	line []byte
}

func newExposition(w io.Writer) *exposition {
	return &exposition{out: bufio.NewWriterSize(w, 16<<10), seen: map[string]bool{}}
}

// family starts a metric. By convention, one whose name ends in _total is a counter.
func (e *exposition) family(name, help string) *exposition {
	kind := "gauge"
	if strings.HasSuffix(name, "_total") {
		kind = "counter"
	}
	e.name, e.header = name, "# HELP "+name+" "+help+"\n# TYPE "+name+" "+kind+"\n"
	clear(e.seen)
	return e
}

// add writes a sample. labels are names and values in turn; an empty value is left out.
func (e *exposition) add(value float64, labels ...string) {
	line, separator := e.line[:0], byte('{')
	for i := 0; i < len(labels); i += 2 {
		if labels[i+1] != "" {
			line = append(append(append(line, separator), labels[i]...), '=')
			line, separator = appendQuoted(line, labels[i+1]), ','
		}
	}
	if len(line) > 0 {
		line = append(line, '}')
	}
	if e.line = line; e.seen[string(line)] {
		return
	}
	e.seen[string(line)] = true
	format := byte('g')
	if value == float64(int64(value)) {
		format = 'f'
	}
	e.line = append(strconv.AppendFloat(append(line, ' '), value, format, -1, 64), '\n')
	// A write's error stays in the buffer, for Flush.
	_, _ = e.out.WriteString(e.header)
	_, _ = e.out.WriteString(e.name)
	_, _ = e.out.Write(e.line)
	e.header = ""
}

func appendQuoted(line []byte, text string) []byte {
	line = append(line, '"')
	for _, char := range []byte(clip(text)) {
		switch char {
		case '\\', '"':
			line = append(line, '\\', char)
		case '\n':
			line = append(line, `\n`...)
		default:
			line = append(line, char)
		}
	}
	return append(line, '"')
}

func clip(text string) string { return strings.ToValidUTF8(text[:min(len(text), maxLabelBytes)], "?") }

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
