package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/internal/app"
	"github.com/gpuagent/gpuagent/internal/view"
	"github.com/gpuagent/gpuagent/sdk/render"
)

func (c *cli) topoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "topo", GroupID: groupNode, Args: arguments(cobra.NoArgs),
		Short:   "Draw the node: NUMA nodes, caches, GPUs, NICs and drives",
		Example: "  gpuagent topo\n  gpuagent topo --node example:h100 --svg > node.svg",
	}
	format := formatFlag(cmd.Flags(), []string{"tree", "json", "svg"}, "json", "svg")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return c.topo(cmd.Context(), *format) }
	return cmd
}

func (c *cli) topo(ctx context.Context, format string) error {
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
	return view.Tree(c.stdout, c.style(), node)
}
