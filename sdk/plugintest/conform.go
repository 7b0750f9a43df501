package plugintest

import (
	"testing"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/conformance"
)

// Conform runs the conformance suite on p, as `gpuagent plugin test` does on its file.
func Conform(t *testing.T, p core.Plugin) {
	t.Helper()
	var vendors []core.Vendor
	if v, ok := p.(core.Vendor); ok {
		vendors = append(vendors, v)
	}
	host := func(m core.Machine) core.CommandHost { return NewHost(t, m, vendors...) }
	for _, r := range conformance.Run(t.Context(), conformance.Subject{Manifest: core.ManifestOf(p), Plugin: p, Host: host}) {
		if r.Err != nil {
			t.Errorf("%s: %v", r.Name, r.Err)
		}
	}
}
