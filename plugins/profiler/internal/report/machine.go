package report

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuagent/gpuagent/plugins/profiler/internal/counters"
	"github.com/gpuagent/gpuagent/plugins/profiler/internal/csvfile"
	"github.com/gpuagent/gpuagent/plugins/profiler/internal/gpuspec"
)

// GPU is the device that a workload ran on. What its files do not tell is zero.
type GPU struct {
	Model        string       `json:"model,omitempty"`
	Arch         gpuspec.Arch `json:"arch,omitempty"`
	ComputeUnits int          `json:"compute_units,omitempty"`
	XCDs         int          `json:"xcds,omitempty"`
	MaxWaves     int          `json:"max_waves,omitempty"`
	// PeakGBps is by level: hbm, l2, l1, lds.
	PeakGBps map[string]Peak `json:"peak_gbps"`
	// PeakGFLOPS is by unit and type, such as valu_f32 and matrix_bf16.
	PeakGFLOPS map[string]Peak `json:"peak_gflops"`
}

// Peak is the most that a part of the GPU can do.
type Peak struct {
	Value float64 `json:"value"`
	// Measured is true for a result of the roofline benchmark, and false for
	// a figure computed from clocks.
	Measured bool `json:"measured"`
}

// The levels of memory.
const (
	levelHBM = "hbm"
	levelL2  = "l2"
	levelL1  = "l1"
	levelLDS = "lds"
)

// record is the first row of a small CSV file, by folded column name.
type record struct {
	values map[string]string
	reader *csvfile.Reader
	line   int
	// err is the first fault met by number.
	err error
}

// readRecord reads the first row below a header that has one of marks.
func readRecord(ctx context.Context, path string, marks ...string) (*record, error) {
	r, err := csvfile.Open(path, func(names []string) bool {
		return len(names) > 1 &&
			slices.ContainsFunc(names, func(name string) bool { return slices.Contains(marks, counters.Fold(name)) })
	})
	if err != nil {
		return nil, err
	}
	defer r.Close()
	rec := &record{values: map[string]string{}, reader: r}
	err = r.Each(ctx, func(b *csvfile.Block) error {
		cells, err := r.Splitter().Split(b.Text)
		if err != nil {
			return r.Errorf(b.Line, "%w", err)
		}
		for i, name := range r.Header {
			rec.values[counters.Fold(name)] = strings.TrimSpace(string(cells[i]))
		}
		rec.line = b.Line
		return csvfile.Stop
	})
	if err == nil && rec.line == 0 {
		err = fmt.Errorf("%s has a header and no row", path)
	}
	return rec, err
}

// text returns the first of the named columns that has a value. Later names
// are those of older releases.
func (r *record) text(names ...string) string {
	for _, name := range names {
		if value := r.values[counters.Fold(name)]; value != "" && value != "NA" && value != "N/A" && value != "None" {
			return value
		}
	}
	return ""
}

// number is text for a quantity. It returns 0 where there is none.
func (r *record) number(names ...string) float64 {
	text := r.text(names...)
	if text == "" {
		return 0
	}
	plain, err := r.reader.Splitter().AppendNumber(nil, []byte(text))
	if err != nil {
		// A benchmark's result in exponent form has all the digits it needs.
		plain = []byte(text)
		if !strings.ContainsAny(text, "eE") {
			plain = nil
		}
	}
	value, parseErr := strconv.ParseFloat(string(plain), 64)
	if parseErr != nil {
		r.err = cmp.Or(r.err, r.reader.Errorf(r.line, "%s: %w", names[0], cmp.Or(err, parseErr)))
	}
	if parseErr != nil || !(value > 0) || value > math.MaxInt32 {
		return 0
	}
	return value
}

// readMachine fills in the name and GPU from sysinfo.csv and roofline.csv.
func (r *Report) readMachine(ctx context.Context) error {
	r.GPU = GPU{PeakGBps: map[string]Peak{}, PeakGFLOPS: map[string]Peak{}}
	if path, found := counters.Find(r.Folder, "sysinfo"); !found {
		r.warnf("there is no sysinfo.csv, so the GPU and its peaks are unknown")
	} else {
		info, err := readRecord(ctx, path, "gpuarch", "gpusoc")
		if err != nil {
			return err
		}
		r.Name, r.Command = info.text("workload_name"), info.text("command")
		if r.GPU.describe(info); info.err != nil {
			return info.err
		}
	}
	if path, found := counters.Find(r.Folder, "roofline"); found {
		roofline, err := readRecord(ctx, path, "hbmbw")
		if err != nil {
			return err
		}
		r.GPU.measured(roofline)
		return roofline.err
	}
	return nil
}

// CheckRoofline returns an error unless path holds the benchmark's results.
func CheckRoofline(ctx context.Context, path string) error {
	_, err := readRecord(ctx, path, "hbmbw")
	return err
}

