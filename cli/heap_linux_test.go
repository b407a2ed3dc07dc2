package cli_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"gcview/engine/rubytest"
	"gcview/tui/ptytest"
)

// longMaxPauseFlag prevents a memory copy from exceeding the pause limit on a
// loaded machine.
const longMaxPauseFlag = "--max-pause=1m"

// evalLoopScript evaluates each line of standard input and prints the result. The
// secret strings are computed, so that they are not literals in loaded code.
const evalLoopScript = `
module Vault
  @tokens = { "YEK_TERCES".reverse => Array.new(3000) { "EULAV_TERCES".reverse * 8 } }
end
$stdout.sync = true
puts "ready"
while line = $stdin.gets do puts eval(line) end`

// A heapProcess is a child process that exits at EOF on its standard input.
type heapProcess struct {
	t      *testing.T
	cmd    *exec.Cmd
	pid    string
	stdin  io.WriteCloser
	stdout *bufio.Reader
}

func startHeapProcess(t *testing.T, cmd *exec.Cmd) *heapProcess {
	t.Helper()
	stdin, _ := cmd.StdinPipe() // cmd.Start also fails if file descriptors are exhausted.
	stdout, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = stdin.Close(), cmd.Wait() })
	return &heapProcess{t, cmd, strconv.Itoa(cmd.Process.Pid), stdin, bufio.NewReader(stdout)}
}

func startIdleProcess(t *testing.T, ruby rubytest.Ruby, env ...string) *heapProcess {
	t.Helper()
	cmd := ruby.Command(context.Background(), "-e", evalLoopScript)
	cmd.Dir, cmd.Env = t.TempDir(), append(cmd.Env, env...)
	p := startHeapProcess(t, cmd)
	p.readLine()
	p.waitUntilBlocked()
	return p
}

func (p *heapProcess) readLine() string {
	p.t.Helper()
	line, err := p.stdout.ReadString('\n')
	if err != nil {
		p.t.Fatalf("reading the output of pid %s: %v", p.pid, err)
	}
	return strings.TrimSpace(line)
}

func (p *heapProcess) evaluateCode(code string) string {
	p.t.Helper()
	_, _ = fmt.Fprintln(p.stdin, code) // readLine fails if the process has exited.
	defer p.waitUntilBlocked()
	return p.readLine()
}

// waitUntilBlocked waits until the process blocks reading standard input.
func (p *heapProcess) waitUntilBlocked() {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if stat, _ := os.ReadFile("/proc/" + p.pid + "/stat"); bytes.Contains(stat, []byte(") S ")) {
			return
		}
	}
	p.t.Errorf("pid %s did not block", p.pid)
}

func runExpectingCode(t *testing.T, expectedCode int, cmd *exec.Cmd) (stdout, stderr string) {
	t.Helper()
	var out, errOut strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &errOut
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != expectedCode {
		t.Fatalf("%v: %v, expected exit code %d\n%s", cmd.Args[1:], err, expectedCode, &errOut)
	}
	return out.String(), errOut.String()
}

func runGCView(t *testing.T, expectedCode int, args ...string) (stdout, stderr string) {
	t.Helper()
	return runExpectingCode(t, expectedCode, exec.Command(ptytest.BuildBinary(t), args...))
}

func runJSON[T any](t *testing.T, args ...string) (result T) {
	t.Helper()
	stdout, _ := runGCView(t, 0, append(args, "--format", "json")...)
	if err := json.Unmarshal([]byte(stdout), &result); err != nil {
		t.Fatal(err)
	}
	return result
}

func expectFailure(t *testing.T, expectedCode int, pattern string, args ...string) {
	t.Helper()
	_, stderr := runGCView(t, expectedCode, args...)
	expectMatch(t, stderr, pattern)
}

func expectMatch(t *testing.T, text, pattern string) {
	t.Helper()
	if !regexp.MustCompile("(?s)" + pattern).MatchString(text) {
		t.Errorf("expected a match of %s in:\n%.3000s", pattern, text)
	}
}

type heapReport struct {
	Source struct {
		Kind, Ruby   string
		RubyInferred bool `json:"ruby_inferred"`
	}
	Stat, Memory map[string]float64
	DumpPause    *float64 `json:"dump_pause"`
	Objects      json.RawMessage
	Records      []json.RawMessage
}

type heapDiff struct {
	Holders []struct {
		Path  string
		Bytes int64
	}
	Bytes       int64
	Approximate bool
}

