package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/core/config"
	"github.com/gpuagent/gpuagent/sdk/render"
)

func (c *cli) configCommand() *cobra.Command {
	show := &cobra.Command{Use: "show", Short: "Print each effective setting, and where it came from", Args: arguments(cobra.NoArgs)}
	asJSON := show.Flags().Bool("json", false, "print JSON")
	show.RunE = func(cmd *cobra.Command, _ []string) error { return c.showConfig(cmd.Context(), *asJSON) }

	validate := &cobra.Command{
		Use: "validate [FILE]", Short: "Test the config, or FILE, and load every plugin that it leads to",
		Args: arguments(cobra.MaximumNArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				c.globals.config = args[0]
			}
			return c.validateConfig(cmd.Context())
		},
	}
	return parent("config", "Show or test the configuration", show, validate)
}

func (c *cli) showConfig(ctx context.Context, asJSON bool) error {
	err := c.load(ctx)
	if err != nil {
		return err
	}
	if asJSON {
		err = render.JSON(c.stdout, struct {
			Schema int            `json:"schema"`
			Values []config.Value `json:"values"`
		}{core.Schema, c.app.Config.Values()})
	} else {
		table := render.NewTable(c.style(), "KEY", "VALUE", "SOURCE")
		for _, v := range c.app.Config.Values() {
			table.Row(v.Key, string(v.Value), v.Source)
		}
		err = table.Print(c.stdout)
	}
	if err != nil {
		return err
	}
	return c.app.Strict()
}

func (c *cli) validateConfig(ctx context.Context) error {
	if err := c.load(ctx); err != nil {
		return err
	}
	faults := c.app.Validate(ctx)
	for _, fault := range faults {
		fmt.Fprintf(c.stderr, "%s: %s\n", c.name, render.Plain(fault.Error()))
	}
	if len(faults) > 0 {
		return exitStatus(1)
	}
	_, err := fmt.Fprintf(c.stdout, "The config is valid, and its %s load.\n", render.Count(len(c.app.Plugins.All()), "plugin"))
	return err
}
