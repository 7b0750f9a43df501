// Package counters reshapes rocprof's counter files: it flattens and converts
// them to one row per dispatch, and joins the passes of a workload.
package counters

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuagent/gpuagent/plugins/profiler/internal/csvfile"
)

// Column is a column that is not a counter, whatever a release calls it.
type Column int

// The columns, with those of the wide form first and in its order.
const (
	DispatchID Column = iota
	GPUID
	QueueID
	PID
	TID
	GridSize
	WorkgroupSize
	LDS
	Scratch
	ArchVGPR
	AccumVGPR
	SGPR
	WaveSize
	KernelName
	Start
	End
	CorrelationID
	KernelID

	AgentID
	GUID
	XCCIndex
	CounterName
	CounterValue
	// ignored stands for bookkeeping that no reader uses.
	ignored
)

// Accumulator is the wide form's name for the sum of a LEVEL counter over all
// cycles. The long form calls it by that counter's name and AccumSuffix.
const (
	Accumulator = "SQ_ACCUM_PREV_HIRES"
	AccumSuffix = "_ACCUM"
)

// String returns the column's standard name.
func (c Column) String() string {
	return [...]string{
		"Dispatch_ID", "GPU_ID", "Queue_ID", "PID", "TID", "Grid_Size", "Workgroup_Size", "LDS_Per_Workgroup",
		"Scratch_Per_Workitem", "Arch_VGPR", "Accum_VGPR", "SGPR", "Wave_Size", "Kernel_Name", "Start_Timestamp",
		"End_Timestamp", "Correlation_ID", "Kernel_ID", "Agent_Id", "GUID", "XCC_Index", "Counter_Name",
		"Counter_Value", "",
	}[c]
}

// Fold reduces a column name to what spellings of it have in common.
func Fold(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || r == ' ' {
			return -1
		}
		return r
	}, strings.ToLower(name))
}

func columnNamed(name string) (Column, bool) {
	folded := Fold(name)
	switch folded {
	case "dispatchid", "index":
		return DispatchID, true
	case "gpuid":
		return GPUID, true
	case "queueid":
		return QueueID, true
	case "pid", "processid":
		return PID, true
	case "tid", "threadid":
		return TID, true
	case "gridsize", "grd":
		return GridSize, true
	case "workgroupsize", "wgr":
		return WorkgroupSize, true
	case "ldsperworkgroup", "lds", "ldsblocksize":
		return LDS, true
	case "scratchperworkitem", "scr", "scratchsize":
		return Scratch, true
	case "archvgpr", "vgpr", "vgprcount":
		return ArchVGPR, true
	case "accumvgpr", "accumvgprcount":
		return AccumVGPR, true
	case "sgpr", "sgprcount":
		return SGPR, true
	case "wavesize":
		return WaveSize, true
	case "kernelname":
		return KernelName, true
	case "starttimestamp", "beginns":
		return Start, true
	case "endtimestamp", "endns":
		return End, true
	case "correlationid":
		return CorrelationID, true
	case "kernelid":
		return KernelID, true
	case "agentid":
		return AgentID, true
	case "guid":
		return GUID, true
	case "xccindex":
		return XCCIndex, true
	case "countername":
		return CounterName, true
	case "countervalue":
		return CounterValue, true
	case "", "queueindex", "sig", "obj", "fbar", "dispatchns", "completens", "durationns", "streamid", "kind":
		return ignored, true
	}
	// pandas leaves "Unnamed: 0", and upstream's join leaves "Wave_Size_12".
	if stem := strings.TrimRight(folded, "0123456789"); stem != folded {
		if _, known := columnNamed(stem); known || stem == "unnamed:" {
			return ignored, true
		}
	}
	return 0, false
}

// Block returns the hardware block that counts name, or "" for a name of
// another kind, such as a derived metric.
func Block(name string) string {
	prefix, _, found := strings.Cut(strings.ToUpper(name), "_")
	switch prefix {
	case "SQ", "SQC", "TA", "TD", "TCP", "TCC", "CPC", "CPF", "SPI", "GRBM", "GDS":
		if found {
			return prefix
		}
	}
	return ""
}

