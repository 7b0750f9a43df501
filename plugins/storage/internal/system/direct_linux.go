package system

import "golang.org/x/sys/unix"

// openDirect opens a file with O_DIRECT, and reads nothing.
func openDirect(path string) *File {
	file := &File{}
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECT|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if file.OpenErr = err; err == nil {
		_ = unix.Close(fd)
	}
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, 0, 0, &stat) != nil {
		return file
	}
	for _, attribute := range []struct {
		bit  uint64
		name string
	}{
		{unix.STATX_ATTR_COMPRESSED, "compressed"}, {unix.STATX_ATTR_ENCRYPTED, "encrypted"},
		{unix.STATX_ATTR_APPEND, "append-only"}, {unix.STATX_ATTR_IMMUTABLE, "immutable"},
	} {
		if stat.Attributes&attribute.bit != 0 {
			file.Attributes = append(file.Attributes, attribute.name)
		}
	}
	return file
}
