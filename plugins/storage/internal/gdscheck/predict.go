package gdscheck

import (
	"cmp"
	"errors"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/plugins/storage/internal/route"
	"github.com/gpuagent/gpuagent/plugins/storage/internal/system"
)

// predict prints our own findings in the layout of NVIDIA's binary. It never
// prints that binary's lines of success, which scripts search for.
func (c *checker) predict(platform bool, file string) error {
	c.printf(" PREDICTED by gpuagent from the node's files: NVIDIA's gdscheck was not run, and no GPU was used")
	c.versions()
	if !platform && file == "" {
		return nil
	}
	node, err := c.sys.Node()
	if err != nil {
		return err
	}
	own := *node
	if own.GPUs = nvidiaGPUs(node.GPUs); platform {
		c.platform(&own)
	}
	if file != "" {
		c.file(&own, file)
	}
	return nil
}

func (c *checker) arch() string {
	if arch := c.sys.Text("/proc/sys/kernel/arch"); arch != "" || !c.sys.Complete() {
		return cmp.Or(arch, "unknown")
	}
	return strings.NewReplacer("amd64", "x86_64", "arm64", "aarch64").Replace(runtime.GOARCH)
}

func (c *checker) versions() {
	c.printf(" GDS release version: %s", cmp.Or(c.sys.CUFile().Version.String(), "unknown"))
	if nvfs, _ := c.sys.NVFS(); nvfs.Version != nil {
		c.printf(" nvidia_fs version:  %s nvidia_fs minimum version: 2.12", nvfs.Version[:2])
	} else {
		c.printf(" nvidia_fs minimum version: 2.12")
	}
	c.printf(" Platform: %s", c.arch())
}

func (c *checker) title(text string) {
	rule := strings.Repeat("=", len(text)+1)
	for _, line := range []string{rule, text + ":", rule} {
		c.printf(" %s", line)
	}
}

func choose(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

func (c *checker) platform(node *core.Node) {
	c.title("ENVIRONMENT")
	for _, pair := range c.sys.Env.Pairs() {
		if name, value, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "CUFILE_") {
			c.printf(" %s : %s", name, value)
		}
	}
	c.title("DRIVER CONFIGURATION")
	direct := c.driverRows(node)
	c.title("CUFILE CONFIGURATION")
	config, err := c.sys.Config()
	if err != nil {
		c.printf(" unknown: %v", err)
		c.unknown(err)
	} else {
		c.configRows(config)
		direct = direct && !config.Properties.ForceCompat
	}
	c.title("GPU INFO")
	iommu, usable := c.gpuRows(node)
	c.title("PLATFORM INFO")
	c.platformRows(node, iommu)

	switch {
	case !usable:
		c.printf(" Platform prediction: no GPU here supports GDS")
		c.fault()
	case c.status == statusUnknown:
		c.printf(" Platform prediction: unknown")
	case !direct:
		c.printf(" Platform prediction: no direct route")
		c.fault()
	default:
		c.printf(" Platform prediction: a direct route is possible; `gpuagent storage PATH` tells for a path")
	}
}

// driverRows reports whether any driver has a direct route.
func (c *checker) driverRows(node *core.Node) (direct bool) {
	row := func(name string, supported bool, err error) {
		value := choose(supported, "Supported", "Unsupported")
		if direct = direct || supported; err != nil {
			value = "Unknown"
			c.status = cmp.Or(c.status, statusUnknown)
		}
		c.printf(" %-18s : %s", name, value)
	}
	row("NVMe P2PDMA", c.hasP2PDMA(), nil)

	config, _ := c.sys.Config()
	configured := len(slices.Concat(config.Properties.Addresses, config.FS.Weka.Addresses, config.FS.GPFS.Addresses)) > 0
	dmabuf := config.Properties.PeerType == "dmabuf"
	peerMemory, _ := c.sys.PeerMemory()
	up := len(route.RDMANICs(node))
	rdma := configured && up > 0 && c.sys.CUFile().HasRDMA && (dmabuf || peerMemory != "")

	nvfs, nvfsErr := c.sys.NVFS()
	all := drivers()
	for _, name := range []string{
		"NVMe", "NVMeOF", "SCSI", "ScaleFlux CSD", "NVMesh", "DDN EXAScaler", "IBM Spectrum Scale", "NFS", "BeeGFS", "ScaTeFS",
	} {
		switch hook := all[slices.IndexFunc(all, func(d driver) bool { return d.binary == name })].hook; {
		case hook == system.HookGPFS:
			row(name, rdma && c.anyLoaded(hook.Module), nil)
		case nvfs.Loaded:
			patch, err := c.sys.Patched(hook)
			row(name, patch.OK, err)
		default:
			row(name, false, nvfsErr)
		}
	}
	row("WekaFS", rdma && c.anyLoaded("wekafsio"), nil)

	c.printf(" %-18s : %s", "Userspace RDMA", choose(rdma, "Supported", "Unsupported"))
	c.printf(" --Mellanox PeerDirect : %s", choose(peerMemory != "", "Enabled", "Disabled"))
	c.printf(" --rdma library        : %s (libcufile_rdma.so)", choose(configured && c.sys.CUFile().HasRDMA, "Loaded", "Not Loaded"))
	c.printf(" --rdma devices        : %s", choose(configured, "Configured", "Not configured"))
	down := len(slices.DeleteFunc(slices.Clone(node.NICs), func(n core.NIC) bool { return !n.Down }))
	if !configured {
		up, down = 0, 0
	}
	c.printf(" --rdma_device_status  : Up: %d Down: %d", up, down)
	return direct
}

