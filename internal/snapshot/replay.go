package snapshot

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"slices"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/sysfs"
)

// Replay returns a machine that answers as the recorded one did. Any other
// dump has no manifest, and is returned as it is.
func Replay(ctx context.Context, files core.Machine) (core.Machine, *Manifest, error) {
	text, err := files.ReadFile(ctx, summaryFile)
	if sysfs.Absent(err) {
		return files, nil, nil
	}
	m := &Manifest{}
	if err == nil {
		m.Summary, err = parseSummary(text)
	}
	if err == nil {
		text, err = files.ReadFile(ctx, manifestFile)
	}
	if err != nil {
		return nil, nil, err
	}
	if err := json.Unmarshal(text, m); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", manifestFile, err)
	}
	return replay{files, m}, m, nil
}

type replay struct {
	files core.Machine
	*Manifest
}

func (r replay) Origin() core.Origin {
	origin := r.files.Origin()
	origin.Of, origin.Taken = r.Of, r.Taken
	return origin
}

// errNotCaptured is the answer to a question that no one put while the snapshot
// was made. Code that allows for optional files takes it for absence.
var errNotCaptured = notCaptured{}

type notCaptured struct{}

func (notCaptured) Error() string { return "not in this snapshot" }

func (notCaptured) Is(target error) bool {
	return target == fs.ErrNotExist || target == core.ErrUnavailable
}

// answer gives the recorded answer or failure, and otherwise what the archive's files tell.
func answer[T any](r replay, op, path string, recorded map[string]T, fromFiles func() (T, error)) (value T, err error) {
	if failure, ok := r.Failures[op+" "+path]; ok {
		return value, failure.restore(op + " " + path)
	}
	if value, ok := recorded[path]; ok {
		return value, nil
	}
	if value, err = fromFiles(); sysfs.Absent(err) {
		err = &fs.PathError{Op: op, Path: path, Err: errNotCaptured}
	}
	return value, err
}

func (r replay) ReadFile(ctx context.Context, path string) ([]byte, error) {
	return answer(r, opRead, path, nil, func() ([]byte, error) { return r.files.ReadFile(ctx, path) })
}

func (r replay) List(ctx context.Context, path string) ([]string, error) {
	names, err := answer(r, opList, path, r.Lists, func() ([]string, error) { return r.files.List(ctx, path) })
	return slices.Clone(names), err
}

func (r replay) Readlink(ctx context.Context, path string) (string, error) {
	return answer(r, opReadlink, path, nil, func() (string, error) { return r.files.Readlink(ctx, path) })
}

func (r replay) Stat(ctx context.Context, path string) (core.FileInfo, error) {
	return answer(r, opStat, path, r.Stats, func() (core.FileInfo, error) { return r.files.Stat(ctx, path) })
}

func (r replay) StatFS(ctx context.Context, path string) (core.FSInfo, error) {
	return answer(r, opStatFS, path, r.FileSystems, func() (core.FSInfo, error) { return r.files.StatFS(ctx, path) })
}

func (r replay) Output(ctx context.Context, argv ...string) (core.Output, error) {
	out, err := answer(r, opRun, commandKey(argv), r.Outputs, func() (Output, error) {
		_, err := r.files.Output(ctx, argv...)
		return Output{}, err
	})
	return core.Output{Stdout: []byte(out.Stdout), Stderr: []byte(out.Stderr), Status: out.Status}, err
}
