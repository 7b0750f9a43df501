package nvidia

import (
	"context"
	"fmt"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/plugins/nvidia/nvtaskset"
)

func commands() []core.CommandInfo {
	return []core.CommandInfo{{
		Name: "nvtaskset", Summary: "Drop-in for nvtaskset: show or set a CUDA process's TPCs", LinkNames: []string{"nvtaskset"},
	}}
}

// Run implements [core.Command].
func (Plugin) Run(ctx context.Context, host core.CommandHost, inv core.Invocation) (core.Outcome, error) {
	if inv.Name != "nvtaskset" {
		return core.Outcome{}, fmt.Errorf("no command %q", inv.Name)
	}
	return nvtaskset.Run(ctx, host, inv, nvtaskset.Vendor{Name: Name, Pool: poolOf}), nil
}
