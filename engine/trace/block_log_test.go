package trace

import (
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"pgregory.net/rapid"
)

func checkBlockLog(t *rapid.T) {
	var log blockLog
	defer log.close()
	type view struct {
		reader   *io.SectionReader
		expected []byte
	}
	var expected []byte
	var views []view
	random := rand.NewChaCha8([32]byte{})
	for range rapid.IntRange(1, 8).Draw(t, "step count") {
		data := make([]byte, rapid.SampledFrom([]int{0, 1, 1000, logSegmentBytes - 1, logSegmentBytes, logSegmentBytes + 77}).Draw(t, "size"))
		_, _ = random.Read(data)
		log.appendBytes(data)
		expected = append(expected, data...)
		discardCount := len(expected) * rapid.IntRange(0, 4).Draw(t, "quarters") / 4
		log.discardBytes(discardCount)
		expected = expected[discardCount:]
		views = append(views, view{log.newReader(), expected})
	}
	for i, v := range views {
		if content, err := io.ReadAll(v.reader); err != nil || !bytes.Equal(content, v.expected) {
			t.Fatalf("view %d has %d bytes (%v), which differ from the expected %d", i, len(content), err, len(v.expected))
		}
	}
}

func TestBlockLogViewsAreImmutable(t *testing.T) {
	t.Parallel()
	rapid.Check(t, checkBlockLog)
}

func TestBlockLogWorksWithoutTemporaryDirectory(t *testing.T) {
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing"))
	rapid.Check(t, checkBlockLog)
}

func TestBlockLogReusesOnlyUnreachableSlots(t *testing.T) {
	t.Parallel()
	const segmentCount = 40
	var log blockLog
	defer log.close()
	first := bytes.Repeat([]byte{1}, logSegmentBytes)
	log.appendBytes(first)
	reader := log.newReader()
	for range segmentCount {
		log.discardBytes(logSegmentBytes)
		runtime.GC()
		log.appendBytes(make([]byte, logSegmentBytes))
	}
	if content, err := io.ReadAll(reader); err != nil || !bytes.Equal(content, first) || log.file.slotCount > segmentCount/2 {
		t.Errorf("error %v, %d slots; expected the first segment and at most %d slots", err, log.file.slotCount, segmentCount/2)
	}
}

func TestBlockLogLosesNothingAfterWriteErrors(t *testing.T) {
	t.Parallel()
	var log blockLog
	defer log.close()
	expected := make([]byte, 4*logSegmentBytes+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(expected)
	log.appendBytes(expected[:logSegmentBytes+1])

	// Writes to a read-only file fail, like those to a full disk.
	writableFile := log.file.file
	readOnlyFile, err := os.Open(os.DevNull)
	if err != nil {
		t.Fatal(err)
	}
	defer readOnlyFile.Close() //nolint:errcheck // The file is read-only.
	log.file.file = readOnlyFile
	log.appendBytes(expected[logSegmentBytes+1 : 3*logSegmentBytes])
	log.file.file = writableFile
	log.appendBytes(expected[3*logSegmentBytes:])
	if content, err := io.ReadAll(log.newReader()); err != nil || !bytes.Equal(content, expected) {
		t.Errorf("read %d bytes (%v), which differ from the expected %d", len(content), err, len(expected))
	}
}
