package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/core/config"
	"github.com/gpuagent/gpuagent/core/loader"
	"github.com/gpuagent/gpuagent/internal/scaffold"
	"github.com/gpuagent/gpuagent/sdk/render"
)

func (c *cli) pluginNewCommand() *cobra.Command {
	spec := scaffold.Spec{Kind: core.IsChecker}
	cmd := &cobra.Command{
		Use: "new NAME", Short: "Write the folder NAME, with a plugin that builds and passes its tests", Args: arguments(cobra.ExactArgs(1)),
		Example: "  gpuagent plugin new site-thp --kind checker --wasm",
		RunE: func(_ *cobra.Command, args []string) error {
			spec.Name = args[0]
			steps, err := scaffold.Write(spec)
			if err == nil {
				_, err = fmt.Fprintf(c.stdout, "Wrote %s. Next:\n\n%s", spec.Name, steps)
			}
			return err
		},
	}
	cmd.Flags().Func("kind", "the `kind` of plugin: checker (default), launcher, vendor or command", func(text string) (err error) {
		spec.Kind, err = oneOf(core.IsChecker, core.IsLauncher, core.IsVendor, core.IsCommand)(text)
		return err
	})
	cmd.Flags().BoolVar(&spec.WASM, "wasm", false, "build it as a sandboxed module, not as a process")
	cmd.Flags().StringVar(&spec.SDK, "sdk", "", "the gpuagent `checkout` to build against (default: the one that this program was built from)")
	return cmd
}

func (c *cli) pluginTestCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "test PATH", Short: "Run the conformance suite against a plugin's file, or an installed plugin by name", Args: arguments(cobra.ExactArgs(1)),
	}
	verbose := cmd.Flags().BoolP("verbose", "v", false, "also list the rules that hold, with the plugin's answers")
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return c.testPlugin(cmd.Context(), args[0], *verbose) }
	return cmd
}

func (c *cli) testPlugin(ctx context.Context, path string, verbose bool) error {
	if err := c.load(ctx); err != nil {
		return err
	}
	name, entry, err := c.pluginAt(path)
	if err = cmp.Or(c.app.Strict(), err); err != nil {
		return err
	}
	results, err := c.app.Conform(ctx, name, entry)
	if err != nil {
		return err
	}
	broken := 0
	for _, r := range results {
		if r.Err != nil {
			broken++
			fmt.Fprintln(c.stdout, c.style().Paint(render.Red, "FAIL"), render.Plain(r.Name+": "+r.Err.Error()))
		} else if verbose {
			fmt.Fprintln(c.stdout, "ok  ", render.Plain(r.Name+": "+r.Answer))
		}
	}
	if broken > 0 {
		return fmt.Errorf("plugin %s breaks %d of %s", name, broken, render.Count(len(results), "rule"))
	}
	_, err = fmt.Fprintf(c.stdout, "PASS: plugin %s keeps all %s\n", name, render.Count(len(results), "rule"))
	return err
}

// pluginAt returns a config entry for a file, or for the installed plugin of that name.
func (c *cli) pluginAt(path string) (name string, entry config.Plugin, err error) {
	info, err := os.Stat(path)
	if h := c.app.Plugins.Get(path); h != nil && (err != nil || info.IsDir()) {
		entry = h.Config
		entry.Path, entry.Mode = h.Path, h.Mode
		return h.Name, entry, nil
	}
	if err != nil {
		return "", entry, err
	}
	if name, _ = loader.NameOf(filepath.Base(path)); !loader.ValidName(name) {
		name = "plugin"
	}
	entry = c.app.Config.Plugins[name]
	entry.Mode, entry.SHA256, entry.Enabled = "", "", nil
	entry.Path, err = filepath.Abs(path)
	return name, entry, err
}
