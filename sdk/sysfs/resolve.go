package sysfs

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"strings"
	"syscall"

	"github.com/gpuagent/gpuagent/core"
)

// maxLinks is the kernel's own limit on links in one path.
const maxLinks = 40

// Resolve returns the absolute path with every link followed, as realpath does.
func Resolve(ctx context.Context, files core.Files, name string) (string, error) {
	return Walk(name, func(p string) (string, bool, error) {
		target, err := files.Readlink(ctx, p)
		if errors.Is(err, syscall.EINVAL) {
			return "", false, nil
		}
		return target, err == nil, err
	})
}

// Walk resolves name one element at a time, and asks step whether each is a
// link. Neither ".." nor a link leads above "/".
func Walk(name string, step func(path string) (target string, isLink bool, err error)) (string, error) {
	done, rest := "/", name
	for links := 0; rest != ""; {
		var elem string
		elem, rest, _ = strings.Cut(rest, "/")
		next := path.Join(done, elem)
		if elem == "" || elem == "." || elem == ".." {
			done = next
			continue
		}
		target, isLink, err := step(next)
		if err != nil {
			return "", err
		}
		if !isLink {
			done = next
			continue
		}
		if links++; links > maxLinks {
			return "", &fs.PathError{Op: "resolve", Path: name, Err: syscall.ELOOP}
		}
		if path.IsAbs(target) {
			done = "/"
		}
		rest = target + "/" + rest
	}
	return done, nil
}
