//go:build amd64 || arm64

package tracer_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"gcview/engine/proc"
	"gcview/engine/proc/tracer"
	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/rubytest"
)

// A tracee is a process that runs testdata/word.rb. attachTracer sets its Tracer.
type tracee struct {
	*tracertest.Target
	*tracer.Tracer
	tb       testing.TB
	wordAddr proc.Address
}

func startTracee(tb testing.TB) *tracee {
	tb.Helper()
	target := tracertest.Start(tb, rubytest.RequireNewest(tb).Command(tb.Context(), "--enable-gems", "-W0", "testdata/word.rb"))
	word, err := strconv.ParseUint(target.ReadLine(), 10, 64)
	requireNoError(tb, err)
	return &tracee{Target: target, tb: tb, wordAddr: proc.Address(word)}
}

// attachTracer traces s with a trigger on each change of the word at wordAddr.
func (s *tracee) attachTracer(exact bool) *tracee {
	s.tb.Helper()
	h, err := tracer.Start(s.Pid)
	requireNoError(s.tb, err)
	s.tb.Cleanup(h.Close)
	s.Tracer = h
	arm := h.Poll
	if exact {
		arm = h.Watch
	}
	requireNoError(s.tb, arm([]tracer.Trigger{{Addr: s.wordAddr}}))
	return s
}

func (s *tracee) requireHit() tracer.Hit {
	s.tb.Helper()
	ctx, cancel := context.WithTimeout(s.tb.Context(), 30*time.Second)
	defer cancel()
	hit, err := s.Next(ctx)
	requireNoError(s.tb, err)
	return hit
}

func (s *tracee) readWord() uint32 {
	s.tb.Helper()
	p, err := proc.Open(s.Pid)
	requireNoError(s.tb, err)
	word, err := proc.ReadStruct(p, s.wordAddr, 4)
	requireNoError(s.tb, errors.Join(err, p.Close()))
	return word.Uint32(0)
}

func (s *tracee) assertEval(code, expected string) {
	s.tb.Helper()
	s.SendLine(code)
	s.ExpectLine(expected)
}

// suspendAtWrite makes s write its word and leaves it suspended at that write.
func (s *tracee) suspendAtWrite() {
	s.tb.Helper()
	s.SendLine(fmt.Sprintf("store(%d); :stored", s.readWord()+1))
	s.requireHit()
	if !tracertest.IsSuspended(s.Pid) {
		s.tb.Fatal("no thread is suspended after a hit")
	}
}

func (s *tracee) waitUntilDetached() time.Duration {
	s.tb.Helper()
	return tracertest.WaitUntil(s.tb, "the target is detached", func() bool { return tracertest.IsDetached(s.Pid) })
}

