package hwloc

import (
	"encoding/xml"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Limits of a file. A large node's is 1 MiB and 20 levels deep.
const (
	maxBytes = 64 << 20
	maxDepth = 200
)

// element is any XML element. The three formats differ too much for typed decoding.
type element struct {
	name     string
	attrs    []xml.Attr
	text     []byte
	children []*element
}

func (e *element) attr(name string) string {
	for _, a := range e.attrs {
		if a.Name.Local == name {
			return a.Value
		}
	}
	return ""
}

// info returns the element's own <info> pairs.
func (e *element) info() map[string]string {
	var pairs map[string]string
	for _, child := range e.children {
		if child.name == "info" {
			if pairs == nil {
				pairs = map[string]string{}
			}
			pairs[child.attr("name")] = child.attr("value")
		}
	}
	return pairs
}

// readTree returns the document's root element.
func readTree(r io.Reader) (*element, error) {
	limited := &io.LimitedReader{R: r, N: maxBytes + 1}
	dec := xml.NewDecoder(transform.NewReader(limited, unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	// The text is UTF-8 by now, whatever an editor left in the declaration.
	dec.CharsetReader = func(_ string, input io.Reader) (io.Reader, error) { return input, nil }
	open := []*element{{}}
	for {
		token, err := dec.Token()
		switch {
		case limited.N <= 0:
			return nil, fmt.Errorf("the file is past the limit of %d MiB", maxBytes>>20)
		case errors.Is(err, io.EOF):
			return nil, errors.New("not hwloc XML: no <topology> element")
		case err != nil:
			return nil, fmt.Errorf("damaged or cut short: %w", err)
		}
		top := open[len(open)-1]
		switch token := token.(type) {
		case xml.StartElement:
			if len(open) > maxDepth {
				return nil, fmt.Errorf("elements are nested past the limit of %d", maxDepth)
			}
			e := &element{name: token.Name.Local, attrs: token.Attr}
			top.children = append(top.children, e)
			open = append(open, e)
		case xml.CharData:
			if top.name != "object" {
				top.text = append(top.text, token...)
			}
		case xml.EndElement:
			if open = open[:len(open)-1]; len(open) == 1 {
				return top, nil
			}
		}
	}
}
