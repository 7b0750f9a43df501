package loader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/core/wire"
)

const (
	defaultProcessMiB = 1024
	// A plugin that dies is restarted after a pause that doubles up to maxBackoff,
	// and starts over once the plugin has lived for that long.
	minBackoff = 500 * time.Millisecond
	maxBackoff = 5 * time.Minute
	// minGrace is the least that a call may overrun before its process is killed.
	minGrace = 2 * time.Second
)

// process keeps one child running for as long as it is needed.
type process struct {
	handle *Handle
	opts   Options

	// starting is held while a child starts; mu guards the fields.
	starting sync.Mutex
	mu       sync.Mutex
	child    *child
	starts   int
	backoff  time.Duration
	closed   bool
}

func newProcess(h *Handle, opts Options) *process { return &process{handle: h, opts: opts} }

func (p *process) load(context.Context) error { return nil }

func (p *process) call(ctx context.Context, req wire.Request, needs core.Needs, result any) error {
	inv, isCommand := req.Params.(core.Invocation)
	if i := slices.IndexFunc(inv.Args, func(arg string) bool { return !utf8.ValidString(arg) }); i >= 0 {
		return fmt.Errorf("the argument %q is not UTF-8, which a process plugin cannot receive", inv.Args[i])
	}
	c, err := p.running(ctx)
	if err != nil {
		return err
	}
	if !isCommand {
		defer c.watchMemory(cmp.Or(p.handle.Config.MemoryMiB, defaultProcessMiB))()
	}
	// Other calls may be in progress, so a late one gets as long again before all pay for it.
	if deadline, ok := ctx.Deadline(); ok {
		left := time.Until(deadline)
		defer time.AfterFunc(left+max(left, minGrace), func() { c.kill(errors.New("was killed because a call hung")) }).Stop()
	}
	req.Env, req.Nodes = pick(p.opts.Env, needs.Env), &c.nodes

	// The dialogue outlives ctx, so that we learn when a late call ends.
	dialogue, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()
	conn, err := c.dial(dialogue)
	if err == nil {
		err = wire.Call(ctx, conn, req, result)
	}
	if _, own := errors.AsType[*wire.Error](err); own || err == nil {
		return err
	}
	if _, garbage := errors.AsType[*wire.GarbageError](err); !garbage {
		err = c.explain(err)
	}
	if isCommand {
		return p.handle.blame(err)
	}
	return err
}

// running returns a live child, starting one if it may.
func (p *process) running(ctx context.Context) (*child, error) {
	p.starting.Lock()
	defer p.starting.Unlock()
	p.mu.Lock()
	last := p.child
	p.mu.Unlock()
	if last != nil {
		if last.alive() {
			return last, nil
		}
		if err := p.mayRestart(last); err != nil {
			return nil, err
		}
	}
	c, err := p.newChild()
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	closed := p.closed
	p.child = c
	p.starts++
	p.mu.Unlock()
	if closed {
		return nil, errors.New("is shut down")
	}
	defer c.watchMemory(cmp.Or(p.handle.Config.MemoryMiB, defaultProcessMiB))()
	return c, c.connect(ctx, p.handle.timeout(DefaultTimeout))
}

func (p *process) mayRestart(last *child) error {
	select {
	case <-last.gone:
	case <-time.After(reapWait):
		return fmt.Errorf("%w, and its process %d is stuck in the kernel, so no other is started", last.explain(nil), last.pid())
	}
	if last.ended.Sub(last.began) > maxBackoff {
		p.backoff = 0
	}
	pause := min(max(2*p.backoff, minBackoff), maxBackoff)
	if wait := pause - time.Since(last.ended); wait > 0 {
		return last.explain(nil)
	}
	p.backoff = pause
	p.opts.Log.Warn("restarting a plugin", "plugin", p.handle.Name, "cause", last.explain(nil))
	return nil
}

func (p *process) newChild() (*child, error) {
	h := p.handle
	// A plugin needs little of the environment, and gets no secrets by accident.
	env := pick(p.opts.Env, append([]string{"PATH", "HOME", "USER", "TMPDIR", "TZ", "LD_LIBRARY_PATH"}, h.Config.Env...))
	// Its work is mostly waiting. A second thread would only be woken for each message.
	env["GOMAXPROCS"] = cmp.Or(env["GOMAXPROCS"], "1")
	log := p.opts.Log.Named(h.Name)
	if h.builtin != nil {
		self, err := os.Executable()
		return newChild([]string{self, ServeArg, h.Name}, env, log), err
	}
	if err := vet(h.Path, h.Config.SHA256, p.opts.Config.Owners); err != nil {
		return nil, err
	}
	return newChild([]string{h.Path}, env, log), nil
}

func (p *process) close() {
	p.mu.Lock()
	p.closed = true
	c := p.child
	p.mu.Unlock()
	if c != nil {
		c.stop()
	}
}

// Restarts counts how often the plugin's process was started again.
func (h *Handle) Restarts() int {
	p, ok := h.backend.(*process)
	if !ok {
		return 0
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return max(0, p.starts-1)
}

// pick returns those of the named variables that are set.
func pick(env core.Env, names []string) core.Env {
	picked := core.Env{}
	for _, name := range names {
		if env.Has(name) {
			picked[name] = env[name]
		}
	}
	return picked
}
