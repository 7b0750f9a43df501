package rccl

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// changes is what updateFolder did.
type changes struct {
	written, unchanged, removed int
	foreign                     []string // files that are not ours, and were left
}

// updateFolder makes dir hold files. It leaves a file that is already right
// untouched, so that make does not rebuild it, and removes only the names in
// ours. What can be foreseen to fail does so before the first change.
func updateFolder(dir string, files []sourceFile, ours map[string]bool) (changes, error) {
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

	var buffer []byte
	for _, file := range files {
		path, entry := filepath.Join(dir, file.name), present[file.name]
		delete(present, file.name)
		switch {
		case entry == nil:
			err = os.WriteFile(path, file.text, 0o666)
		case entry.Type().IsRegular() && holds(path, file.text, &buffer):
			c.unchanged++
			continue
		default:
			err = replace(path, file.text)
		}
		if err != nil {
			return c, err
		}
		c.written++
	}

	for _, entry := range entries {
		switch name := entry.Name(); {
		case present[name] == nil || entry.IsDir():
		case ours[name]:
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
// costs a needless rewrite.
func holds(path string, text []byte, buffer *[]byte) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	if len(*buffer) <= len(text) {
		*buffer = make([]byte, len(text)+1)
	}
	n, _ := f.Read(*buffer)
	return bytes.Equal((*buffer)[:n], text)
}

// replace writes a new file rather than into the old, which may be a link to one
// of the user's.
func replace(path string, text []byte) error {
	if err := os.Remove(path); err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o666)
}
