//go:build !linux

package system

import "errors"

// openDirect has no way to the file in a WASM module.
func openDirect(string) *File { return &File{OpenErr: errors.ErrUnsupported} }
