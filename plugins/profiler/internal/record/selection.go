package record

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/plugins/profiler/internal/counters"
	"github.com/gpuagent/gpuagent/plugins/profiler/internal/gpuspec"
)

// maxCounterFile is forty times upstream's largest.
const maxCounterFile = 1 << 20

// selectCounters returns the groups of counters to collect. A counter file may
// add filters to opts.
func selectCounters(opts *Options, arch gpuspec.Arch, version int) ([][]string, error) {
	var groups [][]string
	if opts.All || len(opts.Blocks) > 0 || !opts.choosesCounters() {
		if arch.Family() == "" {
			return nil, fmt.Errorf("the counters of %s are unknown; name them with --counters or --counter-file", arch)
		}
		var err error
		if groups, err = builtInCounters(opts, arch); err != nil {
			return nil, err
		}
		groups = adapt(groups, arch, version)
	}
	for _, word := range opts.Counters {
		group, err := parseCounters(word)
		if err != nil {
			return nil, core.Usagef("--counters: %w", err)
		}
		for _, name := range group {
			groups = append(groups, []string{name})
		}
	}
	if opts.CounterFile != "" {
		fromFile, err := readCounterFile(opts)
		if err != nil {
			return nil, err
		}
		groups = append(groups, fromFile...)
	}
	if len(groups) == 0 {
		return nil, core.Usagef("no counters are left to collect")
	}
	return groups, nil
}

func builtInCounters(opts *Options, arch gpuspec.Arch) ([][]string, error) {
	switch {
	case opts.All:
		return arch.AllCounters(), nil
	case opts.RoofOnly:
		return slices.DeleteFunc(arch.ReportCounters(), func(group []string) bool {
			return counters.IsLevel(group[0]) || group[0] == "TCC_HIT_sum" || isPerChannel(group[0])
		}), nil
	case len(opts.Blocks) == 0:
		return arch.ReportCounters(), nil
	}

	known := append(allBlocks(), "GRBM")
	for i, block := range opts.Blocks {
		if opts.Blocks[i] = strings.ToUpper(strings.TrimSpace(block)); !slices.Contains(known, opts.Blocks[i]) {
			return nil, core.Usagef("unknown block %q; choose from %s", block, strings.Join(known, ", "))
		}
	}
	groups := slices.DeleteFunc(arch.AllCounters(), func(group []string) bool {
		isLDS := counters.Block(group[0]) == "SQ" && strings.Contains(group[0], "LDS")
		return !slices.Contains(opts.Blocks, counters.Block(group[0])) && (!isLDS || !slices.Contains(opts.Blocks, "LDS"))
	})
	// Most metrics of every block divide by these.
	return append(groups, []string{"GRBM_GUI_ACTIVE"}, []string{"SQ_WAVES"}), nil
}

// allBlocks are the blocks as rocprofiler-compute lists them.
func allBlocks() []string {
	return []string{"SQ", "LDS", "SQC", "TA", "TD", "TCP", "TCC", "SPI", "CPC", "CPF"}
}

// adapt fits the built-in counters to the catalogue of a rocprof version.
func adapt(groups [][]string, arch gpuspec.Arch, version int) [][]string {
	if version < 3 {
		return slices.DeleteFunc(groups, func(group []string) bool { return strings.HasSuffix(group[0], "_F8") })
	}
	if arch.Family() == gpuspec.GFX908 {
		for _, group := range groups {
			for i, name := range group {
				group[i] = strings.Replace(name, "TCC_EA_", "TCC_EA0_", 1)
			}
		}
	}
	return groups
}

func isPerChannel(name string) bool { return strings.HasSuffix(name, gpuspec.PerChannel) }

func splitWords(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r <= ' ' || r == ',' || r == ';' || r == '\u00a0' })
}

// parseCounters reads names. One channel stands for all, since they share a
// slot; accumulators are left out, since each LEVEL counter gets its own.
func parseCounters(text string) ([]string, error) {
	var names []string
	for _, word := range splitWords(text) {
		name, perChannel := strings.CutSuffix(counters.Canonical(word), gpuspec.PerChannel)
		if base, _, indexed := counters.Channel(name); indexed {
			name, perChannel = base, true
		}
		switch {
		case !isWord(name, "_"):
			return nil, fmt.Errorf("%.60q is not the name of a counter", word)
		case perChannel && counters.Block(name) != "TCC":
			return nil, fmt.Errorf("%.60q: only TCC counters have channels", word)
		case perChannel:
			name += gpuspec.PerChannel
		}
		if name != counters.Accumulator && !strings.HasSuffix(name, counters.AccumSuffix) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names, nil
}

func readCounterFile(opts *Options) ([][]string, error) {
	file, err := os.Open(opts.CounterFile)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxCounterFile+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxCounterFile {
		return nil, fmt.Errorf("%s is larger than the limit of 1 MiB", opts.CounterFile)
	}
	groups, err := parseCounterFile(data, opts)
	if err != nil {
		return nil, fmt.Errorf("%s:%w", opts.CounterFile, err)
	}
	if len(groups) == 0 {
		return nil, fmt.Errorf("%s names no counters", opts.CounterFile)
	}
	return groups, nil
}

// parseCounterFile reads rocprof's text format, in which each "pmc:" line is a
// group, or bare names. Flags win over its filters. Errors start with the line.
func parseCounterFile(data []byte, opts *Options) (groups [][]string, err error) {
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return nil, fmt.Errorf("1: %w", err)
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	for i, line := range strings.Split(text, "\n") {
		line, _, _ = strings.Cut(line, "#")
		key, value, hasKey := strings.Cut(line, ":")
		if !hasKey {
			key, value = "pmc", line
		}
		var group []string
		switch key, value = strings.ToLower(strings.TrimSpace(key)), strings.TrimSpace(value); {
		case key == "pmc":
			if group, err = parseCounters(value); len(group) > 0 {
				groups = append(groups, group)
			}
		case key != "kernel" && key != "range" && key != "gpu":
			err = fmt.Errorf("%.40q is none of pmc, kernel, range and gpu; the file must be in rocprof's text format", key)
		case value == "":
		case key == "gpu":
			err = fmt.Errorf("choose GPUs with ROCR_VISIBLE_DEVICES, not with %q", key+":")
		case key == "kernel" && len(opts.Kernels) == 0:
			opts.Kernels = splitWords(value)
		case key == "range" && opts.Dispatches == nil:
			opts.Dispatches, err = parseRocprofRange(value)
		}
		if err != nil {
			return nil, fmt.Errorf("%d: %w", i+1, err)
		}
	}
	return groups, nil
}

// parseRocprofRange reads "N" or "FIRST : END", where END is left out.
func parseRocprofRange(text string) (*Range, error) {
	if first, end, isRange := strings.Cut(text, ":"); isRange {
		n, err := strconv.Atoi(strings.TrimSpace(end))
		if r, rangeErr := ParseRange(fmt.Sprintf("%s-%d", first, n-1)); err == nil && rangeErr == nil {
			return r, nil
		}
		return nil, fmt.Errorf("%.40q is not a range such as 0 : 10", text)
	}
	return ParseRange(text)
}
