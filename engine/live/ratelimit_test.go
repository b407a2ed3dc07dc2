package live

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestTokenBucketEnforcesRate(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		b := tokenBucket{perSecond: rapid.Float64Range(0.001, 1e4).Draw(t, "rate")}
		b.burst = b.perSecond * rapid.Float64Range(0, 100).Draw(t, "seconds of burst")
		start := time.Now()
		if wait := b.waitDuration(start); wait != 0 {
			t.Fatalf("waitDuration of a new bucket = %v, expected 0", wait)
		}
		now, consumed := start, 0.0
		for _, seconds := range rapid.SliceOf(rapid.Float64Range(0, 50)).Draw(t, "costs") {
			now = now.Add(b.waitDuration(now))
			if allowed := b.burst + b.perSecond*now.Sub(start).Seconds(); consumed > allowed+b.perSecond*1e-6 {
				t.Fatalf("%v spent where %v was allowed", consumed, allowed)
			} else if now.After(start) && consumed < allowed-b.perSecond*1e-6 {
				t.Fatalf("it waited although only %v of %v was spent", consumed, allowed)
			}
			b.consume(now, seconds*b.perSecond)
			consumed += seconds * b.perSecond
		}
	})
}

func TestLargeHeapTraceReadsPagesRegularly(t *testing.T) {
	t.Parallel()
	const frameBytes = 300 << 10
	startTime := time.Now()
	p, stored := newRateLimiter(startTime), 0
	for now := startTime; now.Sub(startTime) < time.Hour; stored += frameBytes {
		wait := p.pageReadDelay(now)
		if age := now.Sub(startTime); age < 30*time.Second && wait > max(age/pageReadsPerAge, maxFrameDelay) {
			t.Fatalf("at age %v, pageReadDelay = %v", age, wait)
		}
		now = now.Add(wait)
		p.lastPageRead = now
		p.traceBytes.consume(now, frameBytes)
	}
	if stored > 40e6 {
		t.Errorf("trace size after one hour = %d bytes", stored)
	}
}
