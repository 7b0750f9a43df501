package loader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/core/config"
	"github.com/gpuagent/gpuagent/core/wire"
)

// Deadlines of plugins whose config sets none.
const (
	DefaultTimeout = 10 * time.Second
	// launchTimeout is longer, since missing it fails a job, and a sick driver takes 6 s a request.
	launchTimeout = time.Minute
)

// Handle is one plugin. It implements all four interfaces of core, and adds
// the plugin's settings and deadline to each call. Its errors name the plugin.
type Handle struct {
	Name      string
	Mode      config.Mode
	Path      string
	Config    config.Plugin
	IsBuiltin bool

	// builtin is set if the code is linked in, backend if it runs elsewhere.
	builtin core.Plugin
	backend backend
	fault   error

	describing sync.Mutex
	manifest   *core.Manifest
	failure    error
	failedAt   time.Time
	// ownName is what an external plugin calls itself.
	ownName string
	// stuck holds, by probe, the start of each call that has outlived its deadline and still runs.
	stuck sync.Map
}

// backend runs a plugin outside this process's own code.
type backend interface {
	// load does what is needed once, and is not the plugin's to hurry.
	load(ctx context.Context) error
	// call returns when the plugin has replied or is gone. The end of ctx asks it to finish.
	call(ctx context.Context, req wire.Request, needs core.Needs, result any) error
	close()
}

// TimeoutError says that a plugin did not answer by its deadline.
type TimeoutError struct {
	After time.Duration
	// Earlier says that it is an earlier call that hangs, so that none was made.
	Earlier bool
}

func (e *TimeoutError) Error() string {
	if e.Earlier {
		return fmt.Sprintf("a call that began %s ago still hangs, so no other was made", e.After.Round(time.Second))
	}
	return fmt.Sprintf("no answer within %s", e.After)
}

// Manifest returns the plugin's description, starting the plugin if need be.
func (h *Handle) Manifest(ctx context.Context) (core.Manifest, error) {
	asked := time.Now()
	h.describing.Lock()
	defer h.describing.Unlock()
	if h.manifest != nil {
		return *h.manifest, nil
	}
	// Who has waited through one failure does not wait for a second.
	if h.failedAt.After(asked) {
		return core.Manifest{}, h.failure
	}
	err := h.fault
	if err == nil {
		err = h.backend.load(ctx)
	}
	var m core.Manifest
	if err == nil {
		m, err = within[core.Manifest](ctx, h, wire.Describe, h.timeout(DefaultTimeout), wire.Request{Method: wire.Describe}, core.Needs{})
	}
	if err == nil {
		err = validate(m)
	}
	if err != nil {
		h.failure, h.failedAt = h.blame(err), time.Now()
		return core.Manifest{}, h.failure
	}
	if h.Mode == config.WASM {
		m = withoutCommands(m)
	}
	h.ownName, m = m.Name, renamed(m, h.Name)
	h.manifest = &m
	return m, nil
}

// Describe returns what is known without starting the plugin: a built-in one's manifest, or just the name.
func (h *Handle) Describe() core.Manifest {
	if h.builtin != nil {
		return *h.manifest
	}
	return core.Manifest{Name: h.Name}
}

// Installed reports whether there is a plugin behind the name.
func (h *Handle) Installed() bool { return !errors.Is(h.fault, ErrNotInstalled) }

// Discover implements [core.Vendor].
func (h *Handle) Discover(ctx context.Context, host core.Host, req core.DiscoverRequest) (core.Inventory, error) {
	req.Settings = h.Config.Settings
	return perRank[core.Inventory](ctx, h, wire.Request{Method: wire.Discover, Params: req, Host: host})
}

// Read implements [core.Vendor].
func (h *Handle) Read(ctx context.Context, host core.Host, req core.ReadRequest) (core.Readings, error) {
	req.Settings = h.Config.Settings
	return invoke[core.Readings](ctx, h, wire.Read, h.timeout(DefaultTimeout), wire.Request{Method: wire.Read, Params: req, Host: host})
}

// Pool implements [core.Launcher].
func (h *Handle) Pool(ctx context.Context, host core.Host, req core.PoolRequest) (core.Pool, error) {
	req.Settings = h.Config.Settings
	return perRank[core.Pool](ctx, h, wire.Request{Method: wire.Pool, Params: req, Host: host})
}

