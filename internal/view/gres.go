package view

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/pci"
	"github.com/gpuagent/gpuagent/sdk/render"
)

// slurmEnvFlags are the flags by which Slurm sets one vendor's variables only.
const slurmEnvFlags = "amd_gpu_env intel_gpu_env nvidia_gpu_env"

// Gres writes Slurm's gres.conf for a node that was discovered with all its
// CPUs and GPUs. With nodeName, the lines can join a file for the whole cluster.
func Gres(w io.Writer, node *core.Node, nodeName string) error {
	if len(node.Unusable) > 0 {
		gpu := node.Unusable[0]
		return fmt.Errorf("gres.conf would lack the %s GPU%s: %s", gpu.Vendor, labelled(" ", gpu.PCI), gpu.Reason)
	}
	if len(node.GPUs) == 0 {
		return errors.New("the node has no GPU to write a gres.conf for")
	}
	// Slurm reads Links in the order of the bus.
	gpus := slices.Clone(node.GPUs)
	slices.SortStableFunc(gpus, func(a, b core.GPU) int { return pci.Compare(a.PCI, b.PCI) })

	var out strings.Builder
	if label := node.Origin.Label(); label != "" {
		out.WriteString("# Node: " + render.Plain(label) + "\n")
	}
	fmt.Fprintf(&out, "# In slurm.conf: GresTypes=gpu, and on the node's line Gres=%s\n", gresCounts(gpus))
	for i, gpu := range gpus {
		if !strings.HasPrefix(gpu.DeviceFile, "/") || strings.ContainsAny(render.Plain(gpu.DeviceFile), " #,[]\"\\") {
			return fmt.Errorf("the node's data does not name a device file for the GPU %s, which gres.conf needs", gpu.PCI)
		}
		if slices.ContainsFunc(gpus[:i], func(g core.GPU) bool { return g.DeviceFile == gpu.DeviceFile }) {
			return fmt.Errorf("several GPUs have the device file %s, which gres.conf cannot say", gpu.DeviceFile)
		}
		flag := gpu.Vendor + "_gpu_env"
		if !slices.Contains(strings.Fields(slurmEnvFlags), flag) {
			flag = ""
		}
		line := labelled(" NodeName=", nodeName) + " Name=gpu" + labelled(" Type=", gresType(gpu)) + " File=" + render.Plain(gpu.DeviceFile) +
			labelled(" Cores=", gresCores(node, gpu).String()) + labelled(" Links=", gresLinks(gpus, i)) + labelled(" Flags=", flag)
		out.WriteString(line[1:] + "\n")
	}
	_, err := io.WriteString(w, out.String())
	return err
}

func gresCounts(gpus []core.GPU) string {
	var types []string
	counts := map[string]int{}
	for _, gpu := range gpus {
		t := gresType(gpu)
		if counts[t]++; counts[t] == 1 {
			types = append(types, t)
		}
	}
	for i, t := range types {
		types[i] = fmt.Sprintf("gpu%s:%d", labelled(":", t), counts[t])
	}
	return strings.Join(types, ",")
}

// gresType is the model's word in the name, such as h100. Slurm's AutoDetect
// wants a part of the name, and takes a leading digit for a count.
func gresType(gpu core.GPU) string {
	isLetter := func(r rune) bool { return 'a' <= r && r <= 'z' }
	words := strings.FieldsFunc(strings.ToLower(gpu.Name), func(r rune) bool { return !isLetter(r) && (r < '0' || r > '9') })
	for i, word := range words {
		switch {
		case !strings.ContainsAny(word, "0123456789"):
		case isLetter(rune(word[0])):
			return word
		case i > 0:
			return words[i-1] + "_" + word
		}
	}
	return ""
}

// gresCores returns the GPU's sockets in Slurm's numbering: cores, counted socket by socket.
func gresCores(node *core.Node, gpu core.GPU) (cores core.IDSet) {
	first := 0
	for _, socket := range node.Packages {
		count := node.CoresIn(socket)
		if socket.Overlaps(gpu.CPUs) {
			for i := range count {
				cores = cores.Union(core.IDs(first + i))
			}
		}
		first += count
	}
	return cores
}

// gresLinks weighs the connections from one GPU: a link by its bandwidth, in
// units of the node's narrowest, and a partition of the same card above any link.
func gresLinks(gpus []core.GPU, from int) string {
	var narrowest, widest uint64
	for _, gpu := range gpus {
		for _, link := range gpu.Links {
			if b := link.BandwidthMBps; b > 0 && (narrowest == 0 || b < narrowest) {
				narrowest = b
			}
			widest = max(widest, link.BandwidthMBps)
		}
	}
	const maxWeight = 1000 // Slurm's limit is 1024
	weight := func(bandwidth uint64) int { return int(min(max(1, bandwidth/max(1, narrowest)), maxWeight)) }
	weights := make([]int, len(gpus))
	for i, peer := range gpus {
		for _, own := range gpus { // a card's links may be listed on only one of its partitions
			for _, link := range own.Links {
				if own.PCI == gpus[from].PCI && link.PCI == peer.PCI {
					weights[i] = weight(link.BandwidthMBps)
				}
			}
		}
		if peer.PCI == gpus[from].PCI {
			weights[i] = weight(widest) + 1
		}
	}
	weights[from] = -1
	if !slices.ContainsFunc(gpus, func(g core.GPU) bool { return len(g.Links) > 0 || g.Partition > 0 }) {
		return "" // zeros would say that there are no links, where we only do not know of any
	}
	return strings.Join(numbers(weights), ",")
}
