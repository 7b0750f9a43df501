package report

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"strings"

	"github.com/gpuagent/gpuagent/plugins/profiler/internal/counters"
	"github.com/gpuagent/gpuagent/plugins/profiler/internal/csvfile"
	"github.com/gpuagent/gpuagent/plugins/profiler/internal/gpuspec"
)

const (
	waveCycles   = "SQ_LEVEL_WAVES" + counters.AccumSuffix
	vectorCycles = "SQ_ACTIVE_INST_VALU"
	activeCycles = "GRBM_GUI_ACTIVE"
)

// total is the sum of a counter over the rows that had it.
type total struct{ sum, rows uint64 }

// kernelTotals is all that the report remembers of a kernel.
type kernelTotals struct {
	name       string
	dispatches uint64
	timeNs     uint64
	totals     []total // by totals.slots
}

// totals sums counter files by kernel.
type totals struct {
	kernels []*kernelTotals
	byName  map[string]*kernelTotals
	// slots numbers the counters that are summed; the rest are -1.
	slots  map[string]int
	wanted map[string]bool
	used   int

	// untimed and holes count faults, and keep the first of each as an example.
	untimed, holes fault
	rounding       roundingWatch
}

type fault struct {
	count int
	first error
}

func (f *fault) note(describe func() error) {
	if f.count++; f.count == 1 {
		f.first = describe()
	}
}

func newTotals() *totals {
	t := &totals{byName: map[string]*kernelTotals{}, slots: map[string]int{}, wanted: map[string]bool{
		waveCycles: true, counters.Accumulator: true,
	}}
	for _, arch := range []gpuspec.Arch{gpuspec.GFX942, gpuspec.GFX950} {
		for _, name := range slices.Concat(arch.ReportCounters()...) {
			t.wanted[plainName(name)] = true
		}
	}
	for _, name := range channelCounters() {
		t.wanted[name+gpuspec.PerChannel] = true
	}
	return t
}

// plainName gives the L2's link to memory one name on all GPUs.
func plainName(name string) string { return strings.Replace(name, "TCC_EA0_", "TCC_EA_", 1) }

// slot returns where a counter is summed, or -1 if the report has no use for it.
func (t *totals) slot(name []byte) int {
	if slot, known := t.slots[string(name)]; known {
		return slot
	}
	plain := plainName(counters.Canonical(string(name)))
	slot, known := t.slots[plain]
	if !known {
		slot = -1
		if base, _, perChannel := counters.Channel(plain); t.wanted[plain] || perChannel && t.wanted[base+gpuspec.PerChannel] {
			slot = t.used
			t.used++
		}
	}
	t.slots[plain], t.slots[string(name)] = slot, slot
	return slot
}

func (t *totals) kernel(name []byte) *kernelTotals {
	name = bytes.TrimSpace(name) // or a blank typed in one cell would make a second kernel
	k := t.byName[string(name)]
	if k == nil {
		k = &kernelTotals{name: string(name)}
		t.byName[k.name], t.kernels = k, append(t.kernels, k)
	}
	return k
}

// count returns a kernel's total of a counter, if every dispatch had a value.
func (t *totals) count(k *kernelTotals, name string) (uint64, bool) {
	slot, known := t.slots[name]
	if !known || slot < 0 || slot >= len(k.totals) || k.dispatches == 0 {
		return 0, false
	}
	// In the long form a counter that is in several passes has several rows.
	c := k.totals[slot]
	if c.rows == 0 || c.rows%k.dispatches != 0 {
		return 0, false
	}
	return c.sum / (c.rows / k.dispatches), true
}

func (t *totals) add(k *kernelTotals, slot int, row *counters.Row, at int) error {
	value, _, err := row.Decimal(row.Cells[at])
	if errors.Is(err, csvfile.ErrNoValue) {
		t.holes.note(func() error { return row.Blame(at, err) })
		return nil
	} else if err != nil {
		return row.Blame(at, err)
	}
	if slot >= len(k.totals) {
		k.totals = append(k.totals, make([]total, t.used-len(k.totals))...)
	}
	c := &k.totals[slot]
	sum, carry := bits.Add64(c.sum, value, 0)
	if carry != 0 {
		return row.Blame(at, errors.New("the kernel's total does not fit in 64 bits"))
	}
	c.sum = sum
	c.rows++
	return nil
}

// duration returns the loaded row's time, or 0 if it has none.
func (t *totals) duration(row *counters.Row) (uint64, error) {
	var (
		whole    [2]uint64
		fraction [2]float64
		err      error
	)
	for i, c := range [...]counters.Column{counters.Start, counters.End} {
		whole[i], fraction[i], err = row.Decimal(row.Cell(c))
		if errors.Is(err, csvfile.ErrLostDigits) {
			err = fmt.Errorf("%w; durations would be zero or wrong", err)
		}
		if err != nil {
			return 0, row.Blame(row.File.At(c), err)
		}
		t.rounding.see(whole[i])
	}
	// No kernel runs for a day; rocprofv2 has written starts of 0.
	const day = 24 * 60 * 60 * 1e9
	if whole[1] <= whole[0] || whole[1]-whole[0] > day {
		t.untimed.note(func() error {
			return row.Blame(row.File.At(counters.End), fmt.Errorf("it starts at %d and ends at %d", whole[0], whole[1]))
		})
		return 0, nil
	}
	return uint64(int64(whole[1]-whole[0]) + int64(math.Round(fraction[1]-fraction[0]))), nil
}

