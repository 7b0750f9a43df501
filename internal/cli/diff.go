package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/internal/app"
	"github.com/gpuagent/gpuagent/internal/fleet"
	"github.com/gpuagent/gpuagent/internal/snapshot"
	"github.com/gpuagent/gpuagent/sdk/render"
)

func (c *cli) diffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "diff SNAPSHOT...", GroupID: groupNode, Args: arguments(cobra.MinimumNArgs(1)),
		Short: "Find the odd node out among snapshots",
		Long: "Find the odd node out: group identical nodes, and show how the others differ from\n" +
			"the largest group. A SNAPSHOT is a value for --node, or a folder of .tar.gz files.",
		Example: "  gpuagent diff snapshots/\n  gpuagent diff example:h100 example:h100-faulty",
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return c.diff(cmd.Context(), args, *asJSON) }
	return cmd
}

func (c *cli) diff(ctx context.Context, args []string, asJSON bool) error {
	sources := expandFolders(args)
	var nodes []fleet.Node
	named := map[string]bool{}
	for _, source := range sources {
		summary, err := c.summaryOf(ctx, source)
		if err != nil {
			// One node's bad file must not hide what the others show.
			fmt.Fprintf(c.stderr, "%s: %s\n", c.name, render.Plain(err.Error()))
			continue
		}
		name := summary.Host
		if summary.Of == core.OriginExample && !strings.HasPrefix(name, "example") {
			name = "example-" + name
		}
		if name == "" || named[name] { // the same node at another time
			name = source
		}
		named[name], nodes = true, append(nodes, fleet.Node{Name: name, Facts: summary.Facts})
	}
	var err error
	if comparison := fleet.Compare(nodes); asJSON {
		err = render.JSON(c.stdout, comparison)
	} else {
		err = comparison.Print(c.stdout, c.style())
	}
	if err == nil && len(nodes) < len(sources) {
		return exitStatus(1)
	}
	return err
}

// expandFolders replaces each folder that holds archives with those.
func expandFolders(args []string) []string {
	var sources []string
	for _, arg := range args {
		entries, _ := os.ReadDir(arg)
		before := len(sources)
		for _, entry := range entries {
			if strings.HasSuffix(entry.Name(), ".tar.gz") || strings.HasSuffix(entry.Name(), ".tgz") {
				sources = append(sources, filepath.Join(arg, entry.Name()))
			}
		}
		if len(sources) == before {
			sources = append(sources, arg)
		}
	}
	return sources
}

// summaryOf reads the facts that a snapshot states, and works out those of any other node.
func (c *cli) summaryOf(ctx context.Context, source string) (snapshot.Summary, error) {
	summary, err := snapshot.ReadSummary(source)
	if err != nil && !errors.Is(err, snapshot.ErrForeign) {
		return summary, fmt.Errorf("node %s: %w", source, err)
	}
	if err == nil {
		return summary, nil
	}
	opts := c.options()
	opts.Node = cmp.Or(source, "''")
	a, err := app.New(ctx, opts)
	if err != nil {
		return summary, err
	}
	defer a.Close()
	return a.Summary(ctx)
}
