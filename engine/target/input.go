package target

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/klauspost/compress/zstd"
	"github.com/shenwei356/xopen"
	"golang.org/x/term"

	"gcview/engine/proc/core"
	"gcview/engine/snapshot"
	"gcview/engine/trace"
)

// StdinPath is the path that denotes standard input.
const StdinPath = "-"

// prefixSize is the maximum length of [Input.Prefix].
const prefixSize = 4 << 10

// An Input is a file or standard input that contains a trace, a heap dump or a core file.
type Input struct {
	// Reader reads the decompressed content from offset 0.
	io.Reader
	io.Closer
	// Name identifies the input in messages.
	Name string
	// File is non-nil for an uncompressed trace file that supports random access.
	File *os.File
	// Kind is detected from the content. Unrecognized content is parsed as a heap dump.
	Kind snapshot.SourceKind
	// IsCore is true for a core file. Kind is then [snapshot.KindDump], and Name is the
	// file's path.
	IsCore bool

	// Prefix is the start of the content, unless it is a trace.
	Prefix []byte

	// rawFile is the underlying, possibly compressed file. size is 0 unless it is a
	// regular file.
	rawFile *os.File
	size    int64
}

// OpenInput opens path, or standard input for "-".
func OpenInput(path string) (*Input, error) {
	f, name := os.Stdin, "standard input"
	if path != StdinPath {
		var err error
		if f, err = os.Open(path); err != nil {
			return nil, err
		}
		name = path
	}
	in, err := newInput(f, name)
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return in, nil
}

func newInput(f *os.File, name string) (*Input, error) {
	info, err := f.Stat()
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, fmt.Errorf("%s is a directory, not a trace or a heap dump", name)
	case info.Mode()&os.ModeCharDevice != 0 && term.IsTerminal(int(f.Fd())):
		return nil, OptionError{fmt.Errorf("%s is a terminal; pipe a trace or a heap dump into gcview", name)}
	}
	content, err := decompress(f, info.Mode().IsRegular())
	switch {
	case errors.Is(err, xopen.ErrNoContent):
		return nil, fmt.Errorf("%s is empty: it is neither a trace nor a heap dump", name)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return nil, fmt.Errorf("%s is truncated in its header", name)
	case err != nil:
		return nil, fmt.Errorf("reading %s: %w", name, err)
	}
	prefix, _ := content.Peek(trace.MagicPrefixSize) // A read error recurs on a later Read, whose caller reports the data loss.
	in := &Input{Reader: content, Closer: f, Name: name, Kind: snapshot.KindDump, rawFile: f}
	if trace.HasMagic(prefix) {
		in.Kind = snapshot.KindTrace
	}
	if info.Mode().IsRegular() {
		in.size = info.Size()
		prefix = make([]byte, max(trace.MagicPrefixSize, core.HeaderSize))
		n, _ := f.ReadAt(prefix, 0)
		if in.IsCore = core.IsCore(prefix[:n]) && f != os.Stdin; trace.HasMagic(prefix[:min(n, trace.MagicPrefixSize)]) {
			in.File = f
		}
	}
	if in.Kind == snapshot.KindDump && !in.IsCore {
		prefix, _ = content.Peek(prefixSize)
		if in.Prefix = bytes.Clone(prefix); core.IsCore(prefix) {
			return nil, fmt.Errorf("%s is a core file, which requires random access; save it uncompressed, and give gcview its path", name)
		}
	}
	return in, nil
}

const (
	zstdMagic = "\x28\xb5\x2f\xfd"
	// zstdMaxWindow is the window size in bytes of zstd --long=31, the largest that zstd writes.
	zstdMaxWindow = 1 << 31
)

// decompress returns the content of f. xopen cannot raise its zstd decoder's
// window limit, so zstd is decoded here first.
func decompress(f *os.File, isRegular bool) (*xopen.Reader, error) {
	var source io.Reader = f // xopen decodes gzip in parallel only from a file.
	magic := make([]byte, len(zstdMagic))
	// A read error recurs in xopen.Buf, which reports it.
	if isRegular {
		_, _ = f.ReadAt(magic, 0)
	} else {
		buffered := bufio.NewReader(f)
		magic, _ = buffered.Peek(len(zstdMagic))
		source = buffered
	}
	if string(magic) == zstdMagic {
		// With a concurrency of 1 the decoder starts no goroutine, and needs no Close.
		decoder, err := zstd.NewReader(source, zstd.WithDecoderMaxWindow(zstdMaxWindow), zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		source = decoder
	}
	return xopen.Buf(source) // xopen.Ropen would interpret some file names as a URL or a command.
}

// openTrace opens in for replay. If follow is set, it also reads data that is later
// appended to the file.
func (in *Input) openTrace(ctx context.Context, follow bool) (r *trace.Replay, err error) {
	if in.File != nil {
		r, err = trace.OpenFile(ctx, in.File, follow)
	} else {
		r, err = trace.OpenStream(ctx, in)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", in.Name, err)
	}
	return r, nil
}
