package trace

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"gcview/engine"
	"gcview/engine/sim"
	"gcview/engine/snapshot"
	"gcview/engine/snapshot/pausetest"
)

// generatePauseFrames returns frames whose pauses and measurement vary in every field.
func generatePauseFrames(seed uint64, frameCount int) (frames []*snapshot.Snapshot) {
	g := pausetest.NewGenerator(seed, 300, snapshot.PauseMethodWatchpoint)
	for i := range frameCount {
		g.AppendPauses(int(seed+uint64(i*i)) % 40)
		switch i % 7 {
		case 2:
			g.EndInterval(g.Now)
			g.AddLostRecords(3)
		case 3:
			g.StartInterval(g.Now, snapshot.PauseMethodPolling)
			g.SetPollingCause("perf_event_paranoid is 3")
		case 4:
			g.Append(snapshot.Pause{Start: g.Now + time.Millisecond, Duration: 1234567, CPUTime: snapshot.UnknownCPUTime})
			g.AddUnlistedTime(999)
		case 5:
			g.SetOverhead(0.025)
		}
		frames = append(frames, g.BuildSnapshot())
	}
	return frames
}

func requireEqualPauses(tb rapid.TB, expected, got *snapshot.PauseLog) {
	tb.Helper()
	if got == nil || !reflect.DeepEqual(expected.PauseMeasurement, got.PauseMeasurement) || expected.Count() != got.Count() {
		tb.Fatalf("got %d pauses, expected %d with %+v", got.Count(), expected.Count(), expected.PauseMeasurement)
	}
	for i := range expected.Count() {
		if !reflect.DeepEqual(expected.At(i), got.At(i)) {
			tb.Fatalf("pause %d = %+v, expected %+v", i, got.At(i), expected.At(i))
		}
	}
}

func TestPausesRoundTrip(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(rt *rapid.T) {
		frames := generatePauseFrames(rapid.Uint64Max(1000).Draw(rt, "seed"), 16)
		file, expected := encodeTrace(t, frames, rapid.IntRange(0, 3).Draw(rt, "framesPerBlock")), frames[len(frames)-1].Pauses

		var last *snapshot.Snapshot
		mustOpen(t, file).ScanRecords(t.Context(), func(s *snapshot.Snapshot) { last = s })
		requireEqualPauses(rt, expected, last.Pauses)

		r := mustOpen(t, file)
		stepCount := rapid.IntRange(0, 5).Draw(rt, "stepCount")
		for range stepCount {
			requireNoError(t, r.Next(t.Context(), engine.GranularityStep))
		}
		requireEqualPauses(rt, frames[stepCount].Pauses, r.Snapshot().Pauses)
		requireNoError(t, r.SeekFrame(t.Context(), rapid.Int64Range(0, 15).Draw(rt, "frame")))
		canceledCtx, cancel := context.WithCancel(t.Context())
		if cancel(); !r.ReadPauses(canceledCtx).IsPartial {
			rt.Fatal("IsPartial is false after a canceled read")
		}
		timeline := r.ReadPauses(t.Context())
		if requireEqualPauses(rt, expected, timeline.Log); timeline.IsPartial || timeline.EndTime != last.Time {
			rt.Fatalf("timeline = %+v, expected it to end at %v", timeline, last.Time)
		}
	})
}

func TestDownsampledTraceKeepsEveryPause(t *testing.T) {
	t.Parallel()
	src := startSimulator(t, sim.Config{Workload: "churn"})
	var original, downsampled bytes.Buffer
	_, err := Record(t.Context(), &original, src, Options{Granularity: engine.GranularityPhase, MaxCycleCount: 6})
	requireNoError(t, err)
	_, err = Record(t.Context(), &downsampled, mustOpen(t, original.Bytes()), Options{Granularity: engine.GranularityCycle})
	requireNoError(t, err)
	requireEqualPauses(t, src.Snapshot().Pauses, mustOpen(t, downsampled.Bytes()).ReadPauses(t.Context()).Log)
}

func TestHistoryKeepsLaterPausesAfterStepBack(t *testing.T) {
	t.Parallel()
	src := WithHistory(startSimulator(t, sim.Config{Workload: "churn"}), DefaultHistoryBytes)
	frames := stepPhases(t, src, 12)
	requireNoError(t, src.Capabilities().Seeker.SeekFrame(t.Context(), 1))
	requireEqualPauses(t, frames[len(frames)-1].Pauses, src.Capabilities().PauseReader.ReadPauses(t.Context()).Log)
}

func TestPausesBelongToTheHeapOfTheCurrentFrame(t *testing.T) {
	t.Parallel()
	first, second := generatePauseFrames(30, 12), generatePauseFrames(2, 5)
	r := mustOpen(t, encodeTrace(t, slices.Concat(first, second), 2))
	for _, frame := range []int64{0, 13, 5, 16} {
		expected := first[11].Pauses
		if frame >= 12 {
			expected = second[4].Pauses
		}
		requireNoError(t, r.SeekFrame(t.Context(), frame))
		requireEqualPauses(t, expected, r.ReadPauses(t.Context()).Log)
	}
}

