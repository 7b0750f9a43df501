package snapshot

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"syscall"
	"testing"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/machine"
	"github.com/gpuagent/gpuagent/sdk/plugintest"
)

// roundTrip returns the replay of s, and all the text in its archive.
func roundTrip(t *testing.T, s *Snapshot) (core.Machine, string) {
	t.Helper()
	var packed bytes.Buffer
	s.Format = Format
	if err := s.Write(&packed); err != nil {
		t.Fatal(err)
	}
	unzipped, _ := gzip.NewReader(bytes.NewReader(packed.Bytes()))
	everything, _ := io.ReadAll(unzipped)
	tree, err := machine.ReadArchive(&packed, core.Origin{Kind: core.OriginSnapshot})
	if err != nil {
		t.Fatal(err)
	}
	replayed, _, err := Replay(t.Context(), tree)
	if err != nil {
		t.Fatal(err)
	}
	return replayed, string(everything)
}

// capture reads every one of the files through a recorder.
func capture(t *testing.T, files map[string]string, excerpts ...core.Excerpt) *Snapshot {
	tree := plugintest.NewTree()
	r := NewRecorder(tree, excerpts)
	for name, text := range files {
		tree.Write(name, text)
		if got, err := r.ReadFile(t.Context(), name); string(got) != text {
			t.Fatalf("the recorder changes %s for its asker: %v", name, err)
		}
	}
	return r.Snapshot()
}

func read(t *testing.T, m core.Machine, name string) string {
	data, err := m.ReadFile(t.Context(), name)
	if err != nil {
		return err.Error()
	}
	return string(data)
}

func TestEveryAnswerAndErrorReplays(t *testing.T) {
	tree := plugintest.NewTree()
	tree.Write("/sys/devices/a/value", "\x00\xff")
	tree.Write("/sys/devices/a/unread", "")
	tree.Fail("/sys/devices/a/denied", syscall.EPERM)
	tree.Symlink("/sys/class/a", "../devices/a")
	live := plugintest.NewHost(t, tree)
	live.Live, live.FileSystems = true, map[string]core.FSInfo{"/": {TotalBytes: 7}}
	live.Helpers = map[string]core.Output{"ofed_info -s": {Stdout: []byte("5.8"), Status: 3}}

	interview := func(m core.Machine) (answers []string) {
		note := func(value any, err error) {
			answers = append(answers, fmt.Sprint(value, err, errors.Is(err, syscall.EPERM), errors.Is(err, fs.ErrNotExist), errors.Is(err, core.ErrUnavailable)))
		}
		for _, path := range []string{"/", "/sys/class/a", "/sys/class/a/value", "/sys/class/a/denied", "/sys/class/a/none"} {
			note(m.ReadFile(t.Context(), path))
			note(m.List(t.Context(), path))
			note(m.Readlink(t.Context(), path))
			note(m.Stat(t.Context(), path))
			note(m.StatFS(t.Context(), path))
		}
		note(m.Output(t.Context(), "ofed_info", "-s"))
		note(m.Output(t.Context(), "weka"))
		return answers
	}
	recorder := NewRecorder(live, nil)
	want := interview(recorder)
	replayed, _ := roundTrip(t, recorder.Snapshot())
	for i, got := range interview(replayed) {
		if got != want[i] {
			t.Errorf("answer %d: got %s, want %s", i, got, want[i])
		}
	}
	if _, err := replayed.ReadFile(t.Context(), "/sys/class/a/unread"); !errors.Is(err, core.ErrUnavailable) {
		t.Errorf("a file that no one asked for: got error %v", err)
	}
}

type deadMount struct {
	core.Machine
	asked chan struct{}
}

func (d deadMount) Stat(ctx context.Context, _ string) (core.FileInfo, error) {
	close(d.asked)
	<-ctx.Done()
	return core.FileInfo{}, ctx.Err()
}

func TestACallThatStillHangsReplaysAsATimeout(t *testing.T) {
	mount := deadMount{plugintest.NewTree(), make(chan struct{})}
	recorder := NewRecorder(mount, nil)
	go func() { _, _ = recorder.Stat(t.Context(), "/nfs") }()
	<-mount.asked
	replayed, _ := roundTrip(t, recorder.Snapshot())
	if _, err := replayed.Stat(t.Context(), "/nfs"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got error %v", err)
	}
}

