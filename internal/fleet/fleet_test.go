package fleet

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/nodebuild"
	"github.com/gpuagent/gpuagent/sdk/plugintest"
	"github.com/gpuagent/gpuagent/sdk/proptest"
)

func TestHostList(t *testing.T) {
	for names, want := range map[string]string{
		"n003 n001 n002 n010": "n[001-003,010]", "n9 n10 n11 login n7": "login,n[7,9-11]", "r1n1 r1n2 r2n1": "r1n[1-2],r2n1", "n n1 n1": "n,n1", "n099 n100": "n[099-100]",
	} {
		if got := HostList(strings.Fields(names)); got != want {
			t.Errorf("%s: got %s, want %s", names, got, want)
		}
	}
}

func TestAHostListExpandsToItsNames(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		names := rapid.SliceOfN(rapid.StringMatching(`(n|gpu-|r1n)[019]{0,3}`), 1, 40).Draw(t, "names")
		var got []string
		for _, m := range regexp.MustCompile(`([^,[]+)(?:\[(.*?)\])?`).FindAllStringSubmatch(HostList(names), -1) {
			for span := range strings.SplitSeq(m[2], ",") {
				from, to, isRange := strings.Cut(span, "-")
				got = append(got, m[1]+from)
				first, _ := strconv.Atoi(from)
				last, _ := strconv.Atoi(to)
				for n := first + 1; isRange && n <= last; n++ {
					got = append(got, fmt.Sprintf("%s%0*d", m[1], len(from), n))
				}
			}
		}
		slices.Sort(names)
		if slices.Sort(got); !slices.Equal(got, slices.Compact(names)) {
			t.Fatalf("%s expands to %q", HostList(names), got)
		}
	})
}

func TestWhatCountsAsADifference(t *testing.T) {
	facts := func(file, text string) Facts {
		tree, _ := nodebuild.Example("h100")
		tree.Write("/proc/cmdline", "root=UUID=1 iommu=pt")
		tree.Write(file, text)
		return Gather(t.Context(), tree, plugintest.NewHost(t, tree).Topology, core.Readings{}, nil)
	}
	for _, c := range [][3]string{
		{"/proc/cmdline", "iommu=pt root=/dev/sda2 ip=10.0.0.7 -- init's", "[]"},
		{"/proc/meminfo", "MemTotal: 2147480000 kB", "[]"},
		{"/proc/cmdline", "iommu=off nosmt", "[{kernel argument iommu off pt} {kernel argument nosmt set }]"},
		{"/sys/module/nvidia/version", "570.1", "[{driver nvidia 570.1 }]"},
		{"/sys/class/infiniband/mlx5_3/fw_ver", "28.1", "[{firmware NIC 28.1 }]"},
		{"/sys/class/dmi/id/bios_version", "2", "[{firmware BIOS 2 1.0.0}]"},
		{"/sys/bus/pci/devices/0000:13:00.0/current_link_width", "4", "[{link width 0000:13:00.0 4 16}]"},
	} {
		if got := fmt.Sprint(differences(facts(c[0], c[1]), facts("/unrelated", ""))); got != c[2] {
			t.Errorf("%s: got %s, want %s", c[1], got, c[2])
		}
	}
}
