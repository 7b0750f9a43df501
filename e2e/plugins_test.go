//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/gpuagent/gpuagent/internal/apptest"
	"github.com/gpuagent/gpuagent/sdk/nodebuild"
	"github.com/gpuagent/gpuagent/sdk/plugintest"
)

func TestTheExampleCheckInC(t *testing.T) {
	dir := t.TempDir()
	source := filepath.Join(plugintest.ModuleRoot(t), "sdk/examples/hugepages-c/hugepages.c")
	builds.Run(t, plugintest.Program(t, "clang")+" --target=wasm32-wasi -O2 -Wall -Werror -o", dir+"/hugepages.wasm", source).OK()
	builds.Run(t, "gpuagent plugin test", dir+"/hugepages.wasm").OK()

	tree, _ := nodebuild.Example("h100")
	tree.Write("/sys/kernel/mm/transparent_hugepage/enabled", "always madvise [never]\n")
	check := "GPUAGENT_PLUGIN_DIRS=" + dir + " gpuagent check hugepages --node"
	builds.Run(t, check, "example:h100").OK().Prints("huge pages are on")
	builds.Run(t, check, apptest.Saved(t, tree)).Exits(1).Prints("huge pages are off", "fix: echo madvise")
}

func TestTheDropsConform(t *testing.T) {
	builds.Run(t, "gpuagent plugin test", builds.Build(t, "gpuagent-amdsmi", "./plugins/amd/cmd/gpuagent-amdsmi")).OK()
	builds.Run(t, "gpuagent plugin test", builds.Build(t, "gpuagent-nvml", "./plugins/nvidia/cmd/gpuagent-nvml", "CGO_ENABLED=1")).OK()
}

func BenchmarkCheckWithACachedModule(b *testing.B) {
	module := builds.Build(b, "site-bios.wasm", "./sdk/examples/site-bios", apptest.WASM)
	check, with := []string{builds.Binary(b), "check", "--node", "example:mi300a"}, "GPUAGENT_PLUGIN_DIRS="+filepath.Dir(module)
	builds.Run(b, with, check...).OK().Prints("site-bios.version")
	race(b, contender{"without", check, builds.Env(b)}, contender{"with", check, builds.Env(b, with)})
}

func BenchmarkRunWithTenPluginsInstalled(b *testing.B) {
	dir := b.TempDir()
	module := builds.Build(b, "site-bios.wasm", "./sdk/examples/site-bios", apptest.WASM)
	process := builds.Build(b, "gpuagent-intel", "./sdk/examples/gpuagent-intel")
	for i := range 5 {
		must(b, os.Symlink(module, fmt.Sprintf("%s/module%d.wasm", dir, i)))
		must(b, os.Symlink(process, fmt.Sprintf("%s/gpuagent-process%d", dir, i)))
	}
	run := []string{builds.Binary(b), "run", "/bin/true"}
	race(b, contender{"none", run, builds.Env(b, "GPUAGENT_PLUGIN_DIRS="+b.TempDir())}, contender{"ten", run, builds.Env(b, "GPUAGENT_PLUGIN_DIRS="+dir)})
}
