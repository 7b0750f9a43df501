package main

import (
	"testing"

	"github.com/gpuagent/gpuagent/internal/apptest"
)

func TestANewUsersSlipsAreAnswered(t *testing.T) {
	run(t, "gpuagent help storage").OK().Prints("--pairs")
	run(t, "gpuagent help profile record").OK().Prints("--counter-file")
	run(t, "gpuagent help plan").OK().Prints("--gpus-per-rank")
	run(t, "gpuagent plan 4").Fails(2, `unexpected argument "4"`, "gpuagent plan --help")
	run(t, "gpuagent topo --node mi250x").Fails(1, "did you mean example:mi250x?")
	run(t, "gpuagent topo --node", apptest.File(t, t.TempDir(), "node.xml", "")).Fails(1, "the file is empty")
	run(t, apptest.Configured(t, "```yaml\nlog: {level: info}\n```\n")+"gpuagent topo").Fails(1, "remove Markdown's")
	run(t, "gpuagent --version").OK().Prints("(commit ")
}

func TestCompletion(t *testing.T) {
	run(t, "gpuagent __complete check node.").OK().Prints("node.pcie-link\t")
	run(t, "gpuagent __complete topo --node example:h").OK().Prints("example:h100\n").Lacks("mi250x")
}
