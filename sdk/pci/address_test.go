package pci

import "testing"

func FuzzParseAddress(f *testing.F) {
	f.Add("00000000:C1:00.0")
	f.Add("c1:00")
	f.Fuzz(func(t *testing.T, text string) {
		addr, err := ParseAddress(text)
		if again, _ := ParseAddress(addr); err == nil && (again != addr || !IsAddress(addr)) {
			t.Errorf("%q gives %q, which reads back as %q", text, addr, again)
		}
	})
}
