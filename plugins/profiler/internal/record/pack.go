package record

import (
	"fmt"
	"slices"

	"github.com/gpuagent/gpuagent/plugins/profiler/internal/counters"
	"github.com/gpuagent/gpuagent/plugins/profiler/internal/gpuspec"
)

// pass is one run of the application.
type pass struct {
	Name string `json:"name"`
	// Counters end in gpuspec.PerChannel where they stand for all channels.
	Counters []string `json:"counters"`
}

// level returns the counter that the pass accumulates, if any.
func (p *pass) level() (string, bool) {
	i := slices.IndexFunc(p.Counters, counters.IsLevel)
	if i < 0 {
		return "", false
	}
	return p.Counters[i], true
}

func slotBlock(name string) string {
	if block := counters.Block(name); block != "SQC" {
		return block
	}
	return "SQ"
}

func isDerived(name string) bool { return counters.Block(name) == "" }

// isSlowToRead tells whether a block has hundreds of instances. Setting them up
// counts as active cycles: on an MI300X, five times a short kernel's own.
func isSlowToRead(name string) bool {
	return slices.Contains([]string{"TA", "TD", "TCP", "TCC"}, counters.Block(name))
}

// withinLimits tells whether the hardware can count names at once.
func withinLimits(names []string) bool {
	used, levels := map[string]int{}, 0
	for _, name := range names {
		block := slotBlock(name)
		if used[block]++; counters.IsLevel(name) {
			used[block]++ // its accumulator, of which there is one
			levels++
		}
		if levels > 1 || !isDerived(name) && used[block] > gpuspec.Slots(block) {
			return false
		}
	}
	return true
}

// pack deals groups into passes, first fit and in the order given, so that the
// same request always gives the same plan. A group stays in one pass if any
// pass can hold it.
//
// With isolateChannels, per-channel counters share a pass with no others, as
// rocprofv2 must run those passes in per-XCD mode.
func pack(groups [][]string, isolateChannels bool) []pass {
	possible := func(names []string) bool {
		mixed := slices.ContainsFunc(names, func(name string) bool { return isPerChannel(name) != isPerChannel(names[0]) })
		return withinLimits(names) && (!isolateChannels || !mixed)
	}
	var levels, others [][]string
	for _, group := range groups {
		pieces := [][]string{group}
		if !possible(group) {
			pieces = slices.Collect(slices.Chunk(group, 1))
		}
		for _, piece := range pieces {
			if slices.ContainsFunc(piece, counters.IsLevel) {
				levels = append(levels, piece)
			} else {
				others = append(others, piece)
			}
		}
	}

	var passes []pass
	// LEVEL counters go first: each needs a pass, which the rest can then fill.
	for _, group := range slices.Concat(levels, others) {
		if slices.ContainsFunc(passes, func(p pass) bool { return len(union(p.Counters, group)) == len(p.Counters) }) {
			continue
		}
		// What a derived metric costs is unknown, so it gets no company.
		i := slices.IndexFunc(passes, func(p pass) bool {
			all := union(p.Counters, group)
			skewsOccupancy := slices.Contains(all, "SQ_LEVEL_WAVES") && slices.ContainsFunc(all, isSlowToRead)
			return possible(all) && !slices.ContainsFunc(all, isDerived) && !skewsOccupancy
		})
		if i < 0 {
			i, passes = len(passes), append(passes, pass{})
		}
		passes[i].Counters = union(passes[i].Counters, group)
	}
	namePasses(passes)
	return passes
}

// namePasses follows rocprofiler-compute, which finds an accumulator by the
// name of its file.
func namePasses(passes []pass) {
	numbered, taken := 0, map[string]bool{}
	for i := range passes {
		name, isLevel := passes[i].level()
		if !isLevel || taken[name] {
			name = fmt.Sprintf("pmc_perf_%d", numbered)
			numbered++
		}
		passes[i].Name, taken[name] = name, true
	}
}

func union(a, b []string) []string {
	all := slices.Clone(a)
	for _, name := range b {
		if !slices.Contains(all, name) {
			all = append(all, name)
		}
	}
	return all
}
