package machine

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/sysfs"
)

// Tree is a machine whose files are in memory. Links resolve inside it. It may
// be read concurrently once it is no longer changed.
type Tree struct {
	replica
	entries map[string]*entry
}

type entry struct {
	kind     core.FileKind
	data     []byte
	link     string
	children map[string]struct{}
	readErr  error
}

// NewTree returns a tree that holds only "/".
func NewTree(origin core.Origin) *Tree {
	return &Tree{replica{origin}, map[string]*entry{"/": newDir()}}
}

func newDir() *entry { return &entry{kind: core.KindDir, children: map[string]struct{}{}} }

// Write adds or replaces a file, and makes its folders. Like all changes, it
// follows links in the folders of the path.
func (t *Tree) Write(name, content string) {
	t.put(name, &entry{kind: core.KindFile, data: []byte(content)})
}

// Symlink adds or replaces a link.
func (t *Tree) Symlink(name, target string) { t.put(name, &entry{kind: core.KindOther, link: target}) }

// Mkdir adds a folder, unless it exists.
func (t *Tree) Mkdir(name string) { t.mkdirAll(name) }

// Fail adds or replaces a file whose reading gives err, as a device cgroup or a sick driver would.
func (t *Tree) Fail(name string, err error) { t.put(name, &entry{kind: core.KindFile, readErr: err}) }

// Remove takes away a file, a link or a whole folder.
func (t *Tree) Remove(name string) {
	if resolved, _, err := t.find("remove", name, false); err == nil && resolved != "/" {
		t.drop(resolved)
	}
}

func (t *Tree) drop(resolved string) {
	for child := range t.entries[resolved].children {
		t.drop(path.Join(resolved, child))
	}
	delete(t.entries, resolved)
	delete(t.entries[path.Dir(resolved)].children, path.Base(resolved))
}

func (t *Tree) put(name string, e *entry) {
	if name = path.Join("/", name); name != "/" {
		t.attach(t.mkdirAll(path.Dir(name)), path.Base(name), e)
	}
}

func (t *Tree) attach(dir, base string, e *entry) string {
	resolved := path.Join(dir, base)
	if t.entries[resolved] != nil {
		t.drop(resolved)
	}
	t.entries[resolved] = e
	t.entries[dir].children[base] = struct{}{}
	return resolved
}

// mkdirAll returns the folder's resolved path. Whatever else is in the way is replaced.
func (t *Tree) mkdirAll(name string) string {
	name = path.Join("/", name)
	if resolved, e, err := t.find("mkdir", name, true); err == nil && e.kind == core.KindDir {
		return resolved
	}
	return t.attach(t.mkdirAll(path.Dir(name)), path.Base(name), newDir())
}

// find resolves name. Its last element is followed only if follow is set.
func (t *Tree) find(op, name string, follow bool) (string, *entry, error) {
	if e := t.entries[name]; e != nil && (e.link == "" || !follow) {
		return name, e, nil
	}
	dir, base := name, ""
	if !follow {
		dir, base = path.Split(strings.TrimRight(name, "/"))
	}
	resolved, err := sysfs.Walk(dir, func(p string) (string, bool, error) {
		e := t.entries[p]
		if e == nil {
			return "", false, pathError(op, name, syscall.ENOENT)
		}
		return e.link, e.link != "", nil
	})
	if err != nil {
		return "", nil, err
	}
	resolved = path.Join(resolved, base)
	if t.entries[resolved] == nil {
		return "", nil, pathError(op, name, syscall.ENOENT)
	}
	return resolved, t.entries[resolved], nil
}

// ReadFile implements [core.Files].
func (t *Tree) ReadFile(_ context.Context, name string) ([]byte, error) {
	_, e, err := t.find("read", name, true)
	switch {
	case err != nil:
		return nil, err
	case e.readErr != nil:
		return nil, pathError("read", name, e.readErr)
	case e.kind == core.KindDir:
		return nil, pathError("read", name, syscall.EISDIR)
	}
	return slices.Clone(e.data), nil
}

// List implements [core.Files].
func (t *Tree) List(_ context.Context, name string) ([]string, error) {
	_, e, err := t.find("list", name, true)
	if err != nil {
		return nil, err
	}
	if e.kind != core.KindDir {
		return nil, pathError("list", name, syscall.ENOTDIR)
	}
	return slices.Sorted(maps.Keys(e.children)), nil
}

// Readlink implements [core.Files].
func (t *Tree) Readlink(_ context.Context, name string) (string, error) {
	_, e, err := t.find("readlink", name, false)
	if err != nil {
		return "", err
	}
	if e.link == "" {
		return "", pathError("readlink", name, syscall.EINVAL)
	}
	return e.link, nil
}

// Stat implements [core.Files].
func (t *Tree) Stat(_ context.Context, name string) (core.FileInfo, error) {
	_, e, err := t.find("stat", name, true)
	if err != nil {
		return core.FileInfo{}, err
	}
	info := core.FileInfo{Kind: e.kind, Size: int64(len(e.data)), Perm: 0o644}
	if e.kind == core.KindDir {
		info.Perm = 0o755
	}
	return info, nil
}

// StatFS implements [core.Files].
func (t *Tree) StatFS(ctx context.Context, name string) (core.FSInfo, error) {
	return recordedStatFS(ctx, t, name)
}

// Save writes the tree into a folder, for use with --node. A file that fails
// to read is saved empty, as cat would leave it.
func (t *Tree) Save(dir string) error {
	for _, name := range slices.Sorted(maps.Keys(t.entries)) {
		e, target := t.entries[name], filepath.Join(dir, name)
		var err error
		switch {
		case e.kind == core.KindDir:
			err = os.MkdirAll(target, 0o755)
		case e.link != "":
			err = os.Symlink(e.link, target)
		default:
			err = os.WriteFile(target, e.data, 0o644)
		}
		if err != nil {
			return fmt.Errorf("save tree: %w", err)
		}
	}
	return nil
}
