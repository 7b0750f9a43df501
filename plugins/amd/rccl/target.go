package rccl

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// smallDeviceCUs is the size up to which RCCL runs gfx942 and gfx950 with unroll
// factor 4 rather than 2 (commSetUnrollFactor).
const smallDeviceCUs = 80

// target is one kind of GPU as the runtime shows it: a whole card or a partition.
type target struct {
	arch string
	cus  int
}

func (t target) String() string {
	if t.cus == 0 {
		return t.arch
	}
	return fmt.Sprintf("%s with %d CUs", t.arch, t.cus)
}

func (t target) sizeMatters() bool { return t.arch == "gfx942" || t.arch == "gfx950" }

func (t target) unroll() string {
	if t.arch == "gfx908" || t.sizeMatters() && t.cus > smallDeviceCUs {
		return "2"
	}
	return "4"
}

// parseTargets reads "gfx942:304" or "gfx90a:xnack-", or a list of such.
func parseTargets(list string) ([]target, error) {
	var targets []target
	for _, text := range strings.FieldsFunc(list, func(r rune) bool { return strings.ContainsRune(",; ", r) }) {
		parts := strings.Split(strings.ToLower(text), ":")
		t := target{arch: parts[0]}
		digits, ok := strings.CutPrefix(t.arch, "gfx")
		if _, err := strconv.ParseUint(digits, 16, 16); !ok || err != nil || len(digits) < 3 {
			return nil, fmt.Errorf("target %q is no GPU architecture: write it as gfx90a or gfx942:304", text)
		}
		for _, part := range parts[1:] {
			if feature := strings.TrimRight(part, "+-"); feature == "xnack" || feature == "sramecc" {
				continue
			}
			cus, err := strconv.ParseUint(part, 10, 16)
			if err != nil || cus == 0 {
				return nil, fmt.Errorf("target %q: %q is no number of compute units", text, part)
			}
			t.cus = int(cus)
		}
		if t.sizeMatters() && t.cus == 0 {
			return nil, fmt.Errorf("target %q needs its compute units, as in %s:304: the partition mode decides the unroll factor",
				text, t.arch)
		}
		if !slices.Contains(targets, t) {
			targets = append(targets, t)
		}
	}
	if len(targets) == 0 {
		return nil, fmt.Errorf("target %q names no GPU architecture", list)
	}
	return targets, nil
}

// describeFit says on which GPUs a library with one unroll factor works. On the
// others RCCL dispatches into an empty table.
func describeFit(unroll string) string {
	const large = "gfx908, and gfx942 or gfx950 with more than 80 CUs"
	if unroll == "2" {
		return "unroll 2 only: the library fits " + large + "; it hangs on any other GPU, these in CPX mode included"
	}
	return "unroll 4 only: the library hangs on " + large + "; it fits any other GPU"
}

// parseCMakeBool reads a constant as CMake's if() does.
func parseCMakeBool(text string) (value, ok bool) {
	switch upper := strings.ToUpper(text); upper {
	case "ON", "YES", "TRUE", "Y":
		return true, true
	case "", "OFF", "NO", "FALSE", "N", "IGNORE", "NOTFOUND":
		return false, true
	default:
		if strings.HasSuffix(upper, "-NOTFOUND") {
			return false, true
		}
	}
	number, err := strconv.ParseFloat(text, 64)
	return number != 0, err == nil
}
