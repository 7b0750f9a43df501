// Package store keeps the agent's verdicts and events in bbolt. While the disk
// is full or stuck it keeps them in memory, and saves them when it can.
package store

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	// patience is how long a caller waits for the disk.
	patience = 2 * time.Second
	retry    = 5 * time.Second
	asideTag = ".unreadable-"
)

// Store is one agent's hold on a state folder.
type Store struct {
	path string
	lock *os.File
	wake chan struct{}
	stop context.CancelFunc
	done chan struct{}

	mu        sync.Mutex
	file      file // has no db until the disk has had room for one
	maxEvents int
	// latest holds each check's record as it was last put; unsaved, those not on disk.
	latest, unsaved map[string][]byte
	// Events wait in queued, and are in writing during a transaction.
	queued, writing []Event
	// written closes when what is waiting now has had its turn.
	written chan struct{}
	health  Health
}

// Health is what is amiss with a store.
type Health struct {
	// Err is why the latest changes are not on disk.
	Err error
	// SetAside lists the unreadable stores that are still in the folder.
	SetAside []string
	// Dropped counts the events that gave way to newer ones before they could be saved.
	Dropped int
}

// Opened is what [Open] found.
type Opened struct {
	Records map[string]Record
	// Unreadable is why the earlier store was set aside, if it was.
	Unreadable error
}

// Open locks the folder of path, and opens or creates the store there.
func Open(path string, maxEvents int) (*Store, Opened, error) {
	lock, err := lockFolder(filepath.Dir(path))
	if err != nil {
		return nil, Opened{}, err
	}
	s := &Store{
		path: path, lock: lock, maxEvents: maxEvents, latest: map[string][]byte{}, unsaved: map[string][]byte{},
		wake: make(chan struct{}, 1), done: make(chan struct{}), written: make(chan struct{}),
	}
	found, err := s.load()
	if err != nil {
		_ = lock.Close()
		return nil, found, fmt.Errorf("open the store %s: %w", path, err)
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	go s.keep(ctx)
	return s, found, nil
}

// lockFolder takes a lock that needs no room on the disk, and that ends with the process.
func lockFolder(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the state folder: %w; choose another with --state-dir", err)
	}
	lock, err := os.Open(dir)
	if err != nil {
		return nil, fmt.Errorf("open the state folder: %w", err)
	}
	// A child between fork and exec may hold a killed agent's lock for a moment.
	for range 20 {
		if err = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); !errors.Is(err, syscall.EWOULDBLOCK) {
			break
		}
		time.Sleep(25 * time.Millisecond)
	}
	if err == nil {
		return lock, nil
	}
	_ = lock.Close()
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, fmt.Errorf("another agent is using the state folder %s: stop it, or choose another with --state-dir", dir)
	}
	return nil, fmt.Errorf("lock the state folder %s: %w", dir, err)
}

func (s *Store) load() (found Opened, err error) {
	s.file, found.Records, err = openFile(s.path)
	if errors.Is(err, errUnreadable) {
		aside := s.path + asideTag + time.Now().UTC().Format("20060102T150405.000000000")
		found.Unreadable = fmt.Errorf("the store was set aside as %s: %w", aside, err)
		if err = os.Rename(s.path, aside); err == nil {
			err = fs.ErrNotExist
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		if s.file, err = s.start(); errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.EFBIG) {
			s.health.Err, err = err, nil
		}
	}
	for name, r := range found.Records {
		s.latest[name], _ = json.Marshal(r) // it came from JSON
	}
	s.health.SetAside = s.listAside()
	return found, err
}

func (s *Store) start() (file, error) {
	if _, err := os.Lstat(s.path); errors.Is(err, fs.ErrNotExist) {
		if err := create(s.path); err != nil {
			return file{}, err
		}
	}
	f, _, err := openFile(s.path)
	return f, err
}

func (s *Store) listAside() (paths []string) {
	dir, name := filepath.Split(s.path)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), name+asideTag) {
			paths = append(paths, dir+entry.Name())
		}
	}
	return paths
}

// Put saves a check's record together with the events that led to it: after a
// kill, the store has both or neither. An error means that they are in memory only.
func (s *Store) Put(check string, r Record, events ...Event) error {
	value, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return s.submit(check, value, events)
}

// Add saves an event that belongs to no check's record.
func (s *Store) Add(e Event) error { return s.submit("", nil, []Event{e}) }

func (s *Store) submit(check string, value []byte, events []Event) error {
	s.mu.Lock()
	changed := !bytes.Equal(s.latest[check], value)
	if changed {
		s.latest[check], s.unsaved[check] = value, value
	}
	s.enqueue(append(s.queued, events...))
	written := s.written
	s.mu.Unlock()
	if !changed && len(events) == 0 {
		return nil // so a quiet node writes nothing
	}
	select {
	case s.wake <- struct{}{}:
	default:
	}
	select {
	case <-written:
	case <-time.After(patience):
		s.mu.Lock()
		defer s.mu.Unlock()
		s.health.Err = fmt.Errorf("the disk has not taken a write within %s", patience)
		return s.health.Err
	}
	return s.Health().Err
}

func (s *Store) enqueue(events []Event) {
	excess := max(0, len(events)-s.maxEvents)
	s.queued, s.health.Dropped = events[excess:], s.health.Dropped+excess
}

// keep is the only writer, so checks that end together share a transaction.
func (s *Store) keep(ctx context.Context) {
	defer close(s.done)
	for ticks := time.Tick(retry); ctx.Err() == nil; s.flush() {
		select {
		case <-s.wake:
		case <-ticks:
		case <-ctx.Done():
		}
	}
	if s.file.db != nil {
		_ = s.file.db.Close() // every transaction is synced already
	}
}

func (s *Store) flush() {
	s.mu.Lock()
	f, records, events, maxEvents, written := s.file, s.unsaved, s.queued, s.maxEvents, s.written
	s.unsaved, s.queued, s.writing, s.written = map[string][]byte{}, nil, events, make(chan struct{})
	s.mu.Unlock()
	defer close(written)

	var err error
	if f.db == nil {
		f, err = s.start()
	}
	if err == nil && len(records)+len(events) > 0 {
		err = f.write(records, events, maxEvents)
	}
	aside := s.listAside()

	s.mu.Lock()
	defer s.mu.Unlock()
	s.file, s.writing, s.health.Err, s.health.SetAside = f, nil, err, aside
	if err != nil {
		maps.Copy(records, s.unsaved)
		s.unsaved = records
		s.enqueue(append(events, s.queued...))
	}
}

// Events returns saved events. While the disk fails, the latest include those that wait for it.
func (s *Store) Events(q Query) (events []Event, err error) {
	s.mu.Lock()
	f := s.file
	s.mu.Unlock()
	if f.db != nil {
		if events, err = f.events(q); err != nil {
			return nil, fmt.Errorf("read the events: %w", err)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if q.After == nil && s.health.Err != nil {
		events = slices.Concat(events, s.writing, s.queued)
	}
	return append([]Event{}, events[max(0, len(events)-q.Limit):]...), nil
}

// Health never waits for the disk.
func (s *Store) Health() Health {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.health
}

// SetMaxEvents changes the history's length, from the next write on.
func (s *Store) SetMaxEvents(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.maxEvents = n
}

// Close makes a last attempt to save what waits, and frees the folder.
func (s *Store) Close() error {
	s.stop()
	select {
	case <-s.done:
		return errors.Join(s.Health().Err, s.lock.Close())
	case <-time.After(patience):
		return errors.New("the disk does not answer")
	}
}
