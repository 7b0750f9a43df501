package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpuagent/gpuagent/plugins/profiler/internal/counters"
	"github.com/gpuagent/gpuagent/plugins/profiler/internal/gpuspec"
)

// Kernel holds the totals over all dispatches of one kernel. A ratio divides
// totals, so long dispatches weigh more. What the counters cannot give is nil.
type Kernel struct {
	Name        string  `json:"name"`
	Dispatches  uint64  `json:"dispatches"`
	TimeNs      uint64  `json:"time_ns"`
	TimePercent float64 `json:"time_percent"`

	L2HitPercent *float64 `json:"l2_hit_percent,omitempty"`
	// ReadBytes and WriteBytes cross between the L2 cache and the fabric.
	ReadBytes        *uint64  `json:"read_bytes,omitempty"`
	WriteBytes       *uint64  `json:"write_bytes,omitempty"`
	BandwidthGBps    *float64 `json:"bandwidth_gbps,omitempty"`
	BandwidthPercent *float64 `json:"bandwidth_percent,omitempty"`
	// CacheBytes is by level: l2, l1, lds.
	CacheBytes map[string]uint64 `json:"cache_bytes,omitempty"`

	// FLOPs leaves out 8-bit integer work, which Operations includes.
	FLOPs      *uint64           `json:"flops,omitempty"`
	Operations map[string]uint64 `json:"operations,omitempty"`
	GFLOPS     *float64          `json:"gflops,omitempty"`
	// Intensity is FLOPs for each byte read or written.
	Intensity *float64 `json:"arithmetic_intensity,omitempty"`

	OccupancyWaves   *float64 `json:"occupancy_waves,omitempty"`
	OccupancyPercent *float64 `json:"occupancy_percent,omitempty"`

	// VectorBusyPercent is the share of cycles with any vector instruction.
	VectorBusyPercent *float64 `json:"vector_busy_percent,omitempty"`

	// ChannelImbalance is the busiest L2 channel's requests over the mean.
	ChannelImbalance *float64 `json:"channel_imbalance,omitempty"`
	ChannelRequests  []uint64 `json:"channel_requests,omitempty"`

	Bound  Bound  `json:"bound"`
	Reason string `json:"reason"`
}

// MeanNs returns the time of one dispatch.
func (k *Kernel) MeanNs() float64 { return float64(k.TimeNs) / float64(k.Dispatches) }

// meter computes the metrics of one kernel.
type meter struct {
	gpu *GPU
	// all has the joined counters, and waves those of the occupancy pass.
	all, waves *totals
	totals     *kernelTotals
	// missing gathers, by metric, what any kernel lacked for it.
	missing map[string][]string
}

// maxTotal leaves room to turn a total into bytes or operations exactly. One
// kernel would take hours at the fastest GPU's peak to reach it.
const maxTotal = 1 << 54

// need returns the totals of the named counters, or nil if one is missing.
func (m *meter) need(metric string, names ...string) []uint64 {
	values, complete := make([]uint64, len(names)), true
	for i, name := range names {
		var found bool
		if values[i], found = m.all.count(m.totals, name); !found {
			m.lack(metric, name)
			complete = false
		} else if values[i] > maxTotal {
			m.lack(metric, "a total of "+name+" below 2^54")
			complete = false
		}
	}
	if !complete {
		return nil
	}
	return values
}

func (m *meter) lack(metric, what string) {
	if m.gpu.Arch.HasXCDs() {
		what = strings.Replace(what, "TCC_EA_", "TCC_EA0_", 1)
	}
	if metric != "" && !slices.Contains(m.missing[metric], what) {
		m.missing[metric] = append(m.missing[metric], what)
	}
}

// ratio returns a/b, or nil where that is undefined.
func ratio(a, b float64) *float64 {
	if b == 0 {
		return nil
	}
	return new(a / b)
}

// minus stops at 0: two counters of a difference can come from different runs.
func minus(a, b uint64) uint64 { return a - min(a, b) }

