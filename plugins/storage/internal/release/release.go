// Package release compares version numbers, and knows which releases of OFED,
// Lustre and Weka can do direct I/O.
package release

import (
	"slices"
	"strconv"
	"strings"
)

// Number is a dotted version. It is nil where the version is unknown.
type Number []int

// Parse returns the first run of two or more dotted numbers in text, or nil.
func Parse(text string) Number {
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return r != '.' && (r < '0' || r > '9') }) {
		var n Number
		for part := range strings.SplitSeq(word, ".") {
			value, err := strconv.Atoi(part)
			if err != nil {
				break
			}
			n = append(n, value)
		}
		if len(n) >= 2 {
			return n
		}
	}
	return nil
}

// AtLeast compares in order, taking missing parts as 0. It is false for nil.
func (n Number) AtLeast(floor ...int) bool {
	padded := append(slices.Clone(n), make([]int, len(floor))...)
	return n != nil && slices.Compare(padded[:len(floor)], floor) >= 0
}

// Below is the opposite of AtLeast for a known version. It is false for nil.
func (n Number) Below(floor ...int) bool { return n != nil && !n.AtLeast(floor...) }

// Is reports whether n starts with these parts.
func (n Number) Is(parts ...int) bool {
	return len(n) >= len(parts) && slices.Equal(n[:len(parts)], parts)
}

func (n Number) String() string {
	parts := make([]string, len(n))
	for i, value := range n {
		parts[i] = strconv.Itoa(value)
	}
	return strings.Join(parts, ".")
}

// Verdict is what a version says about direct I/O.
type Verdict int

// The verdicts. The last three are OFED's only.
const (
	Unknown Verdict = iota
	OK
	TooOld
	// SymbolDecides marks a Lustre that may or may not be built with the hook.
	SymbolDecides
	TooOldForNVMe
	FabricsBroken
	NVMeUnsupported
)

// Release is a version as its tool prints it.
type Release struct {
	Text    string
	Number  Number
	Verdict Verdict
}

// lineWithVersion returns the first line of output that has a version.
func lineWithVersion(output string) Release {
	for line := range strings.Lines(output) {
		if n := Parse(line); n != nil {
			return Release{Text: strings.TrimSpace(line), Number: n, Verdict: OK}
		}
	}
	return Release{}
}

// OFED judges the output of `ofed_info -s`. Its numbers went from 5.9 to
// year.month, which keeps them in order.
func OFED(output string) Release {
	r := lineWithVersion(output)
	switch n := r.Number; {
	case !strings.Contains(r.Text, "OFED"):
		return Release{}
	case n.Below(4, 6):
		r.Verdict = TooOld
	case n.Below(5, 3):
		r.Verdict = TooOldForNVMe
	case n.Is(5, 9), n.Is(23, 4), n.Is(23, 7):
		r.Verdict = FabricsBroken
	case n.Is(26, 1):
		r.Verdict = NVMeUnsupported
	}
	return r
}

// Advice explains a verdict on OFED that is not OK.
func (v Verdict) Advice() string {
	switch v {
	case TooOld, TooOldForNVMe:
		return "NVMe needs OFED 5.3 or later"
	case FabricsBroken:
		return "NVMe-oF is broken in OFED 5.9, 23.04 and 23.07"
	case NVMeUnsupported:
		return "DOCA 3.3 (OFED 26.01) does not support NVMe through nvidia_fs; DOCA 3.4.1 (26.04) does"
	}
	return ""
}

// Lustre judges the output of `lctl get_param version`, or /sys/fs/lustre/version.
func Lustre(output string) Release {
	r := lineWithVersion(output)
	if r.Number == nil {
		return r
	}
	r.Text = strings.TrimSpace(r.Text[strings.IndexAny(r.Text, "=:")+1:])
	_, build, isDDN := strings.Cut(r.Text, "ddn")
	ddn, _ := strconv.Atoi(build[:len(build)-len(strings.TrimLeft(build, "0123456789"))])
	switch {
	case r.Number.Below(2, 12, 3), isDDN && r.Number.Is(2, 12, 3) && ddn < 28:
		r.Verdict = TooOld
	case !isDDN:
		r.Verdict = SymbolDecides
	}
	return r
}

// Weka judges the output of `weka version current`.
func Weka(output string) Release {
	if _, active, marked := strings.Cut(output, "* "); marked {
		output = active
	}
	r := lineWithVersion(output)
	if r.Number.Below(3, 8) {
		r.Verdict = TooOld
	}
	return r
}
