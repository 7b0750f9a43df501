package report

import (
	"cmp"
	"slices"
	"strings"
)

// Comparison sets two workloads side by side. Its JSON form is public.
type Comparison struct {
	// Before and After describe the workloads; their kernels are in Kernels.
	Before  *Report `json:"before"`
	After   *Report `json:"after"`
	Kernels []Pair  `json:"kernels"`
	// KernelCount counts all pairs, of which Kernels may be the first few.
	KernelCount int `json:"kernel_count"`
}

// Pair is one kernel in two workloads. A side that never ran it is nil.
type Pair struct {
	Name   string  `json:"name"`
	Before *Kernel `json:"before,omitempty"`
	After  *Kernel `json:"after,omitempty"`
	// Speedup is the time of a dispatch before, over that after.
	Speedup *float64 `json:"speedup,omitempty"`
}

// bareName strips what each rocprof version adds to a kernel's name.
func bareName(name string) string {
	for _, suffix := range []string{" [clone .kd]", " (.kd)", ".kd"} {
		name = strings.TrimSuffix(name, suffix)
	}
	return strings.TrimSpace(name)
}

// Compare matches kernels by name, and keeps the top that took longest in
// either workload, or all for 0.
func Compare(before, after *Report, top int) *Comparison {
	var pairs []Pair
	unmatched := map[string]int{}
	for i := range before.Kernels {
		name := bareName(before.Kernels[i].Name)
		unmatched[name] = len(pairs)
		pairs = append(pairs, Pair{Name: name, Before: &before.Kernels[i]})
	}
	for i := range after.Kernels {
		k := &after.Kernels[i]
		name := bareName(k.Name)
		if at, found := unmatched[name]; found {
			pairs[at].After, pairs[at].Speedup = k, ratio(pairs[at].Before.MeanNs(), k.MeanNs())
			delete(unmatched, name)
		} else {
			pairs = append(pairs, Pair{Name: name, After: k})
		}
	}
	slices.SortStableFunc(pairs, func(a, b Pair) int { return cmp.Compare(b.longestNs(), a.longestNs()) })

	summary := func(r Report) *Report {
		r.Kernels = nil
		return &r
	}
	c := &Comparison{Before: summary(*before), After: summary(*after), Kernels: pairs, KernelCount: len(pairs)}
	if top > 0 && top < len(pairs) {
		c.Kernels = pairs[:top]
	}
	return c
}

func (p Pair) longestNs() (ns uint64) {
	for _, k := range []*Kernel{p.Before, p.After} {
		if k != nil {
			ns = max(ns, k.TimeNs)
		}
	}
	return ns
}
