package csvfile

import (
	"bytes"
	"errors"
	"math/big"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuagent/gpuagent/sdk/proptest"
)

func TestAppendNumber(t *testing.T) {
	for cell, want := range map[string]string{
		"16384.000000": "16384", "0.00000000e+00": "0", "2.50000000e-01": "0.25", "12.0": "12", "-3.50": "-3.5",
		"1248227792617386.5": "1248227792617386.5", "1.2345E+04": "12345", "512,000000": "512", "1.234": "1.234", "NaN": "nan",
		"8.1097E+14": "lost digits", "1.3386742234691896e+16": "lost digits", "1E+06": "lost digits",
		"1,234": "ambiguous", "1,048,576": "thousands", "": "empty", "0x10": "not a number", "1e999": "not a number",
	} {
		got, err := (&Splitter{comma: ','}).AppendNumber(nil, []byte(cell))
		if err == nil && string(got) != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q = %q, %v; want %s", cell, got, err, want)
		}
	}
}

func TestNumbersKeepTheirValue(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		cell := rapid.StringMatching(`-?[1-9][0-9]{0,24}(\.[0-9]{1,12})?(e[-+][0-9]{2})?`).Draw(t, "cell")
		plain, err := (&Splitter{comma: ','}).AppendNumber(nil, []byte(cell))
		if errors.Is(err, ErrLostDigits) && strings.Contains(cell, "e") {
			return
		}
		want, _ := new(big.Rat).SetString(cell)
		if got, ok := new(big.Rat).SetString(string(plain)); !ok || got.Cmp(want) != 0 {
			t.Fatalf("%s became %s, %v", cell, plain, err)
		}
	})
}

// checkFastPath compares the word-at-a-time loop with reading cell by cell.
func checkFastPath(t rapid.TB, text []byte) {
	s := &Splitter{comma: ','}
	var want []byte
	valid, cells := true, bytes.Split(text, []byte{','})
	for _, cell := range cells {
		var err error
		want, err = s.AppendNumber(append(want, ','), cell)
		valid = valid && err == nil
	}
	if got, ok := s.AppendNumbers(nil, text, len(cells)); ok != valid || ok && !bytes.Equal(got, want) {
		t.Fatalf("%q = %q, %v; want %q, %v", text, got, ok, want, valid)
	}
	if _, ok := s.AppendNumbers(nil, text, len(cells)+1); ok {
		t.Fatalf("%q passed for one more cell", text)
	}
}

func TestFastPathAgrees(t *testing.T) {
	cell := rapid.OneOf(rapid.StringMatching(`[0-9]{1,10}(\.000000|\.0)?`), rapid.Just("0.000000"),
		rapid.StringMatching(`[0-9:/é]{0,9}(\.00000[01])?`))
	proptest.Check(t, func(t *rapid.T) {
		checkFastPath(t, []byte(strings.Join(rapid.SliceOfN(cell, 1, 12).Draw(t, "cells"), ",")))
	})
}

func FuzzAppendNumbers(f *testing.F) {
	f.Add([]byte("0.000000,512.000000,12345678.000000,1.500000,0.00000000e+00"))
	f.Add([]byte("1\xb1.000000,,.000000,7.000000,"))
	f.Fuzz(func(t *testing.T, text []byte) { checkFastPath(t, text) })
}
