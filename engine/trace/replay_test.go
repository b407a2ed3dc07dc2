package trace

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"gcview/engine"
	"gcview/engine/analysis"
	"gcview/engine/snapshot"
)

// A seekModel is a reference implementation that computes each seek target by a
// linear scan of the snapshots.
type seekModel struct {
	snapshots []*snapshot.Snapshot
	// heapIndexes contains the heap index of each frame.
	heapIndexes  []int
	currentFrame int
}

func newSeekModel(snapshots []*snapshot.Snapshot) *seekModel {
	m := &seekModel{snapshots: snapshots, heapIndexes: make([]int, len(snapshots))}
	for i := 1; i < len(snapshots); i++ {
		m.heapIndexes[i] = m.heapIndexes[i-1] + boolToInt(analysis.HasRestarted(snapshots[i-1], snapshots[i]))
	}
	return m
}

// isStepBoundary reports whether a step of the given granularity ends at frame i.
func (m *seekModel) isStepBoundary(i int, granularity engine.Granularity) bool {
	if i == 0 || granularity == engine.GranularityStep || m.heapIndexes[i] != m.heapIndexes[i-1] {
		return true
	}
	a, b := m.snapshots[i-1], m.snapshots[i]
	if granularity == engine.GranularityPhase {
		return a.Phase != b.Phase || a.Cycle != b.Cycle
	}
	return a.CompletedGCCount() != b.CompletedGCCount()
}

// seekFirstMatch seeks to the first frame at or after start for which matches is
// true, and reports whether there is one.
func (m *seekModel) seekFirstMatch(start int, matches func(i int) bool) bool {
	for i := start; i < len(m.snapshots); i++ {
		if matches(i) {
			m.currentFrame = i
			return true
		}
	}
	return false
}

func (m *seekModel) seekGC(heap int, gc int64) bool {
	return m.snapshots[slices.Index(m.heapIndexes, heap)].Cycle <= gc &&
		m.seekFirstMatch(0, func(i int) bool { return m.heapIndexes[i] == heap && m.snapshots[i].Cycle >= gc })
}

func (m *seekModel) seekMajor() bool {
	heap, cycle := m.heapIndexes[m.currentFrame], m.snapshots[m.currentFrame].Cycle
	return m.seekFirstMatch(m.currentFrame+1, func(i int) bool {
		s, after := m.snapshots[i], cycle*int64(boolToInt(m.heapIndexes[i] == heap))
		return s.Cycle > after && s.Reason.IsMajor() ||
			slices.ContainsFunc(s.RecordsAfter(after), func(r snapshot.Record) bool { return r.MajorCount > 0 })
	})
}

func (m *seekModel) seekLongest() bool {
	longest, heap, gc := 0.0, 0, int64(0)
	for i := 1; i < len(m.snapshots); i++ {
		for _, r := range m.snapshots[i].RecordsAfter(m.snapshots[i-1].CompletedGCCount()) {
			if t := analysis.MeanCycleTime(&r).Value; t > longest && m.heapIndexes[i] == m.heapIndexes[i-1] {
				longest, heap, gc = t, m.heapIndexes[i], r.GC
			}
		}
	}
	return longest > 0 && m.seekGC(heap, gc)
}

// A countdownContext is canceled after remainingCalls calls of Err.
type countdownContext struct {
	context.Context
	remainingCalls int
}

func (c *countdownContext) Err() error {
	if c.remainingCalls--; c.remainingCalls < 0 {
		return context.Canceled
	}
	return nil
}

