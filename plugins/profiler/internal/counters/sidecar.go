package counters

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpuagent/gpuagent/plugins/profiler/internal/csvfile"
)

// sidecar finds the file of another kind that rocprofv3 wrote for the same
// process: 123_agent_info.csv for 123_counter_collection.csv. If the counter
// file was renamed, a lone file of that kind in its folder is taken.
func sidecar(path, kind string) (string, bool) {
	dir, name := filepath.Split(path)
	entries, _ := os.ReadDir(filepath.Clean(dir))
	prefix, _, hasOwnName := strings.Cut(strings.ToLower(name), "counter_collection")
	var found []string
	for _, entry := range entries {
		stem := strings.TrimSuffix(strings.ToLower(entry.Name()), ".gz")
		if hasOwnName && stem == prefix+kind+".csv" {
			return filepath.Join(dir, entry.Name()), true
		}
		if strings.HasSuffix(stem, kind+".csv") {
			found = append(found, filepath.Join(dir, entry.Name()))
		}
	}
	// Agents are the same for every process of a node; traces are not.
	if len(found) == 1 && (kind == "agent_info" || !hasOwnName) {
		return found[0], true
	}
	return "", false
}

// agent is a GPU in agent_info.csv. Its position among them is its GPU_ID.
type agent struct{ node, logicalNode, waveSize uint64 }

func isAgentHeader(names []string) bool {
	return position(names, "agenttype") >= 0 && position(names, "nodeid") >= 0
}

func readAgents(ctx context.Context, path string) ([]agent, error) {
	r, err := csvfile.Open(path, isAgentHeader)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	kind, node := position(r.Header, "agenttype"), position(r.Header, "nodeid")
	logical, wave := position(r.Header, "logicalnodeid"), position(r.Header, "wavefrontsize")
	if logical < 0 {
		logical = node
	}
	if wave < 0 {
		return nil, fmt.Errorf("%s: the header has no Wave_Front_Size", path)
	}

	var gpus []agent
	s := r.Splitter()
	err = r.Each(ctx, func(b *csvfile.Block) error {
		cells, err := s.Split(b.Text)
		if err != nil {
			return r.Errorf(b.Line, "%w", err)
		}
		if !bytes.EqualFold(bytes.TrimSpace(cells[kind]), []byte("GPU")) {
			return nil
		}
		var values [3]uint64
		for i, at := range []int{node, logical, wave} {
			if values[i], err = s.Uint(cells[at]); err != nil {
				return r.Errorf(b.Line, "%s: %w", r.Header[at], err)
			}
		}
		gpus = append(gpus, agent{values[0], values[1], values[2]})
		return nil
	})
	return gpus, err
}

// findAgent returns the position of the GPU that a counter file calls id.
// rocprofv3 writes logical ids unless it was given -A absolute; the two differ
// only where a cgroup hides GPUs.
func findAgent(gpus []agent, id uint64, absolute bool) int {
	if !absolute {
		if i := slices.IndexFunc(gpus, func(a agent) bool { return a.logicalNode == id }); i >= 0 {
			return i
		}
	}
	return slices.IndexFunc(gpus, func(a agent) bool { return a.node == id })
}

// agentNumber reads both "Agent 2" and the bare "2" of older releases.
func (r *Row) agentNumber() (uint64, error) {
	cell := bytes.TrimSpace(r.Cell(AgentID))
	n, err := r.Uint(cell[bytes.LastIndexByte(cell, ' ')+1:])
	return n, r.Blame(r.File.At(AgentID), err)
}

// traced is a dispatch in kernel_trace.csv.
type traced struct{ start, end, kernel uint64 }

// readTrace returns the times that early rocprofv3 releases left out of the
// counter file, by dispatch.
func readTrace(ctx context.Context, path string) (map[uint64]traced, error) {
	f, err := Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if !f.Has(Start) || !f.Has(End) {
		return nil, fmt.Errorf("%s: the header has no timestamps", path)
	}
	times := map[uint64]traced{}
	row := f.NewRow()
	return times, f.Each(ctx, func(b *csvfile.Block) error {
		if err := row.Load(b.Text, b.Line); err != nil {
			return err
		}
		var values [4]uint64
		for i, c := range []Column{DispatchID, Start, End, KernelID} {
			if values[i], err = row.ID(c); err != nil {
				return err
			}
		}
		times[values[0]] = traced{values[1], values[2], values[3]}
		return nil
	})
}

// traceMatches tells whether the trace has every dispatch of the counter file,
// with the same kernel.
func traceMatches(ctx context.Context, counterPath, tracePath string) (bool, error) {
	times, err := readTrace(ctx, tracePath)
	if err != nil {
		return false, err
	}
	f, err := Open(counterPath)
	if err != nil {
		return false, err
	}
	defer f.Close()
	row, matches := f.NewRow(), true
	err = f.Each(ctx, func(b *csvfile.Block) error {
		if err := row.Load(b.Text, b.Line); err != nil {
			return err
		}
		// The conversion itself reports a cell that is no number.
		id, _ := row.ID(DispatchID)
		kernel, _ := row.ID(KernelID)
		if t, found := times[id]; !found || t.kernel != kernel {
			matches = false
			return csvfile.Stop
		}
		return nil
	})
	return matches && err == nil, err
}
