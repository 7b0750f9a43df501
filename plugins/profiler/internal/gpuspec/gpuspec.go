// Package gpuspec holds what the profiler knows of AMD Instinct GPUs: their
// dies, their counters and how many of those one pass can collect.
package gpuspec

import (
	"fmt"
	"slices"
	"strings"
)

// ChannelsPerXCD is the number of L2 channels on each die of a GPU that has
// several.
const ChannelsPerXCD = 16

// Arch is a GPU architecture as the compiler names it, such as gfx942.
type Arch string

// The architectures with known counters. The first steppings of the MI300
// family, gfx940 and gfx941, count as GFX942.
const (
	GFX908 Arch = "gfx908"
	GFX90A Arch = "gfx90a"
	GFX942 Arch = "gfx942"
	GFX950 Arch = "gfx950"
)

// Family returns the architecture whose counters a has, or "" if unknown.
func (a Arch) Family() Arch {
	switch family := Arch(strings.ToLower(string(a))); family {
	case GFX908, GFX90A, GFX942, GFX950:
		return family
	case "gfx940", "gfx941":
		return GFX942
	}
	return ""
}

// HasXCDs tells whether GPUs of this architecture are built of several dies.
func (a Arch) HasXCDs() bool { return a.Family() == GFX942 || a.Family() == GFX950 }

// Channels returns the number of L2 channels on one die.
func (a Arch) Channels() int {
	if a.HasXCDs() {
		return ChannelsPerXCD
	}
	return 32
}

// Model is one product.
type Model struct {
	// Name and Series are spelt as in rocprofiler-compute's sysinfo.csv.
	Name, Series string
	Arch         Arch
	// ChipID is the PCI device id. A virtual function has VirtualID.
	ChipID, VirtualID int
	// XCDs counts the dies of the whole card.
	XCDs int
}

func models() []Model {
	return []Model{
		{"MI100", "MI100", GFX908, 29580, 0, 1},
		{"MI210", "MI200", GFX90A, 29711, 0, 1},
		{"MI250", "MI200", GFX90A, 29708, 0, 1},
		{"MI250X", "MI200", GFX90A, 29704, 0, 1},
		{"MI200", "MI200", GFX90A, 0, 0, 1},
		{"MI300A_A1", "MI300", GFX942, 29856, 29876, 6},
		{"MI300A_A0", "MI300", "gfx940", 0, 0, 6},
		{"MI300X_A1", "MI300", GFX942, 29857, 29877, 8},
		{"MI300X_A0", "MI300", "gfx941", 0, 0, 8},
		{"MI300XHF", "MI300", GFX942, 29865, 29885, 8},
		{"MI308X", "MI300", GFX942, 29858, 29878, 4},
		{"MI308XHF", "MI300", GFX942, 29864, 29884, 4},
		{"MI325X", "MI300", GFX942, 29861, 29881, 8},
		{"MI350", "MI350", GFX950, 30112, 30128, 8},
		{"MI355", "MI350", GFX950, 30115, 30131, 8},
		{"MI358", "MI350", GFX950, 30114, 30130, 8},
		{"MI350P", "MI350", GFX950, 30120, 30136, 4},
	}
}

// ByChipID returns the model with a PCI device id.
func ByChipID(id int) (Model, bool) {
	for _, m := range models() {
		if id != 0 && (id == m.ChipID || id == m.VirtualID) {
			return m, true
		}
	}
	return Model{}, false
}

// ByName returns the model that a person means by name: "mi300x" and "MI350X"
// serve as well as the names in sysinfo.csv. Plain "MI300" is an error, as its
// members have 4, 6 or 8 dies.
func ByName(name string) (Model, error) {
	want := strings.ToUpper(strings.ReplaceAll(name, " ", ""))
	var known []string
	for _, m := range models() {
		if want == m.Name || want+"_A1" == m.Name || m.Arch == GFX950 && want == m.Name+"X" {
			return m, nil
		}
		if !strings.HasSuffix(m.Name, "_A0") {
			known = append(known, strings.TrimSuffix(m.Name, "_A1"))
		}
	}
	return Model{}, fmt.Errorf("unknown GPU model %q; choose from %s", name, strings.Join(known, ", "))
}

// Partitions returns the compute partition modes of the model, from the whole
// card down to single dies.
func (m Model) Partitions() []string {
	switch m.XCDs {
	case 8:
		return []string{"SPX", "DPX", "QPX", "CPX"}
	case 6:
		return []string{"SPX", "TPX", "CPX"}
	case 4:
		return []string{"SPX", "DPX", "CPX"}
	}
	return []string{"SPX"}
}

// XCDsIn returns the dies of one GPU in a compute partition mode.
func (m Model) XCDsIn(partition string) (int, error) {
	mode := strings.ToUpper(partition)
	switch {
	case m.XCDs == 1:
		return 1, nil
	case !slices.Contains(m.Partitions(), mode):
		return 0, fmt.Errorf("%s has no compute partition %q; choose from %s",
			m.Name, partition, strings.Join(m.Partitions(), ", "))
	case mode == "CPX":
		return 1, nil
	}
	return m.XCDs / (strings.IndexByte("SDTQ", mode[0]) + 1), nil
}