// checkRandomSeeks performs random seeks on r. After each, it checks that the
// position equals the model's and that the snapshot equals the recorded one.
func checkRandomSeeks(t *rapid.T, r *Replay, snapshots []*snapshot.Snapshot) {
	m := newSeekModel(snapshots)
	granularities := rapid.SampledFrom([]engine.Granularity{engine.GranularityStep, engine.GranularityPhase, engine.GranularityCycle})
	assertResult := func(t *rapid.T, expectSuccess bool, err error) {
		if expectSuccess != (err == nil) {
			t.Fatalf("seek returned %v, expected success = %v", err, expectSuccess)
		}
	}
	type snapshotPair struct{ expected, got *snapshot.Snapshot }
	var published []snapshotPair
	t.Repeat(map[string]func(*rapid.T){
		"next": func(t *rapid.T) {
			granularity := granularities.Draw(t, "grain")
			assertResult(t, m.seekFirstMatch(m.currentFrame+1, func(i int) bool { return m.isStepBoundary(i, granularity) || i == len(snapshots)-1 }), r.Next(t.Context(), granularity))
		},
		"back": func(t *rapid.T) {
			granularity := granularities.Draw(t, "grain")
			assertResult(t, m.currentFrame > 0, r.StepBack(t.Context(), granularity))
			for m.currentFrame = max(0, m.currentFrame-1); !m.isStepBoundary(m.currentFrame, granularity); {
				m.currentFrame--
			}
		},
		"frame": func(t *rapid.T) {
			frame := rapid.IntRange(-2, len(snapshots)+2).Draw(t, "frame")
			m.currentFrame = max(0, min(frame, len(snapshots)-1))
			assertResult(t, true, r.SeekFrame(t.Context(), int64(frame)))
		},
		"gc": func(t *rapid.T) {
			gc := rapid.Int64Range(0, snapshots[len(snapshots)-1].Cycle+3).Draw(t, "gc")
			assertResult(t, m.seekGC(m.heapIndexes[m.currentFrame], gc), r.SeekGC(t.Context(), gc))
		},
		"major":   func(t *rapid.T) { assertResult(t, m.seekMajor(), r.SeekToTarget(t.Context(), engine.NextMajor)) },
		"longest": func(t *rapid.T) { assertResult(t, m.seekLongest(), r.SeekToTarget(t.Context(), engine.LongestGC)) },
		"give up": func(t *rapid.T) {
			ctx := &countdownContext{t.Context(), rapid.IntRange(0, 40).Draw(t, "checks")}
			granularity, to := granularities.Draw(t, "grain"), rapid.Int64Range(0, int64(len(snapshots))).Draw(t, "to")
			from := r.Position().Frame
			seek := rapid.SampledFrom([]func() error{
				func() error { return r.Next(ctx, granularity) },
				func() error { return r.StepBack(ctx, granularity) },
				func() error { return r.SeekFrame(ctx, to) },
				func() error { return r.SeekGC(ctx, to) },
				func() error { return r.SeekToTarget(ctx, engine.NextMajor) },
				func() error { return r.SeekToTarget(ctx, engine.LongestGC) },
			}).Draw(t, "move")
			err := seek()
			if errors.Is(err, context.Canceled) {
				return // The position must be unchanged.
			}
			// A seek that was not canceled must have the same result as one without a
			// cancellation limit.
			m.currentFrame, ctx.remainingCalls = int(r.Position().Frame), math.MaxInt
			assertResult(t, true, r.SeekFrame(ctx, from))
			assertResult(t, err == nil, seek())
		},
		"play": func(t *rapid.T) {
			assertResult(t, m.currentFrame < len(snapshots)-1, r.Play(t.Context(), time.Duration(rapid.IntRange(0, 2000).Draw(t, "ms"))*time.Millisecond))
			if frame := int(r.Position().Frame); frame >= m.currentFrame {
				m.currentFrame = frame
			}
		},
		"": func(t *rapid.T) {
			if got, expected := r.Position(), (engine.Position{Frame: int64(m.currentFrame), Last: int64(len(snapshots) - 1)}); got != expected {
				t.Fatalf("at %+v, expected %+v", got, expected)
			}
			if d := diffSnapshots(snapshots[m.currentFrame], r.Snapshot()); d != "" {
				t.Fatalf("frame %d differs:\n%s", m.currentFrame, d)
			}
			published = append(published, snapshotPair{snapshots[m.currentFrame], r.Snapshot()})
		},
	})
	for _, s := range published {
		if d := diffSnapshots(s.expected, s.got); d != "" {
			t.Fatalf("a snapshot changed after it was published:\n%s", d)
		}
	}
	if warnings := r.Warnings(); len(warnings) > 0 {
		t.Fatalf("warnings for a valid trace: %v", warnings)
	}
}

func TestSnapshotsRoundTripUnderRandomSeeks(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		snapshots := generateSnapshots(rapid.Uint64().Draw(rt, "seed"), rapid.IntRange(1, 300).Draw(rt, "frames"), false)
		checkRandomSeeks(rt, mustOpen(t, encodeTrace(t, snapshots, rapid.IntRange(0, 9).Draw(rt, "frames a block"))), snapshots)
	})
}

// readAllFrames steps r to the end, and returns the numbers of the visited frames.
func readAllFrames(tb testing.TB, r *Replay, snapshots []*snapshot.Snapshot) (frames []int64) {
	tb.Helper()
	for {
		frame := r.Position().Frame
		if snapshots != nil {
			if d := diffSnapshots(snapshots[frame], r.Snapshot()); d != "" {
				tb.Fatalf("frame %d differs:\n%s", frame, d)
			}
		}
		frames = append(frames, frame)
		if err := r.Next(tb.Context(), engine.GranularityStep); errors.Is(err, io.EOF) {
			return frames
		} else if err != nil {
			tb.Fatal(err)
		}
	}
}

// generateLargeHeap returns frameCount snapshots whose frames each span several
// blocks.
func generateLargeHeap(frameCount int) []*snapshot.Snapshot {
	var pages []*snapshot.Page
	w := newSnapshotGenerator(1, true)
	w.current.PageSize = snapshot.LargePageSize
	snapshots := make([]*snapshot.Snapshot, frameCount)
	for i := range snapshots {
		pages = slices.Clone(pages)
		for j := range 1500 {
			if i == 0 {
				pages = append(pages, &snapshot.Page{Start: snapshot.Address(j+1)*snapshot.LargePageSize + 40, SlotSize: 40, SlotCount: 1637})
			}
			pages[j] = w.mutatePage(pages[j])
		}
		snapshots[i] = &snapshot.Snapshot{PageSize: w.current.PageSize, Cycle: int64(i), Pools: []snapshot.Pool{{SlotSize: 40, Pages: pages}}}
	}
	return snapshots
}

