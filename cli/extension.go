package cli

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// formatExtensions lists the file extensions that identify a format. Other
// extensions, such as .out, .log or a date, imply no format.
var formatExtensions = strings.Fields(`
	txt text md rst rtf tex pdf ps eps doc docx odt htm html xhtml
	csv tsv xls xlsx ods json jsonl ndjson xml yaml yml toml sql sqlite db parquet pb msgpack
	png svg svgz jpg jpeg gif webp avif bmp tif tiff dot
	trace jfr pprof collapsed folded speedscope cpuprofile heapsnapshot hprof perfetto pftrace
	gz tgz zst xz bz2 lz4 br zip 7z tar`)

// parseExtension returns the extension of path in lower case, without the dot.
func parseExtension(path string) string {
	return strings.ToLower(strings.TrimPrefix(filepath.Ext(path), "."))
}

// checkExtension returns a usage error if the extension of path names a format
// that is not among the supported extensions.
func checkExtension(path string, supported ...string) error {
	extension := parseExtension(path)
	if slices.Contains(supported, extension) || !slices.Contains(formatExtensions, extension) {
		return nil
	}
	return usageError{fmt.Errorf("%s: this command does not write the .%s format; use .%s", path, extension, strings.Join(supported, ", ."))}
}
