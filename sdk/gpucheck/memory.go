package gpucheck

import (
	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/render"
)

const fixReset = "drain the GPU and reset it"

// ECCParameters describes what [ECC] expects.
func ECCParameters() []core.Parameter {
	return []core.Parameter{
		{Name: "max_correctable", Summary: "corrected errors since the driver loaded, above which to warn (1000)"},
		{Name: "max_correctable_growth", Summary: "new corrected errors within an hour, above which to warn (100)"},
		{Name: "allow_disabled", Summary: "accept ECC that is switched off (false)"},
	}
}

// ECC judges error counts. cure is what clears an uncorrectable error from them.
func ECC(req core.CheckRequest, readings []core.Reading, cure core.Action) (core.CheckResult, error) {
	expect := struct {
		MaxCorrectable uint64 `json:"max_correctable"`
		MaxGrowth      uint64 `json:"max_correctable_growth"`
		AllowDisabled  bool   `json:"allow_disabled"`
	}{MaxCorrectable: 1000, MaxGrowth: 100}
	if err := req.Expect.Decode(&expect); err != nil {
		return core.CheckResult{}, err
	}
	const fixWatch = "run the vendor's memory diagnostics when the GPU is free"
	counters := NewCounters(req)
	return counters.Result(Each(readings, func(r core.Reading) core.Finding {
		if r.ECC == nil {
			return Absent(r, "ecc", "ECC errors")
		}
		corrected := orZero(r.ECC.Correctable)
		var growth uint64
		if r.ECC.Correctable != nil {
			growth = counters.Growth(r.PCI, corrected)
		}
		switch ecc := r.ECC; {
		case ecc.Exhausted:
			return Fault(core.Fail, core.ActionInspect, "have the GPU replaced", "ECC errors are past the vendor's limit")
		case orZero(ecc.Uncorrectable) > 0:
			fix := fixReset
			if cure == core.ActionReboot {
				fix = "drain the node and reboot it"
			}
			return Fault(core.Fail, cure, fix+"; replace the GPU if errors return",
				"%s since the driver loaded", count(*ecc.Uncorrectable, "uncorrectable ECC error"))
		case orZero(ecc.Deferred) > 0:
			return Fault(core.Warn, core.ActionInspect, fixWatch,
				"%s: bad data that nothing has used yet", count(*ecc.Deferred, "deferred ECC error"))
		case ecc.Disabled && expect.AllowDisabled:
			return Finding(core.Skip, "ECC is switched off")
		case ecc.Disabled:
			return Fault(core.Warn, core.ActionReconfigure, "switch ECC on, or set allow_disabled for this check",
				"ECC is switched off, so memory errors go unseen")
		case growth > expect.MaxGrowth:
			return Fault(core.Warn, core.ActionInspect, fixWatch, "%s within an hour", count(growth, "new corrected ECC error"))
		case corrected > expect.MaxCorrectable:
			return Fault(core.Warn, core.ActionInspect, fixWatch, "%s since the driver loaded", count(corrected, "corrected ECC error"))
		case ecc.Uncorrectable == nil || ecc.Correctable == nil:
			return Finding(core.Unknown, "could not read all ECC counts")
		}
		return Finding(core.Pass, "no uncorrectable ECC error, %d corrected", corrected)
	}))
}

// RetiredParameters describes what [Retired] expects.
func RetiredParameters() []core.Parameter {
	return []core.Parameter{{Name: "max_retired", Summary: "retired pages or remapped rows, above which to warn (60)"}}
}

// Retired judges bad pages and remapped rows.
func Retired(req core.CheckRequest, readings []core.Reading) (core.CheckResult, error) {
	expect := struct {
		Max int `json:"max_retired"`
	}{Max: 60}
	if err := req.Expect.Decode(&expect); err != nil {
		return core.CheckResult{}, err
	}
	return core.CheckResult{Findings: Each(readings, func(r core.Reading) core.Finding {
		switch m := r.Retired; {
		case m == nil:
			return Absent(r, "retired_memory", "retired memory")
		case m.Failed:
			return Fault(core.Fail, core.ActionInspect, "take the GPU out of service and have it replaced",
				"a bad memory %s could not be retired", m.Unit)
		case m.Pending:
			return Fault(core.Warn, core.ActionResetGPU, fixReset, "a bad memory %s stays in use until the GPU is reset", m.Unit)
		case m.Count > expect.Max:
			return Fault(core.Warn, core.ActionInspect, "plan to replace the GPU",
				"%s retired, more than %d", render.Count(m.Count, "memory "+m.Unit), expect.Max)
		default:
			return Finding(core.Pass, "%s retired, none pending", render.Count(m.Count, "memory "+m.Unit))
		}
	})}, nil
}

func orZero(n *uint64) uint64 {
	if n == nil {
		return 0
	}
	return *n
}

func count(n uint64, noun string) string { return render.Count(int(min(n, 1<<31-1)), noun) }
