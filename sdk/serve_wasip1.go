package sdk

import (
	"context"
	"fmt"
	"os"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/core/wire"
)

// Serve answers one request on stdin and stdout; gpuagent starts a fresh
// instance for each. What the plugin itself prints goes to the log.
func Serve(p core.Plugin) {
	conn := wire.Lines(os.Stdin, os.Stdout, wire.MaxToPlugin)
	os.Stdout = os.Stderr
	if err := (wire.Server{Plugin: p}).Serve(context.Background(), conn); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