func (c *checker) configRows(config system.Config) {
	p, compat := config.Properties, "unknown"
	if p.AllowCompat != nil {
		compat = choose(*p.AllowCompat, "true", "false")
	}
	c.printf(" properties.use_pci_p2pdma : %t", p.P2PDMA)
	c.printf(" properties.use_compat_mode : %s", compat)
	c.printf(" properties.force_compat_mode : %t", p.ForceCompat)
	c.printf(" fs.lustre.posix_gds_min_kb: %d", config.FS.Lustre.POSIXUpToKiB)
	c.printf(" fs.beegfs.posix_gds_min_kb: %d", config.FS.BeeGFS.POSIXUpToKiB)
	c.printf(" fs.weka.rdma_write_support: %t", config.FS.Weka.WekaWrites)
	c.printf(" fs.gpfs.gds_write_support: %t", config.FS.GPFS.GPFSWrites)
	c.printf(" block.nvme.use_pci_p2pdma : %t", config.Block.NVMe.P2PDMA)
}

const (
	iommuOff     = "Disabled"
	iommuOn      = "Pass-through or Enabled"
	iommuUnknown = "Unknown"
)

// gpuRows returns the IOMMU's state over all GPUs, and whether any supports GDS.
func (c *checker) gpuRows(node *core.Node) (iommu string, usable bool) {
	iommu = iommuUnknown
	for _, gpu := range node.GPUs {
		state, size := iommuUnknown, "unknown"
		if mode, _, err := c.sys.IOMMUOf(gpu.PCI); err == nil {
			state = choose(mode == system.IOMMUOff, iommuOff, iommuOn)
		}
		if iommu != iommuOn && state != iommuUnknown {
			iommu = state
		}
		if bytes, err := c.sys.BAR1(gpu.PCI); err == nil {
			size = strconv.FormatUint(bytes>>20, 10)
		}
		supports := "supports GDS"
		switch route.ModelEffect(c.sys, gpu) {
		case route.Closes:
			supports = "does not support GDS"
		case route.MayClose:
			supports, usable = "may support GDS", true
			c.unknown(errors.New("the model of the GPU at " + gpu.PCI + " is unknown"))
		default:
			usable = true
		}
		c.printf(" GPU index %d %s bar:1 bar size (MiB):%s %s, IOMMU State: %s", gpu.Index, cmp.Or(gpu.Name, "unknown"), size, supports, state)
	}
	return iommu, usable
}

func (c *checker) platformRows(node *core.Node, iommu string) {
	var seen []string
	for _, gpu := range node.GPUs {
		device := node.Device(gpu.PCI)
		if device == nil {
			continue
		}
		for _, bridge := range device.Bridges {
			if slices.Contains(seen, bridge) {
				continue
			}
			seen = append(seen, bridge)
			if redirect, err := c.sys.ACS(bridge); err != nil {
				c.printf(" ACS state unknown for switch %s", bridge)
			} else if redirect != nil {
				c.printf(" Found ACS enabled for switch %s", bridge)
			}
		}
	}
	if iommu == iommuOn {
		c.printf(" IOMMU: Pass-through or enabled")
		c.printf(" WARN: GDS is not guaranteed to work functionally or in a performant way with iommu=on/pt")
	} else {
		c.printf(" IOMMU: %s", strings.ToLower(iommu))
	}
	if _, open, err := c.sys.Driver(); err != nil {
		c.printf(" Nvidia Driver Info Status: Unknown")
	} else {
		c.printf(" Nvidia Driver Info Status: %s", choose(open, "Supported(Nvidia Open Driver Installed)", "Proprietary driver installed"))
	}
	c.printf(" Platform: %s, Arch: %s(Linux %s)",
		cmp.Or(c.sys.Text("/sys/class/dmi/id/product_name"), "unknown"), c.arch(), cmp.Or(c.sys.Kernel(), "unknown"))
}

func (c *checker) file(node *core.Node, name string) {
	if !path.IsAbs(name) {
		name = c.inv.Dir + "/" + name
	}
	p := route.Judge(c.sys, node, c.sys.Follow(name, true))
	if len(p.GPUs) == 0 {
		c.printf(" GDS register prediction: no NVIDIA GPU is usable here")
		c.fault()
		return
	}
	var said []string
	for _, a := range p.GPUs {
		c.printf("GPU %s : predicted route: %s", a.PCI, a.Describe())
		switch a.RouteStatus() {
		case core.Pass:
			continue
		case core.Unknown:
			c.status = cmp.Or(c.status, statusUnknown)
		default:
			c.fault()
		}
		for _, b := range a.Blockers {
			if line := b.Message + " (" + b.Evidence + "); fix: " + b.Fix; !slices.Contains(said, line) {
				said = append(said, line)
			}
		}
	}
	for _, line := range said {
		c.printf(" WARN: %s", line)
	}
}