func TestMissingFramesAreNotReportedAsMeasured(t *testing.T) {
	t.Parallel()
	g := pausetest.NewGenerator(1, 300, snapshot.PauseMethodWatchpoint)
	var frames []*snapshot.Snapshot
	for range 12 {
		g.AppendPauses(20)
		frames = append(frames, g.BuildSnapshot())
	}
	file := encodeTrace(t, frames, 1)
	blocks := parseBlocks(file)
	// The first key frame group is absent, as from a saved history, and frame 6 is corrupt.
	file[blocks[6].endOffset()-1] ^= 1
	log := mustOpen(t, slices.Concat(preamble, file[blocks[4].offset:])).ReadPauses(t.Context()).Log
	all := g.Log()
	for i := range all.Count() {
		p, found := all.At(i), log.Search(all.At(i).Start)
		isStored := found < log.Count() && log.At(found).Start == p.Start
		if isMeasured := log.SumOverlap(p.Start, p.End()) > 0; isStored != isMeasured || i/20 < 4 && isStored || i/20 == 6 && isStored || i/20 >= 8 && !isStored {
			t.Fatalf("pause %d: isStored = %t, isMeasured = %t", i, isStored, isMeasured)
		}
	}
}

func TestPausesOfOldTraceAreUnknown(t *testing.T) {
	t.Parallel()
	r, err := Open(filepath.Join("testdata", "v1.trace"))
	requireNoError(t, err)
	if timeline := r.ReadPauses(t.Context()); timeline.Log != nil || timeline.IsPartial {
		t.Errorf("timeline = %+v, expected no log", timeline)
	}
	requireNoError(t, r.Close())
}

func TestInvalidPauseSectionIsReported(t *testing.T) {
	t.Parallel()
	for expected, section := range map[string][]byte{
		"the number of pauses is":             encodeSection(tagPauses, 0, maxFramePauses+1, 1),
		"is out of range":                     encodeSection(tagPauses, 0, 1, 1000, 1<<57, 0),
		"the depth of a stack is":             encodeSection(tagPauses, 0, 1, 1, 0, 1, hasStack, 65),
		"the number of measured intervals is": encodeSection(tagPauseMeasurement, 0, 0, 0, 257),
	} {
		if warnings := mustOpen(t, buildRawTrace(t, 1, append(section, byte(tagEnd)))).Warnings(); !strings.Contains(warnings[0].Message, expected) {
			t.Errorf("warnings = %v, expected %q in the first", warnings, expected)
		}
	}
}

func FuzzPauseSections(f *testing.F) {
	for seed := range uint64(4) {
		log := generatePauseFrames(seed, 7)[6].Pauses
		f.Add(new(pauseEncoder).appendPauses(nil, log), appendPauseMeasurement(nil, nil, log))
	}
	f.Fuzz(func(t *testing.T, pauses, measurement []byte) {
		var a pauseAccumulator
		for range 2 {
			_ = a.readSections(&pauseSections{pauses: pauses, measurement: measurement}, time.Second)
		}
		if log := a.recorder.Log(); log != nil {
			log.Aggregate(0, time.Millisecond, 50)
			if stats := log.ComputeStats(); stats.Total < 0 || stats.OffCPUTime > stats.Total || stats.ComputePercentile(99) > stats.Max {
				t.Errorf("inconsistent totals %v", stats.PauseTotals)
			}
		}
	})
}

// BenchmarkPauseTrace measures an hour of pauses at the rates of Rails on Ruby 3.1 and
// 2.7, in 20 frames a second without pages: their size, and the time to read them.
func BenchmarkPauseTrace(b *testing.B) {
	const frameRate = 20
	for _, rate := range []int{300, 6000} {
		b.Run(fmt.Sprintf("%d_a_second", rate), func(b *testing.B) {
			var file bytes.Buffer
			g, w := pausetest.NewGenerator(1, rate, snapshot.PauseMethodWatchpoint), NewWriter(&file)
			for frame := 1; frame <= 3600*frameRate; frame++ {
				g.AppendPauses(rate / frameRate)
				requireNoError(b, w.Write(g.BuildSnapshot()))
				if frame%int(frameRate*flushInterval.Seconds()) == 0 {
					w.mu.Lock()
					w.flush()
					w.mu.Unlock()
				}
			}
			requireNoError(b, w.Close())
			for b.Loop() {
				if count := mustOpen(b, file.Bytes()).ReadPauses(b.Context()).Log.Count(); count != g.Count() {
					b.Fatalf("read %d pauses, expected %d", count, g.Count())
				}
			}
			b.ReportMetric(float64(file.Len())/1e6, "MB/hour")
			b.ReportMetric(float64(file.Len())/float64(g.Count()), "B/pause")
		})
	}
}
