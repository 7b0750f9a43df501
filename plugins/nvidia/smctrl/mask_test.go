package smctrl

import (
	"errors"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/proptest"
)

func someTPCs() *rapid.Generator[core.IDSet] {
	return rapid.Custom(func(t *rapid.T) (tpcs core.IDSet) {
		for range rapid.IntRange(1, 6).Draw(t, "runs") {
			first := rapid.IntRange(0, MaxTPCs-1).Draw(t, "first")
			tpcs = tpcs.Union(core.IDRange(first, rapid.IntRange(first, min(first+20, MaxTPCs-1)).Draw(t, "last")))
		}
		return tpcs
	})
}

func TestListsAndMasksRoundTrip(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		want := someTPCs().Draw(t, "tpcs")
		list, listErr := ParseList(want.String(), MaxTPCs)
		hex, hexErr := ParseHex(Hex(want))
		bare, bareErr := ParseHex(strings.ToUpper(Hex(want)[2:]))
		enable, enableErr := ParseVariable(Variable(want))
		disable, disableErr := ParseVariable(Hex(First(MaxTPCs).Minus(want)))
		for _, got := range []core.IDSet{list, hex, bare, enable, disable} {
			if err := errors.Join(listErr, hexErr, bareErr, enableErr, disableErr); err != nil || !got.Equal(want) {
				t.Fatalf("got %s, %v", got, err)
			}
		}
	})
}

func TestHexHasTheOriginalsWidth(t *testing.T) {
	for want, tpcs := range map[string]core.IDSet{
		"0x0000000000000000": {}, "0x00000000000003ff": First(10), "0x10000000000000001": core.IDs(0, 64),
		"0x" + strings.Repeat("f", 32): First(128),
	} {
		if got := Hex(tpcs); got != want {
			t.Errorf("%s: got %s", tpcs, got)
		}
	}
}

func TestBadListsNameTheirFault(t *testing.T) {
	for text, want := range map[string]error{
		"54": IDError("54"), "3-54": IDError("54"), "1,": IDError(""), "+1": IDError("+1"), "2:2": IDError("2:2"),
		"4294967297": IDError("4294967297"), "5-2": RangeError("5-2"), "-3": RangeError("-3"), "1-2-3": RangeError("1-2-3"),
		"0-9:0": RangeError("0-9:0"), "0-9:": RangeError("0-9:"),
	} {
		if _, err := ParseList(text, 54); !errors.Is(err, want) {
			t.Errorf("%q: got %v, want %v", text, err, want)
		}
	}
}

func FuzzSpec(f *testing.F) {
	for _, seed := range []string{"0,4-6,8-14:2", "0x1" + strings.Repeat("0", 32), "0X00ff", "1-", "~é"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if tpcs, err := ParseList(text, 54); err == nil && (tpcs.IsZero() || tpcs.Max() >= 54) {
			t.Fatalf("list gives %s", tpcs)
		}
		if tpcs, err := ParseVariable(text); err == nil {
			if again, _ := ParseVariable(Variable(tpcs)); !again.Equal(tpcs) {
				t.Fatalf("variable gives %s, which reads back as %s", tpcs, again)
			}
		}
		digits := func(hex string) string { return strings.TrimLeft(strings.TrimPrefix(strings.ToLower(hex), "0x"), "0") }
		if tpcs, err := ParseHex(text); err == nil && (digits(Hex(tpcs)) != digits(text) || tpcs.Max() >= MaxTPCs) {
			t.Fatalf("mask gives %s", tpcs)
		}
	})
}
