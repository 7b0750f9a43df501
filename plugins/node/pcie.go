package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/gpucheck"
	"github.com/gpuagent/gpuagent/sdk/pci"
	"github.com/gpuagent/gpuagent/sdk/render"
	"github.com/gpuagent/gpuagent/sdk/sysfs"
)

// endpoint is a device whose way to the CPU matters to jobs.
type endpoint struct {
	core.PCIDevice
	name  string
	isGPU bool
}

// path returns the addresses from the root port down to the device.
func (e endpoint) path() []string { return append(slices.Clone(e.Bridges), e.Address) }

// endpoints returns the GPUs, then the fabric's NICs and the NVMe drives.
func endpoints(ctx context.Context, host core.Host) ([]endpoint, error) {
	node, err := host.Node(ctx)
	if err != nil {
		return nil, err
	}
	var all []endpoint
	add := func(addr, name string, isGPU bool) {
		if d := node.Device(addr); d != nil && !slices.ContainsFunc(all, func(e endpoint) bool { return e.Address == addr }) {
			all = append(all, endpoint{*d, name, isGPU})
		}
	}
	for _, gpu := range node.GPUs {
		add(gpu.PCI, fmt.Sprint("GPU ", gpu.Index), true)
	}
	for _, nic := range node.NICs {
		if nic.Kind != core.NICEthernet {
			add(nic.PCI, nic.Name, false)
		}
	}
	for _, drive := range node.Drives {
		add(drive.PCI, drive.Name, false)
	}
	return all, nil
}

func pcieLinkCheck() check {
	return check{core.CheckInfo{
		Name: "node.pcie-link", Summary: "The PCIe links to GPUs, RDMA NICs and NVMe drives are as wide and fast as both their ends allow",
		Expects: parameters(
			"gpu_width", "lanes that every link to a GPU must have",
			"gpu_speed_gts", "GT/s that every link to a GPU must be able to reach; an idle GPU's present speed is not judged",
			"ignore", "PCI addresses of devices that are wired narrow on purpose"),
	}, expecting(checkPCIeLinks)}
}

type linkExpect struct {
	Width  int      `json:"gpu_width"`
	Speed  float64  `json:"gpu_speed_gts"`
	Ignore []string `json:"ignore"`
}

type link struct {
	width, maxWidth int
	speed, maxSpeed float64
}

var errAsleep = errors.New("asleep")

func checkPCIeLinks(ctx context.Context, host core.Host, _ core.CheckRequest, expect linkExpect) (core.CheckResult, error) {
	ignored := map[string]bool{}
	for _, text := range expect.Ignore {
		addr, err := pci.ParseAddress(text)
		if err != nil {
			return core.CheckResult{}, fmt.Errorf("%w: ignore: %w", core.ErrSettings, err)
		}
		ignored[addr] = true
	}
	stated := expect.Width > 0 || expect.Speed > 0
	if !stated && (isVirtual(ctx, host) || isPortable(ctx, host)) {
		return skip("the links of a virtual machine or a laptop say nothing of its health")
	}
	all, err := endpoints(ctx, host)
	if err != nil {
		return core.CheckResult{}, err
	}
	var f findings
	devices, seen := sysfs.At(ctx, host, pci.Root), map[string]bool{}
	for _, e := range all {
		path := e.path()
		// A switch's inside, between its two bridges, is no link.
		for i := len(path) - 1; i >= 0 && !ignored[e.Address]; i -= 2 {
			if seen[path[i]] {
				continue
			}
			l, err := readLink(devices, path[max(0, i-1)], path[i])
			switch {
			case errors.Is(err, errAsleep), sysfs.Absent(err) && (!stated || !e.isGPU):
				continue
			case err != nil:
				f.unknown(e.Address, err)
			default:
				expect.judge(&f, e, path[i], l)
			}
			seen[path[i]] = true
		}
	}
	if len(seen) == 0 && len(f) == 0 {
		return absent(host, "awake PCIe link to a GPU, an RDMA NIC or an NVMe drive")
	}
	return f.result("%s at full width", render.Count(len(seen), "link"))
}

// readLink returns the link between a port and the device below it. Its limits are the lesser end's.
func readLink(devices sysfs.Dir, port, device string) (l link, err error) {
	dir := devices.Sub(device)
	// Reading a link's state wakes its device.
	if state, _ := dir.Text("power/runtime_status"); strings.HasPrefix(state, "suspend") {
		return l, errAsleep
	}
	if l.width, err = dir.Int("current_link_width"); err == nil {
		l.maxWidth, err = dir.Int("max_link_width")
	}
	// Integrated devices and virtual functions have no link, and say so with these numbers.
	if err == nil && (l.maxWidth == 0 || l.maxWidth == 255) || errors.Is(err, syscall.EINVAL) || dir.Exists("physfn") {
		return l, fs.ErrNotExist
	}
	speed := func(dir sysfs.Dir, name string) float64 {
		text, _ := dir.Text(name)
		text, _, _ = strings.Cut(text, " ")
		gts, _ := strconv.ParseFloat(text, 64)
		return gts
	}
	l.speed, l.maxSpeed = speed(dir, "current_link_speed"), speed(dir, "max_link_speed")
	if width, err := devices.Sub(port).Int("max_link_width"); err == nil && width > 0 {
		l.maxWidth = min(l.maxWidth, width)
	}
	if gts := speed(devices.Sub(port), "max_link_speed"); gts > 0 {
		l.maxSpeed = min(l.maxSpeed, gts)
	}
	return l, err
}

func (x linkExpect) judge(f *findings, e endpoint, at string, l link) {
	const fix = "reseat the card, its riser and its cables; if it is wired so on purpose, list it under expect.ignore"
	what := "the link of " + e.name
	if at != e.Address {
		what = "the link of bridge " + at + ", above " + e.name + ","
	}
	fault := func(status core.Status, format string, args ...any) {
		f.add(e.Address, gpucheck.Fault(status, core.ActionInspect, fix, "%s %s", what, fmt.Sprintf(format, args...)))
	}
	switch {
	case l.width == 0 || l.width == 63: // all ones, from a device that has gone
		fault(core.Fail, "is down")
	case e.isGPU && l.width < x.Width:
		fault(core.Fail, "has %d lanes, but %d are expected", l.width, x.Width)
	case e.isGPU && l.maxSpeed < x.Speed:
		fault(core.Fail, "can reach %g GT/s, but %g are expected", l.maxSpeed, x.Speed)
	case l.width < l.maxWidth && (!e.isGPU || x.Width == 0):
		fault(core.Warn, "has %d of its %d lanes", l.width, l.maxWidth)
	case !e.isGPU && l.speed > 0 && l.speed < l.maxSpeed:
		fault(core.Warn, "runs at %g of its %g GT/s", l.speed, l.maxSpeed)
	}
}
