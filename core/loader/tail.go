package loader

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"
)

const (
	tailBytes = 4 << 10
	// maxLogged bounds what a plugin may put in the debug log.
	maxLogged = 1 << 20
)

// tail keeps the end of what a plugin prints, to explain a crash.
type tail struct {
	log hclog.Logger

	mu      sync.Mutex
	last    []byte
	crash   string
	written int
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.written += len(p); t.written <= maxLogged && t.log.IsDebug() {
		t.log.Debug(strings.TrimSpace(string(p)))
	}
	t.last = append(t.last, p[max(0, len(p)-16*tailBytes):]...)
	// Go's runtime names the cause first, and buries it under stack traces.
	for _, mark := range []string{"panic: ", "fatal error: "} {
		if _, rest, ok := bytes.Cut(t.last, []byte(mark)); ok && t.crash == "" {
			if line, _, whole := bytes.Cut(rest, []byte("\n")); whole {
				t.crash = mark + string(line)
			}
		}
	}
	t.last = t.last[:copy(t.last, t.last[max(0, len(t.last)-tailBytes):])]
	return len(p), nil
}

// explain adds the plugin's last words to err.
func (t *tail) explain(err error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	said := strings.TrimSpace(string(t.last))
	if said = cmp.Or(t.crash, said[strings.LastIndexByte(said, '\n')+1:]); said == "" {
		return err
	}
	return fmt.Errorf("%w: %.200s", err, said)
}
