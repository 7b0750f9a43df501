package nvidia

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/gpucheck"
	"github.com/gpuagent/gpuagent/sdk/render"
)

func nvlinkParameters() []core.Parameter {
	return []core.Parameter{
		{Name: "links", Summary: "the links that each GPU must have up (as many as the best of its model)"},
		{Name: "max_errors", Summary: "a link's errors since the driver loaded, above which to warn (10000)"},
		{Name: "max_error_growth", Summary: "a link's new errors within an hour, above which to warn (100)"},
	}
}

type nvlinkLimits struct {
	Links     *int   `json:"links"`
	MaxErrors uint64 `json:"max_errors"`
	MaxGrowth uint64 `json:"max_error_growth"`
}

// checkNVLink compares GPUs with each other, since NVML does not tell a link that
// has failed from one that was never wired. readings is parallel to gpus.
func checkNVLink(req core.CheckRequest, gpus []core.GPU, readings []core.Reading) (core.CheckResult, error) {
	limits := nvlinkLimits{MaxErrors: 10000, MaxGrowth: 100}
	if err := req.Expect.Decode(&limits); err != nil {
		return core.CheckResult{}, err
	}
	counters := gpucheck.NewCounters(req)
	return counters.Result(gpucheck.Each(readings, func(r core.Reading) core.Finding {
		gpu := gpus[slices.IndexFunc(gpus, func(g core.GPU) bool { return g.PCI == r.PCI })]
		best, peers := 0, -1
		for i, other := range gpus {
			if other.DeviceID == gpu.DeviceID {
				up, _ := linkStates(readings[i])
				best, peers = max(best, up), peers+1
			}
		}
		errors := judgeLinkErrors(r, counters, limits)
		if state := judgeLinkStates(r, limits, best, peers > 0 && onBaseboard(gpu)); errors.Status == "" || state.Status != core.Pass {
			return state
		}
		return errors
	}))
}

// onBaseboard recognises SXM modules, whose links are always wired. A PCIe card's
// wait for a bridge.
func onBaseboard(gpu core.GPU) bool {
	return slices.ContainsFunc([]string{"SXM", "HBM3", "H200", "B200", "B300"}, func(mark string) bool {
		return strings.Contains(gpu.Name, mark) && !strings.Contains(gpu.Name, "NVL") && !strings.Contains(gpu.Name, "GH200")
	})
}

func linkStates(r core.Reading) (up int, down core.IDSet) {
	for _, link := range r.Links {
		switch {
		case link.Up == nil:
		case *link.Up:
			up++
		case link.ID >= 0 && link.ID <= core.MaxID:
			down = down.Union(core.IDs(link.ID))
		}
	}
	return up, down
}

func judgeLinkStates(r core.Reading, limits nvlinkLimits, best int, wired bool) core.Finding {
	const fix = "check the fabric manager, then reset the GPU; if the links stay down, inspect the board or the bridge"
	up, down := linkStates(r)
	state := fmt.Sprintf("%d of %s up", up, render.Count(len(r.Links), "link"))
	if !down.IsZero() {
		state += fmt.Sprintf(" (down: %s)", down)
	}
	want := limits.Links
	switch {
	case r.Links == nil && r.ComputePartition == "MIG":
		return gpucheck.Finding(core.Skip, "NVLink is off in MIG mode")
	case r.Links == nil && (want == nil || *want == 0 || !slices.Contains(r.Unsupported, "links")):
		return gpucheck.Absent(r, "links", "NVLink")
	case up+down.Len() < len(r.Links) && down.IsZero():
		return gpucheck.Finding(core.Unknown, "%s; the rest could not be read", state)
	case want != nil && up < *want:
		return gpucheck.Fault(core.Fail, core.ActionResetGPU, fix, "%s, but %d should be", state, *want)
	case want != nil || down.IsZero():
		return gpucheck.Finding(core.Pass, "%s", state)
	case up < best && (wired || up > 0):
		return gpucheck.Fault(core.Fail, core.ActionResetGPU, fix, "%s, but others of its model have %d", state, best)
	case wired || up > 0 || best > 0:
		return gpucheck.Fault(core.Warn, core.ActionInspect, fix+"; if the node is built so, set links for this check", "%s", state)
	}
	return gpucheck.Finding(core.Skip, "no link is connected; set links for this check if some should be")
}

// judgeLinkErrors returns the zero finding if all is well.
func judgeLinkErrors(r core.Reading, counters *gpucheck.Counters, limits nvlinkLimits) (f core.Finding) {
	const fix = "run a bandwidth test when the GPU is free; inspect the board or the bridge"
	for _, link := range r.Links {
		if link.Errors == nil {
			continue
		}
		if growth := counters.Growth(fmt.Sprint(r.PCI, " ", link.ID), *link.Errors); growth > limits.MaxGrowth {
			f = gpucheck.Fault(core.Warn, core.ActionInspect, fix, "link %d has had %d errors within an hour", link.ID, growth)
		} else if *link.Errors > limits.MaxErrors && f.Status == "" {
			f = gpucheck.Fault(core.Warn, core.ActionInspect, fix, "link %d has had %d errors", link.ID, *link.Errors)
		}
	}
	return f
}
