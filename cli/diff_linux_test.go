package cli_test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"gcview/cli"
	"gcview/engine/rubytest"
	"gcview/tui/ptytest"
)

// gateScript allocates about 100,000 objects, boot included, plus ARGV[0] percent.
const gateScript = `
cache = {}
20_000.times { |i| cache[i % 500] = "row #{i}".split }
(GC.stat(:total_allocated_objects) * ARGV[0].to_i / 100).times { Object.new }
exit 1 if ARGV[1]
`

func TestAllocationGateDetectsThreePercent(t *testing.T) {
	t.Parallel()
	ruby, binary, directory := rubytest.RequireNewest(t), ptytest.BuildBinary(t), t.TempDir()
	runCount := 20
	if testing.Short() {
		runCount = 2
	}
	recordRun := func(name string, args ...string) string {
		path := filepath.Join(directory, name)
		c := startCommandFixture(t, append([]string{"record", "-o", path, "--", ruby.Path, "--disable-gems", "-e", waitForReaderScript + gateScript}, args...)...)
		// The script takes milliseconds, so on a loaded machine it could end before gcview attaches.
		waitUntilTrue(t, "the trace has a header", func() bool {
			info, err := os.Stat(path)
			return err == nil && info.Size() > 0
		})
		c.resumeRuby()
		output, _ := io.ReadAll(c.stderr)
		if err := c.cmd.Wait(); err != nil && len(args) == 1 {
			t.Fatalf("%v\n%s", err, output)
		}
		return path
	}
	baseline := recordRun("baseline.trace", "0")
	checkGate := func(path string, expectedCode int, expectedText string) {
		t.Helper()
		command := exec.Command(binary, "diff", baseline, path, "--fail-above", "allocated_objects=1%")
		output, _ := command.CombinedOutput()
		if code := command.ProcessState.ExitCode(); code != expectedCode || !strings.Contains(string(output), expectedText) {
			t.Errorf("exit code %d, expected %d and %q\n%s", code, expectedCode, expectedText, output)
		}
	}
	for i := range runCount {
		checkGate(recordRun(fmt.Sprint("same", i), "0"), 0, "within")
		checkGate(recordRun(fmt.Sprint("more", i), "3"), 3, "above")
	}

	// A failed or truncated run allocates less, and must not pass for that reason.
	checkGate(recordRun("failed.trace", "0", "fail"), 1, "failed with exit code 1")
	for script, expectedCode := range map[string]int{`"$@"; exit`: 0, `"$@"; "$@"; exit`: 1} {
		path := filepath.Join(directory, "shell.trace")
		runGCView(t, 0, "record", "--force", "-o", path, "--", "sh", "-c", script, "sh", ruby.Path, "--disable-gems", "-r", cli.WaitForGCViewPath, "-e", "sleep 0.5")
		if _, message := runGCView(t, expectedCode, "diff", path, path, "--fail-above", "allocated_objects=1%"); strings.Contains(message, "several processes") != (expectedCode == 1) {
			t.Errorf("%s: got %q", script, message)
		}
	}
	content, err := os.ReadFile(baseline)
	if err != nil {
		t.Fatal(err)
	}
	const endBlockSize = 72
	truncated := filepath.Join(directory, "truncated.trace")
	if err := os.WriteFile(truncated, content[:len(content)-endBlockSize], 0o600); err != nil {
		t.Fatal(err)
	}
	checkGate(truncated, 1, "is incomplete")
}
