package record

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/plugins/profiler/internal/gpuspec"
	"github.com/gpuagent/gpuagent/sdk/pci"
	"github.com/gpuagent/gpuagent/sdk/sysfs"
)

const kfdNodes = "/sys/class/kfd/kfd/topology/nodes"

// gpu is the device that the plan and sysinfo.csv describe. Numbers that the
// driver does not give are 0.
type gpu struct {
	arch  gpuspec.Arch
	model gpuspec.Model
	xcds  int
	// node is its folder in the KFD topology, and properties are those there.
	node       sysfs.Dir
	properties properties
	card       sysfs.Dir
}

type properties map[string]int

// readProperties returns nil for a node that a cgroup hides.
func readProperties(dir sysfs.Dir) properties {
	text, err := dir.Text("properties")
	if err != nil {
		return nil
	}
	p := properties{}
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if n, err := strconv.Atoi(value); err == nil {
			p[key] = n
		}
	}
	return p
}

// findGPU returns the first GPU whose counters are known, or else the first.
func findGPU(ctx context.Context, files core.Files) (*gpu, error) {
	nodes := sysfs.At(ctx, files, kfdNodes)
	ids, err := nodes.Numbered("")
	if err != nil {
		return nil, err
	}
	var found *gpu
	for _, id := range ids {
		g := &gpu{node: nodes.Sub(strconv.Itoa(id))}
		if g.properties = readProperties(g.node); g.properties["simd_count"] == 0 {
			continue
		}
		version, location := g.properties["gfx_target_version"], uint64(g.properties["location_id"])
		g.arch = gpuspec.Arch(fmt.Sprintf("gfx%d%x%x", version/10000, version/100%100, version%100))
		// The low bits of the location number the partitions of a card.
		g.card = sysfs.At(ctx, files, pci.Root, pci.Address(uint64(g.properties["domain"]), location>>8, location>>3&31, 0))
		if found == nil || found.arch.Family() == "" && g.arch.Family() != "" {
			found = g
		}
	}
	if found == nil {
		return nil, errors.New("no AMD GPU is visible in " + kfdNodes + "; run on a GPU node, or try --dry-run with --node")
	}
	return found, found.identify()
}

func (g *gpu) identify() (err error) {
	var known bool
	if g.model, known = gpuspec.ByChipID(g.properties["device_id"]); !known {
		g.model.Name = strings.ToUpper(string(g.arch))
	} else if g.properties["gfx_target_version"] == 0 { // old kernels
		g.arch = g.model.Arch
	}
	switch g.xcds = g.properties["num_xcc"]; {
	case g.xcds > 0:
	case !g.arch.HasXCDs():
		g.xcds = 1
	case !known:
		return fmt.Errorf("the number of XCDs is unknown: the driver gives none, and chip id %d is new", g.properties["device_id"])
	default:
		g.xcds, err = g.model.XCDsIn(g.cardText("current_compute_partition"))
	}
	return err
}

func (g *gpu) cardText(name string) string {
	text, _ := g.card.Text(name)
	return text
}

// computePartition falls back on the mode that has the GPU's number of XCDs.
func (g *gpu) computePartition() string {
	if !g.arch.HasXCDs() {
		return "NA"
	}
	mode := g.cardText("current_compute_partition")
	for _, candidate := range g.model.Partitions() {
		if xcds, _ := g.model.XCDsIn(candidate); xcds == g.xcds {
			mode = cmp.Or(mode, candidate)
		}
	}
	return mode
}

// memoryChannels divides the card's channels by the memory partition mode.
func (g *gpu) memoryChannels() int {
	if !g.arch.HasXCDs() {
		return g.arch.Channels()
	}
	switch g.cardText("current_memory_partition") {
	case "NPS2":
		return 64
	case "NPS4":
		return 32
	case "NPS8":
		return 16
	}
	return 128
}

// memoryMegahertz returns the top level of lines such as "3: 1300Mhz *".
func (g *gpu) memoryMegahertz() int {
	top := 0
	for word := range strings.FieldsSeq(strings.ToLower(g.cardText("pp_dpm_mclk"))) {
		if n, err := strconv.Atoi(strings.TrimSuffix(word, "mhz")); err == nil && strings.HasSuffix(word, "mhz") {
			top = max(top, n)
		}
	}
	return cmp.Or(top, readProperties(g.node.Sub("mem_banks", "0"))["mem_clk_max"])
}

// cacheKiB returns the sizes of the vector L1 and of the L2 cache. Of the
// thousands of entries, those come first and last.
func (g *gpu) cacheKiB() (l1, l2 int) {
	caches := g.node.Sub("caches")
	ids, _ := caches.Numbered("")
	const tail = 16
	for _, id := range slices.Concat(ids[:min(1, len(ids))], ids[max(0, len(ids)-tail):]) {
		switch p := readProperties(caches.Sub(strconv.Itoa(id))); {
		case p["level"] == 1 && id == ids[0]:
			l1 = p["size"]
		case p["level"] == 2:
			l2 = p["size"]
		}
	}
	return l1, l2
}
