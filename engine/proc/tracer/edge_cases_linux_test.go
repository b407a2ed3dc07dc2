//go:build amd64 || arm64

package tracer_test

import (
	"syscall"
	"testing"
	"time"

	"gcview/engine/proc/tracer"
	"gcview/engine/proc/tracer/tracertest"
)

func TestExitIsReported(t *testing.T) {
	forEachMethod(t, func(t *testing.T, exact bool) {
		s := startTracee(t).attachTracer(exact)
		s.ExpectExit("done") // The parent still receives the exit status.
		_, err := s.Next(t.Context())
		requireError(t, err, tracer.ErrExited)
		_, err = tracer.Start(s.Pid)
		requireError(t, err, tracer.ErrExited)
	})
}

func TestExecEndsTracing(t *testing.T) {
	forEachMethod(t, func(t *testing.T, exact bool) {
		for _, code := range []string{`exec("/bin/cat")`, `Thread.new { exec("/bin/cat") }.join`} {
			s := startTracee(t).attachTracer(exact)
			s.SendLine(code)
			_, err := s.Next(t.Context())
			requireError(t, err, tracer.ErrExec)
			s.waitUntilDetached()
			s.assertEval("echo", "echo")
		}
	})
}

func TestChildProcessesAreNotTraced(t *testing.T) {
	forEachMethod(t, func(t *testing.T, exact bool) {
		s := startTracee(t).attachTracer(exact)
		s.assertEval(`Process.wait(fork { store(1); exit!(File.read("/proc/self/status")[/TracerPid:\t0/] ? 7 : 8) }); $?.exitstatus`, "7")
		s.assertEval(`system("exit 0")`, "true")
		s.suspendAtWrite()
	})
}

func TestSignalsAreDelivered(t *testing.T) {
	forEachMethod(t, func(t *testing.T, exact bool) {
		s := startTracee(t).attachTracer(exact)
		s.assertEval(`%w[USR1 URG TERM].each { |name| trap(name) { $stdout.syswrite(name + "\n") } }.size`, "3")
		for range 20 {
			for sig, name := range map[syscall.Signal]string{syscall.SIGUSR1: "USR1", syscall.SIGURG: "URG", syscall.SIGTERM: "TERM"} {
				requireNoError(t, s.Signal(sig))
				s.ExpectLine(name)
			}
		}
	})
}

func TestSignalIsDeliveredAfterTracerStops(t *testing.T) {
	s := startTracee(t).attachTracer(false)
	s.assertEval(`trap("USR1") { $stdout.syswrite("USR1\n") }; 1`, "1")
	tracerPID := tracertest.ReadTracerPID(s.Pid)
	requireNoError(t, syscall.Kill(tracerPID, syscall.SIGSTOP))
	requireNoError(t, s.Signal(syscall.SIGUSR1))
	s.ExpectLine("USR1")
}

func TestWatchpointSignalsDoNotLeak(t *testing.T) {
	tracertest.RequireWatchpoints(t)
	t.Parallel()
	s := startTracee(t)
	s.assertEval(`Thread.new { loop { 100.times { store(1) }; Thread.pass } }; $leaks = 0`, "0")
	for range 30 {
		s.attachTracer(true)
		requireNoError(t, s.Watch([]tracer.Trigger{{Addr: s.wordAddr, Mask: 0x80}})) // stops at every write but never reports a hit
		_, _, err := s.NextWithin(time.Millisecond)
		requireNoError(t, err)
		s.assertEval(`trap("URG") { $leaks += 1 }; 1`, "1")
		s.Close()
		s.assertEval(`sleep 0.002; trap("URG", "SYSTEM_DEFAULT"); $leaks`, "0")
	}
}

func TestSIGTERMResumesSuspendedProcess(t *testing.T) {
	forEachMethod(t, func(t *testing.T, exact bool) {
		s := startTracee(t)
		s.assertEval(`trap("TERM") { $stdout.syswrite("bye\n"); exit! }; 1`, "1")
		s.attachTracer(exact).SendLine("store(1); sleep")
		s.requireHit()
		requireNoError(t, s.Signal(syscall.SIGTERM))
		s.ExpectLine("bye")
		tracertest.WaitUntil(t, "the tracer has exited", func() bool { return !s.IsAttached() })
	})
}

func TestJobControl(t *testing.T) {
	forEachMethod(t, func(t *testing.T, exact bool) {
		s := startTracee(t)
		stop := func() {
			requireNoError(t, s.Signal(syscall.SIGSTOP))
			tracertest.WaitUntil(t, "the target stops", func() bool { return tracertest.CountThreads(s.Pid, "RSD") == 0 })
		}
		assertStaysStopped := func(when string) {
			before := s.readWord()
			s.SendLine("store(WORD[0] + 1); :stored")
			if _, hit, err := s.NextWithin(50 * time.Millisecond); hit || err != nil || s.readWord() != before {
				t.Fatalf("a target that was stopped %s ran: %v, %v", when, hit, err)
			}
			requireNoError(t, s.Signal(syscall.SIGCONT))
			s.requireHit()
			requireNoError(t, s.Resume())
			s.ExpectLine(":stored")
		}
		stop()
		requireNoError(t, s.attachTracer(exact).SuspendAll())
		assertStaysStopped("before it was seized")
		stop()
		assertStaysStopped("while it was seized")

		s.suspendAtWrite()
		requireNoError(t, s.Signal(syscall.SIGSTOP))
		s.Close()
		tracertest.WaitUntil(t, "the stop takes effect", func() bool { return tracertest.CountThreads(s.Pid, "RSDt") == 0 })
		requireNoError(t, s.Signal(syscall.SIGCONT))
		s.ExpectLine(":stored")
	})
}

func TestBlockingSyscallsDoNotFail(t *testing.T) {
	forEachMethod(t, func(t *testing.T, exact bool) {
		s := startTracee(t)
		s.assertEval(`$results = []; $sleepers = [200, 1, 1, 1].map { |ms| Thread.new { $results |= [epoll_wait(ms)] until $stop } }; epoll_wait(20)`, "0")
		for range 10 {
			s.attachTracer(exact).suspendAtWrite()
			for range 20 {
				requireNoError(t, s.SuspendAll())
				requireNoError(t, s.Resume())
			}
			s.ExpectLine(":stored")
			s.Close()
		}
		s.assertEval(`$stop = true; $sleepers.each(&:join); $results`, "[0]")
	})
}

func TestIgnoredSignalDoesNotInterruptSyscall(t *testing.T) {
	s := startTracee(t).attachTracer(false)
	s.SendLine("epoll_wait(300)")
	time.Sleep(100 * time.Millisecond)
	requireNoError(t, s.Signal(syscall.SIGWINCH))
	s.ExpectLine("0")
}
