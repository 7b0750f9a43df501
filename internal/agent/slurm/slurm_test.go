package slurm_test

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/core/config"
	"github.com/gpuagent/gpuagent/internal/agent"
	"github.com/gpuagent/gpuagent/internal/agent/slurm"
	"github.com/gpuagent/gpuagent/internal/agent/verdict"
	"github.com/gpuagent/gpuagent/sdk/proptest"
)

// controller answers each sinfo with the next listing, the last one from then on, and notes the updates.
type controller struct {
	listings []string
	updates  string
}

func (c *controller) Output(_ context.Context, argv ...string) (core.Output, error) {
	if argv[0] == "scontrol" {
		c.updates += strings.TrimPrefix(strings.Join(argv, " "), "scontrol update NodeName=n1 ")
		return core.Output{}, nil
	}
	listing := c.listings[0]
	if len(c.listings) > 1 {
		c.listings = c.listings[1:]
	}
	if listing == "" {
		return core.Output{Status: 1, Stderr: []byte("Unable to contact\nslurm controller")}, nil
	}
	return core.Output{Stdout: []byte(listing)}, nil
}

func drainer(listings ...string) (slurm.Drainer, *controller) {
	c := &controller{listings: listings}
	cfg := &config.Config{Checks: map[string]config.Check{"nvidia.xid": {Drain: true}, "node.rdma": {Drain: true}}}
	cfg.Agent.Slurm.MaxDrainedPercent = 50
	return slurm.Drainer{Commands: c, Config: cfg, Node: "n1"}, c
}

func findings(all ...core.Finding) agent.Findings {
	f := agent.Findings{Ready: true}
	for _, each := range all {
		f.Findings = append(f.Findings, verdict.Verdict{Finding: each})
	}
	return f
}

func xid(status core.Status) core.Finding {
	return core.Finding{Check: "nvidia.xid", Status: status, Subject: "0000:8b:00.0", Message: "Xid 48"}
}

const (
	reason = "gpuagent: nvidia.xid 0000:8b:00.0: Xid 48"
	drain  = "State=DRAIN Reason=" + reason
)

func wantUpdates(t *testing.T, f agent.Findings, want string, listings ...string) slurm.Outcome {
	t.Helper()
	d, c := drainer(listings...)
	outcome, err := d.Sync(t.Context(), f)
	if err != nil || c.updates != want {
		t.Errorf("%q with %+v: did %q (%s, error %v), want %q", listings, f, c.updates, outcome.Summary, err, want)
	}
	return outcome
}

func TestWhoOwnsADrain(t *testing.T) {
	for node, want := range map[string]struct{ failing, passing string }{
		"idle|none":       {drain, ""},
		"mixed|none":      {drain, ""},
		"allocated+|none": {drain, ""},

		"drained|" + reason:                   {"", "State=UNDRAIN"},
		"draining*|gpuagent: node.rdma: down": {drain, "State=UNDRAIN"},
		"down|" + reason:                      {"", "State=RESUME"},

		"drained|NHC: check_fs_mount":            {},
		"drained|gpuagent upgrade, ask the desk": {},
		"drained|keep out | gpuagent: was here":  {},
		"drained|none":                           {},
		"down*|Not responding":                   {},

		"idle#|none": {}, "idle~|none": {}, "mixed@|none": {}, "mixed-|none": {}, "planned|none": {}, "maint|none": {},
		"drained@|" + reason: {}, "reboot^|" + reason: {}, "inval|" + reason: {}, "new_state|" + reason: {},
	} {
		wantUpdates(t, findings(xid(core.Fail)), want.failing, "n1|"+node)
		wantUpdates(t, findings(xid(core.Pass)), want.passing, "n1|"+node)
	}
}

func TestOnlyAChosenChecksFailureDrains(t *testing.T) {
	observed := xid(core.Fail)
	observed.ObserveOnly = true
	for _, f := range []core.Finding{xid(core.Warn), xid(core.Unknown), observed, {Check: "node.mounts", Status: core.Fail}} {
		if wantUpdates(t, findings(f), "", "n1|idle|none").Closed {
			t.Errorf("%+v turns jobs away", f)
		}
	}
}

