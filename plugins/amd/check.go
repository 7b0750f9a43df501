package amd

import (
	"context"
	"fmt"
	"strings"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/plugins/amd/amdgpu"
	"github.com/gpuagent/gpuagent/sdk/gpucheck"
	"github.com/gpuagent/gpuagent/sdk/visible"
)

func checks() []core.CheckInfo {
	return []core.CheckInfo{
		{
			Name: "amd.kernel-log", Summary: "hardware errors, hangs and resets that amdgpu has logged",
			KernelLog: true, Privilege: "reading /dev/kmsg", Expects: logParameters(),
		},
		{Name: "amd.ras", Summary: "uncorrectable, deferred and corrected errors", Expects: gpucheck.ECCParameters()},
		{Name: "amd.bad-pages", Summary: "memory pages that are retired or should be", Expects: gpucheck.RetiredParameters()},
		{Name: "amd.temperature", Summary: "temperatures against the card's limits", Expects: gpucheck.TemperatureParameters()},
		{Name: "amd.throttling", Summary: "clocks held down by heat or hardware", Expects: gpucheck.ThrottleParameters()},
		{Name: "amd.xgmi", Summary: "links between cards", Expects: xgmiParameters()},
		{Name: "amd.partitions", Summary: "equal partition modes and counts", Expects: partitionParameters()},
		{Name: "amd.processes", Summary: "processes left on a GPU", Expects: gpucheck.ProcessParameters()},
	}
}

// Check implements [core.Checker]. The checks read sysfs themselves, so that a
// vendor library that hangs cannot silence them.
func (Plugin) Check(ctx context.Context, host core.Host, req core.CheckRequest) (core.CheckResult, error) {
	if req.Check == "amd.kernel-log" {
		return checkLog(ctx, host, req)
	}
	node, err := host.Node(ctx)
	if err != nil {
		return core.CheckResult{}, err
	}
	c := &checker{host: host, req: req, node: node, cards: cardsOf(visible.Of(node, Name))}
	var check func(context.Context) (core.CheckResult, error)
	switch req.Check {
	case "amd.ras":
		check = c.ras
	case "amd.bad-pages":
		check = c.badPages
	case "amd.temperature":
		check = c.temperature
	case "amd.throttling":
		check = c.throttling
	case "amd.xgmi":
		check = c.xgmi
	case "amd.partitions":
		check = c.partitions
	case "amd.processes":
		check = c.processes
	default:
		return core.CheckResult{}, fmt.Errorf("no check %q", req.Check)
	}
	result, err := check(ctx) // even with no card, so that a wrong setting shows
	if err == nil && len(c.cards) == 0 {
		return gpucheck.NoGPU(node, Name, "AMD"), nil
	}
	c.annotate(result.Findings)
	return result, err
}

// checker is one run of one check.
type checker struct {
	host  core.Host
	req   core.CheckRequest
	node  *core.Node
	cards [][]core.GPU
	// problems and details are what a finding gains, by address: the first if it is
	// unknown, the second if it is a fault.
	problems, details map[string]string
}

// read returns a reading of each card, as far as part takes it.
func (c *checker) read(ctx context.Context, part func(*amdgpu.Card)) []core.Reading {
	c.problems, c.details = map[string]string{}, map[string]string{}
	readings := make([]core.Reading, len(c.cards))
	for i, partitions := range c.cards {
		card := amdgpu.Open(ctx, c.host, partitions[0])
		part(card)
		if readings[i] = card.Reading; len(card.Problems) > 0 {
			c.problems[card.Reading.PCI] = summarise(card.Problems)
		}
	}
	return readings
}

func (c *checker) annotate(findings []core.Finding) {
	for i, f := range findings {
		switch {
		case f.Status == core.Unknown && c.problems[f.Subject] != "":
			findings[i].Message += ": " + c.problems[f.Subject]
		case f.Status.Severity() > core.Unknown.Severity() && c.details[f.Subject] != "":
			findings[i].Message += " (" + c.details[f.Subject] + ")"
		}
	}
}

func (c *checker) ras(ctx context.Context) (core.CheckResult, error) {
	readings := c.read(ctx, func(card *amdgpu.Card) { c.details[card.Reading.PCI] = strings.Join(card.ReadRAS(), ", ") })
	// amdgpu resets the GPU by itself, and keeps the counts until it is loaded anew.
	return gpucheck.ECC(c.req, readings, core.ActionReboot)
}

func (c *checker) badPages(ctx context.Context) (core.CheckResult, error) {
	return gpucheck.Retired(c.req, c.read(ctx, (*amdgpu.Card).ReadBadPages))
}

func (c *checker) temperature(ctx context.Context) (core.CheckResult, error) {
	return gpucheck.Temperature(c.req, c.read(ctx, (*amdgpu.Card).ReadTemperatures))
}

// throttling judges the last hour where the agent has seen it, and otherwise all the
// time since the card started.
func (c *checker) throttling(ctx context.Context) (core.CheckResult, error) {
	counters := gpucheck.NewCounters(c.req)
	readings := c.read(ctx, func(card *amdgpu.Card) {
		total, addr := card.ReadMetrics(), card.Reading.PCI
		if total.Ticks == 0 {
			return
		}
		recent := amdgpu.Residency{Ticks: counters.Growth(addr, total.Ticks), Limited: map[string]uint64{}}
		for limit, ticks := range total.Limited {
			recent.Limited[limit] = counters.Growth(addr+" "+limit, ticks)
		}
		if recent.Ticks > 0 {
			card.Reading.ThrottledPercent = recent.Percent()
		}
	})
	result, err := gpucheck.Throttle(c.req, readings)
	if err != nil {
		return result, err
	}
	return counters.Result(result.Findings)
}

func (c *checker) processes(ctx context.Context) (core.CheckResult, error) {
	users, err := amdgpu.Processes(ctx, c.host)
	if err != nil && len(c.cards) > 0 {
		return gpucheck.Only(core.Unknown, "could not list the processes: %v", err), nil
	}
	var readings []core.Reading
	for _, partitions := range c.cards {
		readings = append(readings, core.Reading{PCI: partitions[0].PCI, Processes: usersOf(users, partitions...)})
	}
	return gpucheck.Processes(ctx, c.host, c.req, readings, "rdcd")
}
