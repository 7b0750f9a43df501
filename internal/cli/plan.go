package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/internal/app"
	"github.com/gpuagent/gpuagent/internal/view"
	"github.com/gpuagent/gpuagent/sdk/render"
)

type planFlags struct {
	placeFlags
	ranks   int
	format  *string
	withEnv bool
}

func (c *cli) planCommand() *cobra.Command {
	var flags planFlags
	cmd := &cobra.Command{
		Use: "plan [-n N]", GroupID: groupJobs, Args: arguments(cobra.NoArgs),
		Short:   "Show where `run` would put N ranks",
		Example: "  gpuagent plan -n 8\n  srun -n 8 $(gpuagent plan -n 8 --format srun) ./app",
		RunE:    func(cmd *cobra.Command, _ []string) error { return c.plan(cmd.Context(), flags) },
	}
	f := cmd.Flags()
	f.FuncP("ranks", "n", "plan for `N` ranks on the node (default: one per GPU)", func(text string) (err error) {
		flags.ranks, err = positive(text)
		return err
	})
	flags.format = formatFlag(f, []string{"table", "json", "shell", "srun"}, "json")
	f.BoolVarP(&flags.withEnv, "verbose", "v", false, "add each rank's variables to the table")
	flags.register(f)
	return cmd
}

func (c *cli) plan(ctx context.Context, flags planFlags) error {
	host, err := c.open(ctx, app.Brief)
	if err != nil {
		return err
	}
	opts := flags.apply(c.app.Config.Run.Options())
	if opts.Slot != nil && flags.ranks > 1 {
		return core.Usagef("--slot places one process, not %d ranks", flags.ranks)
	}
	plan, err := c.app.Planner(host).All(ctx, flags.ranks, opts)
	if err != nil {
		return err
	}
	if *flags.format == "json" {
		return render.JSON(c.stdout, view.PlanDocument{Schema: core.Schema, Plan: plan})
	}
	defer c.warn(plan.Warnings)
	switch *flags.format {
	case "shell":
		return view.PlanShell(c.stdout, plan)
	case "srun":
		// The output is pasted into a command line, so the label goes beside it.
		if label := plan.Origin.Label(); label != "" {
			fmt.Fprintln(c.stderr, "Node:", render.Plain(label))
		}
		node, err := host.Node(ctx)
		return cmp.Or(err, view.PlanSrun(c.stdout, node, plan))
	}
	return view.PlanTable(c.stdout, c.style(), plan, flags.withEnv)
}
