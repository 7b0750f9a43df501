package smctrl

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/machine"
	"github.com/gpuagent/gpuagent/sdk/nodebuild"
	"github.com/gpuagent/gpuagent/sdk/plugintest"
	"github.com/gpuagent/gpuagent/sdk/proptest"
)

func TestNvdebugGivesTheSizesOfRealChips(t *testing.T) {
	for _, row := range plugintest.TSV(t, plugintest.Shared(t, "data/nvidia/gpc-layouts.tsv")) {
		var gpcOf []int
		for round := range 9 {
			for gpc, size := range strings.Split(row["tpcs_per_gpc"], ",") {
				if n, _ := strconv.Atoi(size); round < n {
					gpcOf = append(gpcOf, gpc)
				}
			}
		}
		tree := plugintest.NewTree()
		nodebuild.Nvdebug(tree, 3, gpcOf)
		m, err := ReadNvdebug(t.Context(), tree, 3)
		if err != nil || fmt.Sprint(len(m), m.All().Len()) != row["gpcs"]+" "+row["tpcs"] {
			t.Fatalf("%s: %v, %v", row["gpu"], m, err)
		}
		for tpc, gpc := range gpcOf {
			if !m[gpc].Has(tpc) {
				t.Errorf("%s: TPC %d is not in GPC %d", row["gpu"], tpc, gpc)
			}
		}
	}
}

func TestNvdebugRefusals(t *testing.T) {
	fill := func(value string) func(*machine.Tree) {
		return func(tree *machine.Tree) {
			for i := range 24 {
				tree.Write(fmt.Sprint("/proc/gpu0/CWD_GPC_TPC_ID", i), value)
			}
		}
	}
	for i, test := range []struct {
		damage func(*machine.Tree)
		want   error
	}{
		{fill("0x0\n"), ErrIdle},
		{fill("0xbadf1201\n"), ErrIdle},
		{func(tree *machine.Tree) { tree.Fail("/proc/gpu0/gpc_mask", syscall.EIO) }, ErrIdle},
		{func(tree *machine.Tree) { tree.Remove("/proc/gpu0") }, ErrNoNvdebug},
		{fill("0x30201000\n"), nil},
		{fill("junk\n"), nil},
		{func(tree *machine.Tree) { tree.Write("/proc/gpu0/num_gpcs", "0xffffffff\n") }, nil},
	} {
		tree := plugintest.NewTree()
		nodebuild.Nvdebug(tree, 0, nodebuild.RoundRobin(54, 7))
		test.damage(tree)
		if m, err := ReadNvdebug(t.Context(), tree, 0); err == nil || test.want != nil && !errors.Is(err, test.want) {
			t.Errorf("case %d: got %v, %v", i, m, err)
		}
	}
}

func TestPartsAreDisjointWholeAndOnBorders(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		tpcs := someTPCs().Draw(t, "tpcs")
		m := make(GPCMap, rapid.IntRange(0, 12).Draw(t, "gpcs"))
		for tpc := 0; tpc < MaxTPCs && len(m) > 0; tpc++ {
			m[tpc%len(m)] = m[tpc%len(m)].Union(core.IDs(tpc))
		}
		count := rapid.IntRange(1, tpcs.Len()).Draw(t, "parts")
		var taken core.IDSet
		for index := range count {
			part := Divide(tpcs, m, index, count)
			within := slices.ContainsFunc(m, func(gpc core.IDSet) bool { return gpc.Contains(part) })
			splits := slices.ContainsFunc(m, func(gpc core.IDSet) bool { return gpc.Overlaps(part) && !part.Contains(gpc.Intersect(tpcs)) })
			uneven := len(m) == 0 && (part.Len() < tpcs.Len()/count || part.Len() > tpcs.Len()/count+1)
			if part.IsZero() || part.Overlaps(taken) || splits && !within || uneven {
				t.Fatalf("part %d is %s, after %s", index, part, taken)
			}
			taken = taken.Union(part)
		}
		if !taken.Equal(tpcs) {
			t.Fatalf("the parts make %s", taken)
		}
	})
}

func FuzzNvdebug(f *testing.F) {
	f.Add(uint8(0), "0x00000007\n")
	f.Fuzz(func(t *testing.T, which uint8, text string) {
		tree := plugintest.NewTree()
		nodebuild.Nvdebug(tree, 0, nodebuild.RoundRobin(54, 7))
		registers, _ := tree.List(t.Context(), "/proc/gpu0")
		tree.Write("/proc/gpu0/"+registers[int(which)%len(registers)], text)
		m, err := ReadNvdebug(t.Context(), tree, 0)
		sum := 0
		for _, tpcs := range m {
			sum += tpcs.Len()
		}
		if err == nil && (sum != m.All().Len() || m.All().Max() >= MaxTPCs) {
			t.Errorf("accepted %v", m)
		}
	})
}