func TestDoubtKeepsTheDrain(t *testing.T) {
	pending := findings(xid(core.Pass), core.Finding{Check: "node.rdma", Status: core.Warn})
	pending.Findings[1].Hold = verdict.Pending
	for _, f := range []agent.Findings{
		{Ready: false}, pending, findings(xid(core.Unknown)),
		findings(core.Finding{Check: "nvidia", Status: core.Unknown}),
		findings(core.Finding{Check: agent.DiscoveryCheck, Status: core.Unknown}),
		findings(core.Finding{Check: agent.StoreCheck, Status: core.Warn, Subject: "agent.db.unreadable-1"}),
	} {
		wantUpdates(t, f, "", "n1|drained|"+reason)
	}
	wantUpdates(t, findings(core.Finding{Check: "node.mounts", Status: core.Unknown}), "State=UNDRAIN", "n1|drained|"+reason)
}

func TestDrainingStopsAtItsShareOfTheCluster(t *testing.T) {
	// n2 is in two partitions.
	const one = "n1|idle|none\nn2|drained|" + reason + "\nn2|drained|" + reason + "\nn3|drained|fans\nn4|idle|none\n"
	two := strings.Replace(one, "n4|idle|none", "n4|draining|"+reason, 1)
	failing := findings(xid(core.Fail))
	wantUpdates(t, failing, drain, one)
	if got := wantUpdates(t, failing, "", two); got.Closed || !strings.Contains(got.Summary, "drained 2 of 4 nodes") {
		t.Errorf("at the limit: %+v", got)
	}
	// What happens while the node waits its turn counts.
	wantUpdates(t, failing, "", one, one, two)
	wantUpdates(t, failing, "", one, one, strings.Replace(one, "n1|idle|none", "n1|drained|fans", 1))
}

func TestNothingChangesInADryRunOrWithoutAnAnswer(t *testing.T) {
	for listing, want := range map[string]string{
		"n1|idle|none": "<nil>", "": "sinfo exited 1: Unable to contact slurm controller",
		"n2|idle|none": `lists no node "n1"`, "PARTITION AVAIL": `sinfo printed "PARTITION AVAIL"`,
	} {
		d, c := drainer(listing)
		d.DryRun = want == "<nil>"
		if _, err := d.Sync(t.Context(), findings(xid(core.Fail))); c.updates != "" || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: did %q with the error %v, want %s", listing, c.updates, err, want)
		}
	}
}

func TestAnyMessageMakesAReasonThatIsReadBack(t *testing.T) {
	d, _ := drainer()
	proptest.Check(t, func(t *rapid.T) {
		f := xid(core.Fail)
		f.Message = strings.Repeat(rapid.String().Draw(t, "message"), rapid.IntRange(1, 50).Draw(t, "times"))
		reason := d.Reason(findings(f))
		if len(reason) > 210 || !utf8.ValidString(reason) || strings.ContainsAny(reason, "\"\n\r\x1b\x00") {
			t.Fatalf("the reason %q", reason)
		}
		end := rapid.SampledFrom([]string{"", "\n", "\r\n", "\nof two lines\n"}).Draw(t, "end")
		got, err := slurm.ParseNodes("n1|drained|" + reason + end)
		if err != nil || !maps.Equal(got, map[string]slurm.Node{"n1": {Name: "n1", State: "drained", Reason: reason}}) {
			t.Fatalf("%q is read as %+v, %v", reason, got, err)
		}
	})
}

func FuzzParseNodes(f *testing.F) {
	f.Add("n1|idle|none\nn2|drained*|a|b\n second line\n")
	f.Fuzz(func(t *testing.T, text string) {
		nodes, _ := slurm.ParseNodes(text)
		for name, n := range nodes {
			if name == "" || !strings.Contains(text, name+"|"+n.State+"|"+n.Reason) {
				t.Errorf("%q holds no %+v", text, n)
			}
		}
	})
}
