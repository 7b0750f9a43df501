package csvfile

import (
	"context"
	"errors"
	"io"
	"runtime"
	"sync"
)

// maxWorkers bounds memory on large nodes. Reading and committing are serial,
// so more workers would only wait.
const maxWorkers = 4

// Worker turns blocks into results in two steps.
type Worker interface {
	// Parse runs at the same time as other workers' Parse.
	Parse(b *Block) error
	// Commit follows each Parse, one worker at a time and in file order. It
	// also follows a Parse that failed, so that the fault which stands first
	// in the file is the one reported, wherever the blocks were cut.
	Commit() error
}

// Parallel passes the remaining rows through workers made by newWorker.
//
// A worker reads, parses and commits its block itself, so that the bytes stay
// in one core's cache.
func (r *Reader) Parallel(ctx context.Context, newWorker func() Worker) error {
	var (
		reading sync.Mutex
		// turn carries the outcome of all blocks read so far, once the last
		// of them is committed.
		turn    = make(chan error, 1)
		workers sync.WaitGroup
	)
	turn <- nil
	for range min(runtime.GOMAXPROCS(0), maxWorkers) {
		worker := newWorker()
		workers.Go(func() {
			var b Block
			for err := error(nil); err == nil; {
				reading.Lock()
				readErr := r.read(&b)
				before, after := turn, make(chan error, 1)
				turn = after
				reading.Unlock()

				err = process(ctx, worker, &b, readErr, before)
				after <- err
			}
		})
	}
	workers.Wait()
	if err := <-turn; !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func process(ctx context.Context, worker Worker, b *Block, readErr error, before <-chan error) error {
	var parseErr error
	if readErr == nil {
		parseErr = worker.Parse(b)
	}
	if err := <-before; err != nil {
		return err
	}
	if readErr != nil {
		return readErr
	}
	if err := worker.Commit(); err != nil {
		return err
	}
	if parseErr != nil {
		return parseErr
	}
	return context.Cause(ctx)
}
