package report

import (
	"fmt"
	"slices"
	"strings"
)

// Bound is what limits a kernel.
type Bound string

// The verdicts.
const (
	BoundMemory    Bound = "memory"
	BoundCache     Bound = "cache"
	BoundCompute   Bound = "compute"
	BoundChannels  Bound = "channels"
	BoundLaunch    Bound = "launch"
	BoundOccupancy Bound = "occupancy"
	BoundLatency   Bound = "latency"
	BoundUnknown   Bound = "unknown"
)

// The thresholds of the verdict.
const (
	// busyPercent of a peak makes a resource the limit. Few real kernels pass
	// 80% of a peak computed from clocks.
	busyPercent = 60
	// hotChannel is the imbalance at which one channel holds the others up,
	// provided that it is busy for a real part of the time.
	hotChannel          = 2
	hotRequestsPerMicro = 400
	// shortNs is a few times what an empty kernel takes.
	shortNs = 20_000
	// Occupancy counts the cycles in which counters are set up and read, so
	// it reads low for a kernel under longNs, which must fall further to be blamed.
	longNs                     = 100_000
	lowPercent, veryLowPercent = 25, 10
	// impossiblePercent leaves room for the MI300's Infinity Cache, which
	// serves about three times what its memory can.
	impossiblePercent = 400
)

// load is how busy one resource was.
type load struct {
	bound   Bound
	name    string
	percent float64
}

// judge names the limit. Where a peak or a counter is missing it blames
// nothing that it could only have found by elimination.
func judge(k *Kernel, gpu *GPU) (Bound, string) {
	loads, unknown := loadsOf(k, gpu)
	var top load
	for _, l := range loads {
		if top.name == "" || l.percent > top.percent {
			top = l
		}
	}
	if top.percent > impossiblePercent {
		return BoundUnknown, fmt.Sprintf("unknown: the counters put %s at %.0f times its peak, so they or the times are wrong",
			top.name, top.percent/100)
	}
	if top.percent >= busyPercent {
		return top.bound, fmt.Sprintf("bound by %s, at %.0f%% of its peak", top.name, top.percent)
	}

	if busy := k.VectorBusyPercent; busy != nil && *busy >= busyPercent && *busy <= impossiblePercent {
		return BoundCompute, fmt.Sprintf("bound by vector instructions, integer ones included, which fill %.0f%% of the cycles", *busy)
	}

	busiest := ""
	if top.name != "" {
		busiest = fmt.Sprintf("; the busiest is %s, at %.0f%% of its peak", top.name, top.percent)
	}
	if k.ChannelImbalance != nil && *k.ChannelImbalance >= hotChannel {
		most := slices.Max(k.ChannelRequests)
		if 1000*float64(most)/float64(k.TimeNs) >= hotRequestsPerMicro {
			return BoundChannels, fmt.Sprintf("bound by L2 channel %d, which takes %.1f times its share; check the strides",
				slices.Index(k.ChannelRequests, most), *k.ChannelImbalance)
		}
	}
	switch {
	case len(unknown) > 0:
		return BoundUnknown, "unknown, as the load on " + strings.Join(unknown, " and ") + " is not known" + busiest
	case k.MeanNs() < shortNs:
		return BoundLaunch, fmt.Sprintf("too short to fill the GPU, at %s a dispatch%s", duration(k.MeanNs()), busiest)
	case k.OccupancyPercent != nil &&
		(*k.OccupancyPercent < veryLowPercent || *k.OccupancyPercent < lowPercent && k.MeanNs() >= longNs):
		return BoundOccupancy, fmt.Sprintf("probably too few waves to hide latency, at %.0f%% occupancy%s",
			*k.OccupancyPercent, busiest)
	}
	return BoundLatency, "nothing measured is near its peak, so probably latency" + busiest
}

// loadsOf also names the main resources whose load it cannot tell.
func loadsOf(k *Kernel, gpu *GPU) (loads []load, unknown []string) {
	ns := float64(k.TimeNs)
	if k.BandwidthPercent != nil {
		loads = append(loads, load{BoundMemory, "memory bandwidth", *k.BandwidthPercent})
	} else {
		unknown = append(unknown, "memory")
	}
	for _, level := range []string{levelL2, levelL1, levelLDS} {
		if bytes, peak := k.CacheBytes[level], gpu.PeakGBps[level].Value; bytes > 0 && peak > 0 {
			loads = append(loads, load{BoundCache, strings.ToUpper(level) + " bandwidth", 100 * float64(bytes) / ns / peak})
		}
	}

	// The types of one pipeline take turns, so their loads add up.
	complete := k.FLOPs != nil
	for _, matrix := range []bool{false, true} {
		pipeline, largest := load{bound: BoundCompute}, 0.0
		for _, u := range units() {
			ops, peak := k.Operations[u.name], gpu.PeakGFLOPS[u.name].Value
			if u.matrix != matrix || ops == 0 {
				continue
			}
			if peak == 0 {
				complete = false
				continue
			}
			percent := 100 * float64(ops) / ns / peak
			if pipeline.percent += percent; percent > largest {
				pipeline.name, largest = u.label()+" arithmetic", percent
			}
		}
		if pipeline.name != "" {
			loads = append(loads, pipeline)
		}
	}
	if !complete {
		unknown = append(unknown, "arithmetic")
	}
	return loads, unknown
}
