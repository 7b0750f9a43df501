// Package chip holds what is published about NVIDIA's GPUs. Neither sysfs nor procfs
// gives a GPU's generation, SM count or memory.
package chip

import (
	"slices"
	"strconv"
	"strings"
)

// Capability is a compute capability times ten: 86 for 8.6. Zero means unknown.
type Capability int

// The first capability of the generations that need telling apart.
const (
	Ada       Capability = 89
	Hopper    Capability = 90
	Blackwell Capability = 100
)

// ParseArch reads "sm_86".
func ParseArch(arch string) Capability {
	n, _ := strconv.ParseUint(strings.TrimPrefix(arch, "sm_"), 10, 10)
	return Capability(n)
}

// Arch returns the compiler's name, or "".
func (c Capability) Arch() string {
	if c == 0 {
		return ""
	}
	return "sm_" + strconv.Itoa(int(c))
}

// TPCs returns how many TPCs so many SMs make, or 0 if that is not known.
func (c Capability) TPCs(sms int) int {
	switch {
	case c == 60 || c >= 70:
		return sms / 2
	case c >= 35:
		return sms
	}
	return 0
}

// SMs returns how many SMs so many CUDA cores make, or 0 if that is not known.
func (c Capability) SMs(cores int) int {
	var perSM int
	switch {
	case c < 30 || c > 121:
		return 0
	case c < 50:
		perSM = 192
	case c == 60 || c >= 70 && c <= 80:
		perSM = 64
	default:
		perSM = 128
	}
	if cores%perSM != 0 {
		return 0
	}
	return cores / perSM
}

// Model is one product.
type Model struct {
	DeviceID   uint16
	Name       string
	Capability Capability
	SMs        int
	// MemoryGiB is what programs can use, rounded down.
	MemoryGiB int
}

var models = []Model{
	{0x15f8, "Tesla P100-PCIE-16GB", 60, 56, 15},
	{0x15f9, "Tesla P100-SXM2-16GB", 60, 56, 15},
	{0x1db1, "Tesla V100-SXM2-16GB", 70, 80, 15},
	{0x1db4, "Tesla V100-PCIE-16GB", 70, 80, 15},
	{0x1db5, "Tesla V100-SXM2-32GB", 70, 80, 31},
	{0x1db6, "Tesla V100-PCIE-32GB", 70, 80, 31},
	{0x1eb8, "Tesla T4", 75, 40, 14},
	{0x20b0, "NVIDIA A100-SXM4-40GB", 80, 108, 39},
	{0x20b2, "NVIDIA A100-SXM4-80GB", 80, 108, 79},
	{0x20b5, "NVIDIA A100 80GB PCIe", 80, 108, 79},
	{0x20f1, "NVIDIA A100-PCIE-40GB", 80, 108, 39},
	{0x20b7, "NVIDIA A30", 80, 56, 23},
	{0x2204, "NVIDIA GeForce RTX 3090", 86, 82, 23},
	{0x2235, "NVIDIA A40", 86, 84, 44},
	{0x2236, "NVIDIA A10", 86, 72, 22},
	{0x2237, "NVIDIA A10G", 86, 80, 22},
	{0x2684, "NVIDIA GeForce RTX 4090", 89, 128, 23},
	{0x26b1, "NVIDIA RTX 6000 Ada Generation", 89, 142, 44},
	{0x26b5, "NVIDIA L40", 89, 142, 44},
	{0x26b9, "NVIDIA L40S", 89, 142, 44},
	{0x27b8, "NVIDIA L4", 89, 58, 22},
	{0x2321, "NVIDIA H100 NVL", 90, 132, 93},
	{0x2330, "NVIDIA H100 80GB HBM3", 90, 132, 79},
	{0x2331, "NVIDIA H100 PCIe", 90, 114, 79},
	{0x2335, "NVIDIA H200", 90, 132, 139},
	{0x233b, "NVIDIA H200 NVL", 90, 132, 139},
	{0x2342, "NVIDIA GH200 120GB", 90, 132, 94},
	{0x2901, "NVIDIA B200", 100, 148, 178},
	{0x2941, "NVIDIA GB200", 100, 152, 184},
	{0x2b85, "NVIDIA GeForce RTX 5090", 120, 170, 31},
	{0x2bb1, "NVIDIA RTX PRO 6000 Blackwell Workstation Edition", 120, 188, 94},
	{0x2bb5, "NVIDIA RTX PRO 6000 Blackwell Server Edition", 120, 188, 94},
}

// Find returns the model with this PCI device id, or the zero Model. The name serves
// where the id is not known.
func Find(deviceID uint16, name string) Model {
	i := slices.IndexFunc(models, func(m Model) bool { return m.DeviceID == deviceID || deviceID == 0 && m.Name == name })
	if i < 0 {
		return Model{}
	}
	return models[i]
}

// Generation returns the first capability of a device's generation, from the block
// in which its id lies. It is 0 before Volta.
func Generation(deviceID uint16) Capability {
	switch {
	case deviceID >= 0x2900:
		return Blackwell // or later
	case deviceID >= 0x2680:
		return Ada
	case deviceID >= 0x2300 && deviceID < 0x2380:
		return Hopper
	case deviceID >= 0x2200 || deviceID >= 0x2080 && deviceID < 0x2100:
		return 80
	case deviceID >= 0x1d80:
		return 70
	}
	return 0
}
