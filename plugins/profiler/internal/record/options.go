// Package record runs an application under rocprof, once for each pass of a
// counter plan, and leaves a workload folder that rocprofiler-compute opens.
package record

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/gpuagent/gpuagent/core"
)

// Options are the flags of `profile record`.
type Options struct {
	Name string
	// Dir is the workload folder. It defaults to workloads/NAME/MODEL.
	Dir string
	App []string

	// All, Blocks, Counters and CounterFile add up. With none of them the
	// counters are those of the report.
	All         bool
	Blocks      []string
	Counters    []string
	CounterFile string

	// Kernels are parts of kernel names.
	Kernels    []string
	Dispatches *Range
	// Ranks are the MPI ranks to profile; all if empty.
	Ranks core.IDSet

	// RocprofVersion is for a ROCPROF whose name does not tell.
	RocprofVersion int
	RocprofArgs    []string
	Rocscope       bool

	NoRoof, RoofOnly bool
	// Device is the GPU that the roofline benchmark measures; -1 for all.
	Device int

	// MaxPasses ends the run early, to be resumed; 0 for no limit.
	MaxPasses                        int
	Live, KeepRaw, Overwrite, DryRun bool
}

// Range is a run of dispatches, counted from 0. It includes both ends.
type Range struct {
	First int `json:"first"`
	Last  int `json:"last"`
}

// ParseRange reads "N" or "FIRST-LAST".
func ParseRange(text string) (*Range, error) {
	first, last, isRange := strings.Cut(text, "-")
	if !isRange {
		last = first
	}
	a, errFirst := strconv.ParseUint(strings.TrimSpace(first), 10, 31)
	b, errLast := strconv.ParseUint(strings.TrimSpace(last), 10, 31)
	if errFirst != nil || errLast != nil || b < a {
		return nil, fmt.Errorf("%q is not a dispatch or a range of them, such as 3 or 0-9", text)
	}
	return &Range{int(a), int(b)}, nil
}

func isWord(text, extra string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool {
		letter := 'a' <= r|0x20 && r|0x20 <= 'z'
		return !letter && (r < '0' || r > '9') && !strings.ContainsRune(extra, r)
	})
}

func (o *Options) validate() error {
	switch {
	case o.Name == "":
		return core.Usagef("give the workload a name with -n")
	case !isWord(o.Name, "._-+") || !isWord(o.Name[:1], "_"):
		return core.Usagef("the name %q must start with a letter or digit, and hold only those and . _ - +", o.Name)
	case len(o.App) == 0:
		return core.Usagef("name the application after --")
	case o.NoRoof && o.RoofOnly:
		return core.Usagef("--no-roof and --roof-only exclude each other")
	case o.RoofOnly && o.choosesCounters():
		return core.Usagef("--roof-only chooses its own counters")
	case o.RocprofVersion < 0 || o.RocprofVersion > 3:
		return core.Usagef("--rocprof-version is 1, 2 or 3")
	case o.MaxPasses < 0 || o.Device < -1:
		return core.Usagef("--max-passes and --device cannot be negative")
	}
	return nil
}

func (o *Options) choosesCounters() bool {
	return o.All || len(o.Blocks) > 0 || len(o.Counters) > 0 || o.CounterFile != ""
}
