// Gpuagent-intel adds a third vendor, as a process plugin: Intel's GPUs from
// sysfs, selected through Level Zero's ZE_AFFINITY_MASK. It hands out whole
// cards, and has not been run on hardware.
//
//	go build -o /etc/gpuagent/plugins/gpuagent-intel ./sdk/examples/gpuagent-intel
//
//	plugins:
//	  intel: {serves: [discover, launch]}
package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk"
	"github.com/gpuagent/gpuagent/sdk/pci"
	"github.com/gpuagent/gpuagent/sdk/sysfs"
	"github.com/gpuagent/gpuagent/sdk/visible"
)

const (
	vendor    = "intel"
	pciVendor = 0x8086
	mask      = "ZE_AFFINITY_MASK"
)

func main() { sdk.Serve(plugin{}) }

type plugin struct{}

var (
	_ core.Vendor   = plugin{}
	_ core.Launcher = plugin{}
)

func (plugin) Describe() core.Manifest {
	return core.Manifest{Name: vendor, Version: "1.0.0", Needs: core.Needs{Paths: []string{pci.Root}, Env: []string{mask}}}
}

func (plugin) Discover(_ context.Context, _ core.Host, req core.DiscoverRequest) (core.Inventory, error) {
	var found core.Inventory
	for _, d := range req.PCI {
		if d.VendorID == pciVendor && pci.IsGPUClass(d.Class) && (d.Driver == "i915" || d.Driver == "xe" || d.Hwloc != nil) {
			name := fmt.Sprintf("Intel GPU %04x", d.DeviceID)
			found.GPUs = append(found.GPUs, core.GPU{Vendor: vendor, Name: name, PCI: d.Address, DeviceID: d.DeviceID})
		}
	}
	return found, nil
}

func (plugin) Read(ctx context.Context, host core.Host, _ core.ReadRequest) (core.Readings, error) {
	var readings core.Readings
	node, err := host.Node(ctx)
	if err != nil {
		return readings, err
	}
	for _, gpu := range visible.Of(node, vendor) {
		reading, hwmon := core.Reading{PCI: gpu.PCI}, sysfs.At(ctx, host, pci.Root, gpu.PCI, "hwmon")
		monitors, _ := hwmon.Names()
		for _, monitor := range monitors {
			if microjoules, err := hwmon.Uint(monitor + "/energy1_input"); err == nil && reading.EnergyJoules == nil {
				reading.EnergyJoules = new(float64(microjoules) / 1e6)
			}
		}
		readings.GPUs = append(readings.GPUs, reading)
	}
	return readings, nil
}

func (plugin) Pool(ctx context.Context, host core.Host, req core.PoolRequest) (core.Pool, error) {
	pool := core.Pool{Vendor: vendor, Variable: mask}
	node, err := host.Node(ctx)
	if err != nil || req.Env[mask] == "" { // to Level Zero, an empty mask is no mask
		return pool, err
	}
	gpus := visible.Of(node, vendor)
	pool.Limited = true
	for item := range strings.SplitSeq(req.Env[mask], ",") {
		card, _, isTile := strings.Cut(strings.TrimSpace(item), ".")
		i, err := strconv.Atoi(card)
		if err != nil || i < 0 || i >= len(gpus) {
			continue
		}
		device := core.Device{GPU: gpus[i].Index}
		if isTile {
			device.Name = strings.TrimSpace(item)
		}
		if !slices.Contains(pool.Devices, device) {
			pool.Devices = append(pool.Devices, device)
		}
	}
	return pool, nil
}

func (plugin) Confine(ctx context.Context, host core.Host, req core.ConfineRequest) (core.Confinement, error) {
	var c core.Confinement
	node, err := host.Node(ctx)
	if err != nil {
		return c, err
	}
	gpus := visible.Of(node, vendor)
	if req.Vendor == vendor && req.Share != "" && req.Share != core.ShareNone {
		return c, fmt.Errorf("its GPUs cannot be shared by %q", req.Share)
	}
	if !req.Select || !visible.Concerns(req, vendor, gpus) {
		return c, nil
	}
	list, _ := visible.List(gpus, req.Visible, true)
	if list == "" {
		list = strconv.Itoa(len(gpus)) // an index past the last hides them all
	}
	c.Put(mask, list)
	// These make the mask count cards, in PCI order, as Discover does.
	c.Put("ZE_ENABLE_PCI_ID_DEVICE_ORDER", "1")
	c.Put("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE")
	return c, nil
}
