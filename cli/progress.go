package cli

import (
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/charmbracelet/x/ansi"

	"gcview/engine/task"
	"gcview/engine/units"
	"gcview/tui/guard"
)

// progressInterval is the delay before the first progress update, and the interval
// between updates.
const progressInterval = 250 * time.Millisecond

// showStatus periodically rewrites one line on standard error, if that is a
// terminal and gcview is in the foreground. status is called from another
// goroutine. done erases the line.
func showStatus(status func() string) (done func()) {
	if !supportsEscapes(os.Stderr) {
		return func() {}
	}
	const erase = "\r" + ansi.EraseLineRight
	var renderer sync.WaitGroup
	stop := make(chan struct{})
	renderer.Go(func() {
		lastText := ""
		for tick := time.Tick(progressInterval); ; {
			select {
			case <-tick:
				if text := status(); text != "" && text != lastText && guard.IsForeground(os.Stderr) {
					fmt.Fprint(os.Stderr, erase, "gcview: ", text)
					lastText = text
				}
			case <-stop:
				if lastText != "" && guard.IsForeground(os.Stderr) {
					fmt.Fprint(os.Stderr, erase)
				}
				return
			}
		}
	})
	return sync.OnceFunc(func() { close(stop); renderer.Wait() })
}

// showProgress is like showStatus, for work that reports through a progress
// callback.
func showProgress() (progress task.ProgressFunc, done func()) {
	var mu sync.Mutex
	var stage string
	var completed, totalWork int64
	progress = func(s string, done, total int64) {
		mu.Lock()
		defer mu.Unlock()
		stage, completed, totalWork = s, done, total
	}
	return progress, showStatus(func() string {
		mu.Lock()
		defer mu.Unlock()
		return stage + formatProgressPercent(completed, totalWork)
	})
}

// formatProgressPercent returns a suffix such as ", 40%", or "" if totalWork is not
// positive.
func formatProgressPercent(completed, totalWork int64) string {
	if totalWork <= 0 {
		return ""
	}
	return ", " + units.FormatPercent(min(1, float64(completed)/float64(totalWork)))
}
