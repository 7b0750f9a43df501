package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/internal/app"
	"github.com/gpuagent/gpuagent/internal/view"
	"github.com/gpuagent/gpuagent/sdk/render"
	"github.com/gpuagent/gpuagent/sdk/sysfs"
)

func (c *cli) topoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "topo", GroupID: groupNode, Args: arguments(cobra.NoArgs),
		Short:   "Draw the node: NUMA nodes, caches, GPUs, NICs and drives",
		Example: "  gpuagent topo\n  gpuagent topo --node example:h100 --svg > node.svg\n  gpuagent topo --format gres > gres.conf",
	}
	format := formatFlag(cmd.Flags(), []string{"tree", "json", "svg", "gres"}, "json", "svg")
	nodeName := cmd.Flags().String("node-name", "", "with --format gres, start each line with this Slurm `name` or range of names")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *nodeName != "" && (*format != "gres" || strings.ContainsAny(*nodeName, " \t\n#=")) {
			return core.Usagef("--node-name takes one name or range, such as gpu[01-16], and goes with --format gres")
		}
		return c.topo(cmd.Context(), *format, *nodeName)
	}
	return cmd
}

func (c *cli) topo(ctx context.Context, format, nodeName string) error {
	host, err := c.open(ctx, app.Full)
	if err != nil {
		return err
	}
	node, err := host.Node(ctx)
	if err != nil {
		return err
	}
	if format == "json" {
		return render.JSON(c.stdout, view.NodeDocument{Schema: core.Schema, Node: node})
	}
	defer c.warn(node.Warnings)
	if format == "svg" {
		return view.SVG(c.stdout, node)
	}
	if format == "gres" {
		// Slurm counts all the cores, so numbers taken within a cpuset would be wrong.
		online, _ := sysfs.At(ctx, host, "/sys/devices/system/cpu").IDs("online")
		if hidden := online.Minus(node.CPUs); !hidden.IsZero() {
			return fmt.Errorf("a cpuset hides CPUs %s, so Cores= would be wrong: run this outside any job or container", hidden)
		}
		return view.Gres(c.stdout, node, nodeName)
	}
	return view.Tree(c.stdout, c.style(), node)
}