func (m *meter) measure(allNs uint64) Kernel {
	k := Kernel{Name: m.totals.name, Dispatches: m.totals.dispatches, TimeNs: m.totals.timeNs}
	ns := float64(k.TimeNs)
	k.TimePercent = 100 * ns / float64(allNs)
	if v := m.need("L2 hit rate", "TCC_HIT_sum", "TCC_MISS_sum"); v != nil {
		k.L2HitPercent = ratio(100*float64(v[0]), float64(v[0]+v[1]))
	}

	k.ReadBytes, k.CacheBytes = m.readBytes(), m.cacheBytes()
	if v := m.need("bytes written", "TCC_EA_WRREQ_sum", "TCC_EA_WRREQ_64B_sum"); v != nil {
		k.WriteBytes = new(64*v[1] + 32*minus(v[0], v[1]))
	}
	if k.FLOPs, k.Operations = m.operations(); k.FLOPs != nil {
		k.GFLOPS = ratio(float64(*k.FLOPs), ns)
	}
	if k.ReadBytes != nil && k.WriteBytes != nil {
		bytes := float64(*k.ReadBytes + *k.WriteBytes)
		k.BandwidthGBps = ratio(bytes, ns)
		k.BandwidthPercent = ratio(100*bytes/ns, m.gpu.PeakGBps[levelHBM].Value)
		if k.FLOPs != nil {
			k.Intensity = ratio(float64(*k.FLOPs), bytes)
		}
	}

	if k.OccupancyWaves = m.perCycle("occupancy", counters.Accumulator, waveCycles); k.OccupancyWaves != nil {
		k.OccupancyPercent = ratio(100**k.OccupancyWaves, float64(m.gpu.MaxWaves))
	}
	if busyUnits := m.perCycle("", vectorCycles, vectorCycles); busyUnits != nil {
		k.VectorBusyPercent = ratio(100**busyUnits, float64(m.gpu.ComputeUnits))
	}
	if k.ChannelRequests = m.channelRequests(); k.ChannelRequests != nil {
		k.ChannelImbalance = ratio(float64(slices.Max(k.ChannelRequests)), meanOf(k.ChannelRequests))
	}
	k.Bound, k.Reason = judge(&k, m.gpu)
	return k
}

func meanOf(values []uint64) float64 {
	var sum uint64
	for _, v := range values {
		sum += v
	}
	return float64(sum) / float64(len(values))
}

// readBytes follows the request sizes of each architecture. The gfx942 formula
// would give half the truth on gfx950, so none stands in for another.
func (m *meter) readBytes() *uint64 {
	const metric, all, small = "bytes read", "TCC_EA_RDREQ_sum", "TCC_EA_RDREQ_32B_sum"
	switch m.gpu.Arch.Family() {
	case gpuspec.GFX908, gpuspec.GFX90A:
		if v := m.need(metric, all, small); v != nil {
			return new(32*v[1] + 64*minus(v[0], v[1]))
		}
	case gpuspec.GFX942:
		if v := m.need(metric, all, small, "TCC_BUBBLE_sum"); v != nil {
			return new(32*v[1] + 128*v[2] + 64*minus(v[0], v[1]+v[2]))
		}
	case gpuspec.GFX950:
		if v := m.need(metric, small, "TCC_EA_RDREQ_64B_sum", "TCC_EA_RDREQ_128B_sum"); v != nil {
			return new(32*v[0] + 64*v[1] + 128*v[2])
		}
	default:
		m.lack(metric, "a known gpu_arch")
	}
	return nil
}

