// Package kernlog reads a machine's kernel log.
package kernlog

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/kmsg"
	"github.com/gpuagent/gpuagent/sdk/sysfs"
)

const path = "/dev/kmsg"

var errNoMessages = errors.New("holds no messages: save the log again, as root")

// Read returns the records that the kernel still holds of the present boot.
func Read(ctx context.Context, host core.Host) ([]core.LogRecord, error) {
	follower := NewFollower(host)
	defer follower.Close()
	records, err := follower.Next(ctx)
	if err == nil && len(records) == 0 && !host.Origin().Live() {
		// Not in Next, since a file that is followed may yet grow.
		err = fmt.Errorf("dev/kmsg in the node's data %w", errNoMessages)
	}
	return records, err
}

// Follower reads a kernel log as it grows.
type Follower struct {
	host core.Host
	fd   int
	// seen counts the records of a snapshot's log that were returned, and last is the latest of them.
	seen int
	last core.LogRecord
}

// NewFollower starts at the beginning of the log.
func NewFollower(host core.Host) *Follower { return &Follower{host: host, fd: -1} }

// Next returns the records that are new since the last call. It never waits.
func (f *Follower) Next(ctx context.Context) ([]core.LogRecord, error) {
	if f.host.Origin().Live() {
		return f.nextLive(ctx)
	}
	data, err := f.host.ReadFile(ctx, path)
	if sysfs.Absent(err) {
		return nil, errors.New("the node's data holds no kernel log (dev/kmsg)")
	}
	if err != nil {
		return nil, err
	}
	if err := checkSaved(data); err != nil {
		return nil, fmt.Errorf("dev/kmsg in the node's data %w", err)
	}
	records := kmsg.Parse(data)
	for i, record := range slices.Backward(records) {
		if kmsg.IsBoot(record) {
			records = records[i:]
			break
		}
	}
	if f.seen > len(records) || f.seen > 0 && (records[f.seen-1].Sequence != f.last.Sequence || records[f.seen-1].Text != f.last.Text) {
		f.seen = 0 // the file was replaced
	}
	fresh := records[f.seen:]
	if f.seen = len(records); f.seen > 0 {
		f.last = records[f.seen-1]
	}
	return fresh, nil
}

// checkSaved refuses what a failed export leaves. Any line counts as a message, so
// such a file would pass for a log without faults.
func checkSaved(data []byte) error {
	for _, magic := range []string{"\x1f\x8b", "\xfd7zXZ", "\x28\xb5\x2f\xfd", "BZh", "PK\x03\x04", "LPKSHHRH"} {
		if bytes.HasPrefix(data, []byte(magic)) {
			return errors.New("is compressed or a binary journal: save it as text")
		}
	}
	text := bytes.TrimSpace(data)
	if bytes.HasPrefix(text, []byte("dmesg: ")) || bytes.HasSuffix(text, []byte("-- No entries --")) {
		return errNoMessages
	}
	return nil
}

func (f *Follower) nextLive(ctx context.Context) ([]core.LogRecord, error) {
	if f.fd < 0 {
		fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if errors.Is(err, fs.ErrPermission) {
			return nil, errors.New("reading " + path + " needs CAP_SYSLOG, or the sysctl kernel.dmesg_restrict=0")
		}
		if err != nil {
			return nil, fmt.Errorf("open %s: %w", path, err)
		}
		f.fd = fd
	}
	var records []core.LogRecord
	// Each read returns one record, and the kernel's limit on those is 8 KiB.
	for buf := make([]byte, 8192); ctx.Err() == nil; {
		n, err := unix.Read(f.fd, buf)
		switch {
		case errors.Is(err, unix.EAGAIN):
			return records, nil
		case errors.Is(err, unix.EPIPE), errors.Is(err, unix.EINTR):
			// The ring overtook us. The gap shows in the sequence numbers.
		case err != nil:
			return records, fmt.Errorf("read %s: %w", path, err)
		case n == 0:
			return records, errors.New(path + " is not the kernel's log here: a container has masked it")
		default:
			if record, ok := kmsg.ParseRaw(string(buf[:n])); ok {
				records = append(records, record)
			}
		}
	}
	return records, ctx.Err()
}

// Close releases the log.
func (f *Follower) Close() {
	if f.fd >= 0 {
		_ = unix.Close(f.fd)
		f.fd = -1
	}
}
