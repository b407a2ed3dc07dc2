package dump

import (
	"io"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// CompressForPath calls write with a compressor into out if path ends in .gz or .zst, and
// otherwise with out. After an error the trailer is omitted, so that a reader detects the
// truncation.
func CompressForPath(out io.Writer, path string, write func(io.Writer) error) (err error) {
	var compressor io.WriteCloser
	switch strings.ToLower(filepath.Ext(path)) {
	case ".gz":
		compressor, err = gzip.NewWriterLevel(out, gzip.BestSpeed)
	case ".zst":
		// The default window and concurrency use memory that the capture has not reserved.
		compressor, err = zstd.NewWriter(out, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<20), zstd.WithEncoderConcurrency(1))
	default:
		return write(out)
	}
	if err != nil {
		return err
	}
	if err := write(compressor); err != nil {
		return err
	}
	return compressor.Close()
}
