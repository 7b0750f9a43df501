package main

import (
	"fmt"
	"os"
	"testing"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/internal/apptest"
	"github.com/gpuagent/gpuagent/sdk/plugintest"
)

var builds apptest.Builds

func TestMain(m *testing.M) { os.Exit(builds.Main(m)) }

// run runs gpuagent as a separate program, which the race detector does not see into.
func run(t testing.TB, line string, more ...string) apptest.Result {
	t.Helper()
	skipIfShort(t)
	return builds.Run(t, line, more...)
}

func skipIfShort(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("builds and runs gpuagent")
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func topologyData(t testing.TB, path string) string {
	return plugintest.Shared(t, "data/topology", path)
}

func topo(t *testing.T, node string) core.Node {
	t.Helper()
	return apptest.JSON[core.Node](run(t, "gpuagent topo --json --node", node).OK())
}

// mpi returns the variables of one Open MPI rank.
func mpi(rank, size int) string {
	return fmt.Sprintf("OMPI_COMM_WORLD_LOCAL_RANK=%d OMPI_COMM_WORLD_LOCAL_SIZE=%d ", rank, size)
}
