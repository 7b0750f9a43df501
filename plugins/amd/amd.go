// Package amd is the plugin for AMD GPUs. It needs only the amdgpu driver, not ROCm.
package amd

import (
	"context"
	"fmt"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/plugins/amd/gpurun"
)

// Name is the plugin's name, and the vendor of its GPUs.
const Name = "amd"

const pciVendor = 0x1002

// Plugin implements [core.Vendor], [core.Launcher] and [core.Command].
type Plugin struct{}

// Describe implements [core.Plugin].
func (Plugin) Describe() core.Manifest {
	return core.Manifest{
		Name: Name, Version: core.Version, Summary: "AMD GPUs, from KFD and amdgpu",
		Commands: []core.CommandInfo{
			{Name: "gpurun", Summary: "Drop-in for AMD's gpurun", LinkNames: []string{"gpurun"}},
		},
		Needs: core.Needs{
			Paths: []string{"/sys", "/dev/dri"},
			Env:   []string{rocrVisible, hipVisible, cudaVisible, openCLVisible, cuMask, teamProcs},
		},
	}
}

// Read implements [core.Vendor].
func (Plugin) Read(context.Context, core.Host, core.ReadRequest) (core.Readings, error) {
	return core.Readings{}, nil
}

// Run implements [core.Command].
func (Plugin) Run(ctx context.Context, host core.CommandHost, inv core.Invocation) (core.Outcome, error) {
	if inv.Name == "gpurun" {
		return gpurun.Run(ctx, host, inv, Name)
	}
	return core.Outcome{}, fmt.Errorf("no command %q", inv.Name)
}
