package hwloc

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// readLatencies reads format 1's NUMA distances: multiples of a base, in the order of the tree.
func (p *parser) readLatencies(machine *element) {
	nodes := p.node.NUMA
	for _, e := range machine.children {
		if e.name != "distances" || len(e.children) != len(nodes)*len(nodes) {
			continue
		}
		base, err := strconv.ParseFloat(e.attr("latency_base"), 64)
		p.fail(e, "latency_base", err)
		for i, cell := range e.children {
			factor, err := strconv.ParseFloat(cell.attr("value"), 64)
			p.fail(cell, "value", err)
			p.setDistance(nodes[i/len(nodes)].ID, nodes[i%len(nodes)].ID, int(math.Round(base*factor)))
		}
	}
}

func (p *parser) setDistance(from, to, distance int) {
	if node := p.node.NUMANode(from); node != nil && p.node.NUMANode(to) != nil {
		if node.Distances == nil {
			node.Distances = map[int]int{}
		}
		node.Distances[to] = distance
	}
}

// readMatrix reads one of the later formats' matrices: NUMA distances, or bandwidth between GPUs.
func (p *parser) readMatrix(e *element) {
	name := e.attr("name")
	isNUMA := e.attr("type") == "NUMANode" && (name == "" || name == "NUMALatency")
	if !strings.HasPrefix(e.name, "distances2") || !isNUMA && name != "XGMIBandwidth" && name != "NVLinkBandwidth" {
		return
	}
	var indexes, values []string
	for _, child := range e.children {
		switch child.name {
		case "indexes":
			indexes = append(indexes, strings.Fields(string(child.text))...)
		case "u64values":
			values = append(values, strings.Fields(string(child.text))...)
		}
	}
	if len(values) != len(indexes)*len(indexes) {
		p.fail(e, "matrix", fmt.Errorf("%d values for %d objects", len(values), len(indexes)))
		return
	}
	for i, text := range values {
		from, to := indexes[i/len(indexes)], indexes[i%len(indexes)]
		if isNUMA {
			p.setDistance(int(p.number(e, "index", from, 10, 16)), int(p.number(e, "index", to, 10, 16)), int(p.number(e, "value", text, 10, 31)))
		} else {
			p.setBandwidth(from, to, p.number(e, "value", text, 10, 64))
		}
	}
}

func (p *parser) setBandwidth(from, to string, mbps uint64) {
	// A matrix of mixed objects writes "OSDev:701".
	owner := func(index string) string { return p.owners[index[strings.Index(index, ":")+1:]] }
	device, peer := p.node.Device(owner(from)), owner(to)
	if device == nil || peer == "" || peer == device.Address || mbps == 0 {
		return
	}
	if device.Hwloc.Bandwidth == nil {
		device.Hwloc.Bandwidth = map[string]uint64{}
	}
	device.Hwloc.Bandwidth[peer] = mbps
}
