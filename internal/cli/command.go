package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/core/loader"
	"github.com/gpuagent/gpuagent/internal/app"
	"github.com/gpuagent/gpuagent/internal/launch"
)

// pluginCommand runs a subcommand that a plugin provides.
func (c *cli) pluginCommand(ctx context.Context, name string, args []string) error {
	// The flags may name the config that finds the plugin, so only a built-in one can be a drop-in.
	info := c.builtinCommand(name)
	take := c.globals.takeAll
	if len(info.LinkNames) > 0 {
		c.name, take = name, c.globals.takeLeading
	}
	args, err := take(args)
	if err != nil {
		return err
	}
	var plugin *loader.Handle
	if err = c.load(ctx); err == nil {
		plugin, info, err = c.findCommand(ctx, name, info)
	}
	if err == nil {
		err = c.invoke(ctx, plugin, name, args)
	}
	if _, chosen := errors.AsType[*core.ExitError](err); !chosen && info.ErrorStatus != 0 {
		return withStatus(info.ErrorStatus, err)
	}
	return err
}

func (c *cli) builtinCommand(name string) core.CommandInfo {
	for _, p := range c.builtins {
		for _, info := range p.Describe().Commands {
			if info.Name == name {
				return info
			}
		}
	}
	return core.CommandInfo{}
}

func (c *cli) findCommand(ctx context.Context, name string, builtin core.CommandInfo) (*loader.Handle, core.CommandInfo, error) {
	plugin, info, err := c.app.Router.Command(ctx, name)
	switch {
	case err != nil:
		return nil, builtin, err
	case plugin == nil && builtin.Name != "":
		return nil, builtin, fmt.Errorf("the config disables the plugin that has the command %q, or keeps it off the command route", name)
	case plugin == nil:
		hint := "see `gpuagent --help`, and `gpuagent plugin list` for the installed plugins' commands"
		root := c.root()
		root.SuggestionsMinimumDistance = 2
		if similar := root.SuggestionsFor(name); len(similar) > 0 {
			hint = "did you mean " + strings.Join(similar, " or ") + "?"
		}
		return nil, builtin, core.Usagef("unknown command %q: %s", name, hint)
	}
	// These commands run inside jobs, so they are as lenient as `run`.
	return plugin, info, c.app.ForLaunch(plugin.Name)
}

func (c *cli) invoke(ctx context.Context, plugin *loader.Handle, name string, args []string) error {
	host, err := c.app.Host(ctx, app.Full)
	if err != nil {
		return err
	}
	dir, err := os.Getwd()
	if err != nil {
		return fmt.Errorf("find the working directory: %w", err)
	}
	inv := core.Invocation{
		Name: name, Args: args, Dir: dir, Env: c.env, Stdin: os.Stdin, Stdout: c.stdout, Stderr: c.stderr,
		StdoutIsTerminal: isTerminal(c.stdout), StderrIsTerminal: isTerminal(c.stderr),
	}
	var outcome core.Outcome
	signal, err := launch.Supervise(ctx, func(ctx context.Context, spawner *launch.Spawner) (err error) {
		outcome, err = plugin.Run(ctx, commandHost{host, spawner, c.app}, inv)
		return err
	})
	switch {
	case signal != 0 && errors.Is(err, context.Canceled):
		return exitStatus(128 + int(signal))
	case err != nil:
		return err
	case outcome.Launch == nil:
		return exitStatus(outcome.Status)
	case signal != 0:
		return exitStatus(128 + int(signal))
	case outcome.Launch.Options == nil:
		return c.become(ctx, host.Origin(), *outcome.Launch, nil)
	}
	plan, err := c.app.Planner(host).Self(ctx, *outcome.Launch.Options)
	if err != nil {
		return err
	}
	if !outcome.Launch.Quiet {
		c.warn(plan.Warnings)
	}
	return c.become(ctx, host.Origin(), *outcome.Launch, &plan.Ranks[0])
}

// commandHost implements [core.CommandHost].
type commandHost struct {
	core.Host
	*launch.Spawner
	app *app.App
}

func (h commandHost) Place(ctx context.Context, opts core.LaunchOptions) (core.Plan, error) {
	return h.app.Planner(h.Host).Self(ctx, opts)
}

func (h commandHost) Readings(ctx context.Context) (core.Readings, error) {
	return h.app.Router.Read(ctx, h.Host)
}
