// Package safefile writes a file beside its target and renames it, so that a
// kill or a full disk leaves the old target as it was.
package safefile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// File is an output that takes its target's name only on Commit.
type File struct {
	target string
	temp   *os.File
}

// Create starts a file for target. It refuses a target that is one of inputs
// under any name, or that is not a regular file: a rename would replace a
// device such as /dev/null.
func Create(target string, inputs ...string) (*File, error) {
	if resolved, err := filepath.EvalSymlinks(target); err == nil {
		target = resolved
	}
	if old, err := os.Stat(target); err == nil {
		if !old.Mode().IsRegular() {
			return nil, fmt.Errorf("write %s: not a regular file", target)
		}
		for _, input := range inputs {
			if info, err := os.Stat(input); err == nil && os.SameFile(old, info) {
				return nil, fmt.Errorf("write %s: it is also an input; choose another name", target)
			}
		}
	}
	// The name matches no pattern that rocprofiler-compute or join loads.
	name := filepath.Join(filepath.Dir(target), ".gpuagent-"+rand.Text()[:10]+".tmp")
	temp, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
	f := &File{target: target, temp: temp}
	if err != nil {
		return nil, f.wrap(err)
	}
	return f, nil
}

// Write implements io.Writer. Its errors name the target.
func (f *File) Write(p []byte) (int, error) {
	n, err := f.temp.Write(p)
	return n, f.wrap(err)
}

// Commit closes the file and gives it the target's name.
func (f *File) Commit() error {
	if err := f.temp.Close(); err != nil {
		return f.wrap(err)
	}
	return f.wrap(os.Rename(f.temp.Name(), f.target))
}

// Discard removes the file unless it was committed. It is meant for defer.
func (f *File) Discard() {
	_ = f.temp.Close()
	_ = os.Remove(f.temp.Name())
}

func (f *File) wrap(err error) error {
	if err == nil {
		return nil
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err // the temporary name would only confuse
	}
	return fmt.Errorf("write %s: %w", f.target, err)
}

// Write creates target with what fill writes, or not at all.
func Write(target string, fill func(io.Writer) error, inputs ...string) error {
	f, err := Create(target, inputs...)
	if err != nil {
		return err
	}
	defer f.Discard()
	if err := fill(f); err != nil {
		return err
	}
	return f.Commit()
}

// WriteBytes creates target with data, or not at all.
func WriteBytes(target string, data []byte) error {
	return Write(target, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}
