package live

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"gcview/engine/proc"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

// A rubyFixture is a running testdata/fixture.rb.
type rubyFixture struct {
	tb     testing.TB
	pid    int
	stdin  io.WriteCloser
	stdout *bufio.Reader
}

func startFixture(tb testing.TB, ruby rubytest.Ruby, env ...string) *rubyFixture {
	tb.Helper()
	cmd := ruby.Command(tb.Context(), "testdata/fixture.rb")
	cmd.Env = append(cmd.Env, env...)
	return runFixture(tb, cmd)
}

func runFixture(tb testing.TB, cmd *exec.Cmd) *rubyFixture {
	tb.Helper()
	if err := proc.CheckPlatform(); err != nil {
		tb.Skip(err)
	}
	cmd.Stderr = os.Stderr
	w := &rubyFixture{tb: tb, stdin: mustSucceed(cmd.StdinPipe())(tb), stdout: bufio.NewReader(mustSucceed(cmd.StdoutPipe())(tb))}
	if err := cmd.Start(); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = cmd.Wait() }) // Cancelling the test's context kills the process.
	w.pid = cmd.Process.Pid
	w.runCode("nil")
	return w
}

// mustSucceed returns a function that returns v, or fails the test if err is not
// nil.
func mustSucceed[T any](v T, err error) func(testing.TB) T {
	return func(tb testing.TB) T {
		tb.Helper()
		if err != nil {
			tb.Fatal(err)
		}
		return v
	}
}

func (w *rubyFixture) sendCode(code string) {
	mustSucceed(fmt.Fprintln(w.stdin, strings.ReplaceAll(code, "\n", ";")))(w.tb)
}

func (w *rubyFixture) readResult[T any]() (value T) {
	w.tb.Helper()
	line := mustSucceed(w.stdout.ReadBytes('\n'))(w.tb)
	if err := json.Unmarshal(line, &value); err != nil {
		w.tb.Fatalf("%v in %s", err, line)
	}
	return value
}

func (w *rubyFixture) evalCode[T any](code string) T {
	w.tb.Helper()
	w.sendCode(code)
	return w.readResult[T]()
}

func (w *rubyFixture) runCode(code string) {
	w.tb.Helper()
	w.evalCode[bool](code + "; true")
}

// reportedStats contains GC.stat and GC.stat_heap as reported by the fixture
// process.
type reportedStats struct {
	Stat  map[string]int64
	Pools []map[string]int64
}

// runAndPause runs code, and then calls inspect while the fixture process is
// blocked.
func (w *rubyFixture) runAndPause(code string, inspect func()) reportedStats {
	w.tb.Helper()
	w.evalCode[string](code + "; rest")
	w.evalCode[string]("")
	inspect()
	return w.evalCode[reportedStats]("")
}

func (w *rubyFixture) attach() *Source {
	w.tb.Helper()
	source := mustSucceed(Attach(w.tb.Context(), w.pid))(w.tb)
	w.tb.Cleanup(func() {
		if err := source.Close(); err != nil {
			w.tb.Error(err)
		}
	})
	return source
}

// mustReadFrame reads a frame, ignoring the rate limit.
func mustReadFrame(tb testing.TB, s *Source) *snapshot.Snapshot {
	tb.Helper()
	err := s.refreshFrame()
	return mustSucceed(s.Snapshot(), err)(tb)
}

func convertToMap(values snapshot.Values) map[string]int64 {
	m := map[string]int64{}
	for _, v := range values {
		m[v.Name] = v.Count
	}
	return m
}

// waitUntil polls condition until it is true, and fails the test after 30 seconds.
func waitUntil(tb testing.TB, description string, condition func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(30 * time.Second); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("timed out waiting until %s", description)
		}
	}
}

// waitUntilSleeping waits until all threads of pids are sleeping, including Ruby's
// timer thread, which is restarted after a fork.
func waitUntilSleeping(tb testing.TB, pids ...int) {
	tb.Helper()
	isNotSleeping := func(tid int) bool {
		status, err := proc.ReadStatus(tid)
		return err != nil || !strings.HasPrefix(status["State"], "S")
	}
	for _, pid := range pids {
		waitUntil(tb, "it sleeps", func() bool { return !slices.ContainsFunc(mustSucceed(proc.ListThreads(pid))(tb), isNotSleeping) })
	}
}
