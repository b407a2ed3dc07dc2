package trace

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"pgregory.net/rapid"

	"gcview/engine"
	"gcview/engine/analysis"
	"gcview/engine/snapshot"
)

// parseBlocks returns the blocks of a complete trace.
func parseBlocks(file []byte) (blocks []blockInfo) {
	for offset := int64(len(preamble)); offset < int64(len(file)); {
		h, _ := parseHeader(file[offset:])
		blocks = append(blocks, blockInfo{h, offset})
		offset = blocks[len(blocks)-1].endOffset()
	}
	return blocks
}

func assertWarning(tb testing.TB, r engine.WarningReporter, text string) {
	tb.Helper()
	if warnings := r.Warnings(); len(warnings) != 1 || !strings.Contains(warnings[0].Message, text) {
		tb.Fatalf("problems are %v, expected one with %q", warnings, text)
	}
}

func TestTruncatedTraceOpensToLastCompleteBlock(t *testing.T) {
	snapshots := generateSnapshots(1, 18, true)
	file := encodeTrace(t, snapshots, 2)
	blocks := parseBlocks(file)
	for size := range file {
		completeFrames := int64(0)
		for _, b := range blocks {
			if b.endOffset() <= int64(size) {
				completeFrames = b.FirstFrame + int64(b.FrameCount)
			}
		}
		r, err := openBytes(t, file[:size])
		if completeFrames == 0 {
			if err == nil || !strings.Contains(err.Error(), "before its first whole frame") {
				t.Fatalf("opening %d bytes returned %v", size, err)
			}
			continue
		}
		if err != nil {
			t.Fatalf("%d bytes: %v", size, err)
		}
		assertWarning(t, r, "cut short")
		if err := r.SeekFrame(t.Context(), int64(len(snapshots))); err != nil || r.Position().Frame != completeFrames-1 || r.Snapshot().Time != snapshots[completeFrames-1].Time {
			t.Fatalf("%d bytes end at %+v, %v; expected frame %d", size, r.Position(), err, completeFrames-1)
		}
	}
}

func TestCorruptionDropsFramesOnlyUntilNextKeyFrame(t *testing.T) {
	snapshots := generateSnapshots(2, 60, true)
	file := encodeTrace(t, snapshots, 3)
	blocks := parseBlocks(file)
	rapid.Check(t, func(rt *rapid.T) {
		i := rapid.IntRange(0, len(blocks)-2).Draw(rt, "block")
		corruptBlock := blocks[i]
		corrupted := slices.Clone(file)
		if at := rapid.Int64Range(corruptBlock.offset, corruptBlock.endOffset()-1).Draw(rt, "byte"); i > 0 && rapid.Bool().Draw(rt, "remove the block") {
			corrupted = slices.Delete(corrupted, int(corruptBlock.offset), int(corruptBlock.endOffset()))
		} else {
			corrupted[at] ^= 1 << rapid.IntRange(0, 7).Draw(rt, "bit")
		}
		resumeFrame := blocks[i+1+slices.IndexFunc(blocks[i+1:], func(b blockInfo) bool { return b.Flags != 0 })].FirstFrame
		var expected []int64
		for frame := range int64(len(snapshots)) {
			if frame < corruptBlock.FirstFrame || frame >= resumeFrame {
				expected = append(expected, frame)
			}
		}

		r := mustOpen(t, corrupted)
		assertWarning(t, r, "damaged at byte")
		if got := readAllFrames(t, r, snapshots); !slices.Equal(got, expected) {
			rt.Fatalf("read frames %v, expected %v", got, expected)
		}
		for _, frame := range slices.Backward(expected[:len(expected)-1]) {
			if err := r.StepBack(t.Context(), engine.GranularityStep); err != nil || r.Position().Frame != frame || r.Snapshot().Time != snapshots[frame].Time {
				rt.Fatalf("StepBack to frame %d returned %v, position %+v", frame, err, r.Position())
			}
		}
		assertWarning(t, r, "damaged at byte")
	})
}

func TestRecordsAreRecoveredAfterCorruption(t *testing.T) {
	snapshots := generateSnapshots(4, 400, true)
	file := encodeTrace(t, snapshots, 10)
	file[len(file)/2] ^= 0xff
	var got analysis.Run
	mustOpen(t, file).ScanRecords(t.Context(), got.Add)
	if expected := snapshots[len(snapshots)-1].Records; !slices.Equal(got.Records, expected) {
		t.Errorf("%d records, expected %d", len(got.Records), len(expected))
	}
}

