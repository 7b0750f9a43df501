package nvidia

import (
	"context"
	"fmt"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/visible"
)

// Confine implements [core.Launcher]. Ranks on one GPU take turns by the driver's time slicing.
func (Plugin) Confine(ctx context.Context, host core.Host, req core.ConfineRequest) (core.Confinement, error) {
	var c core.Confinement
	node, err := host.Node(ctx)
	if err != nil {
		return c, err
	}
	gpus := visible.Of(node, Name)
	if !visible.Concerns(req, Name, gpus) {
		return c, nil
	}
	if req.Select {
		list, indexed := visible.List(gpus, req.Visible, req.ByIndex)
		c.Put(cudaVisible, list)
		if indexed {
			c.Put(deviceOrder, pciOrder)
		}
	}
	if req.Vendor != "" && req.Share != "" && req.Share != core.ShareNone {
		return c, fmt.Errorf("NVIDIA GPUs cannot be shared by %q", req.Share)
	}
	return c, nil
}
