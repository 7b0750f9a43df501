//go:build linux && cgo

package nvml

import (
	"errors"
	"slices"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/plugins/nvidia/chip"
	"github.com/gpuagent/gpuagent/plugins/nvidia/inventory"
	"github.com/gpuagent/gpuagent/sdk/pci"
)

// device is one GPU, being asked.
type device struct {
	*session
	handle nvml.Device
	inventory.GPU
	migMode bool
	reading core.Reading
}

func addressOf(info nvml.PciInfo) string {
	var text []byte
	for _, char := range info.BusId {
		if char == 0 {
			break
		}
		text = append(text, byte(char))
	}
	addr, _ := pci.ParseAddress(string(text))
	return addr
}

// identify reads what every use needs.
func (d *device) identify() {
	h := d.handle
	if info, err := get(d.session, "nvmlDeviceGetPciInfo|_v2|_v3", h.GetPciInfo); err == nil {
		d.PCI, d.DeviceID = addressOf(info), uint16(info.PciDeviceId>>16)
	}
	d.UUID, _ = get(d.session, "nvmlDeviceGetUUID", h.GetUUID)
	d.Name, _ = get(d.session, "nvmlDeviceGetName", h.GetName)
	mode, _, _ := getPair(d.session, "nvmlDeviceGetMigMode", h.GetMigMode)
	d.migMode = mode == nvml.DEVICE_MIG_ENABLE

	major, minor, _ := getPair(d.session, "nvmlDeviceGetCudaComputeCapability", h.GetCudaComputeCapability)
	capability := chip.Capability(10*major + minor)
	d.Arch = capability.Arch()
	if !d.migMode { // NVML counts SMs only for MIG devices, and cores only without them
		cores, _ := get(d.session, "nvmlDeviceGetNumGpuCores", h.GetNumGpuCores)
		d.ComputeUnits = capability.SMs(cores)
	}

	// The older call counts the driver's own memory as used.
	memory, err := get(d.session, "nvmlDeviceGetMemoryInfo_v2", h.GetMemoryInfo_v2)
	if d.superseded(err) {
		var older nvml.Memory
		older, err = get(d.session, "nvmlDeviceGetMemoryInfo", h.GetMemoryInfo)
		memory = nvml.Memory_v2{Total: older.Total, Used: older.Used}
	}
	if err == nil {
		d.MemoryBytes = memory.Total - min(memory.Reserved, memory.Total)
		d.reading.MemoryTotalBytes, d.reading.MemoryUsedBytes = &memory.Total, &memory.Used
	}
}

// listMIG fails rather than leave a device out.
func (d *device) listMIG() error {
	if !d.migMode {
		return nil
	}
	slots, err := get(d.session, "nvmlDeviceGetMaxMigDeviceCount", d.handle.GetMaxMigDeviceCount)
	if err != nil {
		return err
	}
	for i := range min(slots, maxDevices) {
		handle, err := getOf(d.session, "nvmlDeviceGetMigDeviceHandleByIndex", d.handle.GetMigDeviceHandleByIndex, i)
		if errors.Is(err, code(nvml.ERROR_NOT_FOUND)) || errors.Is(err, errNoPermission) {
			continue // an empty slot, or another job's
		} else if err != nil {
			return err
		}
		var mig inventory.MIG
		if mig.UUID, err = get(d.session, "nvmlDeviceGetUUID", handle.GetUUID); err != nil {
			return err
		}
		name, _ := get(d.session, "nvmlDeviceGetName", handle.GetName)
		_, mig.Profile, _ = strings.Cut(name, " MIG ")
		attributes, _ := get(d.session, "nvmlDeviceGetAttributes|_v2", handle.GetAttributes)
		mig.ComputeUnits, mig.MemoryBytes = int(attributes.MultiprocessorCount), attributes.MemorySizeMB<<20
		d.MIG = append(d.MIG, mig)
	}
	return nil
}

// readLinks reads the state of each NVLink that the GPU has.
func (d *device) readLinks() {
	for id := range nvml.NVLINK_MAX_LINKS {
		link := core.LinkReading{Kind: "nvlink", ID: id}
		switch state, err := getOf(d.session, "nvmlDeviceGetNvLinkState", d.handle.GetNvLinkState, id); {
		case errors.Is(err, errNoSymbol):
			return
		case errors.Is(err, errNotSupported) || errors.Is(err, errInvalid):
			continue
		case err == nil:
			link.Up = new(state == nvml.FEATURE_ENABLED)
		}
		d.reading.Links = append(d.reading.Links, link)
	}
	if d.reading.Links == nil {
		d.reading.Unsupported = append(d.reading.Unsupported, "links")
	}
}

// followLinks finds where the links that are up lead.
func (d *device) followLinks() {
	for _, link := range d.reading.Links {
		if link.Up == nil || !*link.Up {
			continue
		}
		d.NVLinks++
		kind, err := getOf(d.session, "nvmlDeviceGetNvLinkRemoteDeviceType", d.handle.GetNvLinkRemoteDeviceType, link.ID)
		if err == nil && kind != nvml.NVLINK_DEVICE_TYPE_GPU {
			d.Switched = d.Switched || kind == nvml.NVLINK_DEVICE_TYPE_SWITCH
			continue
		}
		info, _ := getOf(d.session, "nvmlDeviceGetNvLinkRemotePciInfo|_v2", d.handle.GetNvLinkRemotePciInfo, link.ID)
		if peer := addressOf(info); peer != "" && !slices.Contains(d.Peers, peer) {
			d.Peers = append(d.Peers, peer)
		}
	}
}
