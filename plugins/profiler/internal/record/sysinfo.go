package record

import (
	"bytes"
	"cmp"
	"context"
	"encoding/csv"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/render"
	"github.com/gpuagent/gpuagent/sdk/sysfs"
)

// formatVersion is the major version of rocprofiler-compute whose workload
// folders are written.
const formatVersion = "3"

func rocmPath(env core.Env) string { return cmp.Or(env["ROCM_PATH"], "/opt/rocm") }

// system reads the text files that describe the node. What is missing is "".
type system struct {
	root sysfs.Dir
	env  core.Env
}

func newSystem(ctx context.Context, files core.Files, env core.Env) system {
	return system{sysfs.At(ctx, files, "/"), env}
}

func (s system) text(name string) string {
	text, _ := s.root.Text(name)
	return text
}

// value returns what follows key and sep on the first such line of a file.
func (s system) value(name, key, sep string) string {
	for line := range strings.Lines(s.text(name)) {
		if k, value, found := strings.Cut(line, sep); found && strings.TrimSpace(k) == key {
			return strings.Trim(value, " \t\n\"'")
		}
	}
	return ""
}

func (s system) rocmVersion() string {
	return cmp.Or(s.text(path.Join(rocmPath(s.env), ".info/version")), s.env["ROCM_VER"])
}

// sysinfo returns the content of sysinfo.csv.
func (r *recorder) sysinfo(withRoofline bool) ([]byte, error) {
	number := func(n int) string {
		if n == 0 {
			return ""
		}
		return strconv.Itoa(n)
	}
	quotient := func(a, b int) int {
		if b == 0 {
			return 0
		}
		return (a + b - 1) / b
	}
	g, p, s := r.gpu, r.gpu.property, r.system
	units, engines := quotient(p("simd_count"), p("simd_per_cu")), quotient(p("array_count"), p("simd_arrays_per_engine"))
	l1, l2 := g.cacheKiB()
	sclk, mclk := number(p("max_engine_clk_fcompute")), number(g.memoryMegahertz())

	blocks := strings.Join(allBlocks(), "|")
	if len(r.opts.Blocks) > 0 && !r.opts.All {
		blocks = strings.Join(r.opts.Blocks, "|")
	}
	if withRoofline {
		blocks += "|roofline"
	}
	command := render.ShellLine(r.opts.App)
	if strings.ContainsAny(command[:1], "=+-@") {
		command = " " + command // or a spreadsheet would run it as a formula
	}

	var header, row []string
	for _, column := range [][2]string{
		{"workload_name", r.opts.Name},
		{"command", command},
		{"ip_blocks", blocks},
		{"timestamp", time.Now().Format("Mon Jan 2 15:04:05 2006 (MST)")},
		{"version", formatVersion},
		{"hostname", s.text("proc/sys/kernel/hostname")},
		{"cpu_model", s.value("proc/cpuinfo", "model name", ":")},
		{"sbios", s.text("sys/class/dmi/id/bios_vendor") + s.text("sys/class/dmi/id/bios_version")},
		{"linux_distro", s.value("etc/os-release", "PRETTY_NAME", "=")},
		{"linux_kernel_version", s.text("proc/sys/kernel/osrelease")},
		{"amd_gpu_kernel_version", s.text("sys/module/amdgpu/version")},
		{"cpu_memory", strings.TrimSuffix(s.value("proc/meminfo", "MemTotal", ":"), " kB")},
		{"gpu_memory", ""},
		{"rocm_version", s.rocmVersion()},
		{"vbios", g.cardText("vbios_version")},
		{"compute_partition", g.computePartition()},
		{"memory_partition", cmp.Or(g.cardText("current_memory_partition"), "NA")},
		{"gpu_series", g.model.Series},
		{"gpu_model", g.model.Name},
		{"gpu_arch", string(g.arch)},
		{"gpu_chip_id", number(p("device_id"))},
		{"gpu_l1", number(l1)},
		{"gpu_l2", number(l2)},
		{"cu_per_gpu", number(units)},
		{"simd_per_cu", number(p("simd_per_cu"))},
		{"se_per_gpu", number(engines)},
		{"wave_size", number(p("wave_front_size"))},
		{"workgroup_max_size", "1024"}, // fixed in the ROCm runtime
		{"max_waves_per_cu", number(p("max_waves_per_simd") * p("simd_per_cu"))},
		{"max_sclk", sclk},
		{"max_mclk", mclk},
		{"cur_sclk", sclk},
		{"cur_mclk", mclk},
		{"total_l2_chan", number(g.xcds * g.arch.Channels())},
		{"lds_banks_per_cu", "32"},
		{"sqc_per_gpu", number(quotient(quotient(units, engines), 2) * engines)},
		{"pipes_per_gpu", "4"},
		{"num_xcd", number(g.xcds)},
		{"num_hbm_channels", number(g.memoryChannels())},
	} {
		header, row = append(header, column[0]), append(row, render.Plain(column[1]))
	}
	var out bytes.Buffer
	err := csv.NewWriter(&out).WriteAll([][]string{header, row})
	return out.Bytes(), err
}
