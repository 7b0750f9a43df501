// Site-bios is a site check, meant to be a WASM module:
//
//	GOOS=wasip1 GOARCH=wasm go build -o site-bios.wasm ./sdk/examples/site-bios
//
// The config gives the versions that the site has approved:
//
//	checks:
//	  site-bios.version: {expect: {approved: ["2.4.1"]}}
package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk"
	"github.com/gpuagent/gpuagent/sdk/sysfs"
)

const (
	check = "site-bios.version"
	dmi   = "/sys/class/dmi/id"
)

func main() { sdk.Serve(plugin{}) }

type plugin struct{}

func (plugin) Describe() core.Manifest {
	return core.Manifest{
		Name: "site-bios", Version: "1.0.0", Needs: core.Needs{Paths: []string{dmi}},
		Checks: []core.CheckInfo{{
			Name: check, Summary: "The BIOS is of an approved version",
			Expects: []core.Parameter{{Name: "approved", Summary: "the approved versions"}},
		}},
	}
}

func (plugin) Check(ctx context.Context, host core.Host, req core.CheckRequest) (core.CheckResult, error) {
	if req.Check != check {
		return core.CheckResult{}, fmt.Errorf("no check %q", req.Check)
	}
	var expect struct {
		Approved []string `json:"approved"`
	}
	if err := req.Expect.Decode(&expect); err != nil {
		return core.CheckResult{}, err
	}
	version, err := sysfs.At(ctx, host, dmi).Text("bios_version")
	if err != nil {
		return core.CheckResult{}, err
	}
	f := core.Finding{Status: core.Pass, Message: "BIOS " + version}
	if len(expect.Approved) == 0 {
		f.Status, f.Message = core.Skip, f.Message+"; the config approves no version"
	} else if !slices.Contains(expect.Approved, version) {
		f.Status, f.Message = core.Fail, f.Message+" is not approved"
		f.Fix, f.Action = "flash "+strings.Join(expect.Approved, " or "), core.ActionReconfigure
	}
	return core.CheckResult{Findings: []core.Finding{f}}, nil
}
