// Package slurm drains a node for the agent's failures, and lifts only its own drains.
package slurm

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/core/config"
	"github.com/gpuagent/gpuagent/internal/agent"
	"github.com/gpuagent/gpuagent/internal/agent/verdict"
	"github.com/gpuagent/gpuagent/sdk/render"
)

const (
	maxReasonBytes = 200
	// Slurm starts the health check on all nodes at once. Those about to drain
	// wait a random time, so that each sees the drains before it.
	spreadPerNode = 50 * time.Millisecond
	maxSpread     = 20 * time.Second
)

// Commands runs Slurm's client programs.
type Commands interface {
	Output(ctx context.Context, argv ...string) (core.Output, error)
}

// Drainer keeps one node's state in Slurm in step with the agent's verdicts.
type Drainer struct {
	Commands Commands
	Config   *config.Config
	// Node is Slurm's name for this machine.
	Node string
	// DryRun only says what would be done.
	DryRun bool
}

// Outcome says what was done, and why.
type Outcome struct {
	Summary string
	// Closed says that the node fails, and that Slurm sends it no jobs.
	Closed bool
}

// Enabled reports whether any check may drain.
func (d Drainer) Enabled() bool {
	for _, check := range d.Config.Checks {
		if check.Drain {
			return true
		}
	}
	return false
}

func (d Drainer) drains(v verdict.Verdict) bool {
	return d.Config.Checks[v.Check].Drain && !v.ObserveOnly
}

// Reason returns the reason for which the node should be drained, or "".
func (d Drainer) Reason(f agent.Findings) string {
	failures := slices.DeleteFunc(slices.Clone(f.Findings), func(v verdict.Verdict) bool { return v.Status != core.Fail || !d.drains(v) })
	if len(failures) == 0 {
		return ""
	}
	first := failures[0]
	reason := fmt.Sprintf("%s %s: %s", Prefix, strings.TrimSpace(first.Check+" "+first.Subject), first.Message)
	// scontrol strips quotes, and sinfo gives a node one line.
	reason = strings.Join(strings.Fields(strings.ReplaceAll(render.Plain(reason), `"`, "'")), " ")
	if len(reason) > maxReasonBytes {
		reason = strings.ToValidUTF8(reason[:maxReasonBytes], "") + "..."
	}
	if len(failures) > 1 {
		reason += fmt.Sprintf(" (and %d more)", len(failures)-1)
	}
	return reason
}

// Sync drains or undrains the node, as far as the drain is ours to make or lift.
func (d Drainer) Sync(ctx context.Context, f agent.Findings) (Outcome, error) {
	node, _, err := d.look(ctx, "--nodes="+d.Node)
	if err != nil {
		return Outcome{}, err
	}
	if reason := d.Reason(f); reason != "" {
		return d.close(ctx, node, reason)
	}
	return d.open(ctx, node, f)
}

func (d Drainer) close(ctx context.Context, node Node, reason string) (_ Outcome, err error) {
	if node.condition() == inService {
		var refusal string
		if node, refusal, err = d.withinLimit(ctx); err != nil || refusal != "" {
			return Outcome{Summary: fmt.Sprintf("not drained, since %s; the fault is %s", refusal, reason)}, err
		}
	}
	switch state := node.condition(); {
	case state == inService:
		return Outcome{"drained: " + reason, true}, d.update(ctx, "State=DRAIN", "Reason="+reason)
	case state == drained && node.ours() && node.Reason != reason:
		return Outcome{"stays drained, with a new reason: " + reason, true}, d.update(ctx, "State=DRAIN", "Reason="+reason)
	case state == drained && node.ours():
		return Outcome{"stays drained: " + reason, true}, nil
	default:
		return Outcome{leftAlone(node) + "; the fault is " + reason, state != other}, nil
	}
}

