// Package proctest builds and runs small C programs for tests to inspect.
package proctest

import (
	"bufio"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"gcview/engine/proc"
)

// A Program is a running C program that blocks on standard input.
type Program struct {
	*proc.Process
	Image *proc.Image
	// FirstLine is the first line of the program's output.
	FirstLine string
}

// Start compiles a file with the given flags, exporting its functions, and runs
// it until the test ends. Without a compiler, the test is skipped.
func Start(t *testing.T, file, flags string) *Program {
	t.Helper()
	requireNoError := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	if _, err := exec.LookPath("cc"); err != nil || proc.CheckPlatform() != nil {
		t.Skip("needs a C compiler, on Linux on x86-64 or arm64")
	}
	path := filepath.Join(t.TempDir(), "program")
	if out, err := exec.Command("cc", append(strings.Fields(flags), "-rdynamic", "-o", path, file)...).CombinedOutput(); err != nil {
		t.Fatalf("cc: %v\n%s", err, out)
	}
	cmd := exec.CommandContext(t.Context(), path)
	_, err := cmd.StdinPipe()
	requireNoError(err)
	out, err := cmd.StdoutPipe()
	requireNoError(err)
	requireNoError(cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // Cancellation of the test's context kills the process.

	var p Program
	p.FirstLine, err = bufio.NewReader(out).ReadString('\n')
	requireNoError(err)
	p.Process, err = proc.Open(cmd.Process.Pid)
	requireNoError(err)
	t.Cleanup(func() { requireNoError(p.Close()) })
	maps, err := proc.ReadMaps(p.PID)
	requireNoError(err)
	p.Image, err = proc.ReadImage(p.Process, maps[slices.IndexFunc(maps, func(m proc.Mapping) bool { return m.Inode != 0 })])
	requireNoError(err)
	return &p
}
