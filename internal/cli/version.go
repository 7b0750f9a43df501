package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpuagent/gpuagent/core"
)

// commit is set by the linker when tools/dist builds the packages.
var commit string

// version names the release and the commit.
func version() string {
	return fmt.Sprintf("%s (commit %s)", core.Version, cmp.Or(commit, recordedCommit(), "unknown"))
}

// recordedCommit returns what the go command knew: the commit of a clone, or what `go install` fetched.
func recordedCommit() string {
	info, ok := debug.ReadBuildInfo()
	if !ok || info.Main.Version == "(devel)" {
		return ""
	}
	// A version is a tag, or else ends in "-" and the commit.
	name, modified := strings.CutSuffix(info.Main.Version, "+dirty")
	if i := strings.LastIndexByte(name, '-'); i >= 0 && len(name[i+1:]) == 12 {
		name = name[i+1:]
	}
	for _, setting := range info.Settings {
		if setting.Key == "vcs.revision" {
			name = fmt.Sprintf("%.12s", setting.Value)
		}
	}
	if modified {
		name += "+modified"
	}
	return name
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
