package system

import (
	"bytes"
	"maps"
	"slices"
	"testing"
)

const kallsyms = "0000000000000000 T nvme_v1_register_nvfs_dma_ops\t[nvme]\n" +
	"0000000000000000 U lustre_v1_register_nvfs_dma_ops\t[nvidia_fs]\n" +
	"00000000 t kfd_ais_rw_file [amdgpu]\r\n" +
	"0000000000000000 t kfd_ais_rw_file.cold\t[amdgpu]\n" +
	"0000000000000000 d p2pdma_pgmap_ops"

func TestParseSymbols(t *testing.T) {
	got := slices.Sorted(maps.Keys(parseSymbols([]byte(kallsyms))))
	if want := []string{SymbolAIS, HookNVMe.Symbol, SymbolP2PDMA}; !slices.Equal(got, want) {
		t.Errorf("symbols = %q, want %q", got, want)
	}
}

func FuzzParseSymbols(f *testing.F) {
	f.Add([]byte(kallsyms))
	f.Add([]byte(" \n0 T\n0 T \n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		for name := range parseSymbols(data) {
			if !bytes.Contains(data, []byte(name)) {
				t.Errorf("%q is made up", name)
			}
		}
	})
}