func TestSecretsAndBulkStayOut(t *testing.T) {
	s := capture(t, map[string]string{
		"/proc/1/environ": "SECRET1", "/proc/1/cmdline": "SECRET2", "/root/.ssh/id": "SECRET3", "/etc/munge/munge.key": "SECRET4",
		"/proc/cmdline":    "iommu=pt rd.iscsi.password=SECRET5 inst.ks=https://me:SECRET6@host/ks",
		"/etc/cufile.json": `{"rdma_dc_key": "SECRET7", "allow_compat_mode": true}`,
		"/proc/kallsyms":   "ffffffff81000000 T _text\nffffffff81000010 t other\n",
		"/lib/libhip.so.6": "\x7fELF\x00wanted\x00other", "/var/big": strings.Repeat("x", maxKeptBytes+1),
	}, core.Excerpt{Path: "/proc/kallsyms", Lines: []string{"_text"}}, core.Excerpt{Path: "libhip.so*", Words: []string{"wanted\x00", "lacking"}})
	s.Facts = map[string]string{"kernel argument rd.iscsi.password": "SECRET5"}
	s.KeepKernelLog([]core.LogRecord{{Text: "audit: cmd=SECRET8"}, {Sequence: 2, Text: "a\\b\nc token=SECRET9"}}, nil)
	if err := s.Redact(); err != nil {
		t.Fatal(err)
	}
	replayed, everything := roundTrip(t, s)
	if at := strings.Index(everything, "SECRET"); at >= 0 {
		t.Errorf("the archive holds %s", everything[at:at+7])
	}
	for name, want := range map[string]string{
		"/proc/cmdline": "iommu=pt rd.iscsi.password=REDACTED inst.ks=https://REDACTED@host/ks", "/proc/kallsyms": "0000000000000000 T _text\n",
		"/etc/cufile.json": `{"rdma_dc_key": "REDACTED", "allow_compat_mode": true}`, "/lib/libhip.so.6": "wanted\x00",
		"/var/big": "/var/big was left out of the snapshot: it is larger than 1 MiB", "/dev/kmsg": `6,2,0,-;a\x5cb\x0ac token=REDACTED` + "\n",
	} {
		if got := read(t, replayed, name); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func TestAnonymizeReplacesAlikeAndOnlyIdentifiers(t *testing.T) {
	const uuid = "d3977428-7a30-086b-2e20-5c1eeed647c6"
	files := map[string]string{
		"/sys/devices/system/node/node1/cpulist": "0-1", "/sys/kfd/properties": "unique_id 598046273873802902\nhive_id 0\n",
		"/sys/card/unique_id": "084cafeae17e7696\n", "/sys/nvme/serial": "S64GNE0R123456 \n", "/sys/ib/node_guid": "b8ce:f603:0011:2233\n",
		"/proc/gpu":            "GPU UUID: GPU-" + uuid + "\nVideo BIOS: 96.00.74.00.01",
		"/proc/self/mountinfo": "30 22 0:40 / /net/filer rw - nfs filer.lab.example.org:/x rw,addr=192.168.7.9,clientaddr=fd00:1::9\n31 22 0:41 / /l rw - lustre 172.16.0.5@o2ib:/fs rw",
		"/dev/kmsg":            "6,1,0,-;node1: GPU-" + strings.ToUpper(uuid) + " at 0000:13:00.0, mac b8:ce:f6:11:22:33, nfs: server filer, 192.168.7.9; firmware version: 1.2.3.4, OFED 5.8-1.0.1.1",
	}
	anonymous := func(salt string) (core.Machine, string) {
		s := capture(t, files)
		s.Host, s.FileSystems["/net/filer"] = "node1.lab.example.org", core.FSInfo{TotalBytes: 7}
		if err := s.Anonymize(salt); err != nil {
			t.Fatal(err)
		}
		return roundTrip(t, s)
	}
	replayed, everything := anonymous("a")
	for _, private := range []string{
		"node1:", "node1.", "filer", "example.org", "d3977428", "D3977428", "598046273873802902", "84cafeae17e7696", "S64GNE0R", "f603:0011", "f6:11:22",
		"192.168.7.9", "fd00:1::9", "172.16.0.5",
	} {
		if strings.Contains(everything, private) {
			t.Errorf("the archive holds %s", private)
		}
	}
	for _, kept := range []string{"node/node1/cpulist", "hive_id 0", "96.00.74.00.01", "0000:13:00.0", "version: 1.2.3.4", "5.8-1.0.1.1"} {
		if !strings.Contains(everything, kept) {
			t.Errorf("the archive has lost %s", kept)
		}
	}
	var decimal, hex uint64
	_, _ = fmt.Sscanf(read(t, replayed, "/sys/kfd/properties"), "unique_id %d", &decimal)
	_, _ = fmt.Sscanf(read(t, replayed, "/sys/card/unique_id"), "%x", &hex)
	_, point, _ := strings.Cut(read(t, replayed, "/proc/self/mountinfo"), " /net/")
	space, _ := replayed.StatFS(t.Context(), "/net/"+strings.Fields(point)[0])
	if gpu := strings.Fields(read(t, replayed, "/proc/gpu"))[2]; decimal == 0 || decimal != hex || space.TotalBytes != 7 || !strings.Contains(read(t, replayed, "/dev/kmsg"), gpu) {
		t.Errorf("equal ids have come apart: %d and %d, %s, %+v", decimal, hex, gpu, space)
	}
	_, again := anonymous("a")
	if _, other := anonymous("b"); again != everything || other == everything {
		t.Error("the salt, and only the salt, must decide the replacements")
	}
}

func FuzzManifest(f *testing.F) {
	f.Add(`{"format":1,"of":"live"}`, `{"lists":{"/":["a"]},"failures":{"read /a":{"errno":2},"x":{}}}`)
	f.Fuzz(func(t *testing.T, summary, answers string) {
		tree := plugintest.NewTree()
		tree.Write(summaryFile, summary)
		tree.Write(manifestFile, answers)
		if replayed, _, err := Replay(t.Context(), tree); err == nil {
			if _, err := replayed.ReadFile(t.Context(), "/a"); err == nil {
				t.Errorf("a file that the archive lacks: error %v", err)
			}
		}
	})
}
