package node

import (
	"context"
	"slices"
	"strings"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/sysfs"
)

// isVirtual reports whether this is a virtual machine, whose PCIe tree is invented.
func isVirtual(ctx context.Context, files core.Files) bool {
	// The flag is in the CPU's modalias too, which is one line where cpuinfo is megabytes.
	const hypervisorFlag = ",009F"
	if features, _ := root(ctx, files).Text("sys/devices/system/cpu/modalias"); strings.Contains(features, "x86") {
		return strings.Contains(features, hypervisorFlag)
	}
	dmi := sysfs.At(ctx, files, "/sys/class/dmi/id")
	vendor, _ := dmi.Text("sys_vendor")
	product, _ := dmi.Text("product_name")
	for _, mark := range []string{"QEMU", "KVM", "VMware", "Xen", "Virtual", "Google Compute", "OpenStack", "Amazon EC2"} {
		if strings.Contains(vendor+" "+product, mark) {
			return !strings.Contains(product, "metal")
		}
	}
	cpuinfo, _ := root(ctx, files).Text("proc/cpuinfo")
	return strings.Contains(cpuinfo, " hypervisor")
}

// isPortable reports whether this is a laptop, which saves power in ways that would be faults on a server.
func isPortable(ctx context.Context, files core.Files) bool {
	chassis, _ := root(ctx, files).Int("sys/class/dmi/id/chassis_type")
	return slices.Contains([]int{8, 9, 10, 11, 14, 30, 31, 32}, chassis) // SMBIOS's portable kinds
}

// inContainer reports whether a container runtime may have hidden devices.
func inContainer(ctx context.Context, files core.Files) bool {
	marks := []string{".dockerenv", "run/.containerenv", ".singularity.d", "run/secrets/kubernetes.io"}
	return slices.ContainsFunc(marks, root(ctx, files).Exists)
}
