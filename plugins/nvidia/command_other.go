//go:build !linux

package nvidia

import "github.com/gpuagent/gpuagent/core"

// commands is empty in a WASM module, which may have none.
func commands() []core.CommandInfo { return nil }