func TestFramesSpanBlocks(t *testing.T) {
	snapshots := generateLargeHeap(4)
	file := encodeTrace(t, snapshots, 0)
	if parts := slices.MaxFunc(parseBlocks(file), func(a, b blockInfo) int { return cmp.Compare(a.PartIndex, b.PartIndex) }).PartIndex; parts == 0 {
		t.Fatal("no frame spans more than one block")
	}
	if frames := readAllFrames(t, mustOpen(t, file), snapshots); len(frames) != len(snapshots) {
		t.Errorf("read frames %v of %d", frames, len(snapshots))
	}
}

func TestSeekIsCancelableWithinFrame(t *testing.T) {
	snapshots := generateLargeHeap(4)
	r := mustOpen(t, encodeTrace(t, snapshots, 0))
	err := r.SeekFrame(&countdownContext{t.Context(), 2}, 3)
	if !errors.Is(err, context.Canceled) || r.pageCursor.expectedPart == 0 || r.Position().Frame != 0 {
		t.Fatalf("got %v before part %d, at frame %d", err, r.pageCursor.expectedPart, r.Position().Frame)
	}
	if frames := readAllFrames(t, r, snapshots); len(frames) != len(snapshots) {
		t.Errorf("then read frames %v of %d", frames, len(snapshots))
	}
}

func TestIndexSizeIsBounded(t *testing.T) {
	snapshots := make([]*snapshot.Snapshot, 4*3*maxIndexEntries)
	for i := range snapshots {
		snapshots[i] = &snapshot.Snapshot{Cycle: int64(i)}
	}
	r := mustOpen(t, encodeTrace(t, snapshots, 1))
	if r.index.keyFrameCount < 3*maxIndexEntries || len(r.index.entries) > maxIndexEntries {
		t.Errorf("%d index entries for %d key frames", len(r.index.entries), r.index.keyFrameCount)
	}
	for gc := int64(len(snapshots) - 1); gc >= 0; gc -= 997 {
		if err := r.SeekGC(t.Context(), gc); err != nil || r.Position().Frame != gc || r.Snapshot().Cycle != gc {
			t.Fatalf("SeekGC(%d) returned %v, position %+v", gc, err, r.Position())
		}
	}
}

func TestScanRecordsVisitsEveryRecord(t *testing.T) {
	snapshots := generateSnapshots(3, 2000, false)
	var expected, got analysis.Run
	for _, s := range snapshots {
		expected.Add(s)
	}
	mustOpen(t, encodeTrace(t, snapshots, 7)).ScanRecords(t.Context(), got.Add)
	if !slices.Equal(expected.Records, got.Records) || expected.RestartCount != got.RestartCount || expected.RestartCount == 0 {
		t.Errorf("%d records of %d heaps, expected %d of %d", len(got.Records), got.RestartCount+1, len(expected.Records), expected.RestartCount+1)
	}
	if d := diffSnapshots(expected.Last, got.Last); d != "" {
		t.Errorf("the last snapshot differs:\n%s", d)
	}
}

func TestScanRecordsStopsOnCancellation(t *testing.T) {
	r := mustOpen(t, encodeTrace(t, generateSnapshots(3, 500, true), 7))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r.ScanRecords(ctx, func(s *snapshot.Snapshot) {
		if len(s.Records) > 2 {
			cancel()
		}
	})
	if s := r.Snapshot(); len(s.Records) != 3 || len(s.Pools[0].Pages) == 0 || s.Cycle >= r.LastGC().Value {
		t.Errorf("ScanRecords advanced to GC %d of %v, with %d records", s.Cycle, r.LastGC(), len(s.Records))
	}
}

func TestPlayUsesRecordedProcessTime(t *testing.T) {
	var snapshots []*snapshot.Snapshot
	for _, time := range []float64{0, 0.25, 0.5, 60, 60.25} {
		snapshots = append(snapshots, &snapshot.Snapshot{Time: time})
	}
	r := mustOpen(t, encodeTrace(t, snapshots, 0))
	var frames []int64
	for r.Play(t.Context(), 200*time.Millisecond) == nil {
		frames = append(frames, r.Position().Frame)
	}
	// The 60 s idle interval is clamped to maxFrameDelay (1 s).
	if expected := []int64{0, 1, 2, 2, 2, 2, 2, 3, 4}; !slices.Equal(frames, expected) {
		t.Errorf("showed frames %v, expected %v", frames, expected)
	}
}

func TestOnlyGCSettingsAreStored(t *testing.T) {
	s := &snapshot.Snapshot{Source: snapshot.Source{Settings: map[string]string{"RUBY_GC_MALLOC_LIMIT": "64m", "API_KEY": "hunter2"}}}
	frame, err := newFrameEncoder().appendFrame(nil, s)
	if text := string(frame); err != nil || !strings.Contains(text, "64m") || strings.Contains(text, "API_KEY") || strings.Contains(text, "hunter2") {
		t.Errorf("the frame is %q, %v", frame, err)
	}
}
