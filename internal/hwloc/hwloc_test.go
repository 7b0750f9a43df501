package hwloc

import (
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/gpuagent/gpuagent/sdk/proptest"
)

const small = `<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
 <object type="Machine" cpuset="0x7" allowed_cpuset="0x3" allowed_nodeset="0xf...f">
  <object type="NUMANode" os_index="4" cpuset="0x7" local_memory="1024"/>
  <object type="L3Cache" cpuset="0x7">
   <object type="Core" cpuset="0x3"><object type="PU" os_index="0" cpuset="0x1"/><object type="PU" os_index="1" cpuset="0x2"/></object>
   <object type="Core" cpuset="0x4"><object type="PU" os_index="2" cpuset="0x4"/></object>
  </object>
  <object type="Bridge" pci_busid="0000:00:01.0">
   <object type="PCIDev" gp_index="7" pci_busid="0000:01:00.0" pci_type="0302 [10de:2330] [10de:0000] a1">
    <object type="OSDev" gp_index="8" name="nvml0" osdev_type="1"><info name="GPUModel" value="A &amp; B"/></object>
   </object>
  </object>
 </object>
 <distances2 type="NUMANode" name="NUMALatency"><indexes>4</indexes><u64values>10</u64values></distances2>
</topology>
`

func TestParseTakesTheFileAsEditorsSaveIt(t *testing.T) {
	want, err := Parse(strings.NewReader(small))
	if err != nil {
		t.Fatal(err)
	}
	if gpu := want.PCI[0]; want.CPUs.String() != "0-1" || want.NUMA[0].Distances[4] != 10 || gpu.DeviceID != 0x2330 ||
		gpu.Bridges[0] != "0000:00:01.0" || gpu.Hwloc.Children[0].Info["GPUModel"] != "A & B" {
		t.Errorf("got %+v", want)
	}
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(strings.Replace(small, "UTF-8", "UTF-16", 1))) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for _, text := range []string{"\ufeff" + small, strings.ReplaceAll(small, "\n", "\r\n"), string(wide), "\n" + small + "\x1a", strings.ReplaceAll(small, `"`, "'")} {
		if got, err := Parse(strings.NewReader(text)); err != nil || !cmp.Equal(got, want) {
			t.Errorf("%.20q: error %v, %s", text, err, cmp.Diff(want, got))
		}
	}
}

func TestACutFileIsNeverTakenForAWholeOne(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		if _, err := Parse(strings.NewReader(small[:rapid.IntRange(0, len(small)-2).Draw(t, "length")])); err == nil {
			t.Fatal("no error")
		}
	})
}

func TestParseNamesTheFault(t *testing.T) {
	for want, text := range map[string]string{
		"not <topology>":        "<html></html>",
		"is not one of 1 to 3":  strings.Replace(small, `"2.0"`, `"4.0"`, 1),
		"cpuset of a Core":      strings.Replace(small, `"0x4"`, `"0xz"`, 1),
		"os_index of a PU":      strings.Replace(small, `os_index="2"`, `os_index="-1"`, 1),
		"pci_type of a PCIDev":  strings.Replace(small, "0302 [10de:2330] [10de:0000] a1", "0302", 1),
		"2 values for 1":        strings.Replace(small, ">10<", ">10 20<", 1),
		"nested past the limit": strings.Repeat("<a>", 1000),
	} {
		if _, err := Parse(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want %q", err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(small)
	f.Fuzz(func(t *testing.T, text string) {
		if node, err := Parse(strings.NewReader(text)); err == nil && node.CPUs.IsZero() {
			t.Error("a node without CPUs, and no error")
		}
	})
}
