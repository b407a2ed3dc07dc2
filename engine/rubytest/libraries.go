package rubytest

import (
	"os"
	"path/filepath"
	"testing"
)

// RequireLibrary returns the path of the system's library fileName. If there is none,
// it behaves like [RequireDependency].
func RequireLibrary(tb testing.TB, fileName string) string {
	tb.Helper()
	paths, _ := filepath.Glob("/usr/lib*/*/" + fileName) // The pattern is well-formed.
	RequireDependency(tb, len(paths) > 0, fileName)
	return paths[0]
}

// RequireJemallocs returns the path of the system's jemalloc, followed by the
// libraries in GCVIEW_JEMALLOCS, which are separated as in PATH.
func RequireJemallocs(tb testing.TB) []string {
	tb.Helper()
	return append([]string{RequireLibrary(tb, "libjemalloc.so.2")}, filepath.SplitList(os.Getenv("GCVIEW_JEMALLOCS"))...)
}
