package core

import (
	"fmt"
	"iter"
	"math/bits"
	"slices"
	"strconv"
	"strings"
)

// MaxID is the largest member of an IDSet, eight times Linux's limit on CPUs.
const MaxID = 1<<16 - 1

// IDSet is an immutable set of small numbers: CPUs, NUMA nodes, compute units.
// Its text and JSON form is a kernel-style list, such as "0-3,8". The zero value
// is the empty set.
type IDSet struct {
	words []uint64 // never ends in a zero word
}

// IDs returns the set of the given numbers, which must lie in 0..MaxID.
func IDs(ids ...int) IDSet {
	var s IDSet
	for _, id := range ids {
		s.add(id)
	}
	return s
}

// IDRange returns first..last, both included. It is empty if last < first.
func IDRange(first, last int) IDSet {
	var s IDSet
	for id := first; id <= last; id++ {
		s.add(id)
	}
	return s
}

// ParseIDs reads a list such as "0-3,8" or "0-10:2". Blank text is the empty set.
func ParseIDs(text string) (IDSet, error) {
	var s IDSet
	text = strings.TrimSpace(text)
	if text == "" {
		return s, nil
	}
	for item := range strings.SplitSeq(text, ",") {
		span, stride, hasStride := strings.Cut(item, ":")
		from, to, isRange := strings.Cut(span, "-")
		if !isRange {
			to = from
		}
		if !hasStride {
			stride = "1"
		}
		first, last, step := parseID(from), parseID(to), parseID(stride)
		if first < 0 || last < first || step < 1 || hasStride && !isRange {
			return IDSet{}, fmt.Errorf("%.40q is not a number or a rising range within 0-%d", item, MaxID)
		}
		for id := first; id <= last; id += step {
			s.add(id)
		}
	}
	return s, nil
}

// parseID returns -1 for anything but a decimal number up to MaxID.
func parseID(text string) int {
	id, err := strconv.ParseUint(strings.TrimSpace(text), 10, 16)
	if err != nil {
		return -1
	}
	return int(id)
}

func (s *IDSet) add(id int) {
	for len(s.words) <= id/64 {
		s.words = append(s.words, 0)
	}
	s.words[id/64] |= 1 << (id % 64)
}

func (s IDSet) word(i int) uint64 {
	if i < len(s.words) {
		return s.words[i]
	}
	return 0
}

func (s IDSet) combine(t IDSet, op func(a, b uint64) uint64) IDSet {
	words := make([]uint64, max(len(s.words), len(t.words)))
	end := 0
	for i := range words {
		if words[i] = op(s.word(i), t.word(i)); words[i] != 0 {
			end = i + 1
		}
	}
	if end == 0 {
		return IDSet{}
	}
	return IDSet{words[:end]}
}

// Union returns the members of either set.
func (s IDSet) Union(t IDSet) IDSet { return s.combine(t, func(a, b uint64) uint64 { return a | b }) }

// Intersect returns the members of both sets.
func (s IDSet) Intersect(t IDSet) IDSet {
	return s.combine(t, func(a, b uint64) uint64 { return a & b })
}

// Minus returns the members of s that t lacks.
func (s IDSet) Minus(t IDSet) IDSet { return s.combine(t, func(a, b uint64) uint64 { return a &^ b }) }

// Has reports whether id is a member.
func (s IDSet) Has(id int) bool { return id >= 0 && s.word(id/64)&(1<<(id%64)) != 0 }

// Overlaps reports whether the sets share a member.
func (s IDSet) Overlaps(t IDSet) bool {
	for i, w := range s.words {
		if w&t.word(i) != 0 {
			return true
		}
	}
	return false
}

// Contains reports whether every member of t is in s.
func (s IDSet) Contains(t IDSet) bool {
	for i, w := range t.words {
		if w&^s.word(i) != 0 {
			return false
		}
	}
	return true
}

// Equal reports whether the sets have the same members.
func (s IDSet) Equal(t IDSet) bool { return slices.Equal(s.words, t.words) }

// IsZero reports whether the set is empty.
func (s IDSet) IsZero() bool { return len(s.words) == 0 }

// Len returns the number of members.
func (s IDSet) Len() int {
	n := 0
	for _, w := range s.words {
		n += bits.OnesCount64(w)
	}
	return n
}

// Min returns the lowest member, or -1 for the empty set.
func (s IDSet) Min() int {
	for id := range s.All() {
		return id
	}
	return -1
}

// Max returns the highest member, or -1 for the empty set.
func (s IDSet) Max() int {
	if s.IsZero() {
		return -1
	}
	last := len(s.words) - 1
	return last*64 + bits.Len64(s.words[last]) - 1
}

// All yields the members in rising order.
func (s IDSet) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, w := range s.words {
			for ; w != 0; w &= w - 1 {
				if !yield(i*64 + bits.TrailingZeros64(w)) {
					return
				}
			}
		}
	}
}

// Slice returns the members in rising order.
func (s IDSet) Slice() []int { return slices.Collect(s.All()) }

// String returns the kernel-style list.
func (s IDSet) String() string {
	var out []byte
	for id := range s.All() {
		switch {
		case !s.Has(id - 1):
			if len(out) > 0 {
				out = append(out, ',')
			}
			out = strconv.AppendInt(out, int64(id), 10)
		case !s.Has(id + 1):
			out = strconv.AppendInt(append(out, '-'), int64(id), 10)
		}
	}
	return string(out)
}

// MarshalText implements [encoding.TextMarshaler].
func (s IDSet) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *IDSet) UnmarshalText(text []byte) (err error) {
	*s, err = ParseIDs(string(text))
	return err
}