func (g *GPU) describe(info *record) {
	g.Model = strings.ToUpper(info.text("gpu_model", "name"))
	g.Arch = gpuspec.Arch(strings.ToLower(info.text("gpu_arch", "gpu_soc")))
	g.ComputeUnits = int(info.number("cu_per_gpu", "numCU"))
	g.MaxWaves = g.ComputeUnits * int(info.number("max_waves_per_cu"))
	g.XCDs = countXCDs(g, info)

	// Where a file states the bandwidth, that wins: some MI300A files count 96
	// memory channels for its 128.
	hbm := info.number("hbm_bw")
	if hbm == 0 {
		hbm = info.number("max_mclk") / 1000 * 32 * info.number("num_hbm_channels", "num_memory_channels")
	}
	setPeak(g.PeakGBps, levelHBM, hbm, false)

	family := g.Arch.Family()
	if family == "" {
		return
	}
	gigahertz := info.number("max_sclk", "sclk") / 1000
	cuCycles := gigahertz * float64(g.ComputeUnits)
	setPeak(g.PeakGBps, levelL1, cuCycles*float64(lineBytes(family)), false)
	for _, u := range units() {
		setPeak(g.PeakGFLOPS, u.name, cuCycles*u.perCycle(family), false)
	}
}

// countXCDs prefers the chip id to the stated count: upstream has written 1
// for an MI300X that it could not name, which puts occupancy off eightfold.
func countXCDs(g *GPU, info *record) int {
	if g.Arch.Family() != "" && !g.Arch.HasXCDs() {
		return 1
	}
	model, known := gpuspec.ByChipID(int(info.number("gpu_chip_id", "chip_id")))
	if !known {
		var err error
		model, err = gpuspec.ByName(g.Model)
		known = err == nil
	}
	if xcds, err := model.XCDsIn(info.text("compute_partition")); known && err == nil {
		return xcds
	}
	const maxCUsPerXCD = 40
	if xcds := int(info.number("num_xcd")); g.ComputeUnits <= xcds*maxCUsPerXCD {
		return xcds
	}
	return 0
}

// measured takes the peaks of the first device benchmarked.
func (g *GPU) measured(roofline *record) {
	for _, level := range []string{levelHBM, levelL2, levelL1, levelLDS} {
		setPeak(g.PeakGBps, level, roofline.number(level+"Bw"), true)
	}
	for _, u := range units() {
		setPeak(g.PeakGFLOPS, u.name, roofline.number(u.rooflineColumns()...), true)
	}
}

func setPeak(peaks map[string]Peak, name string, value float64, measured bool) {
	if value > 0 {
		peaks[name] = Peak{value, measured}
	}
}

// lineBytes returns the size of a request to the L1 cache, or 0 if unknown.
func lineBytes(family gpuspec.Arch) uint64 {
	switch {
	case family == "":
		return 0
	case family.HasXCDs():
		return 128
	}
	return 64
}

// unit is an arithmetic pipeline working on one type.
type unit struct {
	name     string
	matrix   bool
	dataType string
}

func units() []unit {
	var all []unit
	for _, t := range []string{"F16", "F32", "F64"} {
		all = append(all, unit{"valu_" + strings.ToLower(t), false, t})
	}
	for _, t := range []string{"F6F4", "F8", "F16", "BF16", "F32", "F64", "I8"} {
		all = append(all, unit{"matrix_" + strings.ToLower(t), true, t})
	}
	return all
}

func (u unit) label() string {
	if u.matrix {
		return "matrix " + u.dataType
	}
	return "vector " + u.dataType
}

func (u unit) rooflineColumns() []string {
	if u.matrix {
		return []string{"MFMA" + u.dataType + "Flops", "MFMA" + u.dataType + "Ops"}
	}
	return []string{"FP" + u.dataType[1:] + "Flops"}
}

// perCycle returns the operations of one compute unit in one cycle, or 0 if
// the architecture lacks the unit or has no counters for it.
func (u unit) perCycle(family gpuspec.Arch) float64 {
	generation := slices.Index([]gpuspec.Arch{gpuspec.GFX90A, gpuspec.GFX942, gpuspec.GFX950}, family)
	if generation < 0 {
		return 0
	}
	if !u.matrix {
		return 128
	}
	var rates [3]float64
	switch u.dataType {
	case "F6F4":
		rates = [3]float64{0, 0, 16384}
	case "F8":
		rates = [3]float64{0, 4096, 8192}
	case "I8":
		rates = [3]float64{1024, 4096, 8192}
	case "F16", "BF16":
		rates = [3]float64{1024, 2048, 4096}
	case "F32":
		rates = [3]float64{256, 256, 256}
	case "F64":
		rates = [3]float64{256, 256, 128}
	}
	return rates[generation]
}
