package target

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shenwei356/xopen"

	"gcview/engine/heap"
	"gcview/engine/snapshot"
	"gcview/engine/trace"
)

// compressionExtensions lists the file extensions of the supported compression
// formats.
var compressionExtensions = []string{"gz", "zst", "xz", "bz2", "lz4"}

// writeCompressedFile writes content in the compression format of extension, and
// returns the path, which has no extension.
func writeCompressedFile(t *testing.T, extension string, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "input")
	w, err := xopen.Wopen(path + "." + extension)
	requireNoError(t, err)
	_, err = w.Write(content)
	requireNoError(t, err)
	requireNoError(t, w.Close())
	requireNoError(t, os.Rename(path+"."+extension, path))
	return path
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readDumpFile(t *testing.T, path string) (d *heap.Heap, done, total int64) {
	t.Helper()
	in, err := OpenInput(path)
	requireNoError(t, err)
	d, err = in.ReadDump(t.Context(), Options{Progress: func(_ string, n, totalBytes int64) { done, total = n, totalBytes }})
	requireNoError(t, errors.Join(err, in.Close()))
	return d, done, total
}

// buildChainDump returns a dump of n objects, each of which references the next.
func buildChainDump(n int) []byte {
	text := []byte(`{"type":"ROOT", "root":"vm", "references":["0x10028"]}` + "\n")
	for i := range n {
		text = fmt.Appendf(text, `{"address":"%#x", "type":"ARRAY", "references":["%#x"], "memsize":40}`+"\n", 0x10028+40*i, 0x10050+40*i)
	}
	return text
}

func TestCompressedDumpIsParsed(t *testing.T) {
	t.Parallel()
	const objectCount = 5000
	for _, extension := range compressionExtensions {
		path := writeCompressedFile(t, extension, append([]byte("\ufeff"), buildChainDump(objectCount)...))
		d, done, total := readDumpFile(t, path)
		if d.Graph.Len() != objectCount || d.Warnings != nil || done != total || total == 0 {
			t.Errorf("%s: %d objects and %v, with progress at %d of %d", extension, d.Graph.Len(), d.Warnings, done, total)
		}
	}
}

func TestTruncatedArchiveIsReported(t *testing.T) {
	t.Parallel()
	const objectCount = 5000
	for _, extension := range []string{"gz", "zst"} {
		path := writeCompressedFile(t, extension, buildChainDump(objectCount))
		archive, err := os.ReadFile(path)
		requireNoError(t, err)
		for _, size := range []int{len(archive) * 3 / 4, len(archive) - 2} {
			requireNoError(t, os.WriteFile(path, archive[:size], 0o600))
			if d, _, _ := readDumpFile(t, path); d.Graph.Len() < objectCount/2 || !strings.Contains(fmt.Sprint(d.Warnings), "the input ends prematurely") {
				t.Errorf("%s truncated to %d of %d bytes: %d objects and %v", extension, size, len(archive), d.Graph.Len(), d.Warnings)
			}
		}
	}
}

func TestReadErrorIsNotReportedAsEmptyInput(t *testing.T) {
	t.Parallel()
	unreadable, err := os.OpenFile(filepath.Join(t.TempDir(), "input"), os.O_CREATE|os.O_WRONLY, 0o600)
	requireNoError(t, err)
	_, err = newInput(unreadable, "input")
	if _, ok := errors.AsType[*os.PathError](err); !ok {
		t.Errorf("error for an unreadable file = %v, expected a PathError", err)
	}

	archive, err := os.ReadFile(writeCompressedFile(t, "zst", buildChainDump(100)))
	requireNoError(t, err)
	pipe, w, err := os.Pipe()
	requireNoError(t, err)
	_, err = w.Write(archive[:20])
	requireNoError(t, errors.Join(err, w.Close()))
	if _, err = newInput(pipe, "input"); !strings.Contains(fmt.Sprint(err), "is truncated") {
		t.Errorf("error for a truncated archive in a pipe = %v, expected a truncation error", err)
	}
	requireNoError(t, errors.Join(unreadable.Close(), pipe.Close()))
}

func TestInputNameIsTreatedAsFilePath(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, name := range []string{"|true", "~"} {
		if in, err := OpenInput(name); !errors.As(err, new(*os.PathError)) || !strings.HasPrefix(err.Error(), "open "+name) {
			t.Errorf("OpenInput(%s) = %+v, %v, expected a PathError", name, in, err)
		}
	}
}

func TestCompressedTraceIsDetected(t *testing.T) {
	t.Parallel()
	var content bytes.Buffer
	requireNoError(t, trace.NewWriter(&content).Close())
	for _, extension := range compressionExtensions {
		in, err := OpenInput(writeCompressedFile(t, extension, content.Bytes()))
		requireNoError(t, err)
		if got, err := io.ReadAll(in); err != nil || in.Kind != snapshot.KindTrace || in.File != nil || !bytes.Equal(got, content.Bytes()) {
			t.Errorf("%s: reading %+v returned %q, %v", extension, in, got, err)
		}
		requireNoError(t, in.Close())
	}
}

func TestZstdWithTheLargestWindowIsRead(t *testing.T) {
	t.Parallel()
	const objectCount, windowLog = 10, 31
	content := buildChainDump(objectCount)
	// The frame header declares only the window size. One raw block follows, with the
	// last-block bit set.
	blockHeader := len(content)<<3 | 1
	frame := append([]byte(zstdMagic), 0, (windowLog-10)<<3, byte(blockHeader), byte(blockHeader>>8), byte(blockHeader>>16))
	path := filepath.Join(t.TempDir(), "input")
	requireNoError(t, os.WriteFile(path, append(frame, content...), 0o600))
	if d, _, _ := readDumpFile(t, path); d.Graph.Len() != objectCount || d.Warnings != nil {
		t.Errorf("read %d objects with problems %v, expected %d and none", d.Graph.Len(), d.Warnings, objectCount)
	}
}
