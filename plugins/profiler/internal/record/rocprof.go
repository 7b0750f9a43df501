package record

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/plugins/profiler/internal/counters"
	"github.com/gpuagent/gpuagent/plugins/profiler/internal/gpuspec"
)

const perXCDVariable = "ROCPROFILER_INDIVIDUAL_XCC_MODE"

// rocprof is one of the three programs of that name.
type rocprof struct {
	path    string
	version int
}

// checkRocprof refuses what this version is known to get wrong.
func (r *recorder) checkRocprof() error {
	version := r.rocprof.version
	switch {
	case version == 3:
		return nil
	case r.gpu.arch.Family() == gpuspec.GFX950, version == 1 && r.gpu.arch.HasXCDs():
		return fmt.Errorf("rocprof v%d cannot count on %s; set ROCPROF=rocprofv3", version, r.gpu.arch)
	case version == 1 && strings.ContainsAny(r.dir, " \t\n*?[$`\"'\\"):
		return fmt.Errorf("rocprof v1 passes paths through a shell unquoted; choose a plainer folder than %q", r.dir)
	}
	for _, kernel := range r.opts.Kernels {
		// rocprofv2 takes any line with "pmc" in it for a pass.
		if len(splitWords(kernel)) != 1 || splitWords(kernel)[0] != kernel || version == 2 && strings.Contains(kernel, "pmc") {
			return core.Usagef("rocprof v%d cannot filter by %q; give a part of the name without blanks, commas or \"pmc\"",
				version, kernel)
		}
	}
	return nil
}

// perXCD tells whether the pass gives a row for each XCD.
func (r *recorder) perXCD(p pass) bool {
	return r.rocprof.version == 2 && r.gpu.xcds > 1 && slices.ContainsFunc(p.Counters, isPerChannel)
}

// expand lists the pass's counters, with channels of each per-channel one and
// with the accumulator under the name given.
func (p *pass) expand(channels int, accumulator func(level string) string) []string {
	var names []string
	for _, name := range p.Counters {
		if base, perChannel := strings.CutSuffix(name, gpuspec.PerChannel); perChannel {
			for channel := range channels {
				names = append(names, fmt.Sprintf("%s[%d]", base, channel))
			}
			continue
		}
		// The hardware accumulates the counter just before.
		if names = append(names, name); counters.IsLevel(name) {
			names = append(names, accumulator(name))
		}
	}
	return names
}

// columns returns the counters that the pass's wide file must have.
func (r *recorder) columns(p pass) []string {
	return p.expand(r.gpu.xcds*r.gpu.arch.Channels(), func(string) string { return counters.Accumulator })
}

// requested returns the counters as this rocprof wants them named.
func (r *recorder) requested(p pass) []string {
	if r.rocprof.version == 3 {
		return p.expand(r.gpu.xcds*r.gpu.arch.Channels(), func(level string) string { return level + counters.AccumSuffix })
	}
	return p.expand(r.gpu.arch.Channels(), func(string) string { return counters.Accumulator })
}

func (r *recorder) planFile(p pass, extension string) string {
	return filepath.Join(r.dir, counters.PlanFolder, p.Name+extension)
}

func (r *recorder) rawDir(p pass) string { return filepath.Join(r.dir, rawFolder, p.Name) }

// counterFile returns the file for rocprof's -i. Only v1 obeys its range, and
// v3 obeys only the counters.
func (r *recorder) counterFile(p pass) []byte {
	line := func(key string, words ...string) string {
		return strings.Join(append([]string{key}, words...), " ") + "\n"
	}
	var dispatches, kernels []string
	if d := r.opts.Dispatches; d != nil && r.rocprof.version == 1 {
		dispatches = []string{fmt.Sprintf("%d:%d", d.First, d.Last+1)}
	}
	if r.rocprof.version < 3 {
		kernels = r.opts.Kernels
	}
	return []byte(line("pmc:", r.requested(p)...) + "\n" + line("gpu:") + line("range:", dispatches...) + line("kernel:", kernels...))
}