// readWide adds a file with a row for each dispatch. If timed, it leaves out
// those without a duration.
func (t *totals) readWide(ctx context.Context, f *counters.File, timed bool) error {
	type column struct{ slot, at int }
	var columns []column
	for _, c := range f.Counters {
		if slot := t.slot([]byte(c.Name)); slot >= 0 {
			columns = append(columns, column{slot, c.At})
		}
	}
	row := f.NewRow()
	return f.Each(ctx, func(b *csvfile.Block) (err error) {
		if err := row.Load(b.Text, b.Line); err != nil {
			return err
		}
		if _, err := row.ID(counters.DispatchID); err != nil {
			return fmt.Errorf("%w; remove any row of totals or notes", err)
		}
		if xcd, _ := row.ID(counters.XCCIndex); xcd > 0 {
			return f.Errorf(b.Line, "the file has a row for each XCD; run `profile flatten` on it first")
		}
		var ns uint64
		if timed {
			if ns, err = t.duration(row); ns == 0 {
				return err
			}
		}
		k := t.kernel(row.Cell(counters.KernelName))
		k.dispatches++
		k.timeNs += ns
		for _, c := range columns {
			if err := t.add(k, c.slot, row, c.at); err != nil {
				return err
			}
		}
		return nil
	})
}

// longDispatch identifies a dispatch across the passes of the long form, as
// upstream does.
type longDispatch struct {
	kernel *kernelTotals
	id     uint64
}

// sample is a duration, and the number of rows that give it.
type sample struct{ ns, rows uint64 }

// readLong adds a file with a row for each dispatch and counter.
func (t *totals) readLong(ctx context.Context, f *counters.File, times map[longDispatch][]sample) error {
	row := f.NewRow()
	return f.Each(ctx, func(b *csvfile.Block) error {
		if err := row.Load(b.Text, b.Line); err != nil {
			return err
		}
		id, err := row.ID(counters.DispatchID)
		if err != nil {
			return err
		}
		ns, err := t.duration(row)
		if err != nil {
			return err
		}
		d := longDispatch{t.kernel(row.Cell(counters.KernelName)), id}
		if samples := times[d]; len(samples) > 0 && samples[len(samples)-1].ns == ns {
			samples[len(samples)-1].rows++
		} else if ns > 0 {
			times[d] = append(samples, sample{ns, 1})
		}
		if slot := t.slot(row.Cell(counters.CounterName)); slot >= 0 {
			return t.add(d.kernel, slot, row, f.At(counters.CounterValue))
		}
		return nil
	})
}

// median returns the median duration over a dispatch's rows.
func median(samples []sample) uint64 {
	slices.SortFunc(samples, func(a, b sample) int { return int(int64(a.ns) - int64(b.ns)) })
	var rows uint64
	for _, s := range samples {
		rows += s.rows
	}
	nth := func(n uint64) uint64 {
		i := 0
		for ; n >= samples[i].rows; i++ {
			n -= samples[i].rows
		}
		return samples[i].ns
	}
	return (nth((rows-1)/2) + nth(rows/2) + 1) / 2
}

// read sums files that have timestamps.
func (t *totals) read(ctx context.Context, paths []string) error {
	times := map[longDispatch][]sample{}
	for _, path := range paths {
		f, err := counters.Open(path)
		if err != nil {
			return err
		}
		switch {
		case !f.Has(counters.Start) || !f.Has(counters.End):
			err = fmt.Errorf("%s has no timestamps", path)
		case f.IsLong():
			err = t.readLong(ctx, f, times)
		case len(paths) > 1:
			err = fmt.Errorf("%s is one of several wide files; run `profile convert` or `profile join` first", path)
		default:
			err = t.readWide(ctx, f, true)
		}
		f.Close()
		if err != nil {
			return err
		}
	}
	for d, samples := range times {
		d.kernel.dispatches++
		d.kernel.timeNs += median(samples)
	}
	t.kernels = slices.DeleteFunc(t.kernels, func(k *kernelTotals) bool { return k.timeNs == 0 })
	return nil
}

// roundingWatch notices timestamps that a spreadsheet cut to 15 digits and
// then wrote out in full.
type roundingWatch struct {
	round int
	exact bool
}

func (w *roundingWatch) see(ns uint64) {
	switch {
	case ns < 1e15:
	case ns%10 == 0:
		w.round++
	default:
		w.exact = true
	}
}

// rounded asks for enough cases to rule out chance.
func (w *roundingWatch) rounded() bool { return !w.exact && w.round >= 6 }
