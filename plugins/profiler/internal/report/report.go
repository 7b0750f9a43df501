// Package report turns a workload folder into a ranking of its kernels, each
// with the resource that limits it.
package report

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/gpuagent/gpuagent/plugins/profiler/internal/counters"
)

// Report describes one workload. Its JSON form is public.
type Report struct {
	Folder     string `json:"folder"`
	Name       string `json:"name,omitempty"`
	Command    string `json:"command,omitempty"`
	GPU        GPU    `json:"gpu"`
	Dispatches uint64 `json:"dispatches"`
	TimeNs     uint64 `json:"time_ns"`
	// KernelCount counts all kernels, of which Kernels may be the first few.
	KernelCount int      `json:"kernel_count"`
	Kernels     []Kernel `json:"kernels,omitempty"`
	Warnings    []string `json:"warnings"`

	// Inputs are the files that were read.
	Inputs []string `json:"-"`
}

// Load reads the workload in dir, or in the only workload below it. Kernels
// come by falling time.
func Load(ctx context.Context, dir string) (*Report, error) {
	dir, files, err := locate(ctx, dir, 2)
	if err != nil {
		return nil, err
	}
	r := &Report{Folder: dir, Warnings: []string{}, Inputs: counters.FindAll(dir, "")}
	if err := r.readMachine(ctx); err != nil {
		return nil, err
	}
	all := newTotals()
	if err := all.read(ctx, files); err != nil {
		return nil, err
	}
	switch {
	case len(all.kernels) == 0 && all.untimed.count > 0:
		return nil, fmt.Errorf("%w; every duration is zero or nonsense", all.untimed.first)
	case len(all.kernels) == 0:
		return nil, fmt.Errorf("%s: %w", files[0], counters.ErrNoDispatches)
	}
	waves, err := readWavePass(ctx, dir)
	if err != nil {
		return nil, err
	}

	missing := map[string][]string{}
	for _, k := range all.kernels {
		r.Dispatches += k.dispatches
		r.TimeNs += k.timeNs
	}
	for _, k := range all.kernels {
		m := meter{gpu: &r.GPU, all: all, waves: waves, totals: k, missing: missing}
		r.Kernels = append(r.Kernels, m.measure(r.TimeNs))
	}
	slices.SortStableFunc(r.Kernels, func(a, b Kernel) int { return cmp.Compare(b.TimeNs, a.TimeNs) })
	r.KernelCount = len(r.Kernels)
	r.warnOfGaps(all, missing)
	return r, nil
}

// Top keeps the n kernels that took longest, or all for 0.
func (r *Report) Top(n int) {
	if n > 0 && n < len(r.Kernels) {
		r.Kernels = r.Kernels[:n]
	}
}

func (r *Report) warnf(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}

func (r *Report) warnOfGaps(all *totals, missing map[string][]string) {
	if all.untimed.count > 0 {
		r.warnf("left out %d rows that have no duration; the first is %v", all.untimed.count, all.untimed.first)
	}
	if all.holes.count > 0 {
		r.warnf("%d cells that the report needs are empty; the first is %v", all.holes.count, all.holes.first)
	}
	impossible := 0
	for _, k := range r.Kernels {
		if k.BandwidthPercent != nil && *k.BandwidthPercent > impossiblePercent {
			impossible++
		}
	}
	if impossible > 0 {
		r.warnf("%d of %d kernels move more bytes than the GPU can, so the counters or the times are wrong; record again",
			impossible, len(r.Kernels))
	}
	if all.rounding.rounded() {
		r.warnf("every timestamp ends in 0: a spreadsheet may have cut them to 15 digits, which blurs short durations")
	}
	for _, metric := range slices.Sorted(maps.Keys(missing)) {
		r.warnf("%s: unknown without %s", metric, counters.Some(missing[metric]))
	}
	if r.GPU.Arch != "" && r.GPU.PeakGBps[levelHBM].Value == 0 {
		r.warnf("peak bandwidth: unknown, as sysinfo.csv has no memory clock and there is no roofline.csv")
	}
}

// locate returns the workload's folder and counter files. It descends, since
// record puts a workload in NAME/MODEL.
func locate(ctx context.Context, dir string, depth int) (string, []string, error) {
	if info, err := os.Stat(dir); err == nil && info.Mode().IsRegular() {
		return filepath.Dir(dir), []string{dir}, nil
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return "", nil, err
	}
	if path, found := counters.Find(dir, "pmc_perf"); found {
		return dir, []string{path}, nil
	}
	if paths := counters.FindAll(dir, "results_"); len(paths) > 0 {
		return dir, paths, nil
	}
	if err := counters.CheckDispatches(ctx, dir); err != nil {
		return "", nil, err
	}
	if len(counters.FindPasses(dir)) > 0 {
		return "", nil, fmt.Errorf("%s has passes but no %s; finish `profile record`, or run `profile join`",
			dir, counters.JoinedFile)
	}

	var below []string
	for _, entry := range entries {
		if entry.IsDir() && depth > 0 {
			if found, _, err := locate(ctx, filepath.Join(dir, entry.Name()), depth-1); err == nil {
				below = append(below, found)
			} else if several, ok := err.(severalError); ok { //nolint:errorlint // never wrapped
				below = append(below, several...)
			}
		}
	}
	switch len(below) {
	case 0:
		return "", nil, fmt.Errorf("%s is not a workload folder: it has no %s", dir, counters.JoinedFile)
	case 1:
		return locate(ctx, below[0], 0)
	}
	return "", nil, severalError(below)
}

type severalError []string

func (e severalError) Error() string { return "choose one of these workloads: " + counters.Some(e) }

// readWavePass sums the pass that measures occupancy, if it has its own file.
func readWavePass(ctx context.Context, dir string) (*totals, error) {
	t := newTotals()
	path, found := counters.Find(dir, "SQ_LEVEL_WAVES")
	if !found {
		return t, nil
	}
	f, err := counters.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return t, t.readWide(ctx, f, false)
}
