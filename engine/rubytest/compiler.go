package rubytest

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// BuildLibrary compiles the C file at sourcePath, and returns the path of a shared library
// with the same base name. Without a compiler, it behaves like [RequireDependency].
func BuildLibrary(tb testing.TB, sourcePath string, compilerFlags ...string) string {
	tb.Helper()
	_, err := exec.LookPath("cc")
	RequireDependency(tb, err == nil, "a C compiler")
	path := filepath.Join(tb.TempDir(), strings.TrimSuffix(filepath.Base(sourcePath), ".c")+".so")
	args := append([]string{"-shared", "-fPIC", "-o", path, sourcePath}, compilerFlags...)
	if output, err := exec.CommandContext(tb.Context(), "cc", args...).CombinedOutput(); err != nil {
		tb.Fatalf("cc: %v\n%s", err, output)
	}
	return path
}
