package loader

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/experimental"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"
	"github.com/tetratelabs/wazero/sys"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/core/wire"
)

// Limits of a WASM module.
const (
	defaultModuleMiB = 128
	maxModuleMiB     = 4096
	maxModuleBytes   = 64 << 20
	// maxChecking bounds the checks that run at once, each with its own memory.
	maxChecking = 4
	// maxOutputBytes bounds stdout and stderr of one call together.
	maxOutputBytes = 2 * wire.MaxFromPlugin
	compileTimeout = 2 * time.Minute
)

// module is a compiled WASM plugin. Each call gets a fresh instance with no
// files, environment or network: it can only talk to us.
type module struct {
	handle   *Handle
	opts     Options
	checking chan struct{}

	// closing ends every instance.
	closing context.Context
	dismiss context.CancelFunc
	// mu is held for reading by each instance.
	mu       sync.RWMutex
	runtime  wazero.Runtime
	cache    wazero.CompilationCache
	compiled wazero.CompiledModule
}

func newModule(h *Handle, opts Options) *module {
	m := &module{handle: h, opts: opts, checking: make(chan struct{}, maxChecking)}
	m.closing, m.dismiss = context.WithCancel(context.Background())
	return m
}

func (m *module) memoryMiB() int {
	return min(cmp.Or(m.handle.Config.MemoryMiB, defaultModuleMiB), maxModuleMiB)
}

func (m *module) load(ctx context.Context) error {
	if m.compiled != nil {
		return nil
	}
	path := m.handle.Path
	if info, err := os.Stat(path); err == nil && info.Size() > maxModuleBytes {
		return fmt.Errorf("%s is past the limit of %d MiB", path, maxModuleBytes>>20)
	}
	if err := vet(path, m.handle.Config.SHA256, m.opts.Config.Owners); err != nil {
		return err
	}
	code, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	code = joinSegments(code)
	ctx, cancel := context.WithTimeout(ctx, compileTimeout)
	defer cancel()
	m.mu.Lock()
	defer m.mu.Unlock()
	dir := cacheFolder(m.opts.Env)
	// A damaged or full cache must not keep a good module from loading.
	if err = m.compile(ctx, code, dir); err != nil && dir != "" {
		err = m.compile(ctx, code, "")
	}
	if err != nil {
		return fmt.Errorf("%s is not a usable WASM module: %s", path, firstLine(err))
	}
	return nil
}

func (m *module) compile(ctx context.Context, code []byte, cacheDir string) (err error) {
	const pagesPerMiB = 16
	cfg := wazero.NewRuntimeConfig().
		WithCloseOnContextDone(true).
		WithMemoryLimitPages(uint32(m.memoryMiB() * pagesPerMiB)).
		WithDebugInfoEnabled(false)
	if cacheDir != "" {
		if m.cache, err = wazero.NewCompilationCacheWithDir(cacheDir); err != nil {
			return err
		}
		cfg = cfg.WithCompilationCache(m.cache)
	}
	m.runtime = wazero.NewRuntimeWithConfig(ctx, cfg)
	if _, err = wasi_snapshot_preview1.Instantiate(ctx, m.runtime); err == nil {
		m.compiled, err = m.runtime.CompileModule(experimental.WithCompilationWorkers(ctx, min(runtime.GOMAXPROCS(0), 8)), code)
	}
	if err != nil {
		m.free()
	}
	return err
}

func (m *module) call(ctx context.Context, req wire.Request, needs core.Needs, result any) error {
	// Only checks queue. One that waits for the node may need this module's Discover to run.
	if req.Method == wire.Check {
		select {
		case m.checking <- struct{}{}:
			defer func() { <-m.checking }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	box := newSandbox(req.Host, needs, m.handle.Config)
	req = box.admit(req)

	// The instance outlives ctx by a moment, to reply with what it has.
	life, end := context.WithCancelCause(m.closing)
	defer end(nil)
	defer context.AfterFunc(ctx, func() { time.AfterFunc(50*time.Millisecond, func() { end(ctx.Err()) }) })()

	guestIn, toGuest := io.Pipe()
	fromGuest, guestOut := io.Pipe()
	context.AfterFunc(life, func() {
		_ = guestIn.Close()
		_ = guestOut.Close()
	})
	stderr, quota := &tail{log: m.opts.Log.Named(m.handle.Name)}, &quota{left: maxOutputBytes, exceeded: end}
	exited := make(chan error, 1)
	go func() {
		exited <- m.instantiate(life, guestIn, quota.on(guestOut), quota.on(stderr))
		_ = guestOut.Close()
	}()

	err := wire.Call(ctx, wire.Lines(fromGuest, toGuest, wire.MaxFromPlugin), req, result)
	cause := context.Cause(life)
	end(nil)
	exit := <-exited
	switch {
	case err == nil:
		return box.release(result)
	case cause != nil:
		return cause
	case !errors.Is(err, io.EOF):
		return err
	}
	err = stderr.explain(describeExit(exit))
	if strings.Contains(err.Error(), "out of memory") {
		return fmt.Errorf("ran out of its %d MiB of memory (memory_mib)", m.memoryMiB())
	}
	return err
}

func (m *module) instantiate(ctx context.Context, stdin io.Reader, stdout, stderr io.Writer) error {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.compiled == nil {
		return errDismissed
	}
	cfg := wazero.NewModuleConfig().WithName("").WithArgs(m.handle.Name).
		WithStdin(stdin).WithStdout(stdout).WithStderr(stderr).
		WithSysWalltime().WithSysNanotime().WithRandSource(rand.Reader).
		WithNanosleep(func(ns int64) {
			// wazero's own sleep would hold out past any deadline.
			select {
			case <-ctx.Done():
			case <-time.After(time.Duration(ns)):
			}
		})
	ctx, free := withMemory(ctx, m.memoryMiB())
	defer free()
	instance, err := m.runtime.InstantiateModule(ctx, m.compiled, cfg)
	if err != nil {
		return err
	}
	return instance.Close(ctx)
}

func describeExit(err error) error {
	if exit, ok := errors.AsType[*sys.ExitError](err); ok {
		return fmt.Errorf("ended without an answer (exit status %d)", exit.ExitCode())
	}
	if err != nil {
		return fmt.Errorf("crashed: %s", firstLine(err))
	}
	return errors.New("ended without an answer")
}

func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}

func (m *module) close() {
	m.dismiss()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.free()
}

func (m *module) free() {
	if m.runtime != nil {
		_ = m.runtime.Close(context.Background())
	}
	if m.cache != nil {
		_ = m.cache.Close(context.Background())
	}
	m.runtime, m.cache, m.compiled = nil, nil, nil
}

// quota ends an instance that prints too much. An instance has one thread, so it needs no lock.
type quota struct {
	left     int
	exceeded context.CancelCauseFunc
}

func (q *quota) on(w io.Writer) io.Writer {
	return writerFunc(func(p []byte) (int, error) {
		if q.left -= len(p); q.left < 0 {
			err := fmt.Errorf("printed more than the limit of %d MiB", maxOutputBytes>>20)
			q.exceeded(err)
			return 0, err
		}
		return w.Write(p)
	})
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