func requireNoError(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func requireError(tb testing.TB, err, expected error) {
	tb.Helper()
	if !errors.Is(err, expected) {
		tb.Fatalf("got error %v, expected %v", err, expected)
	}
}

func forEachMethod(t *testing.T, test func(t *testing.T, exact bool)) {
	t.Helper()
	t.Parallel()
	tracertest.ForEachMethod(t, test)
}

func TestWatchStopsImmediatelyAfterWrite(t *testing.T) {
	tracertest.RequireWatchpoints(t)
	for name, tc := range map[string]struct {
		trigger tracer.Trigger
		step    uint32
	}{
		"every write": {tracer.Trigger{}, 1},
		"period":      {tracer.Trigger{Period: 7}, 7},
		"mask":        {tracer.Trigger{Mask: 0x10}, 16},
	} {
		t.Run(name, func(t *testing.T) {
			s := startTracee(t).attachTracer(true)
			tc.trigger.Addr = s.wordAddr
			requireNoError(t, s.Watch([]tracer.Trigger{{Addr: s.wordAddr + 4}, tc.trigger}))
			s.SendLine("1.upto(100) { store(_1) }")
			for expected := tc.step; expected <= 100; expected += tc.step {
				if hit := s.requireHit(); hit.TID != s.Pid || hit.Trigger != 1 || s.readWord() != expected {
					t.Fatalf("hit %+v at %d, expected the main thread's second trigger at %d", hit, s.readWord(), expected)
				}
			}
			s.Close()
			s.ExpectLine("1")
			s.ExpectExit("done")
		})
	}
}

func TestWatchAppliesToNewThreads(t *testing.T) {
	tracertest.RequireWatchpoints(t)
	s := startTracee(t).attachTracer(true)
	s.SendLine("1.upto(50) { |n| Thread.new { store(n) }.join }")
	for expected := uint32(1); expected <= 50; expected++ {
		if hit := s.requireHit(); hit.TID == s.Pid || s.readWord() != expected {
			t.Fatalf("hit %+v at %d, expected another thread at %d", hit, s.readWord(), expected)
		}
	}
}

func TestUpdateTriggersSwitchesBetweenClockAndWatchpoint(t *testing.T) {
	tracertest.RequireWatchpoints(t)
	s := startTracee(t).attachTracer(true)
	triggers := func(on int) []tracer.Trigger {
		return []tracer.Trigger{{Period: 1e6, Off: on != 0}, {Addr: s.wordAddr, Off: on != 1}}
	}
	requireNoError(t, s.Watch(triggers(0)))
	s.SendLine("store(1) while true")
	maps, err := proc.ReadMaps(s.Pid)
	requireNoError(t, err)
	stack := maps[slices.IndexFunc(maps, func(m proc.Mapping) bool { return m.Path == "[stack]" })]
	for i := range 40 {
		hit := s.requireHit()
		for hit.TID != s.Pid {
			hit = s.requireHit()
		}
		if hit.Trigger != i%2 || !stack.Contains(hit.SP) {
			t.Fatalf("hit %d is %+v, expected trigger %d on the stack %v", i, hit, i%2, stack)
		}
		s.UpdateTriggers(triggers(1 - i%2))
	}
}

func TestWatchErrorIncludesCause(t *testing.T) {
	for name, tc := range map[string]struct{ code, expected string }{
		"denied":  {"", "--cap-add PERFMON"},
		"handled": {`trap("URG") {}`, "handles or blocks SIGURG"},
		"blocked": {`libc("sigprocmask", 0, [1 << 22].pack("Qx120"), 0)`, "handles or blocks SIGURG"},
	} {
		t.Run(name, func(t *testing.T) {
			tracertest.DenyPerf(t)
			s := startTracee(t)
			s.assertEval(tc.code+"; 1", "1")
			err := s.attachTracer(false).Watch([]tracer.Trigger{{Addr: s.wordAddr}})
			if requireError(t, err, tracer.ErrNoWatchpoints); !strings.Contains(err.Error(), tc.expected) {
				t.Errorf("got %q, expected it to say %q", err, tc.expected)
			}
			requireNoError(t, s.Poll([]tracer.Trigger{{Addr: s.wordAddr}}))
			s.suspendAtWrite()
		})
	}
}

func TestNextWithinTimeoutPreservesTriggers(t *testing.T) {
	forEachMethod(t, func(t *testing.T, exact bool) {
		s := startTracee(t).attachTracer(exact)
		if _, ok, err := s.NextWithin(10 * time.Millisecond); ok || err != nil {
			t.Fatalf("NextWithin on an idle target returned %v, %v, expected false, nil", ok, err)
		}
		s.suspendAtWrite()
	})
}

func TestCancellationDetachesTarget(t *testing.T) {
	forEachMethod(t, func(t *testing.T, exact bool) {
		s := startTracee(t).attachTracer(exact)
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		_, err := s.Next(ctx)
		requireError(t, err, context.DeadlineExceeded)
		if !tracertest.IsDetached(s.Pid) || s.IsAttached() {
			t.Error("the target is still traced")
		}
	})
}

func TestHeartbeatRenewsLease(t *testing.T) {
	forEachMethod(t, func(t *testing.T, exact bool) {
		s := startTracee(t).attachTracer(exact)
		s.suspendAtWrite()
		time.Sleep(2 * time.Second)
		if !tracertest.IsSuspended(s.Pid) || !s.IsAttached() {
			t.Error("the target was resumed although the heartbeat continued")
		}
	})
}

func TestTargetResumesWhenTracerIsKilledOrStopped(t *testing.T) {
	forEachMethod(t, func(t *testing.T, exact bool) {
		s := startTracee(t)
		for _, sig := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM, syscall.SIGSTOP} {
			s.attachTracer(exact).suspendAtWrite()
			requireNoError(t, syscall.Kill(tracertest.ReadTracerPID(s.Pid), sig))
			if elapsed := s.waitUntilDetached(); elapsed > 2*time.Second {
				t.Errorf("after %v the target stayed suspended for %v", sig, elapsed)
			}
			s.ExpectLine(":stored")
			requireError(t, s.Resume(), tracer.ErrDetached)
		}
		s.ExpectExit("done")
	})
}

func TestInterrupt(t *testing.T) {
	s := startTracee(t).attachTracer(false)
	s.SendLine("n = 0; store((n += 1) & 127) while true")
	for range 20 {
		s.requireHit()
		requireNoError(t, s.Resume())
		suspended, err := s.Interrupt(s.Pid)
		requireNoError(t, err)
		before := s.readWord()
		time.Sleep(time.Millisecond)
		if !suspended || s.readWord() != before {
			t.Fatalf("suspended is %v, and the word changed from %d to %d", suspended, before, s.readWord())
		}
	}
	if suspended, err := s.Interrupt(os.Getpid()); suspended || err != nil {
		t.Errorf("Interrupt of another process's thread returned %v, %v, expected false, nil", suspended, err)
	}
}

func TestSecondTracerIsRejected(t *testing.T) {
	s := startTracee(t).attachTracer(false)
	_, err := tracer.Start(s.Pid)
	if err == nil || !strings.Contains(err.Error(), "already traced by gcview; stop the profile") {
		t.Errorf("got %v, expected the first tracer named", err)
	}
	s.suspendAtWrite()
}

// BenchmarkStop measures one stop, from one write to the next.
func BenchmarkStop(b *testing.B) {
	tracertest.RequireWatchpoints(b)
	s := startTracee(b).attachTracer(true)
	s.SendLine("store(1) while true")
	for b.Loop() {
		_, _, err := s.NextWithin(time.Minute)
		requireNoError(b, err)
	}
}

// BenchmarkWatch measures setting and removing four watchpoints on each of 20
// threads.
func BenchmarkWatch(b *testing.B) {
	tracertest.RequireWatchpoints(b)
	s := startTracee(b).attachTracer(true)
	s.assertEval("18.times { Thread.new { sleep } }", "18")
	for b.Loop() {
		requireNoError(b, s.Watch([]tracer.Trigger{{Addr: s.wordAddr}, {Addr: s.wordAddr + 4}, {Addr: s.wordAddr + 8}, {Addr: s.wordAddr + 12}}))
		requireNoError(b, s.Watch(nil))
	}
}
