package profile

import (
	"context"
	"sync"
	"time"

	"gcview/engine/task"
	"gcview/engine/units"
)

const (
	// minGap is the minimum scheduling delay of gcview that is classified as a sampling
	// gap. Shorter delays occur on a loaded machine.
	minGap           = 500 * time.Millisecond
	gapCheckInterval = 50 * time.Millisecond
)

// A gapDetector measures the time for which gcview has been suspended. It is safe
// for concurrent use.
type gapDetector struct {
	mu sync.Mutex
	// lastCheck is zero unless run is in progress.
	lastCheck, lastGapEnd time.Time
	totalGapDuration      time.Duration
}

// run calls updateGaps every gapCheckInterval until ctx is done.
func (d *gapDetector) run(ctx context.Context) {
	d.setLastCheck(time.Now())
	defer d.setLastCheck(time.Time{})
	for running := true; running; d.updateGaps() {
		running = task.Sleep(ctx, gapCheckInterval) == nil
	}
}

func (d *gapDetector) setLastCheck(at time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lastCheck = at
}

// updateGaps records a gap if at least minGap has elapsed since lastCheck. It
// returns the total duration of all gaps and the end time of the last gap.
func (d *gapDetector) updateGaps() (total time.Duration, lastGapEnd time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if now := time.Now(); !d.lastCheck.IsZero() {
		if delay := now.Sub(d.lastCheck); delay >= minGap {
			d.totalGapDuration, d.lastGapEnd = d.totalGapDuration+delay, now
		}
		d.lastCheck = now
	}
	return d.totalGapDuration, d.lastGapEnd
}

// hasJustResumed reports whether a gap ended less than minGap ago.
func (d *gapDetector) hasJustResumed() bool { return time.Since(d.getLastGapEnd()) < minGap }

func (d *gapDetector) getLastGapEnd() time.Time {
	_, lastGapEnd := d.updateGaps()
	return lastGapEnd
}

func (d *gapDetector) formatNotes() []string {
	total, _ := d.updateGaps()
	if total == 0 {
		return nil
	}
	return []string{"Sampling has a gap: gcview was suspended for " + units.FormatSeconds(total.Seconds()) + ", which is charged to no stack."}
}
