//go:build linux

package nvtaskset

import (
	"slices"
	"strings"
	"testing"
)

func FuzzArguments(f *testing.F) {
	for _, seed := range []string{"-pt 0-9 42", "--gp=1 --tpcs 54 0xf app --help", "-g -- 1,2-", "-t 5-1:2"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		args := strings.Fields(line)
		o, err := parse(args)
		if err != nil {
			return
		}
		for _, operand := range o.operands {
			if !slices.Contains(args, operand) {
				t.Errorf("%q gives the operand %q", args, operand)
			}
			if tpcs, err := parseList(operand, 54, tpcList); err == nil && tpcs.Max() >= 54 {
				t.Errorf("%q gives TPCs %s", operand, tpcs)
			}
			if pid, err := parsePID(operand); err == nil && pid < 0 {
				t.Errorf("%q gives PID %d", operand, pid)
			}
		}
	})
}
