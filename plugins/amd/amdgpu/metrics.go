package amdgpu

import (
	"cmp"
	"fmt"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/plugins/amd/gpumetrics"
	"github.com/gpuagent/gpuagent/sdk/sysfs"
)

// ReadMetrics adds what only gpu_metrics has, such as links and throttling, and fills in for
// absent hwmon files. It returns the counters behind the throttling shares, if the card has them.
func (c *Card) ReadMetrics() Residency {
	if !c.readable() {
		return Residency{}
	}
	data, err := c.dir.Bytes("gpu_metrics")
	if sysfs.Absent(err) {
		c.lacks("throttled")
	}
	if c.failed(err) {
		return Residency{}
	}
	t, err := gpumetrics.Decode(data)
	if err != nil {
		c.Problems = append(c.Problems, fmt.Sprintf("%s: %v", c.dir.Path(""), err))
		return Residency{}
	}

	r := &c.Reading
	if t.Version.APU() {
		// An APU's activity is left out: its unit differs between firmwares.
		put(&r.TemperatureCelsius, core.SensorEdge, scale(t.Value("temperature_gfx"), 0.01))
		r.PowerWatts = cmp.Or(r.PowerWatts, scale(t.Value("average_socket_power"), 0.001))
	} else {
		put(&r.TemperatureCelsius, core.SensorEdge, positive(t.Value("temperature_edge")))
		put(&r.TemperatureCelsius, core.SensorJunction, positive(t.Value("temperature_hotspot")))
		put(&r.TemperatureCelsius, core.SensorMemory, positive(t.Value("temperature_mem")))
		r.PowerWatts = cmp.Or(r.PowerWatts, positive(t.Value("current_socket_power", "average_socket_power")))
		r.BusyPercent = cmp.Or(r.BusyPercent, t.Value("average_gfx_activity"))
		r.MemoryBusyPercent = cmp.Or(r.MemoryBusyPercent, t.Value("average_umc_activity"))
	}
	put(&r.ClockMHz, core.ClockCore, t.Value("current_gfxclk", "average_gfxclk_frequency"))
	put(&r.ClockMHz, core.ClockMemory, t.Value("current_uclk", "average_uclk_frequency"))
	// Radeon cards leave the energy counter at 0, or count in another unit.
	if c.instinct || t.Version.Format == 1 && t.Version.Content >= 4 {
		r.EnergyJoules = scale(positive(t.Value("energy_accumulator")), 1.0/(1<<16))
	}
	// The table has the link to the host. The PCI files may describe one inside the card.
	link := *cmp.Or(r.PCIe, &core.PCIeReading{})
	link.Lanes = cmp.Or(whole(t.Value("pcie_link_width")), link.Lanes)
	if tenths := positive(t.Value("pcie_link_speed")); tenths != nil {
		link.SpeedGTs = new(*tenths / 10)
	}
	link.Replays = cmp.Or(link.Replays, unsigned(t.Value("pcie_replay_count_acc")))
	c.addPCIe(link)
	r.Links = xgmiLinks(t)
	return c.readThrottling(t)
}

func xgmiLinks(t *gpumetrics.Table) []core.LinkReading {
	const down, up = 0, 1 // anything else marks a port that is unused, or hidden from a guest
	status, read, written := t.Values("xgmi_link_status"), t.Values("xgmi_read_data_acc"), t.Values("xgmi_write_data_acc")
	at := func(values []*float64, i int) *float64 {
		if i < len(values) {
			return values[i]
		}
		return nil
	}
	var links []core.LinkReading
	for i := range max(len(status), len(read), len(written)) {
		link := core.LinkReading{
			Kind: "xgmi", ID: i,
			ReadBytes: unsigned(scale(at(read, i), 1024)), WrittenBytes: unsigned(scale(at(written, i), 1024)),
		}
		if s := at(status, i); s != nil && (*s == down || *s == up) {
			link.Up = new(*s == up)
		}
		if link.Up != nil || positive(at(read, i)) != nil || positive(at(written, i)) != nil {
			links = append(links, link)
		}
	}
	return links
}

// Residency counts the firmware's ticks, of about a millisecond, and those in which
// each limit held the clocks down. The counters wrap at 32 bits.
type Residency struct {
	Ticks uint64
	// Limited is keyed by the field of gpu_metrics.
	Limited map[string]uint64
}

// Percent returns each cause's share of the ticks.
func (r Residency) Percent() map[core.ThrottleCause]float64 {
	if r.Ticks == 0 {
		return nil
	}
	shares := map[core.ThrottleCause]float64{}
	for field, ticks := range r.Limited {
		cause := core.ThrottleThermal
		switch field {
		case "ppt_residency_acc":
			cause = core.ThrottlePower
		case "prochot_residency_acc":
			cause = core.ThrottleHardware
		}
		shares[cause] = max(shares[cause], min(100, 100*float64(ticks)/float64(r.Ticks)))
	}
	return shares
}

// The groups of indep_throttle_status (SMU_THROTTLER_* in amdgpu_smu.h).
const (
	powerOrCurrentBits = 1<<32 - 1
	thermalBits        = 1<<46 - 1<<32
	hotspotBit         = 1 << 36
	prochotBits        = 3 << 46
)

func (c *Card) readThrottling(t *gpumetrics.Table) Residency {
	const field = "indep_throttle_status"
	r := &c.Reading
	if t.Value(field) != nil {
		bits := t.Raw(field)[0]
		// Some firmware sets this bit for good. No hotspot limit is this low.
		if hotspot := t.Value("temperature_hotspot"); hotspot != nil && *hotspot < 80 {
			bits &^= hotspotBit
		}
		r.Throttled = map[core.ThrottleCause]bool{
			core.ThrottlePower:    bits&powerOrCurrentBits != 0,
			core.ThrottleThermal:  bits&thermalBits != 0,
			core.ThrottleHardware: bits&prochotBits != 0,
		}
		return Residency{}
	}
	ticks := unsigned(t.Value("accumulation_counter"))
	if ticks == nil {
		// These versions have only throttle_status, whose bits differ from chip to chip.
		r.Unsupported = append(r.Unsupported, "throttled")
		return Residency{}
	}
	residency := Residency{Ticks: *ticks, Limited: map[string]uint64{}}
	for _, limit := range []string{"prochot", "ppt", "socket_thm", "vr_thm", "hbm_thm"} {
		if n := unsigned(t.Value(limit + "_residency_acc")); n != nil {
			residency.Limited[limit+"_residency_acc"] = *n
		}
	}
	// The ticks wrap every 49 days. Of the residencies, only that of power gets as far.
	sinceBoot, wraps := residency, uint64(*cmp.Or(t.Value("system_clock_counter"), new(0.0))/1e6)>>32
	sinceBoot.Ticks += wraps << 32
	if r.ThrottledPercent = sinceBoot.Percent(); wraps > 0 {
		delete(r.ThrottledPercent, core.ThrottlePower)
	}
	return residency
}

func scale(value *float64, factor float64) *float64 {
	if value == nil {
		return nil
	}
	return new(*value * factor)
}

func unsigned(value *float64) *uint64 {
	if value == nil || *value < 0 || *value >= 1<<64 {
		return nil
	}
	return new(uint64(*value))
}
