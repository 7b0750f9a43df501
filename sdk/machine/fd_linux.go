package machine

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuagent/gpuagent/core"
)

// Discovery reads hundreds of tiny files once per rank. These functions use bare
// descriptors because os.File's stat, poller and finalizer would double the cost.

// readFlags keeps a FIFO or a terminal from blocking the open or the read.
const readFlags = unix.O_RDONLY | unix.O_CLOEXEC | unix.O_NONBLOCK | unix.O_NOCTTY

type buffer [2 * unix.PathMax]byte

// scratch holds buffers, which on the stack would make every goroutine grow it.
var scratch = sync.Pool{New: func() any { return new(buffer) }}

func retry[T any](call func() (T, error)) (T, error) {
	for {
		if v, err := call(); !errors.Is(err, unix.EINTR) {
			return v, err
		}
	}
}

// readAndClose's first read asks for a whole page: binary sysfs files must be read in one call.
func readAndClose(fd int) ([]byte, error) {
	defer unix.Close(fd)
	page := scratch.Get().(*buffer)
	defer scratch.Put(page)
	var data []byte
	for {
		n, err := retry(func() (int, error) { return unix.Read(fd, page[:]) })
		if err != nil {
			return nil, err
		}
		if n == 0 {
			return data, nil
		}
		if len(data)+n > core.MaxFileBytes {
			return nil, errTooLarge
		}
		// Growing by quarters to /proc/kallsyms' size costs as much as the kernel's
		// listing does. Pages of one large buffer cost nothing until they are used.
		if large := core.MaxFileBytes / 4; len(data) > large/64 && cap(data) < large {
			data = append(make([]byte, 0, large), data...)
		}
		data = append(data, page[:n]...)
	}
}

func listAndClose(fd int) ([]string, error) {
	defer unix.Close(fd)
	buf := scratch.Get().(*buffer)
	defer scratch.Put(buf)
	var names []string
	for {
		n, err := retry(func() (int, error) { return unix.ReadDirent(fd, buf[:]) })
		if err != nil {
			return nil, err
		}
		if n == 0 {
			slices.Sort(names)
			return names, nil
		}
		_, _, names = unix.ParseDirent(buf[:n], -1, names)
	}
}

func readlinkAt(dirfd int, name string) (string, error) {
	buf := scratch.Get().(*buffer)
	defer scratch.Put(buf)
	n, err := retry(func() (int, error) { return unix.Readlinkat(dirfd, name, buf[:]) })
	if err != nil {
		return "", err
	}
	return string(buf[:n]), nil
}

func fileInfo(st *unix.Stat_t) core.FileInfo {
	info := core.FileInfo{Kind: core.KindOther, Size: st.Size, Perm: st.Mode & 0o7777}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		info.Kind = core.KindFile
	case unix.S_IFDIR:
		info.Kind = core.KindDir
	case unix.S_IFCHR:
		info.Kind = core.KindChar
	case unix.S_IFBLK:
		info.Kind = core.KindBlock
	case unix.S_IFSOCK:
		info.Kind = core.KindSocket
	}
	return info
}

func modTime(st *unix.Stat_t) time.Time { return time.Unix(st.Mtim.Unix()).UTC() }

func deviceNumber(dev uint64) string { return fmt.Sprintf("%d:%d", unix.Major(dev), unix.Minor(dev)) }

// named puts the path into a failed call's error.
func named[T any](op, path string, value T, err error) (T, error) {
	if err != nil {
		return value, pathError(op, path, err)
	}
	return value, nil
}
