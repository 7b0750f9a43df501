package loader

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gpuagent/gpuagent/sdk/machine"
)

// maxRawStdout bounds what go-plugin reads of a plugin's real stdout: the handshake is one short line.
const maxRawStdout = 32 << 10

// group runs a child for go-plugin as a process group of its own, which dies
// as a whole, and with us. go-plugin's own runner would hand the plugin our
// stdin, kill only the one process, and take a grandchild's open pipe for life.
type group struct {
	*child
	env    []string
	stdout io.ReadCloser
}

// Start implements go-plugin's runner.Runner, as the other exported methods do.
func (g *group) Start(context.Context) error {
	stdout, stdoutEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	defer stdoutEnd.Close()
	g.stdout = stdout

	cmd := exec.Command(g.argv[0], g.argv[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = "/", g.env, stdoutEnd, g.output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.WaitDelay = 100 * time.Millisecond
	started := make(chan error)
	go g.supervise(cmd, started)
	err = <-started
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("cannot start: %w; run: chmod +x %s", err, g.argv[0])
	}
	if err != nil {
		return fmt.Errorf("cannot start: %w", err)
	}
	return nil
}

func (g *group) supervise(cmd *exec.Cmd, started chan<- error) {
	// The death signal covers the moment before the lifeline is tied. It follows
	// the thread that forked, so that thread must last.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer g.stdout.Close()
	if err := cmd.Start(); err != nil {
		started <- err
		return
	}
	pid := cmd.Process.Pid
	g.id.Store(int64(pid))
	cut, err := machine.Lifeline(pid)
	if err != nil {
		cut = func() {}
		g.kill(err)
	}
	started <- nil
	killGroup := func() {
		_ = syscall.Kill(-pid, syscall.SIGKILL)
		_ = cmd.Process.Kill() // in case it has left its group
	}
	stop := context.AfterFunc(g.killed, killGroup)
	_ = cmd.Wait()
	stop()
	cut()
	g.end(fmt.Errorf("ended without an answer (%s)", cmd.ProcessState))
}

func (g *group) Wait(context.Context) error {
	<-g.gone
	return nil
}

func (g *group) Kill(context.Context) error {
	g.kill(errDismissed)
	return nil
}

// Stdout hands go-plugin the start of the output. A flood after it is drained here.
func (g *group) Stdout() io.ReadCloser { return io.NopCloser(&head{g.stdout, maxRawStdout}) }

// Stderr is empty: the real one goes straight to the child's tail.
func (g *group) Stderr() io.ReadCloser { return io.NopCloser(strings.NewReader("")) }

func (g *group) Name() string                    { return g.argv[0] }
func (g *group) ID() string                      { return strconv.Itoa(g.pid()) }
func (g *group) Diagnose(context.Context) string { return "" }

// PluginToHost refuses a network address: a plugin is reached through its private socket or not at all.
func (g *group) PluginToHost(network, addr string) (string, string, error) {
	if network != "unix" {
		return "", "", fmt.Errorf("offers a %.20s address, not a Unix socket", network)
	}
	return network, addr, nil
}

func (g *group) HostToPlugin(network, addr string) (string, string, error) { return network, addr, nil }

// head passes on the first bytes of a stream, and then discards the rest.
type head struct {
	r    io.Reader
	left int
}

func (h *head) Read(p []byte) (int, error) {
	if h.left == 0 {
		h.left = -1
		go io.Copy(io.Discard, h.r) //nolint:errcheck // ends when the pipe is closed
	}
	if h.left < 0 {
		return 0, io.EOF
	}
	n, err := h.r.Read(p[:min(len(p), h.left)])
	if h.left -= n; err != nil {
		err = io.EOF
	}
	return n, err
}
