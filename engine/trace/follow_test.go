package trace

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"gcview/engine"
	"gcview/engine/snapshot"
)

// generateProcessSnapshots returns n process snapshots at 1 s intervals.
func generateProcessSnapshots(n int) []*snapshot.Snapshot {
	snapshots := make([]*snapshot.Snapshot, n)
	for i := range snapshots {
		snapshots[i] = &snapshot.Snapshot{Source: snapshot.Source{Kind: snapshot.KindProcess}, Time: float64(i), Cycle: int64(i)}
	}
	return snapshots
}

// startGrowingTrace creates a trace file with the frame first, and opens it in
// follow mode.
func startGrowingTrace(t *testing.T, first *snapshot.Snapshot) (*Writer, *os.File, *Replay) {
	t.Helper()
	out, err := os.Create(filepath.Join(t.TempDir(), "growing.trace"))
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, out.Close()) })
	w := NewWriter(out)
	requireNoError(t, w.Write(first))
	in, err := os.Open(out.Name())
	requireNoError(t, err)
	r, err := OpenFile(t.Context(), in, true)
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, r.Close()) })
	return w, out, r
}

func TestAppendedFramesAreReadInFollowMode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		snapshots := generateProcessSnapshots(4)
		w, _, r := startGrowingTrace(t, snapshots[0])
		go func() {
			// The target is idle for much longer than recorderTimeout.
			for _, s := range snapshots[1:] {
				time.Sleep(time.Minute)
				requireNoError(t, w.Write(s))
			}
			requireNoError(t, w.Close())
		}()
		if frames := readAllFrames(t, r, snapshots); len(frames) != 4 || len(r.Warnings()) > 0 {
			t.Errorf("read frames %v, with %v", frames, r.Warnings())
		}
	})
}

func TestFramesAreFlushedWithinOneSecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		snapshots := generateProcessSnapshots(40)
		w, _, r := startGrowingTrace(t, snapshots[0])
		for frame, s := range snapshots {
			requireNoError(t, w.Write(s))
			time.Sleep(100 * time.Millisecond)
			if written := r.Position().Last; int64(frame)-written > 5 {
				t.Fatalf("wrote frame %d, but the last flushed frame is %d", frame, written)
			}
		}
		requireNoError(t, w.Close())
	})
}

func TestReplayReturnsEOFAfterRecorderTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, _, r := startGrowingTrace(t, generateProcessSnapshots(1)[0])
		time.Sleep(time.Second)
		if requireNoError(t, r.Play(t.Context(), 0)); len(r.Warnings()) > 0 {
			t.Errorf("warnings while the recorder is running: %v", r.Warnings())
		}
		w.stopFlusher()
		if err := r.Next(t.Context(), engine.GranularityStep); !errors.Is(err, io.EOF) {
			t.Errorf("got %v", err)
		}
		assertWarning(t, r, "cut short")
	})
}

func TestPlaySkipsToEndOfGrowingFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		snapshots := generateProcessSnapshots(100)
		w, _, r := startGrowingTrace(t, snapshots[0])
		requireNoError(t, r.Play(t.Context(), time.Millisecond))
		for _, s := range snapshots {
			requireNoError(t, w.Write(s))
		}
		time.Sleep(time.Second)
		if requireNoError(t, r.Play(t.Context(), time.Millisecond)); r.Position().Frame != 99 {
			t.Errorf("at %+v", r.Position())
		}
		requireNoError(t, w.Close())
	})
}

func TestReplacedFileProducesWarning(t *testing.T) {
	w, out, r := startGrowingTrace(t, generateProcessSnapshots(1)[0])
	w.stopFlusher()
	requireNoError(t, out.Truncate(0))
	if err := r.Next(t.Context(), engine.GranularityStep); !errors.Is(err, io.EOF) {
		t.Errorf("got %v", err)
	}
	assertWarning(t, r, "replaced")
}

func TestStreamIsReplayedAndSavedIncrementally(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		snapshots := generateProcessSnapshots(4)
		in, out := io.Pipe()
		go func() {
			w := NewWriter(out)
			for _, s := range snapshots {
				time.Sleep(time.Minute)
				requireNoError(t, w.Write(s))
			}
			requireNoError(t, errors.Join(w.Close(), out.Close()))
		}()
		r, err := OpenStream(t.Context(), in)
		requireNoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := r.Next(ctx, engine.GranularityStep); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Next returned %v, expected context.DeadlineExceeded", err)
		}

		path := filepath.Join(t.TempDir(), "saved.trace")
		if span, err := r.Capabilities().Saver.Save(path); err != nil || span.FrameCount != 1 {
			t.Errorf("saved %+v, %v", span, err)
		}
		streamed := readAllFrames(t, r, snapshots)
		requireNoError(t, r.Close())
		if saved := readAllFrames(t, mustOpen(t, readFile(t, path)), snapshots); len(streamed) != 4 || len(saved) != 4 {
			t.Errorf("streamed %v and saved %v", streamed, saved)
		}
	})
}

