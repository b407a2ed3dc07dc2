package tui

import (
	"slices"
	"testing"
	"time"

	"gcview/engine/snapshot"
	"gcview/heapmap/palette"
)

// BenchmarkFrame times a full 200x50 frame in true color, from a new snapshot to
// the string that View returns. The large heaps have random slot states, the worst
// case for encoding.
func BenchmarkFrame(b *testing.B) {
	for _, heap := range []struct {
		name  string
		build func() *snapshot.Snapshot
	}{
		{"engine", func() *snapshot.Snapshot { return newSimulatorInMarkPhase(b, 30).Snapshot() }},
		{"1GiB-64KiB-pages", func() *snapshot.Snapshot { return newSyntheticHeap(1<<30, snapshot.LargePageSize, 1) }},
		{"1GiB-16KiB-pages", func() *snapshot.Snapshot { return newSyntheticHeap(1<<30, snapshot.SmallPageSize, 1) }},
		{"10GiB-64KiB-pages", func() *snapshot.Snapshot {
			return replicateHeap(newSyntheticHeap(1<<30, snapshot.LargePageSize, 1), 1<<30, 10)
		}},
	} {
		b.Run(heap.name, func(b *testing.B) {
			s := heap.build()
			for _, view := range []struct{ name, keys string }{
				{"whole", ""}, {"maximised", "z"}, {"occupancy", "v"}, {"types", "vvv"}, {"slots", "l ++++++++"}, {"history", "]"},
			} {
				b.Run(view.name, func(b *testing.B) { benchmarkFrame(b, s, view.keys) })
			}
		})
	}
}

// replicateHeap enlarges s, a heap of size bytes, by factor. Each copied page
// shares the bitmaps of its original.
func replicateHeap(s *snapshot.Snapshot, size snapshot.Address, factor int) *snapshot.Snapshot {
	for i := range s.Pools {
		pool := &s.Pools[i]
		for n := range len(pool.Pages) * (factor - 1) {
			page := *pool.Pages[n]
			page.Start += size
			pool.Pages = append(pool.Pages, &page)
		}
	}
	return s
}

func benchmarkFrame(b *testing.B, s *snapshot.Snapshot, keys string) {
	r := newUIHarness(b, Target{Source: &staticSource{fixedSnapshot: s}, StartPaused: true}, 200, 50, palette.TrueColor)
	r.pressKeys(keys)
	measureFrames(b, r, s)
}

func measureFrames(b *testing.B, r *uiHarness, s *snapshot.Snapshot) {
	status, frame := r.m.frame.Status, ""
	var samples []time.Duration
	for b.Loop() {
		start := time.Now()
		status.Snapshot = new(*s)
		r.m.frame.Update(status)
		frame = r.renderFrame()
		samples = append(samples, time.Since(start))
	}
	slices.Sort(samples)
	b.ReportMetric(b.Elapsed().Seconds()*1000/float64(b.N), "ms/frame")
	b.ReportMetric(samples[len(samples)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(float64(len(frame))/1000, "kB/frame")
}
