package launch

import (
	"context"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/service"
)

// Prepare makes sure that a step's service is up. Call it before [Bind], or
// the service would inherit one rank's cores.
func Prepare(ctx context.Context, step core.Step, environ []string) error {
	return service.Ensure(ctx, step, environ)
}
