package machine

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gpuagent/gpuagent/core"
)

// Live is the machine that this process runs on. The zero value is ready to use.
type Live struct {
	// probes holds the statfs calls in flight, by path. A stale mount never
	// answers, and must not collect one thread per question.
	probes sync.Map
}

// Origin implements [core.Machine].
func (*Live) Origin() core.Origin { return core.Origin{Kind: core.OriginLive} }

// ReadFile implements [core.Files].
func (*Live) ReadFile(_ context.Context, path string) ([]byte, error) {
	fd, err := retry(func() (int, error) { return unix.Open(path, readFlags, 0) })
	if err != nil {
		return nil, pathError("read", path, err)
	}
	data, err := readAndClose(fd)
	return named("read", path, data, err)
}

// List implements [core.Files].
func (*Live) List(_ context.Context, path string) ([]string, error) {
	fd, err := retry(func() (int, error) { return unix.Open(path, readFlags|unix.O_DIRECTORY, 0) })
	if err != nil {
		return nil, pathError("list", path, err)
	}
	names, err := listAndClose(fd)
	return named("list", path, names, err)
}

// Readlink implements [core.Files].
func (*Live) Readlink(_ context.Context, path string) (string, error) {
	target, err := readlinkAt(unix.AT_FDCWD, path)
	return named("readlink", path, target, err)
}

// Stat implements [core.Files].
func (*Live) Stat(_ context.Context, path string) (core.FileInfo, error) {
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return core.FileInfo{}, pathError("stat", path, err)
	}
	info := fileInfo(&st)
	info.ModTime, info.Device = modTime(&st), deviceNumber(st.Dev)
	if info.Kind == core.KindChar || info.Kind == core.KindBlock {
		info.Represents = deviceNumber(st.Rdev)
		// access(2) consults the device cgroup, and unlike open(2) wakes no GPU.
		if errno, denied := errors.AsType[unix.Errno](unix.Access(path, unix.R_OK|unix.W_OK)); denied {
			info.OpenError = unix.ErrnoName(errno)
		}
	}
	return info, nil
}

type probe struct {
	done chan struct{}
	stat unix.Statfs_t
	err  error
}

// StatFS implements [core.Files].
func (l *Live) StatFS(ctx context.Context, path string) (core.FSInfo, error) {
	stored, inFlight := l.probes.LoadOrStore(path, &probe{done: make(chan struct{})})
	p := stored.(*probe)
	if !inFlight {
		go func() {
			_, p.err = retry(func() (int, error) { return 0, unix.Statfs(path, &p.stat) })
			l.probes.Delete(path)
			close(p.done)
		}()
	}
	select {
	case <-ctx.Done():
		return core.FSInfo{}, pathError("statfs", path, ctx.Err())
	case <-p.done:
	}
	block := uint64(p.stat.Frsize)
	return named("statfs", path, core.FSInfo{
		Magic:      p.stat.Type,
		TotalBytes: p.stat.Blocks * block, AvailableBytes: p.stat.Bavail * block,
		Inodes: p.stat.Files, FreeInodes: p.stat.Ffree,
		ReadOnly: p.stat.Flags&unix.ST_RDONLY != 0,
	}, p.err)
}
