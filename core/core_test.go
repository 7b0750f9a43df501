package core_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/idset"
	"github.com/gpuagent/gpuagent/sdk/proptest"
)

func TestIDSetAgreesWithASlice(t *testing.T) {
	ids := rapid.SliceOf(rapid.IntRange(0, 300))
	proptest.Check(t, func(t *rapid.T) {
		a, b := ids.Draw(t, "a"), ids.Draw(t, "b")
		x, y := core.IDs(a...), core.IDs(b...)
		for id := range 310 {
			inA, inB := slices.Contains(a, id), slices.Contains(b, id)
			if x.Union(y).Has(id) != (inA || inB) || x.Intersect(y).Has(id) != (inA && inB) || x.Minus(y).Has(id) != (inA && !inB) {
				t.Fatalf("%d is misplaced in the algebra of %s and %s", id, x, y)
			}
		}
		if x.Overlaps(y) == x.Intersect(y).IsZero() || x.Contains(y) != y.Minus(x).IsZero() {
			t.Fatalf("Overlaps or Contains is wrong for %s and %s", x, y)
		}
		slices.Sort(a)
		if a = slices.Compact(a); !slices.Equal(x.Slice(), a) || x.Len() != len(a) || len(a) > 0 && (x.Min() != a[0] || x.Max() != a[len(a)-1]) {
			t.Fatalf("%s is not %v", x, a)
		}
		fromList, listErr := core.ParseIDs(x.String())
		fromHex, hexErr := idset.ParseHex(idset.Hex(x))
		if !fromList.Equal(x) || !fromHex.Equal(x) {
			t.Fatalf("%s came back as %s (%v) and %s (%v)", x, fromList, listErr, fromHex, hexErr)
		}
	})
}

func TestParseIDs(t *testing.T) {
	for text, want := range map[string]string{"": "", "3-3": "3", "0-3, 8\r\n": "0-3,8", "0-10:5": "0,5,10", "2,1,0": "0-2", "63-64": "63-64"} {
		if got, err := core.ParseIDs(text); err != nil || got.String() != want {
			t.Errorf("%q: got %q and error %v, want %q", text, got, err, want)
		}
	}
	for _, text := range []string{"0-", "-1", "3-1", "1,", "1-2-3", "0x1", "65536", "1:2", "0-4:0", "+1"} {
		if got, err := core.ParseIDs(text); err == nil {
			t.Errorf("%q: got %q, want an error", text, got)
		}
	}
}

func TestParseWords(t *testing.T) {
	for text, want := range map[string]string{"0xff000000,,0x1": "0,88-95", "0000,00000003\n": "0-1", "0x0": ""} {
		if got, err := idset.ParseWords(text); err != nil || got.String() != want {
			t.Errorf("%q: got %q and error %v, want %q", text, got, err, want)
		}
	}
	for _, text := range []string{"123456789", "0xg", strings.Repeat("f,", 3000)} {
		if _, err := idset.ParseWords(text); err == nil {
			t.Errorf("%.20q: want an error", text)
		}
	}
}

func FuzzSets(f *testing.F) {
	for _, seed := range []string{"0-3,8", "0-10:2", "0xff,,0x1", "ffff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, parse := range []func(string) (core.IDSet, error){core.ParseIDs, idset.ParseHex, idset.ParseWords} {
			set, err := parse(text)
			if again, _ := core.ParseIDs(set.String()); err == nil && !again.Equal(set) {
				t.Errorf("%q gives %s, which reads back as %s", text, set, again)
			}
		}
	})
}

func TestEnvChangeKeepsWhatItDoesNotName(t *testing.T) {
	var first, later core.EnvChange
	first.Put("A", "1")
	first.Drop("B")
	later.Drop("A")
	later.Put("B", "2")
	first.Then(later)
	got := first.Apply([]string{"Z=\xff", "A=0", "B=0", "odd", "A=again"})
	if want := []string{"Z=\xff", "odd", "B=2"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSettingsAreStrict(t *testing.T) {
	var v struct {
		Wait core.Duration `json:"wait"`
	}
	if err := core.Settings(`{"wait":"90s"}`).Decode(&v); err != nil || v.Wait.String() != "1m30s" {
		t.Errorf("got %v and error %v", v.Wait, err)
	}
	for _, text := range []string{`{"wait":30}`, `{"wait":"30"}`, `{"wiat":"1s"}`} {
		if err := core.Settings(text).Decode(&v); !errors.Is(err, core.ErrSettings) {
			t.Errorf("%s: got error %v, want a bad setting", text, err)
		}
	}
}

type everySetting struct {
	Count   *int              `json:"count"`
	Version string            `json:"version"`
	Paths   []string          `json:"paths"`
	Strict  bool              `json:"strict"`
	Wait    core.Duration     `json:"wait"`
	CPUs    core.IDSet        `json:"cpus"`
	Limits  map[string]uint16 `json:"limits"`
}

func TestSettingsOfTheWrongTypeNameTheCure(t *testing.T) {
	for text, want := range map[string]string{
		`{"count":"8"}`:          "count: want a whole number, without quotes",
		`{"version":550.5}`:      "version: want text, in quotes if it looks like a number",
		`{"paths":"/scratch"}`:   "paths: want a list, such as [a, b]",
		`{"strict":"yes"}`:       "strict: want true or false, without quotes",
		`{"wait":30}`:            "wait: want a time with its unit, such as 30s",
		`{"cpus":3}`:             "cpus: want text, in quotes if it looks like a number",
		`{"limits":{"edge":-1}}`: "limits: want a whole number from 0 up, without quotes",
		`[]`:                     "the section: want keys and values, such as {a: b}",
	} {
		if err := core.Settings(text).Decode(new(everySetting)); err == nil || err.Error() != "bad setting: "+want {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func FuzzSettings(f *testing.F) {
	f.Add(`{"count":8,"wait":"1m30s","cpus":"0-3","limits":{"a":1},"paths":["/a"]}`)
	f.Fuzz(func(t *testing.T, text string) {
		if err := core.Settings(text).Decode(new(everySetting)); err != nil && !errors.Is(err, core.ErrSettings) {
			t.Errorf("%v is not marked as the config's fault", err)
		}
	})
}
