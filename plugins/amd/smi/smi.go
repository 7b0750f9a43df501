// Package smi asks AMD's management tools about the GPUs, and translates their
// numbering, which follows PCI addresses, to the runtime's, which follows KFD.
package smi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/helper"
	"github.com/gpuagent/gpuagent/sdk/kfd"
	"github.com/gpuagent/gpuagent/sdk/pci"
)

// Command is the amdsmi drop's subcommand.
const Command = "amdsmi"

// List is what "gpuagent amdsmi --json" prints.
type List struct {
	Schema  int    `json:"schema"`
	Version string `json:"version"`
	GPUs    []GPU  `json:"gpus"`
}

// GPU is a GPU or a partition as a tool describes it.
type GPU struct {
	Index int `json:"smi_index"`
	// PCI may have the partition's number as its function.
	PCI       string `json:"pci"`
	Partition int    `json:"partition"`
	KFDNode   *int   `json:"kfd_node,omitempty"`
	// NUMANode comes from KFD's links, NUMAAffinity from the PCI device.
	NUMANode     *int `json:"numa_node,omitempty"`
	NUMAAffinity *int `json:"numa_affinity,omitempty"`
}

// NUMA returns the NUMA node nearest to the GPU, if the tool knows it.
func (g GPU) NUMA() *int { return cmp.Or(g.NUMAAffinity, g.NUMANode) }

// Alone returns the GPU as far as it is known without sysfs.
func (g GPU) Alone(vendor string) core.GPU {
	slot, function, _ := strings.Cut(g.PCI, ".")
	partition, _ := strconv.Atoi(function)
	return core.GPU{Vendor: vendor, PCI: slot + ".0", Partition: cmp.Or(g.Partition, partition)}
}

// Position returns the index in gpus of the same GPU, or -1. It goes by KFD node
// where both sides know that, and by address and partition otherwise.
func (g GPU) Position(gpus []core.GPU) int {
	alone := g.Alone("")
	return slices.IndexFunc(gpus, func(gpu core.GPU) bool {
		if gpu.PCI != alone.PCI {
			return gpu.PCI == g.PCI && gpu.Partition == g.Partition // a virtual function
		}
		if node, ok := gpu.Attributes[kfd.NodeAttribute]; ok && g.KFDNode != nil {
			return node == strconv.Itoa(*g.KFDNode)
		}
		return gpu.Partition == alone.Partition
	})
}

// FromLibrary asks libamd_smi, by way of the amdsmi drop.
func FromLibrary(ctx context.Context, host core.Host) ([]GPU, error) {
	out, err := helper.Ask(ctx, host, core.Self, Command, "--json")
	if err != nil {
		return nil, err
	}
	var list List
	if err := json.Unmarshal(out, &list); err != nil {
		return nil, fmt.Errorf("read the amdsmi drop's answer: %w", err)
	}
	return list.GPUs, nil
}

// FromRocmSMI runs rocm-smi, from PATH or else from ROCm's folder.
func FromRocmSMI(ctx context.Context, host core.Host, env core.Env) ([]GPU, error) {
	for _, program := range []string{"rocm-smi", path.Join(cmp.Or(env["ROCM_PATH"], "/opt/rocm"), "bin/rocm-smi")} {
		out, err := helper.Ask(ctx, host, program, "--showtoponuma", "--showbus")
		// It exits non-zero when one figure is not supported, as on partitions.
		if gpus, parseErr := ParseRocmSMI(string(out)); err == nil || parseErr == nil {
			return gpus, parseErr
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return nil, errors.New("rocm-smi is not installed")
}

// ParseRocmSMI reads lines such as "GPU[3] : PCI Bus: 0000:63:00.0".
func ParseRocmSMI(text string) ([]GPU, error) {
	var gpus []GPU
	for line := range strings.Lines(text) {
		label, rest, _ := strings.Cut(strings.TrimSpace(line), "]")
		digits, isGPU := strings.CutPrefix(label, "GPU[")
		index, err := strconv.ParseUint(digits, 10, 10)
		if !isGPU || err != nil {
			continue
		}
		for len(gpus) <= int(index) {
			gpus = append(gpus, GPU{Index: len(gpus)})
		}
		key, value, _ := strings.Cut(strings.TrimLeft(rest, " \t:"), ": ")
		var node *int // stays nil for -1 and N/A
		if n, err := strconv.ParseUint(value, 10, 16); err == nil {
			node = new(int(n))
		}
		switch gpu := &gpus[index]; key {
		case "PCI Bus":
			gpu.PCI, _ = pci.ParseAddress(value)
		case "(Topology) Numa Node":
			gpu.NUMANode = node
		case "(Topology) Numa Affinity":
			gpu.NUMAAffinity = node
		}
	}
	if len(gpus) == 0 || slices.ContainsFunc(gpus, func(g GPU) bool { return g.PCI == "" }) {
		return nil, errors.New("rocm-smi did not give the PCI address of every GPU")
	}
	return gpus, nil
}
