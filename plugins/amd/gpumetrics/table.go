// Package gpumetrics decodes amdgpu's binary gpu_metrics file: versions 1.0 to 1.9
// (Radeon and Instinct), 2.0 to 2.4 and 3.0 (APUs).
//
// Fields go by the kernel's names. Their units depend on the version.
package gpumetrics

import (
	"encoding/binary"
	"fmt"
	"strings"
)

const headerSize = 4

// Version is the revision in a table's header.
type Version struct{ Format, Content uint8 }

func (v Version) String() string { return fmt.Sprintf("%d.%d", v.Format, v.Content) }

// APU reports whether temperatures are in hundredths of a degree and power in
// milliwatts, rather than in degrees and watts.
func (v Version) APU() bool { return v.Format >= 2 }

// Table is one reading of gpu_metrics.
type Table struct {
	Version Version

	data   []byte
	fields map[string]field
}

// Decode reads a table. It refuses a version that it does not know, since fields
// move between versions. Bytes past the size in the header are ignored.
func Decode(data []byte) (*Table, error) {
	if len(data) < headerSize {
		return nil, fmt.Errorf("gpu_metrics has %d bytes, too few for a header", len(data))
	}
	t := &Table{Version: Version{data[2], data[3]}, fields: make(map[string]field)}
	size := int(binary.LittleEndian.Uint16(data))
	if size > len(data) {
		return nil, fmt.Errorf("gpu_metrics %s is cut short: %d bytes of %d", t.Version, len(data), size)
	}
	t.data = data[:size]
	if t.Version == (Version{1, 9}) {
		if err := t.indexAttributes(); err != nil {
			return nil, fmt.Errorf("gpu_metrics %s: %w", t.Version, err)
		}
		return t, nil
	}
	words := strings.Fields(declaration(t.Version))
	if len(words) == 0 {
		return nil, fmt.Errorf("gpu_metrics version %s is unknown", t.Version)
	}
	// Another size under a known version means another layout, whose values would be garbage.
	if end := layOut(t.fields, "", words, headerSize); size < end || size >= end+8 {
		return nil, fmt.Errorf("gpu_metrics %s has %d bytes, which fits no known layout", t.Version, size)
	}
	return t, nil
}

// indexAttributes walks the self-describing form: a count, and for each attribute
// a code and its values, with no padding.
func (t *Table) indexAttributes() error {
	const countSize, codeSize = 4, 8
	offset := headerSize + countSize
	if len(t.data) < offset {
		return fmt.Errorf("%d bytes are too few for the attribute count", len(t.data))
	}
	for i := range binary.LittleEndian.Uint32(t.data[headerSize:]) {
		if offset+codeSize > len(t.data) {
			return fmt.Errorf("attribute %d lies past the end", i)
		}
		code := binary.LittleEndian.Uint64(t.data[offset:])
		count, id, kind := code&0x3ff, code>>10&0x3ff, code>>20&0xf
		if kind > 7 {
			return fmt.Errorf("attribute %d has the unknown type %d", i, kind)
		}
		f := field{offset: offset + codeSize, width: 1 << (kind / 2), count: int(count), signed: kind%2 == 1}
		if offset = f.end(); offset > len(t.data) {
			return fmt.Errorf("attribute %d lies past the end", i)
		}
		if name := attributeName(id); name != "" {
			t.fields[name] = f
		}
	}
	return nil
}

// Raw returns a field's elements as stored, or nil if this version lacks it.
func (t *Table) Raw(name string) []uint64 {
	f, ok := t.fields[name]
	if !ok {
		return nil
	}
	values := make([]uint64, f.count)
	for i := range values {
		var word [8]byte
		copy(word[:f.width], t.data[f.offset+i*f.width:])
		values[i] = binary.LittleEndian.Uint64(word[:])
	}
	return values
}

// Values returns a field's elements, with nil for each that the firmware marks as
// not available.
func (t *Table) Values(name string) []*float64 {
	f, raw := t.fields[name], t.Raw(name)
	values := make([]*float64, len(raw))
	unused := 64 - 8*f.width
	for i, word := range raw {
		switch {
		case word == ^uint64(0)>>unused:
		case f.signed:
			values[i] = new(float64(int64(word<<unused) >> unused))
		default:
			values[i] = new(float64(word))
		}
	}
	return values
}

// Value returns the first available element of the first of these fields that has
// one, or nil.
func (t *Table) Value(names ...string) *float64 {
	for _, name := range names {
		for _, value := range t.Values(name) {
			if value != nil {
				return value
			}
		}
	}
	return nil
}
