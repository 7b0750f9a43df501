// Package sdk turns a [core.Plugin] into a program that gpuagent can load:
//
//	func main() { sdk.Serve(myPlugin{}) }
//
// A plain `go build` makes a process plugin, and GOOS=wasip1 GOARCH=wasm a
// sandboxed module. docs/plugins.md is the guide.
package sdk
