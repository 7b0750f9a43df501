// Package loader presents a plugin as one [Handle], whether it is built in, a
// go-plugin process or a WASM module. Nothing starts before a request needs it.
package loader

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/core/config"
)

// How a plugin's file is named in a plugin folder.
const (
	processPrefix = "gpuagent-"
	wasmSuffix    = ".wasm"
)

// ServeArg makes gpuagent serve the built-in plugin named after it as a process.
const ServeArg = "--serve-plugin"

// Options is what a Loader works from.
type Options struct {
	Builtins []core.Plugin
	Config   *config.Config
	Env      core.Env
	Log      hclog.Logger
	// BuiltinMode is the mode of built-in plugins whose config names none.
	BuiltinMode config.Mode
}

// Loader knows the installed plugins.
type Loader struct {
	opts Options
	// known are the built-in plugins, then those that the config names.
	known []*Handle

	scan  sync.Once
	mu    sync.Mutex
	found []*Handle
}

// New returns a loader. It touches no file; Close it to end what it starts.
func New(opts Options) *Loader {
	l := &Loader{opts: opts}
	for _, p := range opts.Builtins {
		m := core.ManifestOf(p)
		h := l.newHandle(m.Name, p)
		if h.builtin != nil {
			h.manifest = &m
		}
		l.known = append(l.known, h)
	}
	for _, name := range slices.Sorted(maps.Keys(opts.Config.Plugins)) {
		if byName(l.known, name) == nil {
			l.known = append(l.known, l.newHandle(name, nil))
		}
	}
	return l
}

// Linked returns a handle on code in this process, apart from any loader and config.
func Linked(p core.Plugin) *Handle {
	m := core.ManifestOf(p)
	return &Handle{Name: m.Name, Mode: config.Builtin, builtin: p, manifest: &m}
}

// Known returns the plugins that are built in or named in the config. Unlike
// All it reads no folder, which keeps `run` independent of what is installed.
func (l *Loader) Known() []*Handle { return l.known }

// All returns the known plugins, then those found in the plugin folders, by name.
func (l *Loader) All() []*Handle {
	l.scan.Do(func() {
		found := l.scanFolders()
		l.mu.Lock()
		defer l.mu.Unlock()
		l.found = found
	})
	return slices.Concat(l.known, l.found)
}

// Get returns the named plugin, or nil.
func (l *Loader) Get(name string) *Handle {
	if h := byName(l.known, name); h != nil {
		return h
	}
	return byName(l.All(), name)
}

// Close ends every plugin's process, and frees every module.
func (l *Loader) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	var all sync.WaitGroup
	for _, h := range slices.Concat(l.known, l.found) {
		if h.backend != nil {
			all.Go(h.backend.close)
		}
	}
	all.Wait()
}

func byName(handles []*Handle, name string) *Handle {
	if i := slices.IndexFunc(handles, func(h *Handle) bool { return h.Name == name }); i >= 0 {
		return handles[i]
	}
	return nil
}

func (l *Loader) scanFolders() []*Handle {
	names := map[string]bool{}
	for _, dir := range l.opts.Config.PluginDirs {
		entries, err := os.ReadDir(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			l.opts.Log.Warn("cannot list a plugin folder", "error", err)
		}
		for _, entry := range entries {
			if name, _ := NameOf(entry.Name()); ValidName(name) && !entry.IsDir() {
				names[name] = true
			}
		}
	}
	var found []*Handle
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if byName(l.known, name) == nil {
			found = append(found, l.newHandle(name, nil))
		}
	}
	return found
}

// NameOf returns the name and mode of the plugin that a file's name announces, or "".
func NameOf(file string) (string, config.Mode) {
	if name, ok := strings.CutSuffix(file, wasmSuffix); ok {
		return strings.TrimPrefix(name, processPrefix), config.WASM
	}
	if name, ok := strings.CutPrefix(file, processPrefix); ok {
		return name, config.Process
	}
	return "", ""
}

// ValidName reports whether a plugin may have this name: lower-case letters,
// digits, "-" and "_". That also keeps out gpuagent-x.bak and gpuagent-x~.
func ValidName(name string) bool {
	return name != "" && name[0] != '-' && strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-_") == ""
}

// newHandle settles how a plugin is to run. A fault is kept in the handle, for
// the requests that need that plugin.
func (l *Loader) newHandle(name string, builtin core.Plugin) *Handle {
	cfg := l.opts.Config.Plugins[name]
	h := &Handle{Name: name, Config: cfg, Path: cfg.Path, Mode: cfg.Mode, IsBuiltin: builtin != nil}
	if builtin != nil && h.Path == "" && h.Mode != config.WASM {
		h.builtin, h.Mode = builtin, cmp.Or(h.Mode, l.opts.BuiltinMode, config.Builtin)
		if h.Mode == config.Process {
			h.backend = newProcess(h, l.opts)
		}
		return h
	}
	if h.Path == "" {
		h.Path = l.locate(name, h.Mode)
	}
	switch {
	case !ValidName(name):
		h.fault = errors.New("a name holds only lower-case letters, digits, - and _")
	case h.Mode == config.Builtin:
		h.fault = errors.New("mode is builtin, but this is not a built-in plugin")
	case h.Path == "":
		h.fault = fmt.Errorf("%w: no %s%s or %[3]s%s in %s", ErrNotInstalled, processPrefix, name, wasmSuffix, strings.Join(l.opts.Config.PluginDirs, ", "))
	case h.Mode == config.WASM || h.Mode == "" && strings.HasSuffix(h.Path, wasmSuffix):
		h.Mode, h.backend = config.WASM, newModule(h, l.opts)
	default:
		h.Mode, h.backend = config.Process, newProcess(h, l.opts)
	}
	return h
}

// ErrNotInstalled marks a plugin that the config names, but no folder holds.
var ErrNotInstalled = errors.New("not installed")

// locate finds a plugin's file. A later folder wins, so a site's overrides a package's.
func (l *Loader) locate(name string, mode config.Mode) string {
	for _, dir := range slices.Backward(l.opts.Config.PluginDirs) {
		for _, file := range []string{name + wasmSuffix, processPrefix + name + wasmSuffix, processPrefix + name} {
			if _, fileMode := NameOf(file); mode == "" || mode == fileMode {
				if _, err := os.Lstat(filepath.Join(dir, file)); err == nil {
					return filepath.Join(dir, file)
				}
			}
		}
	}
	return ""
}