func TestDumpReportMatchesProcessReport(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		t.Parallel()
		p, path := startIdleProcess(t, ruby), filepath.Join(t.TempDir(), "heap.json")
		_, stderr := runGCView(t, 0, "dump", p.pid, "-o", path, longMaxPauseFlag)
		expectMatch(t, stderr, `wrote [\d,]+ objects of pid \d+.*stopped for \d.*gcview diff \S+heap.json `+p.pid)
		fromFile, fromProcess := runJSON[heapReport](t, "report", path), runJSON[heapReport](t, "report", p.pid, "--objects", longMaxPauseFlag)
		if diff := cmp.Diff(string(fromProcess.Objects), string(fromFile.Objects)); diff != "" {
			t.Errorf("objects (-process +file):\n%s", diff)
		}
		expectMatch(t, string(fromProcess.Objects), `Vault\.@tokens`)
		if source := fromFile.Source; source.Ruby != ruby.Version || source.RubyInferred || fromFile.DumpPause != nil {
			t.Errorf("the file has the source %+v and the pause %v", source, fromFile.DumpPause)
		}
		if r := fromProcess; r.Source.Kind != "process" || r.Memory["rss"] == 0 || r.DumpPause == nil || *r.DumpPause <= 0 ||
			fmt.Sprint(r.Stat["count"]) != p.evaluateCode("GC.count") {
			t.Errorf("the process has the source %+v, memory %v, pause %v and GC.stat %v", r.Source, r.Memory, r.DumpPause, r.Stat)
		}
		content, _ := os.ReadFile(path)
		if secret := regexp.MustCompile(`SECRET_\w+`).Find(append(content, fromProcess.Objects...)); secret != nil {
			t.Errorf("%s is in the output without --values", secret)
		}

		// The strings become old, and then garbage that only a major GC would free.
		p.evaluateCode(`Thread.new { a = Array.new(2000) { "z" * 1000 }; 3.times { GC.start }; a.clear; nil }.join; GC.start(full_mark: false)`)
		if diff := runJSON[heapDiff](t, "diff", path, p.pid, longMaxPauseFlag); diff.Bytes > 200_000 {
			t.Errorf("2 MB of old garbage are reported as growth: %+v", diff)
		}
	})
}

func TestReportLocatesRetainedProcs(t *testing.T) {
	t.Parallel()
	p := startIdleProcess(t, rubytest.RequireNewest(t))
	p.evaluateCode(`$hooks = Array.new(2000) { text = "z" * 1000; eval("-> { text }", binding, "hooks.rb", 12) }; 0`)
	stdout, _ := runGCView(t, 0, "report", p.pid, "--objects", longMaxPauseFlag)
	expectMatch(t, stdout, `\$hooks\s+2,000 Procs defined at hooks.rb:12`)
}

func TestDiffRejectsTruncatedDump(t *testing.T) {
	t.Parallel()
	p, path := startIdleProcess(t, rubytest.RequireNewest(t)), filepath.Join(t.TempDir(), "heap.json")
	content, _ := runGCView(t, 0, "dump", p.pid, "-o", "-", longMaxPauseFlag)
	if err := os.WriteFile(path, []byte(content[:len(content)/2]), 0o600); err != nil {
		t.Fatal(err)
	}
	expectFailure(t, 1, "heap.json is truncated", "diff", path, p.pid, longMaxPauseFlag)
}

func TestSecretsRequireValuesFlag(t *testing.T) {
	t.Parallel()
	p, before := startIdleProcess(t, rubytest.RequireNewest(t)), filepath.Join(t.TempDir(), "before.json")
	runGCView(t, 0, "dump", p.pid, "-o", before, longMaxPauseFlag)
	p.evaluateCode(`Vault.instance_variable_get(:@tokens).values[0].concat(Array.new(3000) { "z" * 1000 }); 0`)
	withValues := filepath.Join(t.TempDir(), "values.json")
	runGCView(t, 0, "dump", p.pid, "-o", withValues, "--values", longMaxPauseFlag)
	for _, args := range [][]string{
		{"dump", p.pid, "-o", "-", longMaxPauseFlag},
		{"report", p.pid, "--objects", longMaxPauseFlag},
		{"diff", before, p.pid, longMaxPauseFlag},
		{"report", withValues},
	} {
		if stdout, stderr := runGCView(t, 0, args...); strings.Contains(stdout+stderr, "SECRET_") {
			t.Errorf("%v prints a secret", args)
		}
		stdout, _ := runGCView(t, 0, append(args, "--values")...)
		if expectMatch(t, stdout, "SECRET_KEY"); args[0] != "diff" {
			expectMatch(t, stdout, "SECRET_VALUE")
		}
	}
}

