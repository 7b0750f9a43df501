package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuagent/gpuagent/sdk/plugintest"
)

var update = flag.Bool("update", false, "rewrite the generated parts of the manual")

// generated wants a file to end as text does after mark, or makes it so under -update.
func generated(t *testing.T, file, mark, text string) {
	t.Helper()
	path := filepath.Join(plugintest.ModuleRoot(t), file)
	old, err := os.ReadFile(path)
	must(t, err)
	written, _, _ := strings.Cut(string(old), mark)
	if fresh := written + mark + text; *update {
		must(t, os.WriteFile(path, []byte(fresh), 0o644))
	} else if fresh != string(old) {
		t.Errorf("%s is out of date: run go test ./cmd/gpuagent -run Manual -update", file)
	}
}

func TestTheManualListsEveryCheck(t *testing.T) {
	var table strings.Builder
	table.WriteString("\n| Check | Passes if | `expect` keys |\n|---|---|---|\n")
	for _, p := range builtins() {
		for _, check := range p.Describe().Checks {
			summary := check.Summary
			if check.KernelLog {
				summary += ". Reads the kernel log"
			} else if check.Privilege != "" {
				summary += ". Needs " + check.Privilege
			}
			var keys []string
			for _, key := range check.Expects {
				keys = append(keys, fmt.Sprintf("`%s`: %s", key.Name, key.Summary))
			}
			cell := strings.NewReplacer("|", `\|`).Replace
			fmt.Fprintf(&table, "| `%s` | %s | %s |\n", check.Name, cell(summary), cell(strings.Join(keys, "<br>")))
		}
	}
	generated(t, "docs/checks.md", "<!-- The rest is generated from the checks. -->\n", table.String())
}

func TestTheManualsPictureIsCurrent(t *testing.T) {
	generated(t, "docs/mi250x.svg", "", run(t, "gpuagent topo --svg --node example:mi250x").OK().Stdout)
}
