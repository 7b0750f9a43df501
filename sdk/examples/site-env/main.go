// Site-env is a launcher that adds a site's variables to every rank, meant to be a WASM module:
//
//	GOOS=wasip1 GOARCH=wasm go build -o site-env.wasm ./sdk/examples/site-env
//
// In a value, {rank} stands for the local rank and {pci} for its first GPU:
//
//	plugins:
//	  site-env:
//	    serves: [launch]
//	    settings: {variables: {MIOPEN_USER_DB_PATH: "/tmp/miopen-{rank}"}}
//	    env: [MIOPEN_USER_DB_PATH]
package main

import (
	"context"
	"strconv"
	"strings"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk"
)

func main() { sdk.Serve(plugin{}) }

type plugin struct{}

func (plugin) Describe() core.Manifest { return core.Manifest{Name: "site-env", Version: "1.0.0"} }

func (plugin) Pool(context.Context, core.Host, core.PoolRequest) (core.Pool, error) {
	return core.Pool{}, nil
}

func (plugin) Confine(ctx context.Context, host core.Host, req core.ConfineRequest) (core.Confinement, error) {
	var c core.Confinement
	var settings struct {
		Variables map[string]string `json:"variables"`
	}
	if err := req.Settings.Decode(&settings); err != nil {
		return c, err
	}
	var address string
	if len(req.Own) > 0 && req.Own[0].GPU != core.UnknownGPU {
		node, err := host.Node(ctx)
		if err != nil {
			return c, err
		}
		address = node.GPUs[req.Own[0].GPU].PCI
	}
	fill := strings.NewReplacer("{rank}", strconv.Itoa(req.Rank), "{pci}", address)
	for name, value := range settings.Variables {
		c.Put(name, fill.Replace(value))
	}
	return c, nil
}
