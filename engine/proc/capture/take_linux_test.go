//go:build amd64 || arm64

package capture

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
	"gcview/engine/proc/proctest"
)

func readMemoryTotals(t *testing.T, pid int) proc.Status {
	t.Helper()
	totals, err := proc.ReadMemoryTotals(pid)
	requireNoError(t, err)
	return totals
}

func TestCopyIsValidAfterExitAndFaultsInNoPages(t *testing.T) {
	t.Parallel()
	for _, noPause := range []bool{false, true} {
		p := startTarget(t, 4, "sparse")
		p.checkEcho("warm up")
		p.waitUntilBlocked(t, unix.SYS_READ)
		before, _ := proc.ReadStatus(p.pid)
		rssBefore := readMemoryTotals(t, p.pid).Bytes("Rss")
		c := p.captureMemory(t, newSession(Options{MaxPause: testMaxPause, NoPause: noPause}))
		after, _ := proc.ReadStatus(p.pid)
		if rss := readMemoryTotals(t, p.pid).Bytes("Rss"); rss != rssBefore || after["VmPTE"] != before["VmPTE"] {
			t.Errorf("RSS went from %d to %d, page tables from %s to %s", rssBefore, rss, before["VmPTE"], after["VmPTE"])
		}
		if noPause && after["voluntary_ctxt_switches"] != before["voluntary_ctxt_switches"] {
			t.Error("NoPause woke the target")
		}
		if c.IsApproximate != noPause || (c.Pause == 0) != noPause || c.IsSpilled || c.Size() > rssBefore {
			t.Errorf("NoPause %v: %+v with %d bytes, for an RSS of %d", noPause, c, c.Size(), rssBefore)
		}
		p.checkExit()
		p.waitUntilExited(t)

		p.checkData(t, c)
		for address, expected := range map[proc.Address]string{
			p.constant: "const", p.sparse: "", p.sparse + sparseSize/2: "\x01", p.sparse + sparseSize - 1: "\x02",
		} {
			if actual, err := proc.ReadString(c, address, max(1, len(expected))); err != nil || actual != expected {
				t.Errorf("read %q (%v) at %v, expected %q", actual, err, address, expected)
			}
		}
		stack := c.Mappings[slices.IndexFunc(c.Mappings, func(m proc.Mapping) bool { return m.Path == "[stack]" })]
		if len(c.Threads) != 1 || !stack.Contains(c.Threads[0].StackPointer) {
			t.Errorf("the threads are %v, expected one on the stack %v", c.Threads, stack.Range)
		}
	}
}

func TestForkedWorkerPagesRemainShared(t *testing.T) {
	t.Parallel()
	for _, features := range [][]string{{"fork"}, {"fork", "huge"}} {
		worker := startTarget(t, 16, features...)
		worker.checkEcho("warm up")
		status, err := proc.ReadStatus(worker.pid)
		requireNoError(t, err)
		parent := *worker
		parent.pid = status.Int("PPid")
		worker.waitUntilBlocked(t, unix.SYS_READ)
		parent.waitUntilBlocked(t, unix.SYS_WAIT4)
		// Private_Dirty would count the pages of the new executable until they are written back.
		readSize := func(pid int) int64 {
			return proctest.ReadPrivateBytes(func() int64 { return readMemoryTotals(t, pid).Bytes("Pss_Anon") })
		}
		readSizes := func() [2]int64 { return [2]int64{readSize(worker.pid), readSize(parent.pid)} }
		before := readSizes()
		for _, p := range []*target{worker, &parent} {
			p.checkData(t, p.captureMemory(t, newTestSession()))
		}
		if after := readSizes(); after != before || before[0] == 0 || before[0] > 12<<20 {
			t.Errorf("%v: the anonymous PSS of worker and parent went from %v to %v", features, before, after)
		}
		worker.checkExit()
	}
}

func TestCopyOfMutatingThreadsIsConsistent(t *testing.T) {
	t.Parallel()
	for _, feature := range []string{"busy", "waking", "spawning"} {
		p := startTarget(t, 2, feature)
		for range 5 {
			s, stopCount := newTestSession(), 0
			s.IsReady = newStopCallback(p.pid, func() bool {
				stopCount++
				time.Sleep(2 * time.Millisecond) // The timers of the feature "waking" expire during the sleep.
				return true
			})
			c := p.captureMemory(t, s)
			if p.checkCounters(t, c); stopCount != 1 || len(c.Threads) < 3 {
				t.Errorf("%s: %d stops and %d threads, expected 1 and at least 3", feature, stopCount, len(c.Threads))
			}
		}
		p.checkExit()
	}
}

