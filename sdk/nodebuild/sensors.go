package nodebuild

import (
	"encoding/binary"
	"encoding/json"
	"slices"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/machine"
)

// amdSensors gives card n, whose folder is dir, the sensors of a healthy, idle GPU
// with so many XGMI peers.
func (b *builder) amdSensors(dir string, n int, m Model, peers int) {
	b.tree.Mkdir("/sys/devices/virtual/kfd/kfd/proc")
	junction, watts := 41+n%4, 92+n
	b.files(dir, "gpu_busy_percent", 0, "mem_busy_percent", 0, "pcie_replay_count", 0,
		"mem_info_vram_total", uint64(m.MemoryGiB)<<30, "mem_info_vram_used", 11<<20)
	b.files(dir+"/hwmon/hwmon0",
		"temp2_label", "junction", "temp2_input", 1000*junction, "temp2_crit", 100_000,
		"temp3_label", "mem", "temp3_input", 1000*(junction-5), "temp3_crit", 94_000,
		"power1_input", 1_000_000*watts, "power1_cap", 550_000_000, "freq1_input", 800_000_000, "freq2_input", 1_300_000_000)
	if m.Class == 0x0300 {
		return // a Radeon card has no RAS
	}
	b.files(dir+"/ras", "umc_err_count", "ue: 0\nce: 0", "gfx_err_count", "ue: 0\nce: 0", "xgmi_wafl_err_count", "ue: 0\nce: 0")
	b.tree.Write(dir+"/ras/gpu_vram_bad_pages", "")

	// gpu_metrics 1.3 or 1.7, in which all ones mean "not available".
	size, content := 120, byte(3)
	if m.Dies > 1 {
		size, content = 2208, 7
	}
	table := slices.Repeat([]byte{0xff}, size)
	put := func(offset, width int, value uint64) {
		copy(table[offset:offset+width], binary.LittleEndian.AppendUint64(nil, value))
	}
	const day = 86_400
	put(0, 4, uint64(size)|1<<16|uint64(content)<<24)
	put(24, 8, uint64(watts)*day<<16) // energy_accumulator
	put(32, 8, day*1e9)               // system_clock_counter
	if content == 3 {
		put(112, 8, 0) // indep_throttle_status
	} else {
		put(40, 4, day*1000) // accumulation_counter, and then the five residencies
		clear(table[44:64])
		for link := range min(peers, 8) {
			put(264+2*link, 2, 1) // xgmi_link_status
		}
	}
	b.tree.Write(dir+"/gpu_metrics", string(table))
}

// recordH100s stores what NVML would say of healthy, idle H100s, after edit.
func recordH100s(tree *machine.Tree, gpus []GPU, edit func([]core.Reading)) error {
	var readings core.Readings
	for n, gpu := range gpus {
		r := core.Reading{
			PCI: gpu.PCI, BusyPercent: new(0.0), MemoryBusyPercent: new(0.0),
			MemoryUsedBytes: new(uint64(0)), MemoryTotalBytes: new(uint64(81559) << 20),
			TemperatureCelsius:      map[string]float64{core.SensorEdge: float64(31 + n%4), core.SensorMemory: float64(36 + n%3)},
			TemperatureLimitCelsius: map[string]float64{core.SensorEdge: 89, core.SensorMemory: 95},
			PowerWatts:              new(float64(70 + n)), PowerLimitWatts: new(700.0), EnergyJoules: new(float64(70+n) * 86_400),
			ClockMHz:  map[string]float64{core.ClockCore: 345, core.ClockMemory: 2619},
			Throttled: map[core.ThrottleCause]bool{core.ThrottlePower: false, core.ThrottleThermal: false, core.ThrottleHardware: false},
			ECC:       &core.ECCReading{Correctable: new(uint64(0)), Uncorrectable: new(uint64(0))},
			Retired:   &core.RetiredMemory{Unit: "row"}, Persistent: new(true), Recovery: core.ActionNone, Processes: []core.Process{},
		}
		for id := range 18 {
			r.Links = append(r.Links, core.LinkReading{Kind: "nvlink", ID: id, Up: new(true), Errors: new(uint64(0))})
		}
		readings.GPUs = append(readings.GPUs, r)
	}
	edit(readings.GPUs)
	text, err := json.Marshal(readings)
	tree.Write(core.RecordedReadings, string(text))
	return err
}
