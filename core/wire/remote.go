package wire

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/gpuagent/gpuagent/core"
)

// chunkBytes bounds one read or write of a command's stream.
const chunkBytes = 1 << 20

// remote is the Host inside a plugin: each method is a host call.
type remote struct {
	conn   Conn
	origin core.Origin
	kept   *keptNode
	// mu guards sending and lastID. Without a listener it is held for a whole call.
	mu     sync.Mutex
	lastID uint64
	// waiting holds a chan Message for each call in progress; closed ends them all.
	waiting sync.Map
	closed  chan struct{}
}

// listen lets calls overlap, and hears a cancel. A WASM module cannot listen:
// a read that blocks would stop its only thread.
func (r *remote) listen(cancel func()) {
	r.closed = make(chan struct{})
	go func() {
		defer close(r.closed)
		defer cancel()
		for {
			m, err := receive(r.conn)
			if err != nil {
				return
			}
			if m.Method == Cancel {
				cancel()
			} else if waiter, ok := r.waiting.LoadAndDelete(m.ID); ok {
				waiter.(chan Message) <- m
			}
		}
	}()
}

func (r *remote) post(m Message) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return send(r.conn, m)
}

func (r *remote) exchange(m Message) (Message, error) {
	r.mu.Lock()
	r.lastID++
	m.ID = r.lastID
	if r.closed == nil {
		defer r.mu.Unlock()
		err := send(r.conn, m)
		for answer := (Message{}); err == nil; {
			if answer, err = receive(r.conn); answer.ID == m.ID {
				return answer, err
			}
		}
		return Message{}, err
	}
	answered := make(chan Message, 1)
	r.waiting.Store(m.ID, answered)
	err := send(r.conn, m)
	r.mu.Unlock()
	if err != nil {
		return Message{}, err
	}
	select {
	case answer := <-answered:
		return answer, nil
	case <-r.closed:
		return Message{}, errors.New("gpuagent has ended the call")
	}
}

// call takes no context: gpuagent's side has the same deadline, and answers by it.
func call[R any](r *remote, name string, params any) (result R, err error) {
	m := Message{Call: name}
	if m.Params, err = json.Marshal(params); err != nil {
		return result, err
	}
	if m, err = r.exchange(m); err != nil {
		return result, err
	}
	err = m.unwrap(&result)
	return result, err
}

func (r *remote) Origin() core.Origin { return r.origin }

func (r *remote) ReadFile(_ context.Context, path string) ([]byte, error) {
	c, err := call[content](r, callReadFile, pathParams{path})
	return c.bytes(), err
}

func (r *remote) List(_ context.Context, path string) ([]string, error) {
	list, err := call[listResult](r, callList, pathParams{path})
	return list.Names, err
}

func (r *remote) Readlink(_ context.Context, path string) (string, error) {
	link, err := call[linkResult](r, callReadlink, pathParams{path})
	return link.Target, err
}

func (r *remote) Stat(_ context.Context, path string) (core.FileInfo, error) {
	return call[core.FileInfo](r, callStat, pathParams{path})
}

func (r *remote) StatFS(_ context.Context, path string) (core.FSInfo, error) {
	return call[core.FSInfo](r, callStatFS, pathParams{path})
}

func (r *remote) Output(_ context.Context, argv ...string) (core.Output, error) {
	out, err := call[outputResult](r, callOutput, argvParams{argv})
	return core.Output{Stdout: out.Stdout.bytes(), Stderr: out.Stderr.bytes(), Status: out.Status}, err
}

func (r *remote) Node(context.Context) (*core.Node, error) {
	if r.kept != nil {
		return r.kept.get(r)
	}
	return call[*core.Node](r, callNode, nil)
}

func (r *remote) Spawn(_ context.Context, p core.Program) (int, error) {
	return call[int](r, callSpawn, p)
}

func (r *remote) Place(_ context.Context, opts core.LaunchOptions) (core.Plan, error) {
	return call[core.Plan](r, callPlace, opts)
}

func (r *remote) Readings(context.Context) (core.Readings, error) {
	return call[core.Readings](r, callReadings, nil)
}

// stream is one of a command's three streams.
type stream struct {
	remote *remote
	name   string
}

func (s stream) Read(p []byte) (int, error) {
	c, err := call[content](s.remote, s.name, min(len(p), chunkBytes))
	n := copy(p, c.bytes())
	if err == nil && n == 0 && len(p) > 0 {
		err = io.EOF
	}
	return n, err
}

func (s stream) Write(p []byte) (written int, err error) {
	for chunk := range slices.Chunk(p, chunkBytes) {
		n, err := call[int](s.remote, s.name, contentOf(chunk))
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}
