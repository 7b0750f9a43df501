package rccl

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/plugintest"
)

// randomAlternative returns an alternative as a user might give it, and what the
// original has to be given to build the same: the two differ only where the
// original has a fault that we correct.
func randomAlternative(r *rand.Rand, unroll string) (given, meant string) {
	pick := func(values ...string) string {
		if r.IntN(3) == 0 {
			return "*"
		}
		values = slices.Clone(values)
		r.Shuffle(len(values), func(i, j int) { values[i], values[j] = values[j], values[i] })
		return strings.Join(values[:1+r.IntN(len(values))], "/")
	}
	coll := colls[r.IntN(len(colls))]
	words := []string{coll, pick("RING"), pick(protos...), pick(redops...), pick(types...), unroll}
	switch coll {
	case allReduce:
		words[1] = pick("TREE", "RING")
	case reduce:
		words[0] = "Reduce/ReduceScatter"
	case sendRecv, allToAllPivot:
		words[2] = pick("SIMPLE")
	}
	if words[3] == "SumPostDiv" {
		words[4] = "f32/" + strings.Replace(pick(types[:6]...), "*", "i8", 1)
	}
	if unroll == "*" && r.IntN(3) == 0 {
		copy(words[1+r.IntN(4):], []string{"", "", "", "", ""})
	}
	given = strings.Join(words, " ")
	if strings.Contains(words[2], "LL128") {
		words[2] += "/LL"
	}
	if !reduces(coll) && words[3] != "" {
		words[3], words[4] = "Sum", "i8"
	}
	return given, strings.Join(words, " ")
}

func TestSameBytesAsTheOriginal(t *testing.T) {
	script, python := plugintest.Shared(t, "reference/rccl_generate.py"), plugintest.Program(t, "python3")
	r := rand.New(rand.NewPCG(5, 64))
	flag := func() string { return []string{"ON", "OFF"}[r.IntN(2)] }
	for range 40 {
		var given, meant []string
		local := flag()
		unroll := []string{"*", "*", "*", "2", "4/2", "4"}[r.IntN(6)]
		if unroll == "4" {
			local = "ON" // without it the original's host table is empty
		}
		for range 1 + r.IntN(4) {
			g, m := randomAlternative(r, unroll)
			given, meant = append(given, g), append(meant, m)
		}
		var gpus []core.GPU
		rocm, rocminfo := t.TempDir(), "#!/bin/sh\n"
		for range r.IntN(3) {
			gpu := card([]string{"gfx908:120", "gfx90a:110", "gfx942:304", "gfx942:80", "gfx950:256"}[r.IntN(5)], 1)[0]
			gpus, rocminfo = append(gpus, gpu), rocminfo+fmt.Sprintf("echo 'Name: %s\nCompute Unit: %d'\n", gpu.Arch, gpu.ComputeUnits)
		}
		if unroll == "4" && (len(gpus) == 0 || gpus[0].PCI != gpus[len(gpus)-1].PCI) {
			continue
		}
		write(t, rocm+"/bin/rocminfo", rocminfo)

		ours, theirs := t.TempDir(), t.TempDir()
		switches := []string{flag(), flag(), flag(), local}
		cmd := exec.Command(python, slices.Concat([]string{script, theirs}, switches, []string{strings.Join(meant, "|")})...)
		cmd.Env = append(os.Environ(), "ROCM_PATH="+rocm)
		lines, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%q: %v: %s", cmd.Args, err, lines)
		}
		got := runOn(t, gpus, nil, slices.Concat([]string{"generate", ours}, switches, []string{strings.Join(given, "|")})...)
		if got.err != nil || got.stdout != strings.ReplaceAll(string(lines), theirs, ours) ||
			!maps.Equal(readFolder(t, ours), readFolder(t, theirs)) {
			t.Errorf("%q %q on %v differs from the original's (error %v)", switches, given, gpus, got.err)
		}
	}
}
