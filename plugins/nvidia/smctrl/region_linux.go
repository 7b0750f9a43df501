package smctrl

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gpuagent/gpuagent/core"
)

const (
	regionLink = "/memfd:libsmctrl"
	regionSize = 16

	// The wrapper creates its region empty and sizes it a moment later.
	sizeRetries, sizePause = 20, 10 * time.Millisecond
	// A change holds both masks for this long, so that a reader that loads the two
	// halves one after the other finds its way across.
	changePause = time.Millisecond
)

// Why a process has no region to open.
var (
	ErrNoProcess   = errors.New("no such process")
	ErrNoRegion    = errors.New("the process has not loaded the libsmctrl wrapper")
	ErrEmptyRegion = errors.New("the region is shorter than a mask")
)

// Region is the shared memory from which a running process takes its mask at each
// kernel launch: one little-endian 128-bit word in which a set bit disables a TPC.
//
// It is read and written as a file, not mapped, so no size can raise SIGBUS.
type Region struct {
	file *os.File
	// ID is the same for processes that share one region, as forked ones do.
	ID uint64
}

// OpenRegion opens the region of a process, for reading unless writable is set.
func OpenRegion(pid int, writable bool) (*Region, error) {
	path, err := findRegion(pid)
	if err != nil {
		return nil, err
	}
	mode := os.O_RDONLY
	if writable {
		mode = os.O_RDWR
	}
	file, err := os.OpenFile(path, mode|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	r := &Region{file: file}
	if err := r.verify(); err != nil {
		file.Close()
		return nil, err
	}
	return r, nil
}

func findRegion(pid int) (string, error) {
	dir := "/proc/" + strconv.Itoa(pid) + "/fd/"
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH) {
		return "", ErrNoProcess
	} else if err != nil {
		return "", err
	}
	for _, entry := range entries {
		switch target, err := os.Readlink(dir + entry.Name()); {
		case errors.Is(err, fs.ErrNotExist): // closed since the listing
		case err != nil:
			return "", err
		case isRegion(target):
			return dir + entry.Name(), nil
		}
	}
	return "", ErrNoRegion
}

func isRegion(link string) bool { return strings.TrimSuffix(link, " (deleted)") == regionLink }

// verify makes sure that the file is the region, since the process may have reused
// the descriptor's number, and waits briefly for its size.
func (r *Region) verify() error {
	if target, err := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", r.file.Fd())); err != nil || !isRegion(target) {
		return ErrNoRegion
	}
	for range sizeRetries {
		info, err := r.file.Stat()
		if err != nil {
			return err
		}
		if info.Size() >= regionSize {
			r.ID = info.Sys().(*syscall.Stat_t).Ino
			return nil
		}
		time.Sleep(sizePause)
	}
	return ErrEmptyRegion
}

// Close releases the region.
func (r *Region) Close() error { return r.file.Close() }

// Load returns the enabled TPCs. An unrestricted process has all 128.
func (r *Region) Load() (core.IDSet, error) {
	var word [regionSize]byte
	if _, err := r.file.ReadAt(word[:], 0); err != nil {
		return core.IDSet{}, fmt.Errorf("read the mask: %w", err)
	}
	var enabled []int
	for tpc := range MaxTPCs {
		if word[tpc/8]&(1<<(tpc%8)) == 0 {
			enabled = append(enabled, tpc)
		}
	}
	return core.IDs(enabled...), nil
}

// Swap enables exactly tpcs and returns the mask before.
//
// Sixteen bytes cannot be stored at once, and a kernel launched with no TPC would
// never run. So it first enables both masks and then drops the old: whichever bytes
// have arrived, one of the two is enabled in full.
func (r *Region) Swap(tpcs core.IDSet) (old core.IDSet, err error) {
	if tpcs.IsZero() {
		return core.IDSet{}, errors.New("the mask enables no TPC")
	}
	// Two changes at once could otherwise each drop what the other keeps.
	if err := r.lock(); err != nil {
		return core.IDSet{}, fmt.Errorf("lock the region: %w", err)
	}
	defer syscall.Flock(int(r.file.Fd()), syscall.LOCK_UN) //nolint:errcheck // closing unlocks too
	if old, err = r.Load(); err != nil {
		return core.IDSet{}, err
	}
	if err := r.store(old.Union(tpcs)); err != nil {
		return core.IDSet{}, err
	}
	time.Sleep(changePause)
	return old, r.store(tpcs)
}

// lock gives up after two seconds: the holder may have been stopped.
func (r *Region) lock() (err error) {
	for range 2000 {
		if err = syscall.Flock(int(r.file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); !errors.Is(err, syscall.EWOULDBLOCK) {
			break
		}
		time.Sleep(time.Millisecond)
	}
	return err
}

func (r *Region) store(tpcs core.IDSet) error {
	var word [regionSize]byte
	for tpc := range First(MaxTPCs).Minus(tpcs).All() {
		word[tpc/8] |= 1 << (tpc % 8)
	}
	if _, err := r.file.WriteAt(word[:], 0); err != nil {
		return fmt.Errorf("write the mask: %w", err)
	}
	return nil
}
