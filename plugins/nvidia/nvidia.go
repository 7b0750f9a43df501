// Package nvidia is the plugin for NVIDIA GPUs. It reads sysfs and procfs, and loads no library.
package nvidia

import (
	"context"

	"github.com/gpuagent/gpuagent/core"
)

// Name is the plugin's name, and the vendor of its GPUs.
const Name = "nvidia"

const pciVendor = 0x10de

// Plugin implements [core.Vendor] and [core.Launcher].
type Plugin struct{}

// Describe implements [core.Plugin].
func (Plugin) Describe() core.Manifest {
	return core.Manifest{
		Name: Name, Version: core.Version, Summary: "NVIDIA GPUs, from procfs and sysfs",
		Needs: core.Needs{
			Paths: []string{"/sys", "/proc/driver/nvidia", "/dev/nvidia*"},
			Env:   []string{cudaVisible, deviceOrder},
		},
	}
}

// Read implements [core.Vendor]. The driver publishes no sensor in a file: readings come from NVML.
func (Plugin) Read(context.Context, core.Host, core.ReadRequest) (core.Readings, error) {
	return core.Readings{}, nil
}
