package release

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuagent/gpuagent/sdk/proptest"
)

func TestNumbersCompareInOrder(t *testing.T) {
	number := rapid.SliceOfN(rapid.IntRange(0, 30), 3, 3)
	proptest.Check(t, func(t *rapid.T) {
		a, b := number.Draw(t, "a"), number.Draw(t, "b")
		parsed := Parse("x86_64 v" + Number(a).String() + "-rc1")
		if parsed.AtLeast(b...) != (slices.Compare(a, b) >= 0) || parsed.Below(b...) == parsed.AtLeast(b...) {
			t.Fatalf("%v against %v", parsed, b)
		}
	})
}

func FuzzVerdicts(f *testing.F) {
	for _, seed := range []string{"version=2.12.3_ddn28", "  4.1.0\n* 3.8.0-rc1", "OFED-internal-26.01-1.0.0:", "1..2", "2.12.3: ddn"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, output string) {
		for _, r := range []Release{OFED(output), Lustre(output), Weka(output)} {
			if (r.Number == nil) != (r.Verdict == Unknown) {
				t.Errorf("%+v", r)
			}
		}
	})
}
