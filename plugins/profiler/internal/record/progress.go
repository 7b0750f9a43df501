package record

import (
	"fmt"
	"strings"
	"sync"
	"time"
)

// startProgress announces a pass: as a bar with a running clock if the terminal
// is ours alone, and otherwise as a line. It returns the function that ends it.
func (r *recorder) startProgress(name string, done, total int) (stop func()) {
	text := fmt.Sprintf("pass %d of %d: %s", done+1, total, name)
	if !r.inv.StderrIsTerminal || r.opts.Live || r.rank != nil || r.inv.Env["TERM"] == "dumb" {
		r.say(text)
		return func() {}
	}

	const width, clearLine = 24, "\r\x1b[K"
	bar := strings.Repeat("#", width*done/total) + strings.Repeat("-", width-width*done/total)
	start, stopped := time.Now(), make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		tick := time.NewTicker(time.Second)
		defer tick.Stop()
		for {
			fmt.Fprintf(r.inv.Stderr, "%s[%s] %s, %s", clearLine, bar, text, time.Since(start).Round(time.Second))
			select {
			case <-tick.C:
			case <-stopped:
				fmt.Fprint(r.inv.Stderr, clearLine)
				return
			}
		}
	})
	return func() {
		close(stopped)
		drawing.Wait()
	}
}
