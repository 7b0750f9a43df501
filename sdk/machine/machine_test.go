package machine

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gpuagent/gpuagent/core"
)

func archive(headers ...tar.Header) []byte {
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	w := tar.NewWriter(zipped)
	for _, h := range headers {
		_ = w.WriteHeader(&h)
		_, _ = w.Write([]byte("content"[:min(h.Size, 7)]))
	}
	_ = w.Close()
	_ = zipped.Close()
	return out.Bytes()
}

func sample() []byte {
	link := func(name, target string) tar.Header {
		return tar.Header{Name: name, Linkname: target, Typeflag: tar.TypeSymlink}
	}
	return archive(
		tar.Header{Name: "./sys/devices/a/file", Size: 7}, tar.Header{Name: "../../etc/hostname", Size: 7},
		tar.Header{Name: "sys/hard", Linkname: "sys/devices/a/file", Typeflag: tar.TypeLink},
		link("sys/class/a", "../devices/a"), link("sys/absolute", "/etc/hostname"), link("sys/climbs", "../../../../../etc/hostname"),
		link("sys/outside", "/etc/passwd"), link("sys/loop", "loop"))
}

func TestEveryFormResolvesLinksInsideItself(t *testing.T) {
	tree, err := ReadArchive(bytes.NewReader(sample()), core.Origin{})
	dir := t.TempDir()
	if err != nil || tree.Save(dir) != nil {
		t.Fatal(err)
	}
	folder, err := OpenFolder(dir, core.Origin{})
	if err != nil {
		t.Fatal(err)
	}
	defer folder.Close()
	oldKernel := *folder
	oldKernel.inRoot = false

	ctx := t.Context()
	for name, m := range map[string]core.Machine{"archive": tree, "folder": folder, "folder without openat2": &oldKernel} {
		for _, path := range []string{"/sys/class/a/file", "/sys/hard", "/sys/absolute", "/sys/climbs", "/sys/class/a/../a/file", "/../etc/hostname"} {
			if data, err := m.ReadFile(ctx, path); string(data) != "content" {
				t.Errorf("%s: %s: got %q and error %v", name, path, data, err)
			}
		}
		for path, want := range map[string]error{"/sys/outside": fs.ErrNotExist, "/sys/loop": syscall.ELOOP, "/sys/class": syscall.EISDIR} {
			if _, err := m.ReadFile(ctx, path); !errors.Is(err, want) {
				t.Errorf("%s: %s: got error %v, want %v", name, path, err, want)
			}
		}
		names, _ := m.List(ctx, "/sys/class/a")
		target, _ := m.Readlink(ctx, "/sys/class/a")
		_, notLink := m.Readlink(ctx, "/sys/class/a/file")
		info, _ := m.Stat(ctx, "/sys/class/a")
		if !slices.Equal(names, []string{"file"}) || target != "../devices/a" || !errors.Is(notLink, syscall.EINVAL) || info.Kind != core.KindDir {
			t.Errorf("%s: got %q, %q, %v and %+v", name, names, target, notLink, info)
		}
		_, runErr := m.Output(ctx, "true")
		if _, statErr := m.StatFS(ctx, "/"); !errors.Is(runErr, core.ErrUnavailable) || !errors.Is(statErr, core.ErrUnavailable) {
			t.Errorf("%s lets the real machine show: %v, %v", name, runErr, statErr)
		}
	}
}

func TestBadArchivesAreRefused(t *testing.T) {
	whole := sample()
	flipped := slices.Clone(whole)
	flipped[len(flipped)-6] ^= 1
	for want, data := range map[string][]byte{
		"not a .tar.gz": []byte("text"), "cut short": whole[:len(whole)/2], "checksum": flipped,
		"limit of 64 MiB":     archive(tar.Header{Name: "big", Size: 1 << 40}),
		"limit of 1024 bytes": archive(tar.Header{Name: strings.Repeat("a/", 600), Typeflag: tar.TypeDir}),
		"no earlier file":     archive(tar.Header{Name: "a", Linkname: "/etc/passwd", Typeflag: tar.TypeLink}),
	} {
		if _, err := ReadArchive(bytes.NewReader(data), core.Origin{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want %q", err, want)
		}
	}
}

// FuzzTree takes an archive's names and links as lines, since the fuzzer could not get past a checksum.
func FuzzTree(f *testing.F) {
	f.Add("a/b\nc>a\nc/d\na>c\nc/e\n..\n/>x\na/b/c=a/b")
	f.Fuzz(func(t *testing.T, script string) {
		var headers []tar.Header
		for line := range strings.SplitSeq(script, "\n") {
			h := tar.Header{Name: line}
			if name, target, ok := strings.Cut(line, ">"); ok {
				h = tar.Header{Name: name, Linkname: target, Typeflag: tar.TypeSymlink}
			} else if name, target, ok := strings.Cut(line, "="); ok {
				h = tar.Header{Name: name, Linkname: target, Typeflag: tar.TypeLink}
			}
			headers = append(headers, h)
		}
		if tree, err := ReadArchive(bytes.NewReader(archive(headers...)), core.Origin{}); err == nil {
			if _, err := tree.List(t.Context(), "/"); err != nil {
				t.Error(err)
			}
		}
	})
}

func TestLiveHelpers(t *testing.T) {
	live := &Live{}
	out, err := live.Output(t.Context(), "sh", "-c", "echo $LC_ALL; echo oops >&2; exit 3")
	if err != nil || string(out.Stdout) != "C\n" || string(out.Stderr) != "oops\n" || out.Status != 3 {
		t.Errorf("got %+v and error %v", out, err)
	}
	if _, err := live.Output(t.Context(), "no-such-program"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got error %v, want one that says it does not exist", err)
	}
	if _, err := live.Output(t.Context(), "yes"); !errors.Is(err, errTooLarge) {
		t.Errorf("got error %v, want the limit", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := live.Output(ctx, "sh", "-c", "sleep 600 & wait"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got error %v, want the deadline", err)
	}
}

func TestLiveFiles(t *testing.T) {
	live, fifo := &Live{}, t.TempDir()+"/fifo"
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	if data, err := live.ReadFile(t.Context(), fifo); len(data) > 0 || err != nil {
		t.Errorf("a FIFO with no writer: got %q and error %v", data, err)
	}
	if _, err := live.ReadFile(t.Context(), "/dev/zero"); !errors.Is(err, errTooLarge) {
		t.Errorf("an endless file: got error %v", err)
	}
	null, _ := live.Stat(t.Context(), os.DevNull)
	space, err := live.StatFS(t.Context(), "/")
	if null.Kind != core.KindChar || null.Represents != "1:3" || null.OpenError != "" || err != nil || space.Magic == 0 {
		t.Errorf("got %+v, %+v and error %v", null, space, err)
	}
}
