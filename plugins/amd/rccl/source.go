package rccl

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// identifySource tells which generation an RCCL source tree belongs to, from the
// value lists in its own generator. Version numbers cannot: the generator changed
// several times within RCCL 2.21.5.
func identifySource(tree string) (*release, error) {
	if _, err := os.Stat(tree); err != nil {
		return nil, fmt.Errorf("read the source tree: %w", err)
	}
	if _, err := os.Stat(filepath.Join(tree, "projects/rccl")); err == nil {
		tree = filepath.Join(tree, "projects/rccl") // the rocm-systems repository
	}
	// These trees also carry a generate.py, NCCL's, which they never run.
	if _, err := os.Stat(filepath.Join(tree, "cmake/Generator.cmake")); err == nil {
		return findRelease("6.2")
	}
	path := filepath.Join(tree, "src/device/generate.py")
	script, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("%s is no RCCL source tree of a known generation: %w", tree, err)
	}
	for _, r := range releases() {
		if r.describes(string(script)) {
			return &r, nil
		}
	}
	return nil, fmt.Errorf("%s is of an RCCL generation that gpuagent does not know", path)
}

// describes reports whether script is this release's generate.py.
func (r *release) describes(script string) bool {
	for field, list := range map[int]string{
		fieldColl: "all_colls", fieldAlgo: "all_algos", fieldProto: "all_protos",
		fieldRedop: "all_redops", fieldType: "all_tys", fieldUnroll: "all_unrolls?",
	} {
		found, want := pythonList(script, list), r.spellAll(field, r.values[field])
		if r.name != generatedRelease { // order matters only where we write the tables
			slices.Sort(found)
			slices.Sort(want)
		}
		if !slices.Equal(found, want) {
			return false
		}
	}
	if r.name != generatedRelease {
		return true
	}
	return strings.Contains(script, "ncclDevFuncTable_4[]") && strings.Contains(script, strings.TrimSpace(ll128Guard))
}

// pythonList returns the non-empty strings of the list that is assigned to name.
func pythonList(script, name string) []string {
	match := regexp.MustCompile(`(?m)^` + name + `\s*=\s*\[([^\]]*)\]`).FindStringSubmatch(script)
	if match == nil {
		return nil
	}
	return strings.FieldsFunc(match[1], func(r rune) bool { return strings.ContainsRune("\"', \t\r\n", r) })
}