func TestRepeatedCapturesFailNoSystemCall(t *testing.T) {
	t.Parallel()
	p := startTarget(t, 0, "waking")
	for range 20 {
		result, err := Take(t.Context(), p.pid, Options{MaxPause: testMaxPause})
		if err != nil {
			t.Error(err)
			break
		}
		requireNoError(t, result.Close())
	}
	p.checkExit()
}

// Any other thread that ran the handler would get EINTR from epoll_wait.
func TestSignalDuringPauseIsDeliveredToMainThread(t *testing.T) {
	t.Parallel()
	p := startTarget(t, 0, "ticking")
	for range 10 {
		s := newTestSession()
		s.IsReady = newStopCallback(p.pid, func() bool { return unix.Kill(p.pid, unix.SIGUSR1) == nil })
		p.captureMemory(t, s)
		p.checkEcho("running")
	}
	p.checkExit()
}

func TestCopyContainsRegisters(t *testing.T) {
	t.Parallel()
	p := startTarget(t, 1, "spinning")
	waitUntil(t, "a thread has the marker in a register", func() bool {
		return slices.ContainsFunc(p.captureMemory(t, newTestSession()).Threads, func(thread proc.ThreadState) bool {
			return slices.Contains(thread.Registers, 0x1122334455667701)
		})
	})
}

func TestTargetStoppedByJobControlStaysStopped(t *testing.T) {
	t.Parallel()
	p := startTarget(t, 1)
	hasJobControlStop := func() bool { status, _ := proc.ReadStatus(p.pid); return strings.HasPrefix(status["State"], "T") }
	requireNoError(t, unix.Kill(p.pid, unix.SIGSTOP))
	waitUntil(t, "the target is stopped", hasJobControlStop)
	s := newTestSession()
	s.IsReady = newStopCallback(p.pid, func() bool { time.Sleep(150 * time.Millisecond); return true }) // The sleep is longer than one heartbeat interval.
	p.checkData(t, p.captureMemory(t, s))
	waitUntil(t, "the target is stopped again", hasJobControlStop)
	requireNoError(t, unix.Kill(p.pid, unix.SIGCONT))
	p.checkExit()
}

func TestBlockedWriteIsNotInterruptedAndItsWakeupIsDetected(t *testing.T) {
	t.Parallel()
	for _, wakeupCount := range []int{1, maxCopyCount} {
		p := startTarget(t, 1, "writer")
		p.waitUntilBlocked(t, unix.SYS_WRITE)
		s, stopCount := newTestSession(), 0
		s.retryTimeout = testMaxPause
		s.IsReady = newStopCallback(p.pid, func() bool {
			if stopCount++; stopCount <= wakeupCount {
				_, err := io.CopyN(io.Discard, p.pipe, 128<<10)
				requireNoError(t, err)
				p.waitUntilBlocked(t, unix.SYS_WRITE)
			}
			return true
		})
		if wakeupCount < maxCopyCount {
			p.checkCounters(t, p.captureMemory(t, s))
		} else if _, err := s.captureProcess(t.Context(), p.pid); !errors.Is(err, ErrThreadRan) {
			t.Errorf("got %v, expected ErrThreadRan", err)
		}
		if expected := min(wakeupCount+1, maxCopyCount); stopCount != expected {
			t.Errorf("%d stops, expected %d", stopCount, expected)
		}
		p.checkExit()
	}
}

func TestTimeoutsAreUnchanged(t *testing.T) {
	p := startTarget(t, 1, "timeout", "socket")
	p.waitUntilBlocked(t, unix.SYS_EPOLL_PWAIT)
	p.waitUntilBlocked(t, unix.SYS_READV)
	time.Sleep(600 * time.Millisecond)
	s := newTestSession()
	s.IsReady = newStopCallback(p.pid, func() bool { time.Sleep(600 * time.Millisecond); return true })
	p.captureMemory(t, s)
	for range 2 {
		var result, milliseconds int
		_, err := fmt.Sscan(p.ReadLine(), &result, &milliseconds)
		if err != nil || result != 0 || milliseconds < 1990 || milliseconds > 2500 {
			t.Errorf("a call returned %d after %d ms (%v), expected 0 after 2000 ms", result, milliseconds, err)
		}
	}
}

