//go:build amd64 || arm64

package capture

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"gcview/engine/proc"
	"gcview/engine/proc/reexec"
	"gcview/engine/proc/tracer"
	"gcview/engine/proc/tracer/tracertest"
)

// These constants match testdata/target.c.
const (
	counterPageCount = 256
	counterCount     = 4
	sparseSize       = 64 << 30
)

// testMaxPause is long enough that tests unrelated to MaxPause do not fail on a
// loaded machine.
const testMaxPause = time.Minute

var buildDirectory string

func TestMain(m *testing.M) {
	reexec.Dispatch(tracer.ServerEntryPoint, tracer.AllowPtraceEntryPoint)
	switch os.Args[0] {
	case capturerName:
		runCapturer(os.Args[1:])
		return
	case cgroupCapturerName:
		fmt.Print(captureInCgroup(os.Args[1], os.Args[2]))
		return
	}
	var err error
	if buildDirectory, err = os.MkdirTemp("", "capture"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(buildDirectory) //nolint:errcheck // Cleanup of a temporary directory is best effort.
	m.Run()
}

var compileTarget = sync.OnceValues(func() ([]byte, error) {
	return exec.Command("cc", "-O1", "-pthread", "-o", filepath.Join(buildDirectory, "target"), "testdata/target.c").CombinedOutput()
})

func requireNoError(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// A target is a running testdata/target.c.
type target struct {
	*tracertest.Target
	pid                              int
	data, counters, sparse, constant proc.Address
	dataSize                         int
	// pipe receives the output of the feature "writer".
	pipe *os.File
}

func startTarget(tb testing.TB, mebibytes int, features ...string) *target {
	tb.Helper()
	if _, err := exec.LookPath("cc"); err != nil {
		tb.Skip("needs a C compiler")
	}
	if output, err := compileTarget(); err != nil {
		tb.Fatalf("cc: %v\n%s", err, output)
	}
	cmd := exec.Command(filepath.Join(buildDirectory, "target"), append([]string{strconv.Itoa(mebibytes)}, features...)...)
	pipe, pipeWriter, err := os.Pipe()
	requireNoError(tb, err)
	tb.Cleanup(func() { requireNoError(tb, pipe.Close()) })
	cmd.ExtraFiles = []*os.File{pipeWriter}
	result := &target{Target: tracertest.Start(tb, cmd), dataSize: mebibytes << 20, pipe: pipe}
	requireNoError(tb, pipeWriter.Close())
	_, err = fmt.Sscan(result.ReadLine(), &result.pid, &result.data, &result.counters, &result.sparse, &result.constant)
	requireNoError(tb, err)
	return result
}

// checkEcho sends line and waits until the target's main thread echoes it.
func (p *target) checkEcho(line string) {
	p.SendLine(line)
	p.ExpectLine(line)
}

// checkExit makes the target verify its data and exit.
func (p *target) checkExit() {
	p.SendLine("quit")
	p.ExpectLine("ok")
}

func (p *target) captureMemory(tb testing.TB, s *session) *Capture {
	tb.Helper()
	result, err := s.captureProcess(tb.Context(), p.pid)
	requireNoError(tb, err)
	tb.Cleanup(func() { requireNoError(tb, result.Close()) })
	return result
}

func newTestSession() *session { return newSession(Options{MaxPause: testMaxPause}) }

func (p *target) checkData(tb testing.TB, c *Capture) {
	tb.Helper()
	data, err := c.View(p.data, p.dataSize)
	requireNoError(tb, err)
	for index := range p.dataSize / 8 {
		if actual := data.Uint64(8 * index); actual != uint64(index) {
			tb.Fatalf("word %d of the copy is %d", index, actual)
		}
	}
}

// checkCounters verifies that c contains a consistent snapshot of each thread's
// counters.
func (p *target) checkCounters(tb testing.TB, c *Capture) {
	tb.Helper()
	data, err := c.View(p.counters, counterPageCount*proc.MinPageSize)
	requireNoError(tb, err)
	for thread := range counterCount {
		first := data.Uint64(8 * thread)
		for page, previous := 1, first; page < counterPageCount; page++ {
			value := data.Uint64(page*proc.MinPageSize + 8*thread)
			if value > previous || value+1 < first {
				tb.Fatalf("thread %d has %d in page %d, after %d in the previous page and %d in the first", thread, value, page, previous, first)
			}
			previous = value
		}
	}
}

// isStopped reports whether the main thread is in a ptrace stop.
func isStopped(pid int) bool {
	status, _ := proc.ReadStatus(pid) // A process that has exited is not stopped.
	return strings.HasPrefix(status["State"], "t")
}

// newStopCallback returns an [Options.IsReady] that calls action during each stop.
func newStopCallback(pid int, action func() (isReady bool)) func(proc.Memory) (bool, error) {
	return func(proc.Memory) (bool, error) { return !isStopped(pid) || action(), nil }
}

func (p *target) waitUntilExited(tb testing.TB) {
	tb.Helper()
	waitUntil(tb, "the target has exited", func() bool { status, _ := proc.ReadStatus(p.pid); return !status.HasMemory() })
}

func waitUntil(tb testing.TB, description string, condition func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(30 * time.Second); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("timed out waiting until %s", description)
		}
	}
}

// waitUntilBlocked returns once one of the threads sleeps in a system call.
func (p *target) waitUntilBlocked(tb testing.TB, syscallNumber int) {
	tb.Helper()
	waitUntil(tb, fmt.Sprintf("a thread is in system call %d", syscallNumber), func() bool {
		tids, err := proc.ListThreads(p.pid)
		requireNoError(tb, err)
		for _, tid := range tids {
			if text, _ := os.ReadFile(proc.Path(tid, "syscall")); strings.HasPrefix(string(text), strconv.Itoa(syscallNumber)+" ") {
				return true
			}
		}
		return false
	})
}
