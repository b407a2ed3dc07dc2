package cli_test

import (
	"bytes"
	"compress/gzip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"gcview/engine/rubytest"
	"gcview/tui/ptytest"
)

// writeKernelCore terminates p with a signal that Ruby does not handle.
func (p *heapProcess) writeKernelCore() {
	if pattern, _ := os.ReadFile("/proc/sys/kernel/core_pattern"); !bytes.HasPrefix(pattern, []byte("core")) || bytes.ContainsRune(pattern, '/') {
		p.t.Skipf("needs a core_pattern in the working directory, not %q", pattern)
	}
	_, _ = p.cmd.Process.Signal(syscall.SIGTRAP), p.cmd.Wait()
}

func (p *heapProcess) findCore() string {
	paths, _ := filepath.Glob(filepath.Join(p.cmd.Dir, "core*"))
	if len(paths) == 0 {
		p.t.Skip("no core file is written here")
	}
	return paths[0]
}

const enableCoreFilesScript = `Process.setrlimit(:CORE, Process.getrlimit(:CORE).last)`

func checkCoreReport(t *testing.T, ruby rubytest.Ruby, writeCore func(*heapProcess)) (*heapProcess, string) {
	t.Helper()
	p := startIdleProcess(t, ruby)
	p.evaluateCode(enableCoreFilesScript)
	expected := runJSON[heapReport](t, "report", p.pid, "--objects", longMaxPauseFlag)
	writeCore(p)
	path := p.findCore()
	if diff := cmp.Diff(string(expected.Objects), string(runJSON[heapReport](t, "report", path).Objects)); diff != "" {
		t.Errorf("objects (-process +core):\n%s", diff)
	}
	return p, path
}

func TestKernelCoreReportMatchesProcessReport(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		t.Parallel()
		checkCoreReport(t, ruby, (*heapProcess).writeKernelCore)
	})
}

func TestCommandsReadGDBCore(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("gcore"); err != nil {
		t.Skip("needs gdb")
	}
	p, path := checkCoreReport(t, rubytest.RequireNewest(t), func(p *heapProcess) {
		runExpectingCode(t, 0, exec.Command("gcore", "-o", filepath.Join(p.cmd.Dir, "core"), p.pid))
	})
	p.evaluateCode(`$grown = Array.new(1000) { "z" * 1000 }; 0`)
	if diff := runJSON[heapDiff](t, "diff", path, p.pid, longMaxPauseFlag); len(diff.Holders) == 0 || diff.Holders[0].Path != "$grown" {
		t.Errorf("the retainers are %+v, expected $grown first", diff.Holders)
	}
	dumpPath, tracePath := filepath.Join(p.cmd.Dir, "heap.json"), filepath.Join(p.cmd.Dir, "heap.trace")
	runGCView(t, 0, "dump", path, "-o", dumpPath)
	if diff := runJSON[heapDiff](t, "diff", dumpPath, path); diff.Bytes != 0 || len(diff.Holders) > 0 {
		t.Errorf("a core differs from its dump: %+v", diff)
	}
	runGCView(t, 0, "record", path, "-o", tracePath, "--cycles", "1")
	if r := runJSON[heapReport](t, "report", tracePath); len(r.Records) != 1 {
		t.Errorf("the trace of a core has %d records, expected 1", len(r.Records))
	}
	term := ptytest.StartCommand(t, ptytest.Options{}, exec.Command(ptytest.BuildBinary(t), "attach", path))
	term.Expect(`DUMP`)
	term.SendKeys("]]")
	if term.Expect(`Vault\.@tokens`); regexp.MustCompile(`SECRET_`).MatchString(term.ScreenText()) {
		t.Errorf("the screen shows a secret:\n%s", term.ScreenText())
	}
}

func TestUnreadableCoreErrorIncludesCause(t *testing.T) {
	t.Parallel()
	ruby, directory := rubytest.RequireNewest(t), t.TempDir()
	library := regexp.MustCompile(`/\S+/libruby\S+`).Find(ruby.Output(t, nil, "-e", `print File.read("/proc/self/maps")`))
	if library == nil {
		t.Skip("needs a Ruby with a shared libruby")
	}
	libraryCopy := filepath.Join(directory, filepath.Base(string(library)))
	runExpectingCode(t, 0, exec.Command("cp", string(library), libraryCopy))
	p := startIdleProcess(t, ruby, "LD_PRELOAD="+libraryCopy, "LD_LIBRARY_PATH="+filepath.Dir(string(library)))
	p.evaluateCode(enableCoreFilesScript)
	p.writeKernelCore()
	path := p.findCore()
	if err := os.Remove(libraryCopy); err != nil {
		t.Fatal(err)
	}
	expectFailure(t, 1, `needs "`+regexp.QuoteMeta(libraryCopy), "report", path)

	if err := os.Truncate(path, 1<<20); err != nil {
		t.Fatal(err)
	}
	expectFailure(t, 1, "the core file is truncated", "report", path)

	content, _ := os.ReadFile(path)
	var compressed bytes.Buffer
	compressor := gzip.NewWriter(&compressed)
	_, _ = compressor.Write(content) // A write to a buffer cannot fail.
	if err := compressor.Close(); err != nil || os.WriteFile(path+".gz", compressed.Bytes(), 0o600) != nil {
		t.Fatalf("cannot write %s.gz: %v", path, err)
	}
	expectFailure(t, 1, "is a core file.*save it uncompressed", "report", path+".gz")
	fromStdin := exec.Command(ptytest.BuildBinary(t), "report", "-")
	fromStdin.Stdin = bytes.NewReader(content)
	_, stderr := runExpectingCode(t, 1, fromStdin)
	expectMatch(t, stderr, "standard input is a core file")
}
