package gpucheck

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gpuagent/gpuagent/core"
)

const fixCooling = "check the fans, the airflow or the coolant"

// TemperatureParameters describes what [Temperature] expects.
func TemperatureParameters() []core.Parameter {
	return []core.Parameter{
		{Name: "margin_celsius", Summary: "how near its limit a sensor may come before a warning (5)"},
		{Name: "limit_celsius", Summary: "limits by sensor (edge, junction, memory), in place of the GPU's own"},
	}
}

// Temperature judges each sensor against the limit at which the GPU slows itself.
func Temperature(req core.CheckRequest, readings []core.Reading) (core.CheckResult, error) {
	expect := struct {
		Margin float64            `json:"margin_celsius"`
		Limits map[string]float64 `json:"limit_celsius"`
	}{Margin: 5}
	if err := req.Expect.Decode(&expect); err != nil {
		return core.CheckResult{}, err
	}
	for sensor := range expect.Limits {
		if sensor != core.SensorEdge && sensor != core.SensorJunction && sensor != core.SensorMemory {
			return core.CheckResult{}, fmt.Errorf("%w: limit_celsius: %q is no sensor: choose edge, junction or memory",
				core.ErrSettings, sensor)
		}
	}
	return core.CheckResult{Findings: Each(readings, func(r core.Reading) core.Finding {
		limits := map[string]float64{}
		maps.Copy(limits, r.TemperatureLimitCelsius)
		maps.Copy(limits, expect.Limits)
		return judgeTemperature(r, limits, expect.Margin)
	})}, nil
}

// coolCelsius is below the limit of every GPU, and so safe where the limit is not known.
const coolCelsius = 80

func judgeTemperature(r core.Reading, limits map[string]float64, margin float64) core.Finding {
	if len(r.TemperatureCelsius) == 0 {
		return Absent(r, "temperature_celsius", "temperatures")
	}
	var all []string
	worst := Finding(core.Pass, "")
	for _, sensor := range slices.Sorted(maps.Keys(r.TemperatureCelsius)) {
		degrees := r.TemperatureCelsius[sensor]
		text := fmt.Sprintf("%s %.0f °C", sensor, degrees)
		all = append(all, text)
		var f core.Finding
		switch limit, known := limits[sensor]; {
		case !known && degrees > coolCelsius:
			f = Fault(core.Unknown, "", "set limit_celsius for this check", "%s, and the GPU gives no limit", text)
		case known && degrees >= limit:
			f = Fault(core.Fail, core.ActionInspect, fixCooling, "%s has reached its limit of %.0f °C", text, limit)
		case known && degrees > limit-margin:
			f = Fault(core.Warn, core.ActionInspect, fixCooling, "%s is near its limit of %.0f °C", text, limit)
		}
		if f.Status.Severity() > worst.Status.Severity() {
			worst = f
		}
	}
	if worst.Status == core.Pass {
		worst.Message = strings.Join(all, ", ")
	}
	return worst
}

// ThrottleParameters describes what [Throttle] expects.
func ThrottleParameters() []core.Parameter {
	return []core.Parameter{{Name: "max_percent", Summary: "share of the time throttled by heat or hardware, above which to warn (5)"}}
}

// Throttle judges why clocks are held down. Running at the power limit is normal.
func Throttle(req core.CheckRequest, readings []core.Reading) (core.CheckResult, error) {
	expect := struct {
		MaxPercent float64 `json:"max_percent"`
	}{MaxPercent: 5}
	if err := req.Expect.Decode(&expect); err != nil {
		return core.CheckResult{}, err
	}
	const fixSignal = "check the power supplies, their cables and the cooling"
	return core.CheckResult{Findings: Each(readings, func(r core.Reading) core.Finding {
		switch now, share := r.Throttled, r.ThrottledPercent; {
		case len(now) == 0 && len(share) == 0:
			return Absent(r, "throttled", "throttling")
		case now[core.ThrottleHardware] && now[core.ThrottleThermal]:
			return Fault(core.Fail, core.ActionInspect, fixCooling, "the hardware has cut the clocks because of heat")
		case now[core.ThrottleHardware]:
			return Fault(core.Fail, core.ActionInspect, fixSignal, "a power brake or another hardware signal has cut the clocks")
		case now[core.ThrottleThermal]:
			return Fault(core.Warn, core.ActionInspect, fixCooling, "heat is holding the clocks down")
		case share[core.ThrottleHardware] > expect.MaxPercent:
			return Fault(core.Warn, core.ActionInspect, fixSignal,
				"a hardware signal held the clocks down %.0f%% of the time", share[core.ThrottleHardware])
		case share[core.ThrottleThermal] > expect.MaxPercent:
			return Fault(core.Warn, core.ActionInspect, fixCooling,
				"heat held the clocks down %.0f%% of the time", share[core.ThrottleThermal])
		case now[core.ThrottlePower]:
			return Finding(core.Pass, "running at the power limit, as is normal under load")
		}
		return Finding(core.Pass, "not slowed by heat or hardware")
	})}, nil
}
