package gpurun

import (
	"slices"
	"strings"
	"testing"

	"github.com/gpuagent/gpuagent/core"
)

func FuzzArguments(f *testing.F) {
	f.Add("-vv -md 2 -nr -- app -h", "1")
	f.Add("-md", "mutex")
	f.Fuzz(func(t *testing.T, line, value string) {
		args := strings.Fields(line)
		o, err := parse(args, core.Env{"GPURUN_DEVICE_BIAS": value, "GPURUN_VERBOSE": value})
		if err == nil && (o.devices < 0 || !slices.Equal(o.program, args[len(args)-len(o.program):])) {
			t.Errorf("%q gives %+v", args, o)
		}
	})
}