// Canonical restores the letter case of a hardware counter's name.
func Canonical(name string) string {
	name = strings.TrimSpace(name)
	joined := strings.ReplaceAll(name, " ", "_")
	if Block(joined) == "" {
		return name
	}
	name = strings.ToUpper(joined)
	for _, suffix := range []string{"_SUM", "_AVR", "_MIN", "_MAX"} {
		if stem, found := strings.CutSuffix(name, suffix); found {
			return stem + strings.ToLower(suffix)
		}
	}
	return name
}

// Channel splits a per-channel name such as TCC_HIT[3].
func Channel(name string) (base string, channel int, ok bool) {
	base, index, _ := strings.Cut(name, "[")
	index, closed := strings.CutSuffix(index, "]")
	n, err := strconv.ParseUint(index, 10, 12)
	if !closed || err != nil {
		return name, 0, false
	}
	return base, int(n), true
}

// IsLevel tells whether name needs an accumulator, and so a pass of its own.
func IsLevel(name string) bool {
	return Block(name) == "SQ" && strings.Contains(name, "LEVEL") &&
		!strings.HasSuffix(name, AccumSuffix) && !strings.HasSuffix(name, "_sum") && !strings.HasSuffix(name, "]")
}

// Counter is a column of counter values.
type Counter struct {
	Name string
	// At is the column's position in the file.
	At int
}

// File is an open counter file of any rocprof version, wide or long.
type File struct {
	*csvfile.Reader
	// Counters is empty in a long file, which names its counters row by row.
	Counters []Counter
	// Remarks names the columns of text that were passed over.
	Remarks []string

	at [ignored]int
}

// Open reads the header of a counter file.
func Open(path string) (*File, error) {
	f, err := openHeader(path)
	if err == nil && slices.ContainsFunc(f.Counters, func(c Counter) bool { return Block(c.Name) == "" }) {
		f.dropRemarks()
	}
	return f, err
}

// dropRemarks tells a person's own columns from derived metrics, which can have
// any name, by whether the first row has a number there.
func (f *File) dropRemarks() {
	probe, err := openHeader(f.Path)
	if err != nil {
		return
	}
	defer probe.Close()
	row := probe.NewRow()
	// A fault in the file is met again by whoever reads its rows.
	_ = probe.Each(context.Background(), func(b *csvfile.Block) error {
		if row.Load(b.Text, b.Line) == nil {
			f.Counters = slices.DeleteFunc(f.Counters, func(c Counter) bool {
				cell := bytes.TrimSpace(row.Cells[c.At])
				_, err := row.AppendNumber(nil, cell)
				isRemark := Block(c.Name) == "" && err != nil && len(bytes.TrimLeft(cell, "0123456789")) == len(cell)
				if isRemark {
					f.Remarks = append(f.Remarks, c.Name)
				}
				return isRemark
			})
		}
		return csvfile.Stop
	})
}

func openHeader(path string) (*File, error) {
	r, err := csvfile.Open(path, func(names []string) bool {
		return position(names, "kernelname") >= 0 && max(position(names, "dispatchid"), position(names, "index")) >= 0
	})
	if errors.Is(err, csvfile.ErrNoHeader) {
		return nil, fmt.Errorf("%w: it must name %s and %s", err, DispatchID, KernelName)
	} else if err != nil {
		return nil, err
	}
	f := &File{Reader: r}
	if err := f.mapColumns(); err != nil {
		r.Close()
		return nil, err
	}
	return f, nil
}

// position returns where a folded name stands in a header, or -1.
func position(names []string, folded string) int {
	for i, name := range names {
		if Fold(name) == folded {
			return i
		}
	}
	return -1
}

