package pci

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/sysfs"
)

// Root is the folder that links to every PCI function.
const Root = "/sys/bus/pci/devices"

// ClassNVMe is the class of NVMe controllers.
const ClassNVMe = 0x0108

// IsGPUClass reports whether a GPU may have this class. So may a management
// controller's display, so a vendor must look at the vendor id too.
func IsGPUClass(class uint16) bool { return class>>8 == 0x03 || class == 0x1200 }

// IsNICClass reports whether the class is that of a network or InfiniBand adapter.
func IsNICClass(class uint16) bool { return class>>8 == 0x02 || class == 0x0c06 }

// Matters reports whether devices of this class belong in [core.Node.PCI].
func Matters(class uint16) bool {
	const coprocessor = 0x0b40
	return IsGPUClass(class) || IsNICClass(class) || class == ClassNVMe || class == coprocessor
}

// Scan returns the devices whose class keep accepts, in address order. The
// others cost one read each, which matters on a node with hundreds.
func Scan(ctx context.Context, files core.Files, keep func(class uint16) bool) ([]core.PCIDevice, error) {
	root := sysfs.At(ctx, files, Root)
	addrs, err := root.Names()
	if err != nil {
		return nil, fmt.Errorf("scan PCI devices: %w", err)
	}
	slices.SortFunc(addrs, Compare)
	devices := []core.PCIDevice{}
	for _, addr := range addrs {
		class, err := root.Hex(addr + "/class")
		device := core.PCIDevice{Address: addr, Class: uint16(class >> 8)}
		if sysfs.Absent(err) {
			device, err = fromUevent(root.Sub(addr), addr), nil
		}
		// A dump may tell no more of a device than its driver, whose vendor will know it.
		if classless := device.Class == 0 && device.Driver != ""; err == nil && !keep(device.Class) && !classless {
			continue
		}
		if err == nil {
			err = describe(root.Sub(addr), &device)
		}
		if err != nil {
			return nil, fmt.Errorf("scan PCI devices: %w", err)
		}
		devices = append(devices, device)
	}
	return devices, nil
}

// fromUevent serves dumps that kept a device's uevent file, but not its class file.
func fromUevent(dir sysfs.Dir, addr string) core.PCIDevice {
	text, _ := dir.Text("uevent")
	fields := core.ParseEnv(strings.Fields(text))
	hex := func(s string) uint64 {
		n, _ := strconv.ParseUint(s, 16, 32)
		return n
	}
	vendor, device, _ := strings.Cut(fields["PCI_ID"], ":")
	return core.PCIDevice{
		Address: addr, Class: uint16(hex(fields["PCI_CLASS"]) >> 8),
		VendorID: uint16(hex(vendor)), DeviceID: uint16(hex(device)), Driver: fields["DRIVER"],
	}
}

// describe fills in what the device's folder tells. Dumps lack some files.
func describe(dir sysfs.Dir, d *core.PCIDevice) error {
	vendor, vendorErr := dir.Hex("vendor")
	device, deviceErr := dir.Hex("device")
	d.VendorID, d.DeviceID = cmp.Or(uint16(vendor), d.VendorID), cmp.Or(uint16(device), d.DeviceID)
	d.Driver = cmp.Or(dir.LinkName("driver"), d.Driver)

	if target, err := dir.Link(""); err == nil {
		for name := range strings.SplitSeq(target, "/") {
			if IsAddress(name) && name != d.Address {
				d.Bridges = append(d.Bridges, name)
			}
		}
	}
	node, nodeErr := dir.Int("numa_node")
	if nodeErr == nil && node >= 0 {
		d.NUMA = &node
	}
	var cpusErr error
	// With node -1 the kernel lists every CPU, which says nothing.
	if nodeErr != nil || node >= 0 {
		if d.CPUs, cpusErr = dir.IDs("local_cpulist"); sysfs.Absent(cpusErr) {
			d.CPUs, cpusErr = dir.Mask("local_cpus")
		}
	}
	for _, err := range []error{vendorErr, deviceErr, nodeErr, cpusErr} {
		if err != nil && !sysfs.Absent(err) {
			return err
		}
	}
	return nil
}
