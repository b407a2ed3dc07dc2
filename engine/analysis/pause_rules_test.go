package analysis

import (
	"slices"
	"strings"
	"testing"
	"time"

	"gcview/engine/snapshot"
)

const wholeMarking = snapshot.PauseStart | snapshot.PauseMark | snapshot.PauseFinish | snapshot.PauseSweep

// createPauseRun returns a steady run whose only pause is p, of 50 ms in GC 51.
func createPauseRun(p snapshot.Pause, editRecord func(*snapshot.Record)) *Run {
	var recorder snapshot.PauseRecorder
	recorder.StartInterval(0, snapshot.PauseMethodWatchpoint)
	p.Start, p.Duration, p.GC = time.Second, 50*time.Millisecond, 51
	recorder.Append(p)
	return createRun(editRecord, func(r *Run) { r.Last.Pauses = recorder.Log() })
}

func createPauseRuns() map[string]*Run {
	return map[string]*Run{
		"long_pause":      createPauseRun(snapshot.Pause{CPUTime: 49 * time.Millisecond}, nil),
		"preempted_pause": createPauseRun(snapshot.Pause{CPUTime: time.Millisecond}, nil),
	}
}

func TestLongPauseNamesItsCause(t *testing.T) {
	t.Parallel()
	const minor, major = snapshot.ByNewobj, snapshot.ByNewobj | snapshot.MajorByOldgen
	const forced, finalMarking = snapshot.ByMethod | snapshot.MajorByForce, snapshot.PauseMark | snapshot.PauseFinish | snapshot.PauseSweep
	for _, test := range []struct {
		expected         string
		work             snapshot.PauseWork
		reason           snapshot.Reason
		unprotectedCount int64
		markSeconds      float64
	}{
		{"GC.compact marks", wholeMarking | snapshot.PauseCompact, forced | snapshot.Compact, 0, 0.04},
		{"GC.auto_compact", finalMarking | snapshot.PauseCompact, major, 0, 0.04},
		{"a forced GC", wholeMarking, forced, 900_000, 0.04},
		{"a major GC's final marking", finalMarking, major, 0, 0.04},
		{"900,000 WB-unprotected", finalMarking, major, 900_000, 0.04},
		{"900,000 WB-unprotected", wholeMarking, minor, 900_000, 0.04},
		{"a minor GC's marking", wholeMarking, minor, 20_000, 0.04}, // These are too few to take 50 ms.
		{"is sweeping", wholeMarking, minor, 900_000, 0.001},
		{"is sweeping", snapshot.PauseSweep, major, 0, 0.04},
		{"a step of incremental marking", snapshot.PauseMark, major, 0, 0.04},
		{"the start of a major GC", snapshot.PauseStart, major, 0, 0.04},
		{"is unknown", 0, 0, 0, 0.04},
	} {
		run := createPauseRun(snapshot.Pause{CPUTime: 50 * time.Millisecond, Work: test.work, Reason: test.reason},
			func(r *snapshot.Record) { r.MarkTime = snapshot.Known(test.markSeconds) })
		run.Last.Profile = slices.Concat(run.Last.Profile, newValues(snapshot.UnprotectedCountKey, test.unprotectedCount))
		if message := getFindingMessage(run, "long_pause"); !strings.Contains(message, test.expected) {
			t.Errorf("%v of reason %#x: %q, expected %q", test.work, test.reason, message, test.expected)
		}
	}
}

func TestPolledPauseIsComparedWithTheRecordedCPUTime(t *testing.T) {
	t.Parallel()
	for seconds, expected := range map[float64]string{0.001: "preempted_pause", 0.045: "long_pause"} {
		run := createPauseRun(snapshot.Pause{CPUTime: snapshot.UnknownCPUTime}, func(r *snapshot.Record) { r.GCTime.Value = seconds })
		if kinds := listFindingKinds(run); !slices.Equal(kinds, []string{expected}) {
			t.Errorf("with a GCTime of %v s the findings are %v, expected %s", seconds, kinds, expected)
		}
	}
}

func TestLongGCNamesTheFlagOnlyWithoutPauses(t *testing.T) {
	t.Parallel()
	lengthenGC := func(r *snapshot.Record) { r.GCTime.Value += float64(r.GC / 100) }
	if message := getFindingMessage(newSteadyRun(lengthenGC), "long_gc"); !strings.Contains(message, "--pauses") {
		t.Errorf("without pauses: %q", message)
	}
	if message := getFindingMessage(createPauseRun(snapshot.Pause{}, lengthenGC), "long_gc"); message == "" || strings.Contains(message, "--pauses") {
		t.Errorf("with pauses: %q", message)
	}
}

func TestPreemptedPolledPauseIsNotAttributedToCollector(t *testing.T) {
	// Each collection takes 10 ms of CPU time, so three together exceed longPauseTime.
	run := newSteadyRun(nil)
	var recorder snapshot.PauseRecorder
	recorder.StartInterval(0, snapshot.PauseMethodPolling)
	recorder.Append(snapshot.Pause{Start: 50 * time.Second, Duration: 130 * time.Millisecond, CPUTime: snapshot.UnknownCPUTime, GC: 50})
	run.Last.Pauses = recorder.Log()
	if message, _ := checkLongPauses(run, nil); message != "" {
		t.Errorf("unexpected finding %q", message)
	}
	if message, _ := checkPreemptedPauses(run, nil); message == "" {
		t.Error("no finding about preemption")
	}
}