func (f *File) mapColumns() error {
	for c := range f.at {
		f.at[c] = -1
	}
	seen := make(map[string]bool, len(f.Header))
	for i, name := range f.Header {
		c, known := columnNamed(name)
		switch {
		case !known:
			name = Canonical(name)
			f.Counters = append(f.Counters, Counter{name, i})
		case c == ignored:
			continue
		default:
			name, f.at[c] = c.String(), i
		}
		if seen[name] {
			return fmt.Errorf("%s: the header has two columns for %s", f.Path, name)
		}
		seen[name] = true
	}
	if f.Has(CounterName) != f.Has(CounterValue) {
		return fmt.Errorf("%s: the header has only one of %s and %s", f.Path, CounterName, CounterValue)
	}
	if f.IsLong() {
		f.Counters = nil
	}
	return nil
}

// Has tells whether the file has column c.
func (f *File) Has(c Column) bool { return f.at[c] >= 0 }

// At returns the position of column c, or -1.
func (f *File) At(c Column) int { return f.at[c] }

// IsLong tells whether the file has a row for each dispatch and counter.
func (f *File) IsLong() bool { return f.Has(CounterName) }

// Row parses the rows of one File, with errors that say where they arose.
// Each goroutine needs its own.
type Row struct {
	*csvfile.Splitter
	File *File
	// Cells and Line describe the row last loaded.
	Cells [][]byte
	Line  int
}

// NewRow returns a parser for the file's rows.
func (f *File) NewRow() *Row {
	s := f.Splitter()
	s.FreeText = f.At(KernelName)
	// rocprofv3 quotes its header. A program that saved the file again and
	// escaped the names has, as a rule, taken those quotes away.
	s.Verbatim = f.Has(AgentID) && f.HeaderQuoted
	return &Row{Splitter: s, File: f}
}

// Load splits text, which stands on a line of the file.
func (r *Row) Load(text []byte, line int) (err error) {
	r.Line = line
	if r.Cells, err = r.Split(text); err != nil {
		return r.File.Errorf(line, "%w", err)
	}
	return nil
}

// Cell returns the text of column c, which the file must have.
func (r *Row) Cell(c Column) []byte { return r.Cells[r.File.at[c]] }

// ID returns the whole number in column c, or 0 if the file lacks the column.
func (r *Row) ID(c Column) (uint64, error) {
	if !r.File.Has(c) {
		return 0, nil
	}
	n, err := r.Uint(r.Cell(c))
	return n, r.Blame(r.File.at[c], err)
}

// Blame adds the file, line, column and dispatch to an error in a cell.
func (r *Row) Blame(at int, err error) error {
	if err == nil {
		return nil
	}
	column := r.File.Header[at]
	if at == r.File.At(CounterValue) {
		column = string(r.Cell(CounterName))
	}
	if at == r.File.At(DispatchID) || len(r.Cell(DispatchID)) == 0 {
		return r.File.Errorf(r.Line, "%s: %w", column, err)
	}
	return r.File.Errorf(r.Line, "%.80s of dispatch %.20s: %w", column, r.Cell(DispatchID), err)
}

// appendNumber appends a comma and the number at a position.
func (r *Row) appendNumber(dst []byte, at int) ([]byte, error) {
	dst, err := r.AppendNumber(append(dst, ','), r.Cells[at])
	return dst, r.Blame(at, err)
}

// Key identifies a dispatch within one pass.
type Key struct{ Process, Dispatch uint64 }

func (k Key) String() string {
	if k.Process == 0 {
		return fmt.Sprintf("dispatch %d", k.Dispatch)
	}
	return fmt.Sprintf("dispatch %d of process %d", k.Dispatch, k.Process)
}

// Key returns the row's process and dispatch.
func (r *Row) Key() (key Key, err error) {
	if key.Process, err = r.ID(PID); err != nil {
		return key, err
	}
	if len(r.Cell(KernelName)) == 0 {
		return key, r.Blame(r.File.At(KernelName), csvfile.ErrNoValue)
	}
	key.Dispatch, err = r.ID(DispatchID)
	return key, err
}
