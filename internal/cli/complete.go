package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpuagent/gpuagent/sdk/nodebuild"
)

// completeNode offers the examples once their prefix is begun, and otherwise files.
func completeNode(_ *cobra.Command, _ []string, typed string) (names []string, _ cobra.ShellCompDirective) {
	for _, name := range nodebuild.ExampleNames() {
		if name = nodebuild.ExamplePrefix + name; typed != "" && strings.HasPrefix(name, typed) {
			names = append(names, name)
		}
	}
	return names, cobra.ShellCompDirectiveDefault
}

// completeCheck offers the built-in checks. Pressing Tab must not start a plugin.
func (c *cli) completeCheck(*cobra.Command, []string, string) (names []string, _ cobra.ShellCompDirective) {
	for _, p := range c.builtins {
		for _, check := range p.Describe().Checks {
			names = append(names, cobra.CompletionWithDesc(check.Name, check.Summary))
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