func TestClosingStreamFinalizesSavedTrace(t *testing.T) {
	snapshots := generateProcessSnapshots(4)
	file := encodeTrace(t, snapshots, 1)
	in, out := io.Pipe()
	r, err := OpenStream(t.Context(), io.MultiReader(bytes.NewReader(file[:parseBlocks(file)[3].offset+20]), in))
	requireNoError(t, err)
	path := filepath.Join(t.TempDir(), "saved.trace")
	_, err = r.Capabilities().Saver.Save(path)
	requireNoError(t, errors.Join(err, r.Close(), out.Close()))

	saved := mustOpen(t, readFile(t, path))
	if frames := readAllFrames(t, saved, snapshots); len(frames) != 3 || len(saved.Warnings()) > 0 {
		t.Errorf("saved frames %v, with %v", frames, saved.Warnings())
	}
}

// A limitedWriter returns ENOSPC after capacityBytes bytes.
type limitedWriter struct {
	bytes.Buffer
	capacityBytes int
}

func (d *limitedWriter) Write(p []byte) (int, error) {
	n, _ := d.Buffer.Write(p[:min(len(p), d.capacityBytes-d.Len())])
	if n < len(p) {
		return n, syscall.ENOSPC
	}
	return n, nil
}

func TestTraceIsReadableAfterENOSPC(t *testing.T) {
	snapshots, disk := generateSnapshots(1, 3000, true), &limitedWriter{capacityBytes: 50_000}
	if _, err := Record(t.Context(), disk, &scriptedSource{snapshots: snapshots}, Options{}); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("Record returned %v", err)
	}
	r := mustOpen(t, disk.Bytes())
	if frames := readAllFrames(t, r, snapshots); len(frames) < 10 {
		t.Errorf("read only %v", frames)
	}
	assertWarning(t, r, "cut short")
}

// An idleSource never produces another frame.
type idleSource struct{ scriptedSource }

func (*idleSource) Next(ctx context.Context, _ engine.Granularity) error {
	<-ctx.Done()
	return ctx.Err()
}

// A cancelingSource calls cancel after it has advanced.
type cancelingSource struct {
	scriptedSource
	cancel context.CancelFunc
}

func (s *cancelingSource) Next(ctx context.Context, granularity engine.Granularity) error {
	defer s.cancel()
	return cmp.Or(s.scriptedSource.Next(ctx, granularity), ctx.Err())
}

func TestFollowReadsFinalStateAfterLateCancellation(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	snapshots := generateProcessSnapshots(4)
	var visited []*snapshot.Snapshot
	requireNoError(t, Follow(ctx, &cancelingSource{scriptedSource{snapshots: snapshots}, cancel}, Options{}, func(s *snapshot.Snapshot) error {
		visited = append(visited, s)
		return nil
	}))
	if !slices.Equal(visited, snapshots[:3]) {
		t.Errorf("visited %d snapshots, expected the first, one before the cancellation and one after it", len(visited))
	}
}

func TestWriteErrorStopsRecordingOfIdleTarget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := Record(t.Context(), &limitedWriter{capacityBytes: 2000}, &idleSource{scriptedSource{snapshots: generateProcessSnapshots(1)}}, Options{})
		if !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("Record returned %v", err)
		}
	})
}

func TestEncodingErrorLeavesReadableTrace(t *testing.T) {
	snapshots := generateProcessSnapshots(3)
	snapshots[2].PageSize = snapshot.SmallPageSize
	snapshots[2].Pools = []snapshot.Pool{{SlotSize: 40, Pages: []*snapshot.Page{{SlotSize: 40, SlotCount: 5000}}}}
	var file bytes.Buffer
	if _, err := Record(t.Context(), &file, &scriptedSource{snapshots: snapshots}, Options{}); err == nil || !strings.Contains(err.Error(), "shape") {
		t.Errorf("Record returned %v", err)
	}
	if frames := readAllFrames(t, mustOpen(t, file.Bytes()), snapshots); len(frames) != 2 {
		t.Errorf("read frames %v", frames)
	}
}
