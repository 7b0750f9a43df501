package machine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"github.com/gpuagent/gpuagent/core"
)

// Output implements [core.Machine]. The program runs in the C locale with no input.
// When ctx ends, it is killed with its children and not waited for, since a
// process stuck in a driver cannot die.
func (*Live) Output(ctx context.Context, argv ...string) (core.Output, error) {
	if len(argv) == 0 {
		return core.Output{}, errors.New("run helper: no program named")
	}
	var stdout, stderr cappedBuffer
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second

	ended := make(chan error, 1)
	go func() {
		// The death signal follows the thread that forked, so keep that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		if err := cmd.Start(); err != nil {
			ended <- err
			return
		}
		if cut, err := Lifeline(cmd.Process.Pid); err == nil {
			defer cut()
		}
		ended <- cmd.Wait()
	}()
	var err error
	select {
	case err = <-ended:
	case <-ctx.Done():
		// Let the kill happen before our caller exits.
		select {
		case <-ended:
		case <-time.After(100 * time.Millisecond):
		}
	}
	switch {
	case ctx.Err() != nil:
		return core.Output{}, fmt.Errorf("run %s: %w", argv[0], ctx.Err())
	case errors.Is(err, exec.ErrNotFound):
		return core.Output{}, pathError("run", argv[0], fs.ErrNotExist)
	case stdout.overflowed || stderr.overflowed:
		return core.Output{}, fmt.Errorf("run %s: output is %w", argv[0], errTooLarge)
	case cmd.ProcessState == nil:
		return core.Output{}, fmt.Errorf("run %s: %w", argv[0], err)
	}
	return core.Output{Stdout: stdout.buf.Bytes(), Stderr: stderr.buf.Bytes(), Status: ExitStatus(cmd.ProcessState)}, nil
}

// ExitStatus returns a process's status as a shell would: 128 plus the signal that ended it.
func ExitStatus(state *os.ProcessState) int {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return state.ExitCode()
}

type cappedBuffer struct {
	buf        bytes.Buffer
	overflowed bool
}

func (b *cappedBuffer) Write(p []byte) (int, error) {
	if b.buf.Len()+len(p) > core.MaxFileBytes {
		b.overflowed = true
		return 0, errTooLarge
	}
	return b.buf.Write(p)
}
