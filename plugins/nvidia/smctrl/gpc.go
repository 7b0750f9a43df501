package smctrl

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"syscall"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/sysfs"
)

// GPCMap gives the TPCs of each GPC. It differs between chips of one model.
type GPCMap []core.IDSet

// All returns the TPCs of all GPCs.
func (m GPCMap) All() core.IDSet { return m.TPCs(First(len(m))) }

// TPCs returns those of the given GPCs, which must exist.
func (m GPCMap) TPCs(gpcs core.IDSet) core.IDSet {
	var tpcs core.IDSet
	for gpc := range gpcs.All() {
		tpcs = tpcs.Union(m[gpc])
	}
	return tpcs
}

// GPCs returns the GPCs that tpcs fill, and whether they make up all of tpcs.
func (m GPCMap) GPCs(tpcs core.IDSet) (gpcs core.IDSet, exact bool) {
	for gpc, own := range m {
		if tpcs.Contains(own) {
			gpcs = gpcs.Union(core.IDs(gpc))
		}
	}
	return gpcs, m.TPCs(gpcs).Equal(tpcs)
}

// Validate makes sure that TPCs are numbered from 0, each in one GPC.
func (m GPCMap) Validate() error {
	var seen core.IDSet
	for gpc, tpcs := range m {
		switch {
		case tpcs.IsZero():
			return fmt.Errorf("GPC %d has no TPC", gpc)
		case seen.Overlaps(tpcs):
			return fmt.Errorf("TPC %s is in two GPCs", seen.Intersect(tpcs))
		}
		seen = seen.Union(tpcs)
	}
	switch missing := First(seen.Max() + 1).Minus(seen); {
	case seen.IsZero() || seen.Max() >= MaxTPCs:
		return fmt.Errorf("a map has 1 to %d TPCs", MaxTPCs)
	case !missing.IsZero():
		return fmt.Errorf("TPC %s is in no GPC", missing)
	}
	return nil
}

// Why nvdebug gives no map.
var (
	ErrNoNvdebug = errors.New("the nvdebug kernel module is not loaded")
	ErrIdle      = errors.New("nvdebug's registers are valid only while a CUDA context is open")
)

// NvdebugIndex returns the N of a GPU's /proc/gpuN. The module counts NVIDIA's
// display devices in PCI order, whichever of them this process may use.
func NvdebugIndex(node *core.Node, addr string) int {
	const nvidia, display = 0x10de, 0x03
	var cards []string
	for _, d := range node.PCI {
		if d.VendorID == nvidia && d.Class>>8 == display {
			cards = append(cards, d.Address)
		}
	}
	if cards == nil { // a dump without the bus
		for _, gpu := range node.GPUs {
			cards = append(cards, gpu.PCI)
		}
	}
	return max(0, slices.Index(cards, addr))
}

// ReadNvdebug reads the map of /proc/gpuN.
func ReadNvdebug(ctx context.Context, files core.Files, n int) (GPCMap, error) {
	r := registers{dir: sysfs.At(ctx, files, "/proc/gpu"+strconv.Itoa(n))}
	if !r.dir.Exists("") {
		return nil, ErrNoNvdebug
	}
	const maxGPCs, maxTPCsPerGPC = 16, 32
	gpcs, perGPC, fused := r.read("num_gpcs"), r.read("num_tpc_per_gpc"), r.read("gpc_mask")
	if r.err == nil && (gpcs == 0 || perGPC == 0) {
		return nil, ErrIdle
	}
	var live, total int
	for gpc := range min(gpcs, maxGPCs) {
		if fused>>gpc&1 == 0 {
			live++
			total += bits.OnesCount64(^r.read(fmt.Sprintf("gpc%d_tpc_mask", gpc)) & (1<<min(perGPC, maxTPCsPerGPC) - 1))
		}
	}
	var m GPCMap
	var word, union uint64
	for tpc := range min(total, MaxTPCs) {
		if tpc%4 == 0 {
			word = r.read("CWD_GPC_TPC_ID" + strconv.Itoa(tpc/4))
			union |= word
		}
		gpc := int(word >> (8*(tpc%4) + 4) & 0xf)
		m = append(m, make(GPCMap, max(0, gpc+1-len(m)))...)
		m[gpc] = m[gpc].Union(core.IDs(tpc))
	}
	switch {
	case r.err != nil:
		return nil, r.err
	case union == 0 && total > 1:
		return nil, ErrIdle
	case gpcs > maxGPCs || perGPC > maxTPCsPerGPC || total > MaxTPCs || len(m) != live:
		return nil, fmt.Errorf("%s: the registers disagree on the number of GPCs or TPCs", r.dir.Path(""))
	}
	if err := m.Validate(); err != nil {
		return nil, fmt.Errorf("%s: %w", r.dir.Path(""), err)
	}
	return m, nil
}

// registers reads nvdebug's files, and keeps the first error.
type registers struct {
	dir sysfs.Dir
	err error
}

func (r *registers) read(name string) (value uint64) {
	if r.err != nil {
		return 0
	}
	// A powered-down unit answers 0xbadf…, or the read fails.
	if value, r.err = r.dir.Hex(name); value>>16 == 0xbadf || errors.Is(r.err, syscall.EIO) {
		value, r.err = 0, ErrIdle
	}
	return value
}

// Divide returns part index of count disjoint parts that together are tpcs. With a
// map, a part is whole GPCs or lies within one, so parts may differ in size. count
// must not exceed the TPCs.
func Divide(tpcs core.IDSet, m GPCMap, index, count int) core.IDSet {
	var groups GPCMap
	for _, gpc := range m {
		if own := gpc.Intersect(tpcs); !own.IsZero() {
			groups = append(groups, own)
		}
	}
	if groups == nil {
		groups = GPCMap{tpcs}
	}
	cut := func(length, index, count int) (from, to int) {
		return length * index / count, length * (index + 1) / count
	}
	if count <= len(groups) {
		from, to := cut(len(groups), index, count)
		return groups.TPCs(core.IDRange(from, to-1))
	}
	// Each further part goes to the GPC whose parts then stay largest.
	parts := slices.Repeat([]int{1}, len(groups))
	for range count - len(groups) {
		best := 0
		for g := range groups {
			if groups[g].Len()*(parts[best]+1) > groups[best].Len()*(parts[g]+1) {
				best = g
			}
		}
		parts[best]++
	}
	g := 0
	for ; index >= parts[g]; g++ {
		index -= parts[g]
	}
	from, to := cut(groups[g].Len(), index, parts[g])
	return core.IDs(groups[g].Slice()[from:to]...)
}
