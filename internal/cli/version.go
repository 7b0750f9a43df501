package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/gpuagent/gpuagent/core"
)

// version names the commit too, if the build recorded one.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				return fmt.Sprintf("%s (commit %.12s)", core.Version, setting.Value)
			}
		}
	}
	return core.Version
}

func (c *cli) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print the version", Args: arguments(cobra.NoArgs),
		RunE: func(*cobra.Command, []string) error {
			_, err := fmt.Fprintf(c.stdout, "gpuagent %s, plugin protocol %d, %s\n", version(), core.Protocol, runtime.Version())
			return err
		},
	}
}
