package rccl

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// changes is what updateFolder did.
type changes struct {
	written, unchanged, removed int
	foreign                     []string // files that are not ours, and were left
}

// updateFolder makes dir hold files. It leaves a file that is already right
// untouched, so that make does not rebuild it, and removes only files that
// are ours. What can be foreseen to fail does so before the first change.
func updateFolder(dir string, files []sourceFile, ours func(name string) bool) (changes, error) {
	var c changes
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		err = os.MkdirAll(dir, 0o777)
	}
	if err != nil {
		return c, err
	}
	present := make(map[string]fs.DirEntry, len(entries))
	for _, entry := range entries {
		present[entry.Name()] = entry
	}
	for _, file := range files {
		if entry := present[file.name]; entry != nil && entry.IsDir() {
			return c, fmt.Errorf("%s is a folder, but a file of that name has to be written", filepath.Join(dir, file.name))
		}
	}

	var text, buffer []byte
	for _, file := range files {
		path, entry := filepath.Join(dir, file.name), present[file.name]
		delete(present, file.name)
		switch text = file.render(text[:0]); {
		case entry == nil:
			err = create(path, text)
		case entry.Type().IsRegular() && holds(path, text, &buffer):
			c.unchanged++
			continue
		default:
			err = replace(path, text)
		}
		if err != nil {
			return c, err
		}
		c.written++
	}

	for _, entry := range entries {
		switch name := entry.Name(); {
		case present[name] == nil || entry.IsDir():
		case ours(name):
			if err := os.Remove(filepath.Join(dir, name)); err != nil {
				return c, err
			}
			c.removed++
		default:
			c.foreign = append(c.foreign, name)
		}
	}
	return c, nil
}

// holds reports whether the file at path has exactly this text. A short read only
// costs a needless rewrite. It does without os.File, which would double the system calls.
func holds(path string, text []byte, buffer *[]byte) bool {
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer syscall.Close(fd)
	*buffer = slices.Grow((*buffer)[:0], len(text)+1)[:len(text)+1]
	n, err := syscall.Read(fd, *buffer)
	return err == nil && bytes.Equal((*buffer)[:n], text)
}

// create writes a new file, with as few system calls.
func create(path string, text []byte) error {
	fd, err := syscall.Open(path, syscall.O_WRONLY|syscall.O_CREAT|syscall.O_TRUNC|syscall.O_CLOEXEC, 0o666)
	if err != nil {
		return &fs.PathError{Op: "create", Path: path, Err: err}
	}
	for n := 0; len(text) > 0 && err == nil; text = text[max(0, n):] {
		n, err = syscall.Write(fd, text)
	}
	if err = cmp.Or(err, syscall.Close(fd)); err != nil {
		return &fs.PathError{Op: "write", Path: path, Err: err}
	}
	return nil
}

// replace writes a new file rather than into the old, which may be a link to one
// of the user's.
func replace(path string, text []byte) error {
	if err := os.Remove(path); err != nil {
		return err
	}
	return create(path, text)
}
