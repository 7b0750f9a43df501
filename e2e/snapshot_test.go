//go:build e2e

package e2e

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gpuagent/gpuagent/internal/apptest"
	"github.com/gpuagent/gpuagent/internal/snapshot"
	"github.com/gpuagent/gpuagent/sdk/plugintest"
)

func TestTheGuestsSnapshotReplaysHere(t *testing.T) {
	commands := []string{"topo", "plan -n 3", "check", "storage /dev/shm"}
	script := []byte("mount --bind /kfd /sys/class; mkdir /dev/shm; mount -t tmpfs shm /dev/shm\n" +
		// The space on / changes with every file, and each of these commands must see the same.
		"mkdir /etc; echo 'checks: {node.free-space: {expect: {paths: [/dev/shm]}}}' > /etc/c.yaml; chmod 755 / /etc; export GPUAGENT_CONFIG=/etc/c.yaml\n")
	for _, command := range commands {
		script = fmt.Appendf(script, "section '%s'; gpuagent %[1]s --json\n", command)
	}
	out := guest{script: string(script) + "section file; gpuagent snapshot -o - | base64", copies: map[string]string{"/kfd": kfdClass(t, 3, 1, 0)}}.boot(t)
	archive, err := base64.StdEncoding.DecodeString(out["file"])
	if err != nil {
		t.Fatalf("%v: %.300s", err, out["file"])
	}
	file := apptest.File(t, t.TempDir(), "guest.tar.gz", string(archive))
	for _, command := range commands {
		result := builds.Run(t, "gpuagent "+command+" --json --node", file)
		if got, want := apptest.Answer(t, result.Stdout), apptest.Answer(t, out[command]); got != want || !strings.Contains(want, `"schema"`) {
			t.Errorf("%s: the guest said\n%s\nand its snapshot\n%s%s", command, want, got, result.Stderr)
		}
	}
}

// BenchmarkDiff compares copies of one snapshot under other names, of which every hundredth has another driver.
func BenchmarkDiff(b *testing.B) {
	file := b.TempDir() + "/s.tar.gz"
	builds.Run(b, "gpuagent snapshot --node example:h100 -o", file).OK()
	tree := plugintest.Archive(b, file)
	_, manifest, err := snapshot.Replay(b.Context(), tree)
	must(b, err)
	s := snapshot.Snapshot{Manifest: *manifest}
	for _, count := range []int{100, 1000, 4000} {
		dir := b.TempDir()
		for n := range count {
			s.Host, s.Of, s.Facts["driver nvidia"] = fmt.Sprintf("n%04d", n), "live", fmt.Sprint(n%100 == 17)
			f, err := os.Create(dir + "/" + s.Host + ".tar.gz")
			must(b, err)
			must(b, cmp.Or(s.Write(f), f.Close()))
		}
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			for b.Loop() {
				builds.Run(b, "gpuagent diff", dir).OK().Prints("n[0000-0016,0018-")
			}
			b.ReportMetric(float64(b.Elapsed()/time.Microsecond)/float64(b.N*count), "µs/snapshot")
		})
	}
}
