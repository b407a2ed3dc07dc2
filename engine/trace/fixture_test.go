package trace

import (
	"crypto/sha256"
	"fmt"
	"io"
	"path/filepath"
	"testing"

	"gcview/engine"
	"gcview/engine/snapshot"
)

// TestVersion1TracesDecodeCompletely checks backward compatibility with the traces
// written by the first release. The files and their digests must never be
// regenerated.
func TestVersion1TracesDecodeCompletely(t *testing.T) {
	for _, expected := range []struct {
		file, digest string
		frameCount   int64
	}{
		{"v1.trace", "93ecaa3b58f956fd", 151},
		{"v1-process.trace", "f4c84a57b49032fe", 10},
	} {
		r, err := Open(filepath.Join("testdata", expected.file))
		requireNoError(t, err)
		digest, frameCount := sha256.New(), int64(0)
		requireNoError(t, Follow(t.Context(), r, Options{Granularity: engine.GranularityStep}, func(s *snapshot.Snapshot) error {
			frameCount++
			return writeVersion1Fields(digest, s)
		}))
		if got := fmt.Sprintf("%.8x", digest.Sum(nil)); got != expected.digest || frameCount != expected.frameCount || len(r.Warnings()) > 0 {
			t.Errorf("%s has %d frames with digest %s, and %v", expected.file, frameCount, got, r.Warnings())
		}
		requireNoError(t, r.Close())
	}
}

// The file is of a Ruby that waited for a busy child and then called exec. It must never be
// regenerated.
func TestStoredTraceKeepsWhyItsTotalsAreIncomplete(t *testing.T) {
	r, err := Open(filepath.Join("testdata", "v1-exec.trace"))
	requireNoError(t, err)
	var last *snapshot.Snapshot
	requireNoError(t, Follow(t.Context(), r, Options{Granularity: engine.GranularityStep}, func(s *snapshot.Snapshot) error {
		last = s
		return nil
	}))
	if fraction := fmt.Sprintf("%.2f", last.WorkerCPUFraction.Value); !last.HasCalledExec || fraction != "0.99" {
		t.Errorf("HasCalledExec is %t and WorkerCPUFraction %s, expected true and 0.99", last.HasCalledExec, fraction)
	}
	requireNoError(t, r.Close())
}

// writeVersion1Fields writes to w the fields of s that version 1 stores. It lists
// each field explicitly, so that fields added later do not change the digest.
func writeVersion1Fields(w io.Writer, s *snapshot.Snapshot) error {
	source, stack := &s.Source, &s.MarkStack
	text := fmt.Appendln(nil, source.Ruby, source.RubyInferred, source.Simulated, source.Name, source.Description, source.Settings,
		s.Time, s.Cycle, uint32(s.Reason), uint32(s.NeedMajor), uint8(s.Phase), s.Progress, s.InGC,
		uint8(s.Work.Kind), uint64(s.Work.Address), s.Work.Count, uint8(s.Switches), s.PageSize, s.TornFrameCount,
		stack.Depth, stack.Peak, stack.Chunks, stack.CachedChunks, stack.Depths, s.Stat, s.Counters, s.ValuesAtCycleStart, s.Profile, s.Memory)
	for _, r := range s.Records {
		text = fmt.Appendln(text, r.GC, r.CycleCount, r.MajorCount, uint32(r.Reason), r.InvokeTime, r.GCTime, r.MarkTime, r.SweepTime, r.PrepareTime,
			r.HeapTotalObjects, r.HeapUseSize, r.HeapTotalSize, r.MovedObjects, r.HeapUsePages, r.HeapLiveObjects, r.HeapFreeObjects,
			r.AllocateIncrease, r.AllocateLimit, r.RemovingObjects, r.EmptyObjects,
			r.OldObjects, r.RememberedNormalObjects, r.RememberedShadyObjects, r.MarkedSlots)
	}
	for _, pool := range s.Pools {
		text = fmt.Appendln(text, pool.SlotSize, uint64(pool.SweepCursor), uint64(pool.CompactCursor), pool.Stat)
		for _, p := range pool.Pages {
			text = fmt.Appendln(text, uint64(p.Start), p.SlotSize, p.SlotCount, p.FreeCount, uint8(p.Flags), p.Planes[:numPlanes])
			for _, t := range p.Types {
				text = append(text, byte(t))
			}
		}
	}
	_, err := w.Write(text)
	return err
}