// withinLimit counts our drains in the whole cluster. It returns the node as it is by then.
func (d Drainer) withinLimit(ctx context.Context) (node Node, refusal string, err error) {
	for waited := false; ; waited = true {
		node, all, err := d.look(ctx)
		if err != nil || node.condition() != inService {
			return node, "", err
		}
		ours := 0
		for _, n := range all {
			if n.ours() {
				ours++
			}
		}
		if limit := d.Config.Agent.Slurm.MaxDrainedPercent; ours*100 >= limit*len(all) {
			const refusal = "gpuagent has drained %d of %d nodes, and agent.slurm.max_drained_percent is %d"
			return node, fmt.Sprintf(refusal, ours, len(all), limit), nil
		}
		if waited || d.DryRun {
			return node, "", nil
		}
		select {
		case <-time.After(rand.N(min(time.Duration(len(all))*spreadPerNode, maxSpread))):
		case <-ctx.Done():
			return node, "", ctx.Err()
		}
	}
}

func (d Drainer) open(ctx context.Context, node Node, f agent.Findings) (Outcome, error) {
	state := node.condition()
	switch doubt := d.doubt(node, f); {
	case state == inService:
		return Outcome{Summary: "in service, and no check that drains has failed"}, nil
	case state == other || !node.ours():
		return Outcome{Summary: leftAlone(node)}, nil
	case doubt != "":
		return Outcome{Summary: "stays out of service, since " + doubt}, nil
	case state == down:
		return Outcome{Summary: "resumed, after " + node.Reason}, d.update(ctx, "State=RESUME")
	}
	// Unlike RESUME, this lifts nothing but the drain.
	return Outcome{Summary: "undrained, after " + node.Reason}, d.update(ctx, "State=UNDRAIN")
}

// doubt says why the absence of a failure does not prove a recovery.
func (d Drainer) doubt(node Node, f agent.Findings) string {
	if !f.Ready {
		return "the agent has not run every check yet"
	}
	blamed := node.blamed()
	plugin, _, _ := strings.Cut(blamed, ".")
	for _, v := range f.Findings {
		switch {
		case v.Check == agent.StoreCheck && v.Subject != "":
			return "the agent's earlier verdicts are lost until you move away " + v.Subject
		case v.Status == core.Unknown && (v.Check == blamed || v.Check == plugin || v.Check == agent.DiscoveryCheck):
			return v.Check + " cannot tell: " + v.Message
		case v.Hold != "" && d.drains(v):
			return v.Check + " is about to fail: " + v.Message
		}
	}
	return ""
}

func leftAlone(node Node) string {
	return fmt.Sprintf("left alone, since Slurm has it as %s (reason: %s)", node.State, cmp.Or(node.Reason, "none"))
}

func (d Drainer) look(ctx context.Context, args ...string) (Node, map[string]Node, error) {
	text, err := d.run(ctx, append([]string{"sinfo", "--noheader", "--all", "--Node", "--format=" + sinfoFormat}, args...)...)
	if err != nil {
		return Node{}, nil, err
	}
	all, err := ParseNodes(text)
	node, found := all[d.Node]
	if err == nil && !found {
		err = fmt.Errorf("sinfo lists no node %q in any partition: name this one in SLURMD_NODENAME", d.Node)
	}
	return node, all, err
}

func (d Drainer) update(ctx context.Context, args ...string) error {
	if d.DryRun {
		return nil
	}
	_, err := d.run(ctx, append([]string{"scontrol", "update", "NodeName=" + d.Node}, args...)...)
	return err
}

func (d Drainer) run(ctx context.Context, argv ...string) (string, error) {
	out, err := d.Commands.Output(ctx, argv...)
	if err != nil {
		return "", fmt.Errorf("%s: %w", argv[0], err)
	}
	if out.Status != 0 {
		return "", fmt.Errorf("%s exited %d: %.300s", argv[0], out.Status, strings.Join(strings.Fields(string(out.Stderr)), " "))
	}
	return string(out.Stdout), nil
}
