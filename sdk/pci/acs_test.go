package pci_test

import (
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/gpuagent/gpuagent/sdk/pci"
	"github.com/gpuagent/gpuagent/sdk/plugintest"
)

// configOf reads one device of a dump by `lspci -D -n -xxxx`.
func configOf(t *testing.T, file, address string) (config []byte) {
	t.Helper()
	dump, err := os.ReadFile(plugintest.Shared(t, "data/storage/pci-config", file))
	if err != nil {
		t.Fatal(err)
	}
	_, rest, _ := strings.Cut(string(dump), address+" ")
	for _, line := range strings.Split(rest, "\n")[1:] {
		offset, cells, _ := strings.Cut(line, ": ")
		row, err := hex.DecodeString(strings.ReplaceAll(cells, " ", ""))
		if err != nil || len(offset) > 3 || len(row) == 0 {
			break
		}
		config = append(config, row...)
	}
	return config
}

func TestACSOfRealDevices(t *testing.T) {
	for _, want := range plugintest.TSV(t, plugintest.Shared(t, "data/storage/pci-config/acs.expected.tsv")) {
		config := configOf(t, want["file"], want["bdf"])
		acs, err := pci.ParseACS(config)
		got := fmt.Sprintf("%#x 0x%04x 0x%04x %s", acs.Offset, acs.Capability, acs.Control, map[bool]string{true: "yes", false: "no"}[acs.Redirects()])
		if err != nil {
			got = "- - - unknown"
		} else if acs == (pci.ACS{}) {
			got = "- - - no-acs"
		}
		if got != strings.Join([]string{want["acs_offset"], want["acs_cap"], want["acs_ctl"], want["redirect"]}, " ") ||
			fmt.Sprint(len(config)) != want["bytes"] {
			t.Errorf("%d bytes give %s, want %v", len(config), got, want)
		}
		if _, err := pci.ParseACS(config[:64]); !errors.Is(err, pci.ErrShortConfig) {
			t.Errorf("%s without root: %v", want["bdf"], err)
		}
	}
}

func TestACSOfAnIntelPCHPort(t *testing.T) {
	config := configOf(t, "cap-aer-hdr.txt", "0000:00:1c.0")
	config[0x140+8] = 0x0d
	if acs, err := pci.ParseACS(config); err != nil || !acs.Redirects() || acs.ControlAt != 8 {
		t.Errorf("ACS = %+v, %v", acs, err)
	}
}

func FuzzParseACS(f *testing.F) {
	f.Add([]byte("\x01\x00\x01\x10"), uint16(0x100)) // a capability that links to itself
	f.Add([]byte("\x0d\x00\x01\x00\x1f\x00\x1d"), uint16(0x100))
	f.Add([]byte("\x0d\x00\x01\x00"), uint16(0xffc))
	f.Fuzz(func(t *testing.T, patch []byte, at uint16) {
		config := make([]byte, 4096)
		config[0x06], config[0x34], config[0x40], config[0x102], config[0x103] = 0x10, 0x40, 0x10, 0xc1, 0xff
		copy(config[at%4096:], patch)
		if acs, _ := pci.ParseACS(config); acs.Offset != 0 && config[acs.Offset] != 0x0d {
			t.Errorf("no ACS capability is at %#x", acs.Offset)
		}
	})
}