// cacheBytes only refines the verdict, so its gaps earn no warning.
func (m *meter) cacheBytes() map[string]uint64 {
	line := lineBytes(m.gpu.Arch.Family())
	if line == 0 {
		return nil
	}
	bytes := map[string]uint64{}
	if v := m.need("", "TCP_TOTAL_CACHE_ACCESSES_sum"); v != nil {
		bytes[levelL1] = line * v[0]
	}
	if v := m.need("", "TCP_TCC_READ_REQ_sum", "TCP_TCC_WRITE_REQ_sum",
		"TCP_TCC_ATOMIC_WITH_RET_REQ_sum", "TCP_TCC_ATOMIC_WITHOUT_RET_REQ_sum"); v != nil {
		bytes[levelL2] = line * (v[0] + v[1] + v[2] + v[3])
	}
	if v := m.need("", "SQ_LDS_IDX_ACTIVE", "SQ_LDS_BANK_CONFLICT"); v != nil {
		const banks, bankBytes = 32, 4
		bytes[levelLDS] = banks * bankBytes * minus(v[0], v[1])
	}
	return bytes
}

// operations assumes that all 64 lanes of a wave are active, as upstream does.
func (m *meter) operations() (*uint64, map[string]uint64) {
	var flops uint64
	byUnit, complete := map[string]uint64{}, true
	for _, u := range units() {
		metric, prefix := "FLOPs", "SQ_INSTS_VALU_"
		if !u.matrix {
			t := "_" + u.dataType
			if v := m.need(metric, prefix+"ADD"+t, prefix+"MUL"+t, prefix+"TRANS"+t, prefix+"FMA"+t); v != nil {
				byUnit[u.name] = 64 * (v[0] + v[1] + v[2] + 2*v[3])
			}
		} else {
			if u.dataType == "F8" || u.dataType == "F6F4" || u.dataType == "I8" {
				metric = "" // older GPUs and profilers lack these, and I8 is no FLOP
			}
			if v := m.need(metric, prefix+"MFMA_MOPS_"+u.dataType); v != nil {
				byUnit[u.name] = 512 * v[0]
			}
		}
		ops, known := byUnit[u.name]
		complete = complete && (known || metric == "")
		if u.dataType != "I8" {
			flops += ops
		}
	}
	if !complete {
		return nil, byUnit
	}
	return &flops, byUnit
}

// perDispatch returns the mean of a counter, from the occupancy pass under the
// name own if that has it, and else from the joined passes.
func (m *meter) perDispatch(own, joined string) (float64, bool) {
	if k := m.waves.byName[m.totals.name]; k != nil {
		if sum, found := m.waves.count(k, own); found {
			return float64(sum) / float64(k.dispatches), true
		}
	}
	sum, found := m.all.count(m.totals, joined)
	return float64(sum) / float64(m.totals.dispatches), found
}

// perCycle divides a counter by the GPU's active cycles. Those include the time
// to read counters, which on an MI300X differs sixfold between passes, so they
// come from the occupancy pass where they can.
func (m *meter) perCycle(metric, own, joined string) *float64 {
	value, hasValue := m.perDispatch(own, joined)
	cycles, hasCycles := m.perDispatch(activeCycles, activeCycles)
	switch {
	case !hasValue:
		m.lack(metric, joined)
	case !hasCycles:
		m.lack(metric, activeCycles)
	case m.gpu.XCDs == 0:
		m.lack(metric, "the number of XCDs")
	default:
		return ratio(value*float64(m.gpu.XCDs), cycles) // the cycles are summed over the XCDs
	}
	return nil
}

// channelCounters are the per-channel counters that give requests: the first,
// or else the sum of the others.
func channelCounters() []string { return []string{"TCC_REQ", "TCC_HIT", "TCC_MISS"} }

func (m *meter) channelRequests() []uint64 {
	series := func(name string) (values []uint64) {
		for {
			v, found := m.all.count(m.totals, fmt.Sprintf("%s[%d]", name, len(values)))
			if !found {
				return values
			}
			values = append(values, v)
		}
	}
	names := channelCounters()
	requests := series(names[0])
	if hits, misses := series(names[1]), series(names[2]); len(requests) == 0 && len(hits) == len(misses) {
		for i := range hits {
			requests = append(requests, hits[i]+misses[i])
		}
	}
	// A hot channel could hide among those that are missing.
	if len(requests) < max(2, m.gpu.XCDs*m.gpu.Arch.Channels()) {
		m.lack("channel imbalance", "TCC_REQ of every channel")
		return nil
	}
	return requests
}
