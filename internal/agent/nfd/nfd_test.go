package nfd_test

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/internal/agent/nfd"
	"github.com/gpuagent/gpuagent/sdk/proptest"
)

func TestTheFileExpiresAndHoldsOnlyWhatAllGPUsShare(t *testing.T) {
	node := &core.Node{GPUs: []core.GPU{
		{Vendor: "amd", Name: "AMD Instinct MI250X (OAM)", Arch: "gfx90a"},
		{Vendor: "amd", Name: "AMD Instinct MI250X (OAM)", Arch: "gfx942"},
	}}
	dir := t.TempDir()
	if err := nfd.Write(dir+"/gpuagent", nfd.Labels(core.Warn, node), time.Date(2030, 1, 1, 9, 0, 0, 0, time.FixedZone("", 3600))); err != nil {
		t.Fatal(err)
	}
	const want = `# +expiry-time=2030-01-01T08:05:00Z
feature.node.kubernetes.io/gpuagent.status=warn
feature.node.kubernetes.io/gpuagent.gpu.count=2
feature.node.kubernetes.io/gpuagent.gpu.vendor=amd
feature.node.kubernetes.io/gpuagent.gpu.name=AMD-Instinct-MI250X-OAM
`
	got, _ := os.ReadFile(dir + "/gpuagent")
	if files, _ := os.ReadDir(dir); string(got) != want || len(files) != 1 {
		t.Errorf("the folder holds %v, and the file\n%s", files, got)
	}
	if got := nfd.Labels(core.Unknown, nil); got != "feature.node.kubernetes.io/gpuagent.status=unknown\n" {
		t.Errorf("before discovery: %q", got)
	}
}

func TestAnyTextMakesALegalValue(t *testing.T) {
	legal := regexp.MustCompile(`^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$`)
	proptest.Check(t, func(t *rapid.T) {
		text := strings.Repeat(rapid.String().Draw(t, "text"), rapid.IntRange(1, 40).Draw(t, "times"))
		if value := nfd.Value(text); !legal.MatchString(value) || nfd.Value(value) != value {
			t.Fatalf("%q gives %q", text, value)
		}
	})
}
