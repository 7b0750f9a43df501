package guard_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gpuagent/gpuagent/sdk/guard"
)

func TestStuckWorkIsLeftBehindAndNotRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var gate guard.Gate
		release, calls, start := make(chan struct{}), 0, time.Now()
		work := func() (int, error) {
			calls++
			gate.Step("nvmlInit")
			<-release
			return calls, nil
		}
		for range 3 {
			if _, err := guard.Do(t.Context(), &gate, time.Second, work); !errors.Is(err, guard.ErrStuck) ||
				!strings.Contains(err.Error(), "nvmlInit") {
				t.Errorf("got %v", err)
			}
		}
		if waited := time.Since(start); waited != time.Second {
			t.Errorf("three calls waited %v, want the first alone to wait", waited)
		}
		close(release)
		synctest.Wait()
		if n, err := guard.Do(t.Context(), &gate, time.Second, work); n != 2 || err != nil {
			t.Errorf("after the release: call %d, %v", n, err)
		}
	})
}

func TestCallersTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var gate guard.Gate
		var callers sync.WaitGroup
		start := time.Now()
		for range 4 {
			callers.Go(func() {
				if _, err := guard.Do(t.Context(), &gate, time.Minute, func() (int, error) { time.Sleep(time.Second); return 0, nil }); err != nil {
					t.Error(err)
				}
			})
		}
		if callers.Wait(); time.Since(start) != 4*time.Second {
			t.Errorf("took %v", time.Since(start))
		}
	})
}

func TestAnswersBeforeTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := guard.Do(ctx, new(guard.Gate), time.Hour, func() (int, error) { <-ctx.Done(); return 0, nil })
		if !errors.Is(err, guard.ErrStuck) || ctx.Err() != nil {
			t.Errorf("got %v, with the context's error %v", err, ctx.Err())
		}
	})
}