// Confine implements [core.Launcher].
func (h *Handle) Confine(ctx context.Context, host core.Host, req core.ConfineRequest) (core.Confinement, error) {
	req.Settings = h.Config.Settings
	return perRank[core.Confinement](ctx, h, wire.Request{Method: wire.Confine, Params: req, Host: host})
}

// Check implements [core.Checker].
func (h *Handle) Check(ctx context.Context, host core.Host, req core.CheckRequest) (core.CheckResult, error) {
	return h.CheckWithin(ctx, host, req, 0)
}

// CheckWithin is Check with a deadline of the check's own, if that is above 0.
func (h *Handle) CheckWithin(ctx context.Context, host core.Host, req core.CheckRequest, timeout time.Duration) (core.CheckResult, error) {
	req.Settings = h.Config.Settings
	timeout = cmp.Or(timeout, h.timeout(DefaultTimeout))
	if _, err := h.Manifest(ctx); err != nil {
		return core.CheckResult{}, err
	}
	req.Check = cmp.Or(h.ownName, h.Name) + strings.TrimPrefix(req.Check, h.Name)
	return invoke[core.CheckResult](ctx, h, req.Check, timeout, wire.Request{Method: wire.Check, Params: req, Host: host})
}

// Run implements [core.Command]. It has no deadline, and the command's own errors are returned as they are.
func (h *Handle) Run(ctx context.Context, host core.CommandHost, inv core.Invocation) (core.Outcome, error) {
	inv.Settings = h.Config.Settings
	m, err := h.Manifest(ctx)
	if err != nil {
		return core.Outcome{}, err
	}
	return direct[core.Outcome](ctx, h, wire.Request{Method: wire.Run, Params: inv, Host: host}, m.Needs)
}

func (h *Handle) timeout(fallback time.Duration) time.Duration {
	return cmp.Or(time.Duration(h.Config.Timeout), fallback)
}

func (h *Handle) blame(err error) error { return fmt.Errorf("plugin %s: %w", h.Name, err) }

// perRank makes one of the calls that every rank waits for. Code that is built
// in gets a deadline only if the config asks: the goroutine and timer for one
// would start threads, which is a tenth of `run`'s time.
func perRank[R any](ctx context.Context, h *Handle, req wire.Request) (R, error) {
	if h.Mode != config.Builtin || h.fault != nil || h.Config.Timeout > 0 {
		return invoke[R](ctx, h, req.Method, h.timeout(launchTimeout), req)
	}
	result, err := direct[R](ctx, h, req, core.Needs{})
	if err != nil {
		err = h.blame(err)
	}
	return result, err
}

func invoke[R any](ctx context.Context, h *Handle, probe string, timeout time.Duration, req wire.Request) (result R, err error) {
	m, err := h.Manifest(ctx)
	if err != nil {
		return result, err
	}
	if result, err = within[R](ctx, h, probe, timeout, req, m.Needs); err != nil {
		return result, h.blame(err)
	}
	return result, nil
}

// within returns by the deadline whatever the plugin does. The plugin's own
// deadline is a little earlier, so that it can still report what it has.
func within[R any](ctx context.Context, h *Handle, probe string, timeout time.Duration, req wire.Request, needs core.Needs) (none R, err error) {
	if began, ok := h.stuck.Load(probe); ok {
		return none, &TimeoutError{After: time.Since(began.(time.Time)), Earlier: true}
	}
	began := time.Now()
	soft, cancel := context.WithTimeout(ctx, timeout-timeout/10)
	var result R
	var callErr error
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer cancel()
		if result, callErr = direct[R](soft, h, req, needs); callErr != nil && errors.Is(soft.Err(), context.DeadlineExceeded) {
			callErr = &TimeoutError{After: timeout}
		}
	}()
	hard := time.NewTimer(timeout)
	defer hard.Stop()
	select {
	case <-done:
		return result, callErr
	case <-ctx.Done():
		return none, ctx.Err()
	case <-hard.C:
	}
	h.stuck.Store(probe, began)
	go func() {
		<-done
		h.stuck.Delete(probe)
	}()
	return none, &TimeoutError{After: timeout}
}

func direct[R any](ctx context.Context, h *Handle, req wire.Request, needs core.Needs) (result R, err error) {
	if h.backend != nil {
		err = h.backend.call(ctx, req, needs, &result)
		return result, err
	}
	value, err := wire.Dispatch(ctx, h.builtin, req.Host, req.Params)
	result, _ = value.(R)
	return result, err
}