func TestTakeRetriesUntilReady(t *testing.T) {
	t.Parallel()
	p := startTarget(t, 1)
	s, stopCount := newTestSession(), 0
	s.retryTimeout = testMaxPause
	s.IsReady = newStopCallback(p.pid, func() bool { stopCount++; return stopCount == 3 })
	if p.checkData(t, p.captureMemory(t, s)); stopCount != 3 {
		t.Errorf("%d stops, expected 3", stopCount)
	}

	for _, expected := range []error{ErrNotReady, io.ErrUnexpectedEOF} {
		s = newTestSession()
		s.retryTimeout = 20 * time.Millisecond
		s.IsReady = func(proc.Memory) (bool, error) {
			if errors.Is(expected, ErrNotReady) {
				return false, nil
			}
			return false, expected
		}
		if _, err := s.captureProcess(t.Context(), p.pid); !errors.Is(err, expected) || s.longestPause != 0 {
			t.Errorf("got %v after a pause of %v, expected %v and no pause", err, s.longestPause, expected)
		}
	}
	p.checkExit()
}

func TestTakeRetriesWhenTargetExceedsBufferCapacity(t *testing.T) {
	t.Parallel()
	p := startTarget(t, 1)
	s, hasGrown := newTestSession(), false
	s.IsReady = func(proc.Memory) (bool, error) {
		if !hasGrown {
			hasGrown = true
			p.checkEcho("+")
		}
		return true, nil
	}
	c := p.captureMemory(t, s)
	if p.checkData(t, c); c.Size() < 97<<20 {
		t.Errorf("copied %d bytes, expected at least 97 MiB", c.Size())
	}
}

func TestPredictedPauseOverLimitIsRejected(t *testing.T) {
	t.Parallel()
	p := startTarget(t, 8)
	s := newSession(Options{MaxPause: 100 * time.Microsecond})
	_, err := s.captureProcess(t.Context(), p.pid)
	if e, ok := errors.AsType[*PauseError](err); !ok || e.IsAbandoned || e.Predicted <= e.Limit || e.Size < 8<<20 || s.longestPause != 0 ||
		!strings.Contains(e.Error(), "MiB would pause") {
		t.Errorf("got %v after a pause of %v, expected a refusal", err, s.longestPause)
	}
}

func TestTargetResumesAtPauseLimitOrCancellation(t *testing.T) {
	t.Parallel()
	p := startTarget(t, 1)
	s := newSession(Options{MaxPause: time.Second})
	s.IsReady = newStopCallback(p.pid, func() bool { p.checkEcho("resumed"); return true })
	_, err := s.captureProcess(t.Context(), p.pid)
	if e, ok := errors.AsType[*PauseError](err); !ok || !e.IsAbandoned {
		t.Errorf("got %v, expected an abandoned pause", err)
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	s = newTestSession()
	s.IsReady = newStopCallback(p.pid, func() bool { cancel(); p.checkEcho("resumed"); return true })
	if _, err := s.captureProcess(ctx, p.pid); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, expected context.Canceled", err)
	}
	p.checkExit()
}

func TestTargetKilledDuringCopyIsAnError(t *testing.T) {
	t.Parallel()
	p := startTarget(t, 1)
	s := newTestSession()
	s.IsReady = newStopCallback(p.pid, func() bool {
		requireNoError(t, unix.Kill(p.pid, unix.SIGKILL))
		p.waitUntilExited(t)
		return true
	})
	if _, err := s.captureProcess(t.Context(), p.pid); err == nil {
		t.Error("the capture succeeded")
	}
}

func BenchmarkPause(b *testing.B) {
	for _, c := range []struct {
		mebibytes int
		feature   string
	}{{1, "idle"}, {1, "sparse"}, {230, "idle"}, {230, "waking"}, {230, "fork"}, {2300, "idle"}} {
		b.Run(fmt.Sprintf("%dMiB/%s", c.mebibytes, c.feature), func(b *testing.B) {
			p := startTarget(b, c.mebibytes, c.feature)
			var pauses []time.Duration
			var size int64
			for b.Loop() {
				result, err := Take(b.Context(), p.pid, Options{})
				requireNoError(b, err)
				pauses, size = append(pauses, result.Pause), result.Size()
				requireNoError(b, result.Close())
			}
			slices.Sort(pauses)
			median := pauses[len(pauses)/2].Seconds() * 1000
			b.ReportMetric(median, "pause-ms")
			b.ReportMetric(median*100e6/float64(size), "pause-ms/100MB")
		})
	}
}
