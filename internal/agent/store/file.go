package store

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// Format 1 has three buckets: meta holds "format" in decimal, checks a [Record]
// by check, and events an [Event] by its id as 8 big-endian bytes. Values are JSON.
const (
	format       = 1
	metaBucket   = "meta"
	formatKey    = "format"
	checksBucket = "checks"
	eventsBucket = "events"
)

// errUnreadable marks a fault of the file's content, as against the disk's or its owner's.
var errUnreadable = errors.New("unreadable")

// file is an open bbolt database.
type file struct{ db *bolt.DB }

// guarded turns into an error the panics and page faults with which bbolt meets a damaged file.
func guarded(f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("%w: %v", errUnreadable, r)
		}
	}()
	return f()
}

func openBolt(path string) (*bolt.DB, error) {
	return bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second})
}

// create makes the file whole under another name, so that a full disk or a kill leaves no half of one.
func create(path string) error {
	draft := path + ".new"
	_ = os.Remove(draft)
	defer os.Remove(draft)
	db, err := openBolt(draft)
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bolt.Tx) error {
		for _, name := range []string{metaBucket, checksBucket, eventsBucket} {
			if _, err := tx.CreateBucket([]byte(name)); err != nil {
				return err
			}
		}
		return tx.Bucket([]byte(metaBucket)).Put([]byte(formatKey), []byte(strconv.Itoa(format)))
	})
	if err := errors.Join(err, db.Close()); err != nil {
		return err
	}
	if err := os.Rename(draft, path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// openFile reads all of an existing file, so that damage shows now and not in the middle of a night.
func openFile(path string) (f file, records map[string]Record, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return f, nil, err
	}
	if !info.Mode().IsRegular() || info.Size() == 0 {
		return f, nil, fmt.Errorf("%w: it is empty, or not a file", errUnreadable)
	}
	records = map[string]Record{}
	err = guarded(func() (err error) {
		if f.db, err = openBolt(path); err != nil {
			return err
		}
		return f.db.View(func(tx *bolt.Tx) error { return readAll(tx, records) })
	})
	if err == nil {
		return f, records, nil
	}
	if f.db != nil {
		_ = f.db.Close()
	}
	errno, fromSystem := errors.AsType[syscall.Errno](err)
	sound := fromSystem && errno != syscall.EIO || errors.Is(err, bolterrors.ErrTimeout)
	if !sound && !errors.Is(err, errUnreadable) {
		err = fmt.Errorf("%w: %w", errUnreadable, err)
	}
	return file{}, nil, err
}

func readAll(tx *bolt.Tx, records map[string]Record) error {
	meta, checks, events := tx.Bucket([]byte(metaBucket)), tx.Bucket([]byte(checksBucket)), tx.Bucket([]byte(eventsBucket))
	if meta == nil {
		return errors.New("it has no format version")
	}
	if got := string(meta.Get([]byte(formatKey))); got != strconv.Itoa(format) {
		return fmt.Errorf("its format is %.20q, and this gpuagent reads %d", got, format)
	}
	if checks == nil || events == nil {
		return errors.New("a bucket is missing")
	}
	err := checks.ForEach(func(name, value []byte) error {
		var r Record
		err := json.Unmarshal(value, &r)
		records[string(name)] = r
		return err
	})
	if err != nil {
		return err
	}
	return events.ForEach(func(key, value []byte) error {
		_, err := decodeEvent(key, value)
		return err
	})
}

func eventKey(id uint64) []byte { return binary.BigEndian.AppendUint64(nil, id) }

func decodeEvent(key, value []byte) (e Event, err error) {
	err = json.Unmarshal(value, &e)
	e.ID = binary.BigEndian.Uint64(key)
	return e, err
}

// write commits records and events in one transaction, and keeps the latest maxEvents.
func (f file) write(records map[string][]byte, events []Event, maxEvents int) error {
	return guarded(func() error {
		return f.db.Update(func(tx *bolt.Tx) error {
			for name, value := range records {
				if err := tx.Bucket([]byte(checksBucket)).Put([]byte(name), value); err != nil {
					return err
				}
			}
			return appendEvents(tx.Bucket([]byte(eventsBucket)), events, uint64(maxEvents))
		})
	})
}

func appendEvents(b *bolt.Bucket, events []Event, keep uint64) error {
	for _, e := range events {
		value, err := json.Marshal(e)
		if err != nil {
			return err
		}
		id, err := b.NextSequence()
		if err != nil {
			return err
		}
		if err := b.Put(eventKey(id), value); err != nil {
			return err
		}
	}
	oldest, _ := b.Cursor().First()
	if oldest == nil {
		return nil
	}
	for id := binary.BigEndian.Uint64(oldest); id+keep <= b.Sequence(); id++ {
		if err := b.Delete(eventKey(id)); err != nil {
			return err
		}
	}
	return nil
}

func (f file) events(q Query) (events []Event, err error) {
	err = guarded(func() error {
		return f.db.View(func(tx *bolt.Tx) error {
			c := tx.Bucket([]byte(eventsBucket)).Cursor()
			key, value := c.Last()
			step := c.Prev
			if q.After != nil {
				key, value = c.Seek(eventKey(*q.After + 1))
				step = c.Next
			}
			for ; key != nil && len(events) < q.Limit; key, value = step() {
				e, err := decodeEvent(key, value)
				if err != nil {
					return err
				}
				events = append(events, e)
			}
			return nil
		})
	})
	if q.After == nil {
		slices.Reverse(events)
	}
	return events, err
}