func TestMissingPartOfMultiBlockFrame(t *testing.T) {
	snapshots := generateLargeHeap(6)
	file := encodeTrace(t, snapshots, 1)
	blocks := parseBlocks(file)
	corruptBlock := blocks[slices.IndexFunc(blocks, func(b blockInfo) bool { return b.FirstFrame == 1 && b.PartIndex == 1 })]
	r := mustOpen(t, slices.Delete(file, int(corruptBlock.offset), int(corruptBlock.endOffset())))
	if got := readAllFrames(t, r, snapshots); got[0] != 0 || got[1] == 1 || got[len(got)-1] != 5 {
		t.Errorf("read frames %v", got)
	}
	assertWarning(t, r, "frames 1 to")
}

func TestExtraneousBytesDropNoFrames(t *testing.T) {
	snapshots := generateSnapshots(5, 30, true)
	file := encodeTrace(t, snapshots, 3)
	blockBoundary := int(parseBlocks(file)[3].offset)
	for text, changed := range map[string][]byte{
		"no frame is lost":       slices.Insert(slices.Clone(file), blockBoundary, bytes.Repeat([]byte("warning: "+syncMarker), 9000)...),
		"not part of this trace": slices.Concat(file, file),
	} {
		r := mustOpen(t, changed)
		if got := readAllFrames(t, r, snapshots); len(got) != len(snapshots) {
			t.Errorf("read frames %v", got)
		}
		assertWarning(t, r, text)
	}
}

func TestOpenErrorsIncludeCause(t *testing.T) {
	file := encodeTrace(t, generateSnapshots(6, 3, true), 0)
	newer := slices.Clone(file)
	newer[len(magic)] = FormatVersion + 1
	for text, content := range map[string][]byte{
		"it is empty":        nil,
		"not a gcview trace": []byte(`{"address":"0x7f3a5c2a7ee0"}`),
		"format version 2":   newer,
		"without -t":         bytes.ReplaceAll(file, []byte("\n"), []byte("\r\n")),
	} {
		if _, err := openBytes(t, content); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, expected %q", err, text)
		}
	}
}

// buildRawTrace wraps chunks in valid blocks, so that only the frame decoder can
// reject them.
func buildRawTrace(tb testing.TB, frames uint32, chunks ...[]byte) []byte {
	tb.Helper()
	compressor, err := testCompressor()
	if err != nil {
		tb.Fatal(err)
	}
	file := slices.Clone(preamble)
	for i, chunk := range chunks {
		b := compressor.EncodeAll(chunk, make([]byte, headerSize))
		h := blockHeader{
			Flags: flagKeyFrame * blockFlags(boolToInt(i == 0)), FirstFrame: int64(i) * int64(frames), FrameCount: frames,
			StoredSize: uint32(len(b) - headerSize), RawSize: uint32(len(chunk)), Checksum: computeChecksum(b[headerSize:]),
		}
		h.encodeTo(b)
		file = append(file, b...)
	}
	return file
}

var testCompressor = sync.OnceValues(func() (*zstd.Encoder, error) { return zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1)) })

func encodeSection(t sectionTag, numbers ...uint64) []byte {
	var body []byte
	for _, n := range numbers {
		body = binary.AppendUvarint(body, n)
	}
	return append(appendCount([]byte{byte(t)}, len(body)), body...)
}

