package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuagent/gpuagent/internal/agent"
	"github.com/gpuagent/gpuagent/internal/agent/slurm"
	"github.com/gpuagent/gpuagent/sdk/machine"
	"github.com/gpuagent/gpuagent/sdk/render"
)

// slurmPatience ends the work before Slurm kills a HealthCheckProgram, at 60 s.
const slurmPatience = 50 * time.Second

func (a *agentCLI) slurmCommand() *cobra.Command {
	var dryRun bool
	healthCheck := &cobra.Command{
		Use: "health-check", Short: "Drain or undrain this node by the agent's verdicts", Args: arguments(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := a.syncSlurm(cmd.Context(), dryRun, true)
			return err
		},
	}
	healthCheck.Flags().BoolVar(&dryRun, "dry-run", false, "only say what would be done")
	prolog := &cobra.Command{
		Use: "prolog", Short: "Turn a job away if a check that drains has failed", Args: arguments(cobra.NoArgs),
		Long: "Turn a job away if a check that drains has failed: drain the node as health-check does, and exit 1.\n" +
			"All else exits 0, errors too, since Slurm drains a node whose Prolog fails.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			closed, err := a.syncSlurm(cmd.Context(), false, false)
			if err == nil && closed {
				return exitStatus(1)
			}
			return withStatus(0, err)
		},
	}
	return parent("slurm", "The entries for Slurm's HealthCheckProgram and Prolog", healthCheck, prolog)
}

// syncSlurm reports whether the node fails and is out of service. Unless it may
// undrain, it leaves the controller in peace on a node that does not fail.
func (a *agentCLI) syncSlurm(ctx context.Context, dryRun, mayUndrain bool) (closed bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, slurmPatience)
	defer cancel()
	if err := a.load(ctx); err != nil {
		return false, err
	}
	if err := a.app.Strict(); err != nil {
		return false, err
	}
	d := slurm.Drainer{Commands: &machine.Live{}, Config: a.app.Config, DryRun: dryRun}
	if !d.Enabled() {
		fmt.Fprintln(a.stdout, "Draining is off: no check has \"drain: true\" in the config.")
		return false, nil
	}
	findings, err := a.ownFindings(ctx)
	if err != nil || !mayUndrain && d.Reason(findings) == "" {
		return false, err
	}
	if d.Node, err = a.slurmName(); err != nil {
		return false, err
	}
	// These would hide nodes from sinfo, or show another cluster's.
	for name := range a.env {
		if strings.HasPrefix(name, "SINFO_") || name == "SLURM_CLUSTERS" {
			_ = os.Unsetenv(name)
		}
	}
	outcome, err := d.Sync(ctx, findings)
	if err != nil {
		return false, err
	}
	if dryRun {
		outcome.Summary += " (a dry run: nothing was changed)"
	}
	fmt.Fprintf(a.stdout, "%s: %s\n", d.Node, render.Plain(outcome.Summary))
	return outcome.Closed, nil
}

// ownFindings refuses verdicts on another machine's data, unless this command was given the same --node.
func (a *agentCLI) ownFindings(ctx context.Context) (agent.Findings, error) {
	f, err := a.client(ctx).Findings(ctx)
	if err == nil && !f.Origin.Live() && f.Origin.Name != a.globals.node {
		err = fmt.Errorf("the agent watches %s, not this machine, so Slurm is told nothing", f.Origin.Label())
	}
	return f, err
}

func (a *agentCLI) slurmName() (string, error) {
	name := a.env["SLURMD_NODENAME"]
	if name == "" {
		host, err := os.Hostname()
		if err != nil {
			return "", err
		}
		name, _, _ = strings.Cut(host, ".")
	}
	if strings.ContainsAny(name, ",[]/ ") || strings.EqualFold(name, "all") {
		return "", errors.New("SLURMD_NODENAME must name one node")
	}
	return name, nil
}
