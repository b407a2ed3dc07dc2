package live

import (
	"syscall"
	"testing"
	"time"

	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

// BenchmarkFrame reads a heap of 1 GiB, with slot types for 50 visible pages.
func BenchmarkFrame(b *testing.B) {
	w := startFixture(b, rubytest.RequireNewest(b, "3.4"))
	// Allocate in every pool, so that their pages are interleaved in memory.
	w.runCode(`GC.disable; $heap = []
		$heap << Array.new(3000) { |i| "x" * [0, 0, 0, 0, 40, 40, 100, 250, 500][i % 9] } while GC.stat(:heap_allocated_pages) < 16_384
		GC.enable; GC.start`)
	source := w.attach()
	var visiblePages []snapshot.Address
	for _, page := range source.Snapshot().Pools[0].Pages[:50] {
		visiblePages = append(visiblePages, page.Start)
	}
	source.SetVisiblePages(visiblePages)

	for _, frame := range []struct {
		name    string
		prepare func()
	}{
		{"after a minor GC", func() {
			w.runCode("GC.start(full_mark: false)")
			mustSucceed(source.poller.poll())(b) // Exclude the cycle's record and generation statistics from the measurement.
		}},
		{"every page changed", func() { source.heap.InvalidatePages() }},
		{"first", func() { source.heap = newHeapReader(source.ruby) }},
	} {
		b.Run(frame.name, func(b *testing.B) {
			var totalCPUTime time.Duration
			for b.Loop() {
				b.StopTimer()
				frame.prepare()
				b.StartTimer()
				totalCPUTime -= readCPUTime(b)
				mustReadFrame(b, source)
				totalCPUTime += readCPUTime(b)
			}
			b.ReportMetric(1e3*totalCPUTime.Seconds()/float64(b.N), "cpu-ms/op")
		})
	}
}

func readCPUTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
