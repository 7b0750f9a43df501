package machine

import (
	"context"
	"errors"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/sysfs"
)

// Folder is a machine whose files were copied into a folder. Links resolve as
// if that folder were "/".
type Folder struct {
	replica
	root int
	// inRoot says that the kernel has openat2 (5.6), which does the confining itself.
	inRoot bool
}

// OpenFolder opens dir as a machine. Close it after use.
func OpenFolder(dir string, origin core.Origin) (*Folder, error) {
	root, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, pathError("open", dir, err)
	}
	f := &Folder{replica: replica{origin}, root: root, inRoot: true}
	if fd, err := f.open("/", unix.O_PATH|unix.O_CLOEXEC); err != nil {
		f.inRoot = false
	} else {
		_ = unix.Close(fd)
	}
	return f, nil
}

// Close releases the folder.
func (f *Folder) Close() error { return unix.Close(f.root) }

func (f *Folder) open(name string, flags int) (int, error) {
	if f.inRoot {
		how := unix.OpenHow{Flags: uint64(flags), Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS}
		fd, err := retry(func() (int, error) { return unix.Openat2(f.root, name, &how) })
		// A rename or mount anywhere on the machine during a ".." gives EAGAIN.
		if !errors.Is(err, unix.EAGAIN) {
			return fd, err
		}
	}
	resolved, err := sysfs.Walk(name, func(p string) (string, bool, error) {
		target, err := readlinkAt(f.root, "."+p)
		if errors.Is(err, unix.EINVAL) {
			return "", false, nil
		}
		return target, err == nil, err
	})
	if err != nil {
		return -1, err
	}
	return retry(func() (int, error) { return unix.Openat(f.root, "."+resolved, flags|unix.O_NOFOLLOW, 0) })
}

// ReadFile implements [core.Files].
func (f *Folder) ReadFile(ctx context.Context, name string) ([]byte, error) {
	// A copy of /dev may hold real device files, which would lead to this machine.
	if strings.HasPrefix(name, "/dev/") {
		if info, err := f.Stat(ctx, name); err == nil && info.Kind != core.KindFile {
			return nil, pathError("read", name, core.ErrUnavailable)
		}
	}
	fd, err := f.open(name, readFlags)
	if err != nil {
		return nil, pathError("read", name, err)
	}
	data, err := readAndClose(fd)
	return named("read", name, data, err)
}

// List implements [core.Files].
func (f *Folder) List(_ context.Context, name string) ([]string, error) {
	fd, err := f.open(name, readFlags|unix.O_DIRECTORY)
	if err != nil {
		return nil, pathError("list", name, err)
	}
	names, err := listAndClose(fd)
	return named("list", name, names, err)
}

// Readlink implements [core.Files].
func (f *Folder) Readlink(_ context.Context, name string) (string, error) {
	dir, base := path.Split(strings.TrimRight(name, "/"))
	fd, err := f.open("/"+dir, unix.O_PATH|unix.O_CLOEXEC)
	if err != nil {
		return "", pathError("readlink", name, err)
	}
	defer unix.Close(fd)
	target, err := readlinkAt(fd, path.Clean(base))
	return named("readlink", name, target, err)
}

// StatFS implements [core.Files].
func (f *Folder) StatFS(ctx context.Context, name string) (core.FSInfo, error) {
	return recordedStatFS(ctx, f, name)
}

// Stat implements [core.Files].
func (f *Folder) Stat(_ context.Context, name string) (core.FileInfo, error) {
	fd, err := f.open(name, unix.O_PATH|unix.O_CLOEXEC)
	if err != nil {
		return core.FileInfo{}, pathError("stat", name, err)
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	err = unix.Fstat(fd, &st)
	return named("stat", name, fileInfo(&st), err)
}
