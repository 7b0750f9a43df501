package rccl

import (
	"fmt"
	"slices"
	"strings"
)

// Value lists in table order. The order of types is also that of ncclDataType_t.
var (
	colls  = []string{allGather, allReduce, allToAllPivot, broadcast, reduce, reduceScatter, sendRecv}
	protos = []string{"LL", "LL128", "SIMPLE"}
	redops = []string{"Sum", "Prod", "MinMax", "PreMulSum", "SumPostDiv"}
	types  = []string{"i8", "u8", "i32", "u32", "i64", "u64", "f16", "f32", "f64", "bf16", "f8", "bf8"}
)

// generatedRelease is the one generation whose sources we write. The emitted C++
// changes shape between generations, and a wrong table compiles and then hangs,
// so another may be added only with a byte-for-byte comparison.
const generatedRelease = "6.4"

// release is one generation of RCCL's generator, named after the ROCm version
// that is closest to it.
type release struct {
	name    string
	summary string
	values  [numFields][]string

	literal        bool // a "*" must cover only functions that exist: under CMake 4.4 the generator drops the rest
	cxxTypes       bool // patterns spell types as C++ does
	ieeeFloat8     bool // patterns say f8e4m3 and f8e5m2
	pivot          string
	sharesSigned   bool // signed integers run the unsigned function...
	sharesPostDiv  bool // ...for SumPostDiv too
	ll128FallsBack bool // on GPUs without LL128, its table entries name the LL function
}

func releases() []release {
	basic := [numFields][]string{colls, {"TREE", "RING"}, protos, redops, types}

	cmake := basic
	cmake[fieldAlgo] = []string{"TREE", "RING", "COLLNET_DIRECT", "COLLNET_CHAIN"}

	unrolled := basic
	unrolled[fieldUnroll] = []string{"2", "4"}

	pat := basic
	pat[fieldAlgo] = []string{"TREE", "RING", "PAT"}
	pat[fieldAcc], pat[fieldPipeline] = []string{"0", "1"}, []string{"0", "1"}
	pat[fieldUnroll] = []string{"1", "2", "4"}

	gda := pat
	gda[fieldColl] = append(slices.Clone(colls), "AllToAllGda", "AllToAllvGda")

	return []release{
		{name: "6.2", summary: "cmake/Generator.cmake", values: cmake, literal: true, cxxTypes: true, ll128FallsBack: true},
		{name: "6.3", summary: "generate.py without unroll factors", values: basic, sharesSigned: true, ll128FallsBack: true},
		{
			name: "6.4", summary: "generate.py with unroll factors 2 and 4", values: unrolled,
			sharesSigned: true, ll128FallsBack: true,
		},
		{
			name: "7.1", summary: "generate.py with unroll factors 1, 2 and 4", values: pat,
			ieeeFloat8: true, sharesSigned: true, sharesPostDiv: true, ll128FallsBack: true,
		},
		{
			name: "7.2", summary: "generate.py with the Gda collectives", values: gda,
			ieeeFloat8: true, pivot: "AlltoAllPivot", sharesSigned: true, sharesPostDiv: true,
		},
	}
}

// findRelease accepts "6.4", and also "6.4.2" and "rocm-6.4".
func findRelease(name string) (*release, error) {
	version := strings.TrimLeft(strings.TrimPrefix(strings.ToLower(name), "rocm"), "- ")
	var known []string
	for _, r := range releases() {
		if version == r.name || strings.HasPrefix(version, r.name+".") {
			return &r, nil
		}
		known = append(known, r.name)
	}
	return nil, fmt.Errorf("unknown release %q: choose one of %s, or give --source", name, strings.Join(known, ", "))
}

func (r *release) String() string { return fmt.Sprintf("ROCm %s (%s)", r.name, r.summary) }

// fields returns the fields that this release's patterns have, in order.
func (r *release) fields() []int {
	var present []int
	for field, values := range r.values {
		if len(values) > 0 {
			present = append(present, field)
		}
	}
	return present
}

// spell returns value as this release's own generator wants it.
func (r *release) spell(field int, value string) string {
	switch {
	case value == wildcard:
	case field == fieldType && r.cxxTypes:
		return cxxType(value)
	case value == "f8" && r.ieeeFloat8:
		return "f8e4m3"
	case value == "bf8" && r.ieeeFloat8:
		return "f8e5m2"
	case value == allToAllPivot && r.pivot != "":
		return r.pivot
	}
	return value
}

func (r *release) spellAll(field int, values []string) []string {
	spelt := make([]string, len(values))
	for i, value := range values {
		spelt[i] = r.spell(field, value)
	}
	return spelt
}

// value resolves a word of a pattern, in any case and any release's spelling.
func (r *release) value(field int, word string) (string, error) {
	name := unalias(field, word)
	for _, value := range r.values[field] {
		if strings.EqualFold(name, value) {
			return value, nil
		}
	}
	return "", fmt.Errorf("%q is no %s of ROCm %s: choose from %s",
		word, fieldNames[field], r.name, strings.Join(r.spellAll(field, r.values[field]), ", "))
}

// rows returns every combination that RCCL can be asked for, ordered by unroll
// factor and then as ncclDevFuncId counts them.
func (r *release) rows() []function {
	const usual = 1312 // those of ROCm 6.4
	rows := make([]function, 0, usual)
	var f function
	var fill func(field int)
	fill = func(field int) {
		if field == fieldUnroll || len(r.values[field]) == 0 {
			rows = append(rows, f)
			return
		}
		for _, value := range r.values[field] {
			if f.allows(field, value) {
				f[field] = value
				fill(field + 1)
			}
		}
	}
	if len(r.values[fieldUnroll]) == 0 {
		fill(fieldColl)
	}
	for _, f[fieldUnroll] = range r.values[fieldUnroll] {
		fill(fieldColl)
	}
	return rows
}

// primary returns the function that is compiled to serve the row f.
func (r *release) primary(f function) function {
	if !reduces(f[fieldColl]) {
		return f
	}
	shared := r.sharesSigned && (r.sharesPostDiv || f[fieldRedop] != "SumPostDiv")
	if shared && f[fieldType][0] == 'i' {
		// Each unsigned type follows its signed twin in the list.
		f[fieldType] = types[slices.Index(types, f[fieldType])+1]
	}
	if f[fieldPipeline] == "1" && f[fieldProto] != "SIMPLE" {
		f[fieldPipeline] = "0"
	}
	return f
}

// spellFunction returns f as one alternative of a pattern.
func (r *release) spellFunction(f function) string {
	for field, value := range f {
		if value != "" {
			f[field] = r.spell(field, value)
		}
	}
	return f.join(" ")
}
