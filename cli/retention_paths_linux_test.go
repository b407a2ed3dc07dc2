package cli

import (
	"encoding/json/v2"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"gcview/engine/graph"
	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/rubytest"
	"gcview/tui/ptytest"
)

const retentionProgram = `
class Listener; def initialize(successor = nil); @next = successor; end; end
class Tenant; def initialize; @listeners = Array.new(100) { Listener.new }; end; end
module Registry; end
Thread.new do
  Registry.instance_variable_set(:@entries, Array.new(30) { |i| ["secret#{i}", Tenant.new] }.to_h)
  $chain = 500.times.reduce(nil) { |successor, _| Listener.new(successor) }
  $odd = { "a;<b>\e[2J": Listener.new }
  nil
end.join
puts "ready"; $stdout.flush; sleep`

func TestRetentionPathsOfAProcessAndItsDump(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		program := tracertest.Start(t, ruby.Command(t.Context(), "--disable-gems", "-e", retentionProgram))
		program.ExpectLine("ready")
		runGCView := func(args ...string) string {
			output, err := exec.CommandContext(t.Context(), ptytest.BuildBinary(t), args...).Output()
			if err != nil {
				t.Fatalf("%q: %v", args, err)
			}
			return string(output)
		}
		pid, dumpPath := strconv.Itoa(program.Pid), filepath.Join(t.TempDir(), "heap.json")
		runGCView("dump", pid, "-o", dumpPath)

		var classReport struct {
			Paths []graph.MergedPath `json:"paths"`
		}
		if err := json.Unmarshal([]byte(runGCView("report", pid, "--class", "Listener", "--format", "json")), &classReport); err != nil {
			t.Fatal(err)
		}
		var rows []string
		for _, path := range classReport.Paths {
			rows = append(rows, strconv.FormatInt(path.Count, 10)+" "+path.Path)
		}
		expected := []string{"3000 Registry.@entries[…].@listeners[*]", "499 $chain(.@next)+", "1 $chain"}
		if len(rows) != 4 || !slices.Equal(rows[:3], expected) {
			t.Errorf("the paths are %q, expected %q and one from $odd", rows, expected)
		}
		if text := runGCView("report", dumpPath, "--class", "Listener"); !strings.Contains(text, "3,501 instances reachable by 4 paths") || strings.Contains(text, "\x1b") {
			t.Errorf("the text report is %q", text)
		}

		collapsed := runGCView("profile", "-e", "retained", "-o", "collapsed=samples", pid)
		const expectedStack = "\nRegistry;.@entries;.@entries[…];.@listeners;.@listeners[*];Listener 3000\n"
		if !strings.Contains(collapsed, expectedStack) || strings.Contains(collapsed, "a;<b>") || strings.Contains(collapsed, "\x1b") {
			t.Errorf("the collapsed stacks lack %q, or contain an unescaped key", expectedStack)
		}

		var dumpReport struct {
			Objects struct {
				Bytes            int64 `json:"bytes"`
				UnreachableBytes int64 `json:"unreachable_bytes"`
			} `json:"objects"`
		}
		if err := json.Unmarshal([]byte(runGCView("report", dumpPath, "--format", "json")), &dumpReport); err != nil {
			t.Fatal(err)
		}
		var totalBytes int64
		for line := range strings.Lines(runGCView("profile", "-o", "collapsed", dumpPath)) {
			_, weight, _ := strings.CutLast(strings.TrimSpace(line), " ")
			bytes, _ := strconv.ParseInt(weight, 10, 64)
			totalBytes += bytes
		}
		if reachableBytes := dumpReport.Objects.Bytes - dumpReport.Objects.UnreachableBytes; totalBytes != reachableBytes {
			t.Errorf("the profile has %d bytes, expected the reachable %d", totalBytes, reachableBytes)
		}
	})
}
