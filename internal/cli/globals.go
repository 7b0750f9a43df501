package cli

import (
	"strings"

	"github.com/spf13/pflag"

	"github.com/gpuagent/gpuagent/core"
)

// globals are the flags of every command.
type globals struct{ node, config, logLevel string }

func (g *globals) register(flags *pflag.FlagSet) {
	flags.StringVar(&g.node, "node", g.node, "use another machine's `data`: a folder, a .tar.gz, hwloc XML or example:NAME ($GPUAGENT_NODE)")
	flags.StringVar(&g.config, "config", g.config, "read this config `file` in place of the usual ones ($GPUAGENT_CONFIG)")
	flags.StringVar(&g.logLevel, "log-level", "", "log from this `level` up: trace, debug, info, warn, error or off")
}

// takeLeading consumes the global flags at the start of args.
func (g *globals) takeLeading(args []string) (rest []string, err error) {
	targets := map[string]*string{"--node": &g.node, "--config": &g.config, "--log-level": &g.logLevel}
	for len(args) > 0 {
		name, value, joined := strings.Cut(args[0], "=")
		switch {
		case targets[name] == nil:
			return args, nil
		case joined:
			*targets[name], args = value, args[1:]
		case len(args) > 1:
			*targets[name], args = args[1], args[2:]
		default:
			return nil, core.Usagef("%s needs a value", name)
		}
	}
	return nil, nil
}

// takeAll consumes the global flags wherever they stand before "--".
func (g *globals) takeAll(args []string) (rest []string, err error) {
	for {
		if args, err = g.takeLeading(args); err != nil || len(args) == 0 || args[0] == "--" {
			return append(rest, args...), err
		}
		rest, args = append(rest, args[0]), args[1:]
	}
}
