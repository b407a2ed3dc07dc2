//go:build amd64 || arm64

package tracertest

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"gcview/engine/proc"
	"gcview/engine/proc/tracer"
)

// waitTimeout is the timeout of waits that end immediately in a passing test.
const waitTimeout = 30 * time.Second

// A Target is a child process with a line-based protocol on its standard streams.
type Target struct {
	*os.Process
	tb     testing.TB
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout *os.File
	// lines also includes standard error, so that an error message fails the test.
	lines *bufio.Reader
}

// Start starts cmd and kills it during test cleanup.
func Start(tb testing.TB, cmd *exec.Cmd) *Target {
	tb.Helper()
	out, childOut, err := os.Pipe()
	requireNoError(tb, err)
	in, err := cmd.StdinPipe()
	requireNoError(tb, err)
	cmd.Stdout, cmd.Stderr = childOut, childOut
	tracer.AllowPtrace(cmd)
	requireNoError(tb, cmd.Start())
	requireNoError(tb, childOut.Close())
	tb.Cleanup(func() {
		_, _ = cmd.Process.Kill(), cmd.Wait() // the process may have exited already
		requireNoError(tb, out.Close())
	})
	return &Target{Process: cmd.Process, tb: tb, cmd: cmd, stdin: in, stdout: out, lines: bufio.NewReader(out)}
}

// SendLine writes line to the target's standard input.
func (t *Target) SendLine(line string) {
	t.tb.Helper()
	_, err := fmt.Fprintln(t.stdin, line)
	requireNoError(t.tb, err)
}

// ReadLine returns the target's next output line.
func (t *Target) ReadLine() string {
	t.tb.Helper()
	requireNoError(t.tb, t.stdout.SetReadDeadline(time.Now().Add(waitTimeout)))
	line, err := t.lines.ReadString('\n')
	if err != nil {
		t.tb.Fatalf("reading from the target: %v", err)
	}
	return strings.TrimSpace(line)
}

// ExpectLine fails the test unless the target's next output line equals expected.
func (t *Target) ExpectLine(expected string) {
	t.tb.Helper()
	if got := t.ReadLine(); got != expected {
		t.tb.Fatalf("the target printed %q, want %q", got, expected)
	}
}

// ExpectExit closes the target's standard input, and checks that its last output
// line equals expected and that its exit status is 0.
func (t *Target) ExpectExit(expected string) {
	t.tb.Helper()
	requireNoError(t.tb, t.stdin.Close())
	t.ExpectLine(expected)
	requireNoError(t.tb, t.cmd.Wait())
}

// CountThreads returns the number of threads of process pid whose ps state code is
// in states.
func CountThreads(pid int, states string) (n int) {
	tids, _ := proc.ListThreads(pid) // an exited process has no threads
	for _, tid := range tids {
		if status, err := proc.ReadStatus(tid); err == nil && strings.Contains(states, status["State"][:1]) {
			n++
		}
	}
	return n
}

// IsSuspended reports whether a tracer has stopped a thread of a process.
func IsSuspended(pid int) bool { return CountThreads(pid, "t") > 0 }

// ReadTracerPID returns the id of the thread that traces process pid, or 0.
func ReadTracerPID(pid int) int {
	status, _ := proc.ReadStatus(pid) // an exited process has no threads
	return status.Int("TracerPid")
}

// IsDetached reports whether a process is alive, untraced and not stopped.
func IsDetached(pid int) bool {
	return ReadTracerPID(pid) == 0 && CountThreads(pid, "tT") == 0 && CountThreads(pid, "RSD") > 0
}

// WaitUntil polls until condition returns true, and returns the elapsed time.
func WaitUntil(tb testing.TB, description string, condition func() bool) time.Duration {
	tb.Helper()
	start := time.Now()
	for !condition() {
		if time.Since(start) > waitTimeout {
			tb.Fatalf("timed out waiting until %s", description)
		}
		time.Sleep(2 * time.Millisecond)
	}
	return time.Since(start)
}

func requireNoError(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
