package nvidia

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/plugins/nvidia/tpc"
	"github.com/gpuagent/gpuagent/plugins/nvidia/xid"
	"github.com/gpuagent/gpuagent/sdk/gpucheck"
	"github.com/gpuagent/gpuagent/sdk/visible"
)

func checks() []core.CheckInfo {
	const kmsg = "reading /dev/kmsg"
	fromNVML := func(name, summary string, expects []core.Parameter) core.CheckInfo {
		return core.CheckInfo{Name: name, Summary: summary, Readings: true, Expects: expects}
	}
	return []core.CheckInfo{
		{
			Name: "nvidia.xid", Summary: "Xids, GPUs fallen off the bus, and failed initialisation",
			KernelLog: true, Readings: true, Privilege: kmsg, Expects: logParameters(),
		},
		{Name: "nvidia.sxid", Summary: "NVSwitch errors", KernelLog: true, Privilege: kmsg, Expects: logParameters()},
		fromNVML("nvidia.recovery", "resets and reboots that the driver asks for", nil),
		fromNVML("nvidia.ecc", "uncorrectable and corrected memory errors", gpucheck.ECCParameters()),
		fromNVML("nvidia.retired-memory", "row remapping and page retirement", gpucheck.RetiredParameters()),
		fromNVML("nvidia.nvlink", "links between GPUs", nvlinkParameters()),
		fromNVML("nvidia.temperature", "temperatures against the GPU's limits", gpucheck.TemperatureParameters()),
		fromNVML("nvidia.throttling", "thermal and power slowdown", gpucheck.ThrottleParameters()),
		fromNVML("nvidia.persistence", "persistence mode", []core.Parameter{{Name: "enabled", Summary: "the mode wanted (true)"}}),
		fromNVML("nvidia.processes", "processes left on a GPU", gpucheck.ProcessParameters()),
	}
}

// Check implements [core.Checker].
func (Plugin) Check(ctx context.Context, host core.Host, req core.CheckRequest) (core.CheckResult, error) {
	if req.Check == "nvidia.xid" || req.Check == "nvidia.sxid" {
		return checkLog(ctx, host, req)
	}
	// No check uses the plugin's settings, but `config validate` tests them this way.
	if _, err := tpc.ParseSettings(req.Settings); err != nil {
		return core.CheckResult{}, err
	}
	node, err := host.Node(ctx)
	if err != nil {
		return core.CheckResult{}, err
	}
	gpus := visible.Of(node, Name)
	readings, why := readingsOf(gpus, req.Readings, host.Origin())
	var result core.CheckResult
	switch req.Check {
	case "nvidia.recovery":
		result.Findings, err = gpucheck.Each(readings, judgeRecovery), req.Expect.Decode(&struct{}{})
	case "nvidia.ecc":
		result, err = gpucheck.ECC(req, readings, core.ActionResetGPU)
	case "nvidia.retired-memory":
		result, err = gpucheck.Retired(req, readings)
	case "nvidia.nvlink":
		result, err = checkNVLink(req, gpus, readings)
	case "nvidia.temperature":
		result, err = gpucheck.Temperature(req, readings)
	case "nvidia.throttling":
		result, err = gpucheck.Throttle(req, readings)
	case "nvidia.persistence":
		result, err = checkPersistence(req, readings)
	case "nvidia.processes":
		result, err = gpucheck.Processes(ctx, host, req, readings,
			"nvidia-cuda-mps-server", "nvidia-persistenced", "nv-hostengine", "nv-fabricmanager")
	default:
		err = fmt.Errorf("no check %q", req.Check)
	}
	switch {
	case err != nil:
		return core.CheckResult{}, err
	case len(gpus) == 0:
		return gpucheck.NoGPU(node, Name, "NVIDIA"), nil
	case why.Message != "":
		result.Findings = []core.Finding{why}
	}
	return result, nil
}

// readingsOf returns a reading for each GPU. If no plugin read any, it also returns
// one finding that says so for all.
func readingsOf(gpus []core.GPU, all core.Readings, origin core.Origin) (readings []core.Reading, why core.Finding) {
	why = core.Finding{Status: core.Unknown, Message: "only NVML knows this", Fix: "install the gpuagent-nvml drop"}
	if i := slices.IndexFunc(all.Warnings, func(w string) bool { return strings.Contains(strings.ToLower(w), "nvml") }); i >= 0 {
		why.Message, why.Fix = all.Warnings[i], ""
	} else if !origin.Complete() {
		why.Message, why.Fix = "this node's data holds no readings from NVML", ""
	}
	for _, gpu := range gpus {
		reading := core.Reading{PCI: gpu.PCI, Unread: "NVML gave no reading of this GPU"}
		if i := slices.IndexFunc(all.GPUs, func(r core.Reading) bool { return r.PCI == gpu.PCI }); i >= 0 {
			reading, why = all.GPUs[i], core.Finding{}
		}
		readings = append(readings, reading)
	}
	return readings, why
}

func judgeRecovery(r core.Reading) core.Finding {
	switch r.Recovery {
	case core.ActionNone:
		return gpucheck.Finding(core.Pass, "the driver asks for no recovery")
	case "":
		return gpucheck.Absent(r, "recovery", "a recovery action")
	}
	fix := xid.Response(r.Recovery).Finding()
	if fix.Status != core.Fail {
		fix.Fix = ""
	}
	return gpucheck.Fault(core.Fail, r.Recovery, cmp.Or(fix.Fix, "do so, or reboot"), "the driver asks for: %s", r.Recovery)
}

func checkPersistence(req core.CheckRequest, readings []core.Reading) (core.CheckResult, error) {
	expect := struct {
		Enabled bool `json:"enabled"`
	}{Enabled: true}
	err := req.Expect.Decode(&expect)
	return core.CheckResult{Findings: gpucheck.Each(readings, func(r core.Reading) core.Finding {
		switch {
		case r.Persistent == nil:
			return gpucheck.Absent(r, "persistent", "its persistence mode")
		case *r.Persistent && expect.Enabled:
			return gpucheck.Finding(core.Pass, "persistence mode is on")
		case *r.Persistent:
			return gpucheck.Fault(core.Warn, core.ActionReconfigure, "stop nvidia-persistenced", "persistence mode is on")
		case expect.Enabled:
			return gpucheck.Fault(core.Warn, core.ActionReconfigure, "systemctl enable --now nvidia-persistenced",
				"persistence mode is off: jobs start seconds later, and error counts are lost between them")
		}
		return gpucheck.Finding(core.Pass, "persistence mode is off")
	})}, err
}
