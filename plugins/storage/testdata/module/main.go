// Command module serves the storage plugin by itself, so that tests can run it as WASM.
package main

import (
	"github.com/gpuagent/gpuagent/plugins/storage"
	"github.com/gpuagent/gpuagent/sdk"
)

func main() { sdk.Serve(storage.Plugin{}) }
