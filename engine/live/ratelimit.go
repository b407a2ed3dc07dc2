package live

import (
	"cmp"
	"slices"
	"time"

	"gcview/engine/snapshot"
)

// A tokenBucket limits a cost to perSecond on average. Up to burst may be consumed
// at once, so that a short run or a small heap is not throttled.
type tokenBucket struct {
	perSecond, burst float64
	// refilledAt is the time at which the bucket is full again.
	refilledAt time.Time
}

func (b *tokenBucket) refillDuration(cost float64) time.Duration {
	return time.Duration(cost / b.perSecond * float64(time.Second))
}

// consume removes cost tokens at time now.
func (b *tokenBucket) consume(now time.Time, cost float64) {
	if b.refilledAt.Before(now) {
		b.refilledAt = now
	}
	b.refilledAt = b.refilledAt.Add(b.refillDuration(cost))
}

// waitDuration returns the time from now until tokens are available.
func (b *tokenBucket) waitDuration(now time.Time) time.Duration {
	return max(0, b.refilledAt.Add(-b.refillDuration(b.burst)).Sub(now))
}

// Estimated CPU seconds for reading a frame, as measured by BenchmarkFrame.
// Wall-clock time would include scheduling delays, and lower the frame rate under
// load, when frames are most useful.
const (
	costPerPage     = 1.5e-6
	costPerBodyByte = 0.6e-9
)

// A rateLimiter limits the cost of frames. Records and totals do not depend on
// frames, so throttling drops only page snapshots.
type rateLimiter struct {
	// recordingBudget and displayBudget are in seconds of CPU time.
	recordingBudget, displayBudget tokenBucket
	// bodyBytes limits the bytes read for the slot types of a recording.
	bodyBytes tokenBucket
	// traceBytes limits the estimated bytes written to a trace.
	traceBytes tokenBucket
	// startTime is when monitoring began, and lastPageRead is when a recording last
	// read pages.
	startTime, lastPageRead time.Time
}

// A growing heap exhausts traceBytes.burst immediately, which would delay the next
// page read by minutes. A trace may therefore exceed the burst by initialTraceBurst
// bytes, for page reads separated by at least 1/pageReadsPerAge of the time since
// startTime.
const (
	initialTraceBurst = 10 << 20
	pageReadsPerAge   = 6
)

// newRateLimiter limits a recording's page reads to 0.5% of a core and about 35 MB per
// hour, and the UI to 10% of a core.
func newRateLimiter(now time.Time) rateLimiter {
	return rateLimiter{
		startTime: now, lastPageRead: now,
		recordingBudget: tokenBucket{perSecond: 0.005, burst: 0.1},
		displayBudget:   tokenBucket{perSecond: 0.10, burst: 0.02},
		bodyBytes:       tokenBucket{perSecond: 512 << 10, burst: 64 << 20},
		traceBytes:      tokenBucket{perSecond: 9000, burst: 1 << 20},
	}
}

// pageReadDelay returns the time from now until a recording may read pages again.
func (p *rateLimiter) pageReadDelay(now time.Time) time.Duration {
	extended := p.traceBytes
	extended.burst += initialTraceBurst
	spacing := max(p.lastPageRead.Sub(p.startTime)/pageReadsPerAge, maxFrameDelay)
	extendedDelay := max(extended.waitDuration(now), p.lastPageRead.Add(spacing).Sub(now))
	return max(p.recordingBudget.waitDuration(now), min(p.traceBytes.waitDuration(now), extendedDelay))
}

// estimateTraceBytes estimates the size in a trace of the delta between the frames
// from and to.
func estimateTraceBytes(from, to *snapshot.Snapshot) (n int) {
	n = 2 * (len(to.Stat) + len(to.Counters))
	for i, pool := range to.Pools {
		if slices.Equal(from.Pools[i].Pages, pool.Pages) {
			continue
		}
		previousPages := make(map[snapshot.Address]*snapshot.Page, len(pool.Pages))
		for _, page := range from.Pools[i].Pages {
			previousPages[page.Start] = page
		}
		for _, page := range pool.Pages {
			n += estimatePageTraceBytes(cmp.Or(previousPages[page.Start], &snapshot.Page{}), page)
		}
	}
	return n
}

// estimatePageTraceBytes estimates the compressed size of a page delta: a few bytes
// per changed word, and under two bits per slot type.
func estimatePageTraceBytes(from, to *snapshot.Page) int {
	if from == to {
		return 0
	}
	changedWordCount := 1
	for plane, bitmap := range to.Planes {
		old := from.Planes[plane]
		for i, word := range bitmap {
			if i < len(old) {
				word ^= old[i]
			}
			if word != 0 {
				changedWordCount++
			}
		}
	}
	return 3*changedWordCount + len(to.Types)/5
}

// A CPUBudget limits the average CPU usage of a recurring task.
type CPUBudget struct{ bucket tokenBucket }

// NewCPUBudget returns a budget of coreFraction of one core, of which burst may be
// used at once.
func NewCPUBudget(coreFraction float64, burst time.Duration) *CPUBudget {
	return &CPUBudget{tokenBucket{perSecond: coreFraction, burst: burst.Seconds()}}
}

// Charge consumes cpuTime, and returns the delay before the task may run again.
func (b *CPUBudget) Charge(cpuTime time.Duration) time.Duration {
	now := time.Now()
	b.bucket.consume(now, cpuTime.Seconds())
	return b.bucket.waitDuration(now)
}
