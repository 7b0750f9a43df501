package main

import (
	"context"
	"encoding/json"
	"io"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"testing"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/internal/topology"
	"github.com/gpuagent/gpuagent/plugins/amd"
	"github.com/gpuagent/gpuagent/plugins/nvidia"
	"github.com/gpuagent/gpuagent/plugins/storage"
	"github.com/gpuagent/gpuagent/sdk/machine"
	"github.com/gpuagent/gpuagent/sdk/nodebuild"
	"github.com/gpuagent/gpuagent/sdk/plugintest"
)

// intercepted is a machine whose reads pass through a function.
type intercepted struct {
	core.Machine
	edit func(path string, data []byte, err error) ([]byte, error)
}

func (m intercepted) ReadFile(ctx context.Context, path string) ([]byte, error) {
	data, err := m.Machine.ReadFile(ctx, path)
	return m.edit(path, data, err)
}

// askEverything calls the plugins directly, so that nothing turns a panic into a finding.
// They may refuse the machine, but what they answer must be printable.
func askEverything(ctx context.Context, m core.Machine, vendor core.Vendor) error {
	node, err := (&topology.Source{Machine: m}).Discover(ctx, vendor, false)
	if err != nil {
		return nil
	}
	host := &plugintest.Host{Machine: m, Topology: node}
	host.GPUReadings, _ = vendor.Read(ctx, host, core.ReadRequest{})
	var findings []core.Finding
	for _, p := range builtins() {
		for _, check := range p.Describe().Checks {
			result, _ := p.(core.Checker).Check(ctx, host, core.CheckRequest{Check: check.Name, Readings: host.GPUReadings})
			findings = append(findings, result.Findings...)
		}
	}
	for _, words := range [][]string{{"storage"}, {"storage", "--pairs"}, {"gdscheck", "-p", "-V", "-t"}} {
		_, _ = storage.Plugin{}.Run(ctx, host, core.Invocation{Name: words[0], Args: words[1:], Stdout: io.Discard, Stderr: io.Discard})
	}
	_, err = json.Marshal([]any{node, host.GPUReadings, findings})
	return err
}

// FuzzNodeFiles replaces one of the files that discovery, readings, checks and storage ask
// for. It thus reaches the many small readers of /sys and /proc, and any that is added.
func FuzzNodeFiles(f *testing.F) {
	skipIfShort(f)
	type file struct {
		tree   *machine.Tree
		vendor core.Vendor
		path   string
	}
	var files []file
	kinds, numbers := map[string]bool{}, regexp.MustCompile(`[0-9a-f:.]*[0-9][0-9a-f:.]*`)
	for i, vendor := range []core.Vendor{amd.Plugin{}, nvidia.Plugin{}} {
		tree, err := nodebuild.Example([]string{"mi300a", "h100-faulty"}[i])
		must(f, err)
		var mu sync.Mutex
		read := map[string][]byte{}
		must(f, askEverything(f.Context(), intercepted{tree, func(path string, data []byte, err error) ([]byte, error) {
			mu.Lock()
			defer mu.Unlock()
			read[path] = data
			return data, err
		}}, vendor))
		// One CPU's or device's file stands for those of the others.
		for _, path := range slices.Backward(slices.Sorted(maps.Keys(read))) {
			if kind := numbers.ReplaceAllString(filepath.Base(filepath.Dir(path))+"/"+filepath.Base(path), ""); !kinds[kind] {
				kinds[kind] = true
				f.Add(uint(len(files)), read[path])
				files = append(files, file{tree, vendor, path})
			}
		}
	}
	f.Fuzz(func(t *testing.T, which uint, content []byte) {
		target := files[which%uint(len(files))]
		t.Log(target.path)
		must(t, askEverything(t.Context(), intercepted{target.tree, func(path string, data []byte, err error) ([]byte, error) {
			if path == target.path {
				return content, nil
			}
			return data, err
		}}, target.vendor))
	})
}