// definitions returns the counters that rocprofv3 lacks, as a file for its -E,
// or nil.
func (r *recorder) definitions(p pass) []byte {
	if r.rocprof.version != 3 {
		return nil
	}
	var out bytes.Buffer
	entry := "  - name: %q\n    description: %q\n    properties: []\n    definitions:\n" +
		"    - architectures:\n      - %s\n      expression: %q\n"
	head := "rocprofiler-sdk:\n  counters-schema-version: 1\n  counters:\n"
	if r.rocprof.hasOldCatalogue() {
		head, entry = "", "%q:\n  description: %q\n  architectures:\n    %s:\n      expression: %q\n"
	}
	perXCD := r.gpu.arch.Channels()
	for _, name := range r.requested(p) {
		if level, accumulates := strings.CutSuffix(name, counters.AccumSuffix); accumulates {
			fmt.Fprintf(&out, entry, name, level+" summed over all cycles", r.gpu.arch, "accumulate("+level+", HIGH_RES)")
		} else if base, channel, ok := counters.Channel(name); ok {
			fmt.Fprintf(&out, entry, name, base+" on one L2 channel", r.gpu.arch,
				fmt.Sprintf("select(%s,[DIMENSION_XCC=[%d], DIMENSION_INSTANCE=[%d]])", base, channel/perXCD, channel%perXCD))
		}
	}
	if out.Len() == 0 {
		return nil
	}
	return append([]byte(head), out.Bytes()...)
}

// hasOldCatalogue tells whether this rocprofv3 defines counters in the format
// before ROCm 7, which extra definitions must then have too.
func (p rocprof) hasOldCatalogue() bool {
	path, _ := filepath.EvalSymlinks(p.path)
	catalogue, err := os.ReadFile(filepath.Join(filepath.Dir(path), "../share/rocprofiler-sdk/counter_defs.yaml"))
	return err == nil && !bytes.Contains(catalogue, []byte("counters-schema-version"))
}

// command returns the run of the application that collects p.
func (r *recorder) command(p pass) core.Program {
	program := core.Program{Argv: []string{r.rocprof.path, "-i", r.planFile(p, ".txt")}}
	add := func(args ...string) { program.Argv = append(program.Argv, args...) }
	if program.Drop(perXCDVariable); r.perXCD(p) {
		program.Put(perXCDVariable, "1")
	}
	app := r.opts.App
	switch r.rocprof.version {
	case 1:
		add("--timestamp", "on", "-o", filepath.Join(r.rawDir(p), "results.csv"))
		// It evaluates each word in a shell, between double quotes. A variable
		// carries any text through that unchanged.
		app = slices.Clone(app)
		for i, word := range app {
			if !isWord(word, "_-+=.,:/@%") {
				variable := fmt.Sprintf("GPUAGENT_ARG_%d", i)
				program.Put(variable, word)
				app[i] = "${" + variable + "}"
			}
		}
	case 2:
		add("-d", r.rawDir(p))
	case 3:
		add("-A", "absolute", "-d", r.rawDir(p), "--kernel-trace", "--output-format", "csv")
		if r.definitions(p) != nil {
			add("-E", r.planFile(p, ".yaml"))
		}
		if len(r.opts.Kernels) > 0 {
			var patterns []string
			for _, kernel := range r.opts.Kernels {
				patterns = append(patterns, regexp.QuoteMeta(kernel))
			}
			add("--kernel-include-regex", strings.Join(patterns, "|"))
		}
		if d := r.opts.Dispatches; d != nil {
			add("--kernel-iteration-range", fmt.Sprintf("[%d-%d]", d.First+1, d.Last+1))
		}
		app = append([]string{"--"}, app...)
	}
	add(r.opts.RocprofArgs...)
	add(app...)
	return program
}

// conversion returns how to read what command(p) wrote.
func (r *recorder) conversion(p pass) counters.Options {
	// The join needs rocprof's own ids to put dispatches in launch order.
	opts := counters.Options{AbsoluteAgents: true, KeepIDs: true}
	if r.perXCD(p) {
		opts.XCDs = r.gpu.xcds
	}
	if d := r.opts.Dispatches; d != nil && r.rocprof.version == 2 {
		opts.Keep = func(position int) bool { return d.First <= position && position <= d.Last }
	}
	return opts
}