func TestDeclaredSizesAreValidatedBeforeAllocation(t *testing.T) {
	const oversizedCount = 1 << 40
	onePool := encodeSection(tagPools, snapshot.LargePageSize, 1, 0, 0)
	for fieldName, frame := range map[string][]byte{
		"the size of a section":  binary.AppendUvarint([]byte{byte(tagState)}, oversizedCount),
		"the number of settings": encodeSection(tagSource, oversizedCount),
		"the length of a string": encodeSection(tagSource, 1, oversizedCount),
		"the number of names":    encodeSection(tagValues, oversizedCount),
		"the number of depths":   encodeSection(tagDepths, 0, oversizedCount),
		"the number of records":  encodeSection(tagRecords, 0, 0, oversizedCount),
		"the number of pools":    encodeSection(tagPools, snapshot.LargePageSize, oversizedCount),
		"the number of pages":    slices.Concat(onePool, encodeSection(tagPages, 0, oversizedCount)),
	} {
		_, err := openBytes(t, buildRawTrace(t, 1, append(frame, byte(tagEnd))))
		if err == nil || !strings.Contains(err.Error(), fieldName+" is 1099511627776, over the limit") {
			t.Errorf("%s: got %v", fieldName, err)
		}
	}

	oversizedTrace := buildRawTrace(t, 1, make([]byte, 64<<20))
	h := blockHeader{Flags: flagKeyFrame, FrameCount: 1, RawSize: 100, StoredSize: uint32(len(oversizedTrace) - len(preamble) - headerSize), Checksum: computeChecksum(oversizedTrace[len(preamble)+headerSize:])}
	h.encodeTo(oversizedTrace[len(preamble):])
	if _, err := openBytes(t, oversizedTrace); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("opening a block that exceeds its RawSize returned %v", err)
	}
}

func TestUnknownSectionsAndNamesAreSkipped(t *testing.T) {
	var state valueSeries
	body := state.appendDelta(nil, snapshot.Values{{Name: "ractors", Count: 4}, {Name: "cycle", Count: 57}})
	frame := slices.Concat(encodeSection(99, 1, 2, 3), appendCount([]byte{byte(tagState)}, len(body)), body, []byte{byte(tagEnd)})
	if s := mustOpen(t, buildRawTrace(t, 1, frame)).Snapshot(); s.Cycle != 57 {
		t.Errorf("cycle is %d", s.Cycle)
	}
}

// checkAllSeeks runs every kind of seek on file and checks that each resulting
// snapshot is valid for rendering.
func checkAllSeeks(t *testing.T, file []byte) {
	r, err := openBytes(t, file)
	if err != nil {
		return
	}
	for _, seek := range []func() error{
		func() error { return r.Next(t.Context(), engine.GranularityStep) },
		func() error { return r.Next(t.Context(), engine.GranularityCycle) },
		func() error { return r.SeekToTarget(t.Context(), engine.NextMajor) },
		func() error { return r.SeekToTarget(t.Context(), engine.LongestGC) },
		func() error { return r.SeekFrame(t.Context(), r.Position().Last) },
		func() error { return r.StepBack(t.Context(), engine.GranularityPhase) },
		func() error { return r.Play(t.Context(), maxFrameDelay) },
		func() error { return r.SeekFrame(t.Context(), 0) },
		func() error { r.ScanRecords(t.Context(), func(*snapshot.Snapshot) {}); return nil },
	} {
		_ = seek() // a seek may fail on corrupt input
		s := r.Snapshot()
		if s.Phase >= snapshot.NumPhases || len(s.Records) > snapshot.RecordWindow {
			t.Fatalf("phase %d with %d records", s.Phase, len(s.Records))
		}
		for _, pool := range s.Pools {
			for _, page := range pool.Pages {
				if _, err := checkPage(page, s.PageSize); err != nil || !isSealed(page) {
					t.Fatalf("page %+v: %v", page, err)
				}
			}
		}
	}
	if log := r.ReadPauses(t.Context()).Log; log != nil {
		log.Aggregate(0, time.Second, 10)
	}
	r.Warnings()
}

func FuzzFile(f *testing.F) {
	for seed := range uint64(3) {
		f.Add(encodeTrace(f, generateSnapshots(seed, 12, false), 2))
	}
	f.Fuzz(checkAllSeeks)
}

// FuzzFrames generates valid checksums and so reaches the frame decoder, which
// FuzzFile rarely does.
func FuzzFrames(f *testing.F) {
	for seed := range uint64(8) {
		var chunks [2][]byte
		e := newFrameEncoder()
		for i, s := range generateSnapshots(seed, 12, false)[6:] {
			var err error
			if chunks[i/3], err = e.appendFrame(chunks[i/3], s); err != nil {
				f.Fatal(err)
			}
		}
		f.Add(chunks[0], chunks[1])
	}
	f.Fuzz(func(t *testing.T, first, second []byte) { checkAllSeeks(t, buildRawTrace(t, 3, first, second)) })
}