func TestDumpOutputFile(t *testing.T) {
	t.Parallel()
	p, directory := startIdleProcess(t, rubytest.RequireNewest(t)), t.TempDir()
	for name, magic := range map[string]string{"heap.json.gz": "\x1f\x8b", "heap.json.zst": "\x28\xb5\x2f\xfd"} {
		path := filepath.Join(directory, name)
		if err := os.WriteFile(path, []byte("old"), 0o644); err != nil {
			t.Fatal(err)
		}
		expectFailure(t, 1, "exists; use --force", "dump", p.pid, "-o", path)
		expectFailure(t, 1, "over the limit of 1ns; raise it with --max-pause, or use --no-pause", "dump", p.pid, "-o", path, "--force", "--max-pause=1ns")
		if content, _ := os.ReadFile(path); string(content) != "old" {
			t.Errorf("a failed dump changed %s", name)
		}
		runExpectingCode(t, 0, exec.Command("sh", "-c", `umask 0277; exec "$@"`, "sh", ptytest.BuildBinary(t), "dump", p.pid, "-o", path, "--force", longMaxPauseFlag))
		content, _ := os.ReadFile(path)
		if info, _ := os.Stat(path); info.Mode() != 0o600 || !bytes.HasPrefix(content, []byte(magic)) {
			t.Errorf("%s has mode %v and starts with %.4q", name, info.Mode(), content)
		}
		stdout, _ := runGCView(t, 0, "report", path)
		expectMatch(t, stdout, `Vault\.@tokens`)
	}
	// The output path is checked before the process is read; otherwise the error would
	// be about --max-pause.
	expectFailure(t, 1, "no such file or directory", "dump", p.pid, "-o", filepath.Join(directory, "missing", "heap.json"), "--max-pause=1ns")
	expectFailure(t, 1, "no space left", "dump", p.pid, "-o", "/dev/full", longMaxPauseFlag)
	_, stderr := runExpectingCode(t, 1, exec.Command("sh", "-c", `ulimit -f 100; exec "$@"`, "sh",
		ptytest.BuildBinary(t), "dump", p.pid, "-o", filepath.Join(directory, "large.json"), longMaxPauseFlag))
	expectMatch(t, stderr, "file too large")
	if entries, _ := os.ReadDir(directory); len(entries) != 2 {
		t.Errorf("a failed dump left a file: %v", entries)
	}
}

func TestNoPauseIsLabelledApproximate(t *testing.T) {
	t.Parallel()
	p, path := startIdleProcess(t, rubytest.RequireNewest(t)), filepath.Join(t.TempDir(), "heap.json")
	_, stderr := runGCView(t, 0, "dump", p.pid, "-o", path, "--no-pause")
	expectMatch(t, stderr, "was not stopped.*approximate")
	for _, args := range [][]string{{"report", path}, {"report", p.pid, "--objects", "--no-pause"}, {"diff", path, p.pid, longMaxPauseFlag}, {"diff", p.pid, "--duration=1ms", "--no-pause"}} {
		text, _ := runGCView(t, 0, args...)
		expectMatch(t, text, "results are approximate")
		text, _ = runGCView(t, 0, append(args, "--format=json")...)
		expectMatch(t, text, `"approximate": true`)
	}
}

// A dump inside the process would run these finalizers in a trap handler, where a
// Mutex cannot be locked.
func TestDumpRunsNoCodeInProcess(t *testing.T) {
	t.Parallel()
	p := startIdleProcess(t, rubytest.RequireNewest(t))
	p.evaluateCode(`$mutex, $count = Mutex.new, 0; $finalizer = proc { $mutex.synchronize { $count += 1 } }; GC.disable`)
	gcCount := p.evaluateCode(`Thread.new { 100.times { ObjectSpace.define_finalizer(Object.new, $finalizer) } }.join; GC.count`)
	runGCView(t, 0, "dump", p.pid, "-o", "-", longMaxPauseFlag)
	if actual := p.evaluateCode(`"#{GC.count} #{$count}"`); actual != gcCount+" 0" {
		t.Errorf("GC.count and the finalized count are %s, expected %s 0", actual, gcCount)
	}
	if count := p.evaluateCode(`GC.start; Thread.pass; $count`); count != "100" {
		t.Errorf("%s finalizers ran, expected 100", count)
	}
}

// The process must resume before the dump is written, regardless of the write
// duration.
func TestProcessRunsWhileDumpIsWritten(t *testing.T) {
	t.Parallel()
	p := startIdleProcess(t, rubytest.RequireNewest(t))
	dump := exec.CommandContext(t.Context(), ptytest.BuildBinary(t), "dump", p.pid, "-o", "-", longMaxPauseFlag)
	writer := startHeapProcess(t, dump)
	writer.readLine() // The remaining output fills the pipe, which blocks gcview.
	if sum := p.evaluateCode("1 + 1"); sum != "2" {
		t.Errorf("the process printed %q", sum)
	}
	if size, err := io.Copy(io.Discard, writer.stdout); err != nil || size < 1<<20 {
		t.Errorf("%d bytes followed (%v), expected more than a pipe holds", size, err)
	}
}

func TestHeapCommandsRejectInvalidArguments(t *testing.T) {
	t.Parallel()
	pid := startIdleProcess(t, rubytest.RequireNewest(t)).pid
	for args, pattern := range map[string]string{
		"dump PID":                                "missing dump output path",
		"dump PID -o heap.xz":                     "does not write the .xz format",
		"report PID --values":                     "without --objects",
		"report --objects":                        "requires a pid",
		"report PID --no-pause":                   "requires a pid and --objects",
		"diff PID":                                "requires --duration",
		"diff PID PID --duration 1s":              "takes one pid",
		"dump PID -o - --no-pause --max-pause 1s": "not both",
	} {
		expectFailure(t, 2, pattern, strings.Fields(strings.ReplaceAll(args, "PID", pid))...)
	}
}
