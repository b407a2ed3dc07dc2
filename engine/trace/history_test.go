package trace

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"gcview/engine"
	"gcview/engine/sim"
	"gcview/engine/snapshot"
)

func requireNoError(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// stepPhases advances src by n phases, and returns the initial snapshot and the
// snapshot after each step.
func stepPhases(t *testing.T, src engine.Source, n int) []*snapshot.Snapshot {
	t.Helper()
	snapshots := []*snapshot.Snapshot{src.Snapshot()}
	for range n {
		requireNoError(t, src.Next(t.Context(), engine.GranularityPhase))
		snapshots = append(snapshots, src.Snapshot())
	}
	return snapshots
}

func TestHistoryStepsBackAndReturnsToLiveSource(t *testing.T) {
	src := WithHistory(startSimulator(t, sim.Config{}), DefaultHistoryBytes)
	seeker := src.Capabilities().Seeker
	if err := seeker.StepBack(t.Context(), engine.GranularityStep); err == nil {
		t.Error("StepBack at the first frame returned nil, expected an error")
	}
	snapshots := stepPhases(t, src, 12)
	for frame := 11; frame >= 0; frame-- {
		requireNoError(t, seeker.StepBack(t.Context(), engine.GranularityStep))
		if d := diffSnapshots(snapshots[frame], src.Snapshot()); d != "" || src.Snapshot().Source.Kind != snapshot.KindSimulator {
			t.Fatalf("frame %d differs:\n%s", frame, d)
		}
		if got, expected := seeker.Position(), (engine.Position{Frame: int64(frame), Last: 12}); got != expected {
			t.Fatalf("at %+v, expected %+v", got, expected)
		}
	}

	// Stepping back must not affect the subsequent snapshots.
	for frame, expected := range stepPhases(t, startSimulator(t, sim.Config{}), 20) {
		if d := diffSnapshots(expected, src.Snapshot()); d != "" {
			t.Fatalf("frame %d differs:\n%s", frame, d)
		}
		requireNoError(t, src.Next(t.Context(), engine.GranularityPhase))
	}
}

func TestPlaybackContinuesFromHistoryToLiveSource(t *testing.T) {
	src := WithHistory(startSimulator(t, sim.Config{}), DefaultHistoryBytes)
	snapshots := stepPhases(t, src, 6)
	requireNoError(t, src.Capabilities().Seeker.SeekFrame(t.Context(), 0))
	for range 100 {
		requireNoError(t, src.Play(t.Context(), 50*time.Millisecond))
	}
	if now, historyEndTime := src.Snapshot().Time, snapshots[6].Time; now <= historyEndTime {
		t.Errorf("played to %g s, and the history ended at %g s", now, historyEndTime)
	}
}

func TestStoredFramesAreReadOnlyAndNotInspectable(t *testing.T) {
	src := WithHistory(startSimulator(t, sim.Config{}), DefaultHistoryBytes)
	capabilities := src.Capabilities()
	stepPhases(t, src, 10)
	page := src.Snapshot().Pools[0].Pages[0]
	slot := 0
	for !page.HasBit(snapshot.PlaneUsed, slot) {
		slot++
	}
	if _, ok := capabilities.Inspector.Inspect(t.Context(), page.Address(slot)); !ok {
		t.Error("Inspect of a used slot in the live heap returned false")
	}
	requireNoError(t, capabilities.Seeker.StepBack(t.Context(), engine.GranularityCycle))
	if _, ok := capabilities.Inspector.Inspect(t.Context(), page.Address(slot)); ok {
		t.Error("Inspect of a stored frame returned true, expected false")
	}
	requireNoError(t, capabilities.Collector.Collect(t.Context(), engine.CollectMajor))
	if position := capabilities.Seeker.Position(); position.Frame != 11 || position.Last != 11 || !src.Snapshot().Reason.IsMajor() {
		t.Errorf("position after Collect from a stored frame = %+v, expected frame 11", position)
	}
}

func TestHistorySizeIsBounded(t *testing.T) {
	const maxBytes = 300 << 10
	src := WithHistory(startSimulator(t, sim.Config{}), maxBytes)
	h := src.(*historySource)
	var snapshots []*snapshot.Snapshot
	requireNoError(t, Follow(t.Context(), src, Options{Granularity: engine.GranularityPhase, MaxCycleCount: 60}, func(s *snapshot.Snapshot) error {
		if snapshots = append(snapshots, s); h.blocks.getSize() > maxBytes {
			t.Fatalf("the history has %d bytes", h.blocks.getSize())
		}
		return nil
	}))
	requireNoError(t, h.SeekFrame(t.Context(), 0))
	position := h.Position()
	if position.First == 0 || position.Frame != position.First || position.Last-position.First < 20 {
		t.Fatalf("the history spans %+v", position)
	}
	if d := diffSnapshots(snapshots[position.First], src.Snapshot()); d != "" {
		t.Errorf("the oldest frame differs:\n%s", d)
	}
	if err := h.SeekGC(t.Context(), 1); err == nil || !strings.Contains(err.Error(), "before the first stored frame") {
		t.Errorf("SeekGC to an evicted collection returned %v", err)
	}

	path := filepath.Join(t.TempDir(), "late.trace")
	_, err := h.Save(path)
	requireNoError(t, err)
	requireNoError(t, src.Close())
	r := mustOpen(t, readFile(t, path))
	if frames := readAllFrames(t, r, snapshots); frames[0] != position.First || len(r.Warnings()) > 0 {
		t.Errorf("the saved history starts at %d, with %v", frames[0], r.Warnings())
	}
}

func readFile(tb testing.TB, path string) []byte {
	tb.Helper()
	content, err := os.ReadFile(path)
	requireNoError(tb, err)
	return content
}

func TestSaveWritesHistoryAndAppendsLaterFrames(t *testing.T) {
	src := WithHistory(startSimulator(t, sim.Config{}), DefaultHistoryBytes)
	path := filepath.Join(t.TempDir(), "saved.trace")
	snapshots := stepPhases(t, src, 10)
	span, err := src.Capabilities().Saver.Save(path)
	if expected := newTraceSpan(snapshots[0], snapshots[10], 11); err != nil || span != expected {
		t.Fatalf("saved %+v, %v; expected %+v", span, err, expected)
	}
	if frames := readAllFrames(t, mustOpen(t, readFile(t, path)), snapshots); len(frames) != 11 {
		t.Errorf("frame count immediately after Save = %d, expected 11", len(frames))
	}
	if _, err := src.Capabilities().Saver.Save(path); err == nil || !strings.Contains(err.Error(), "exists") {
		t.Errorf("Save to an existing file returned %v", err)
	}

	snapshots = append(snapshots, stepPhases(t, src, 5)[1:]...)
	requireNoError(t, src.Close())
	r := mustOpen(t, readFile(t, path))
	if frames := readAllFrames(t, r, snapshots); len(frames) != 16 || len(r.Warnings()) > 0 {
		t.Errorf("the file ends with %d frames and %v", len(frames), r.Warnings())
	}
}

func TestSaveErrorDoesNotStopSource(t *testing.T) {
	src := WithHistory(startSimulator(t, sim.Config{}), DefaultHistoryBytes)
	h := src.(*historySource)
	_, err := h.Save(filepath.Join(t.TempDir(), "saved.trace"))
	requireNoError(t, err)
	requireNoError(t, h.outputs.files[0].Close())
	stepPhases(t, src, 5)
	requireNoError(t, h.StepBack(t.Context(), engine.GranularityPhase))
	assertWarning(t, h, "saving stopped")
	if src.Close() == nil {
		t.Error("Close returned nil, expected the save error")
	}
}

// A scriptedSource produces a fixed sequence of snapshots and implements
// engine.Suspender.
type scriptedSource struct {
	snapshots []*snapshot.Snapshot
	suspended bool
}

func (s *scriptedSource) Snapshot() *snapshot.Snapshot { return s.snapshots[0] }
func (s *scriptedSource) Capabilities() engine.Capabilities {
	return engine.Capabilities{Suspender: s, ExitDetector: s}
}
func (s *scriptedSource) HasExited() bool   { return len(s.snapshots) == 1 }
func (s *scriptedSource) Close() error      { return nil }
func (s *scriptedSource) IsSuspended() bool { return s.suspended }
func (s *scriptedSource) Resume() error     { s.suspended = false; return nil }

func (s *scriptedSource) Play(ctx context.Context, _ time.Duration) error {
	return s.Next(ctx, engine.GranularityStep)
}

func (s *scriptedSource) Next(context.Context, engine.Granularity) error {
	if len(s.snapshots) == 1 {
		return io.EOF
	}
	s.snapshots = s.snapshots[1:]
	return nil
}

func (s *scriptedSource) SuspendAt(ctx context.Context, granularity engine.Granularity) error {
	s.suspended = true
	return s.Next(ctx, granularity)
}

func TestStepWithinHistoryDoesNotSuspendProcess(t *testing.T) {
	src := WithHistory(&scriptedSource{snapshots: generateSnapshots(1, 9, true)}, DefaultHistoryBytes)
	capabilities := src.Capabilities()
	stepPhases(t, src, 2)
	requireNoError(t, capabilities.Seeker.StepBack(t.Context(), engine.GranularityStep))
	for frame, suspended := range []bool{false, true} {
		requireNoError(t, capabilities.Suspender.SuspendAt(t.Context(), engine.GranularityStep))
		if position := capabilities.Seeker.Position(); position.Frame != int64(frame+2) || capabilities.Suspender.IsSuspended() != suspended {
			t.Errorf("position = %+v, suspended = %v", position, capabilities.Suspender.IsSuspended())
		}
	}
}

func TestProcessIsRecordedWhileViewIsPaused(t *testing.T) {
	snapshots, path := generateSnapshots(1, 12, true), filepath.Join(t.TempDir(), "saved.trace")
	src := WithHistory(&scriptedSource{snapshots: snapshots}, DefaultHistoryBytes)
	capabilities := src.Capabilities()
	assertPosition := func(frame, last int64) {
		t.Helper()
		if position, d := capabilities.Seeker.Position(), diffSnapshots(snapshots[frame], src.Snapshot()); position.Frame != frame || position.Last != last || d != "" {
			t.Fatalf("at %+v, expected frame %d of %d\n%s", position, frame, last, d)
		}
	}
	stepPhases(t, src, 2)
	capabilities.Recorder.RecordCurrentFrame(t.Context())
	assertPosition(2, 2)
	requireNoError(t, capabilities.Seeker.StepBack(t.Context(), engine.GranularityStep))
	capabilities.Recorder.RecordCurrentFrame(t.Context())
	assertPosition(1, 2)
	if span, err := capabilities.Saver.Save(path); err != nil || span.FrameCount != 5 {
		t.Errorf("saved %+v, %v; expected 5 frames", span, err)
	}
	requireNoError(t, src.Next(t.Context(), engine.GranularityStep))
	capabilities.Recorder.RecordCurrentFrame(t.Context())
	assertPosition(2, 2)
	requireNoError(t, capabilities.Seeker.SeekFrame(t.Context(), 2))
	assertPosition(5, 5)

	requireNoError(t, capabilities.Suspender.SuspendAt(t.Context(), engine.GranularityStep))
	capabilities.Recorder.RecordCurrentFrame(t.Context())
	assertPosition(6, 6)
	requireNoError(t, src.Close())
	if frames := readAllFrames(t, mustOpen(t, readFile(t, path)), snapshots); len(frames) != 7 {
		t.Errorf("the file has %d frames, expected 7", len(frames))
	}
}
