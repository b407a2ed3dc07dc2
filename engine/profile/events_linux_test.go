package profile

import (
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"gcview/engine/live"
	"gcview/engine/proc"
	"gcview/engine/proc/tracer"
	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/profile/options"
	"gcview/engine/profile/stacks"
	"gcview/engine/rubytest"
	"gcview/engine/units"
)

const millisecond = int64(time.Millisecond)

func hasNote(p *stacks.Profile, substring string) bool {
	return slices.ContainsFunc(p.Notes, func(note string) bool { return strings.Contains(note, substring) })
}

// hasStackWith returns a condition that is true once a sampled stack contains all
// the named frames.
func hasStackWith(names ...string) func(*Session) bool {
	return func(s *Session) bool { return stackFraction(s.Profile(), names...) > 0 }
}

func TestTimerEventsDistinguishThreadStates(t *testing.T) {
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		t.Parallel()
		program := startProgram(t, ruby, "contending")
		var wall, lock, itimer *Session
		// Outside the measure block no thread waits for the GVL.
		program.measureMetricsDuring(func() {
			wall, itimer = program.startSession(newSamplingOptions(stacks.Wall, millisecond)), program.startSession(newSamplingOptions(stacks.ITimer, millisecond))
			waitUntil(t, wall, hasStackWith("contending", "timed"))
			lock = program.startSession(newSamplingOptions(stacks.Lock, millisecond))
			for _, s := range []*Session{wall, lock} {
				waitUntil(t, s, hasSamples(1200))
			}
			waitUntil(t, itimer, hasSamples(300))
			requireNoError(t, errors.Join(wall.Close(), lock.Close(), itimer.Close()))
		})

		assertNear(t, "the sleeper's wall time", stackFraction(wall.Profile(), "naps", "sleep"), 0.25, 1)
		if !slices.ContainsFunc(wall.Profile().Traces, func(trace stacks.Trace) bool { return trace.Thread.Name == "rival" }) {
			t.Error("no trace has the thread name rival")
		}
		waits := lock.Profile()
		assertNear(t, "the Mutex's waits", stackFraction(waits, "locks", "[Mutex]"), 0.5, 15)
		assertNear(t, "all waits", stackFraction(waits, "locks", "[Mutex]")+stackFraction(waits, "[GVL]"), 1, 0.01)
		assertNear(t, "the CPU time of blocked threads", stackFraction(itimer.Profile(), "naps")+stackFraction(itimer.Profile(), "locks"), 0, 0)
	})
}

// A thread on a contended CPU is mostly preempted where it reads its CPU clock, as
// the collector does. The run queue time that follows is not CPU time.
func TestITimerMatchesRubyCPUTimeUnderContention(t *testing.T) {
	rubytest.SkipIfShort(t, "samples for seconds")
	t.Parallel()
	ruby := rubytest.RequireNewest(t)
	program, competitor := startProgram(t, ruby, "collecting"), startProgram(t, ruby, `puts "ready"; loop {}`)
	var allowed, core unix.CPUSet
	requireNoError(t, unix.SchedGetaffinity(0, &allowed))
	for cpu := 0; core.Count() == 0; cpu++ {
		if allowed.IsSet(cpu) {
			core.Set(cpu)
		}
	}
	requireNoError(t, errors.Join(unix.SchedSetaffinity(program.Pid, &core), unix.SchedSetaffinity(competitor.Pid, &core)))

	s := program.startSession(newSamplingOptions(stacks.ITimer, shortInterval))
	f := program.measureMetricsDuring(func() { waitUntil(t, s, hasSamples(6000)) })
	requireNoError(t, s.Close())
	p := s.Profile()
	_, total := p.Sum()
	assertNear(t, "the total", time.Duration(total).Seconds()/f.CPU, 1, 5)
	assertNear(t, "the collector under churns", stackFraction(p, "churns", "[gc]"), f.Collector/f.CPU, 9)
	if ruby.Version != "2.7" && ruby.Version != "3.0" {
		assertNear(t, "Ruby's GC time for the note", time.Duration(s.uncertainty.rubyGCTime.Load()).Seconds()/f.Collector, 1, 5)
	}
	if hasNote(p, "[gc] may be overstated") != (s.uncertainty.offCPUSampleCount.Load() > 0) {
		t.Errorf("got the notes %q", p.Notes)
	}
}

// A stack of alternatingCalls that contains both descend and computes is torn.
// Neither call enters the kernel, where nearly every sample would be taken on a
// loaded machine.
const alternatingCalls = "measure { 1000.times { |i| i.odd? ? descend(3) {} : computes(3) } }"

func TestTornStacksAreReportedAsUnconfirmed(t *testing.T) {
	t.Parallel()
	if runtime.NumCPU() == 1 {
		t.Skip("the program must run while its stack is read")
	}
	program := startProgram(t, rubytest.RequireNewest(t), alternatingCalls)
	s := program.startSession(newSamplingOptions(stacks.Wall, shortInterval))
	program.measureMetricsDuring(func() {
		waitUntil(t, s, func(s *Session) bool { return s.uncertainty.unconfirmedStackCount.Load() >= 20 })
	})
	requireNoError(t, s.Close())
	p := s.Profile()
	sampleCount, _ := p.Sum()
	torn, unconfirmed := stackFraction(p, "descend", "computes"), float64(s.uncertainty.unconfirmedStackCount.Load())/float64(sampleCount)
	if torn > unconfirmed || !hasNote(p, units.FormatPercent(unconfirmed)+" of the samples") {
		t.Errorf("%.3f of the stacks are torn and %.3f unconfirmed, with the notes %q", torn, unconfirmed, p.Notes)
	}
}

func TestSyncWalkPreventsTornStacks(t *testing.T) {
	t.Parallel()
	o := newSamplingOptions(stacks.Wall, millisecond)
	o.SyncWalk = true
	program := startProgram(t, rubytest.RequireNewest(t), alternatingCalls)
	p, _ := program.profileUntil(o, func(s *Session) bool {
		return hasSamples(500)(s) && hasStackWith("descend")(s) && hasStackWith("computes")(s)
	})
	if stackFraction(p, "descend") == 0 || stackFraction(p, "computes") == 0 || stackFraction(p, "descend", "computes") > 0 || hasNote(p, "unconfirmed") {
		t.Errorf("got %v with the notes %q", sumByStack(p), p.Notes)
	}
	if !tracertest.IsDetached(program.Pid) {
		t.Error("the process is still traced")
	}
}

func TestCPUSymbolizesGCFunctions(t *testing.T) {
	t.Parallel()
	forEachRuby(t, func(t *testing.T, ruby rubytest.Ruby) {
		o := newSamplingOptions(stacks.CPU, shortInterval)
		o.Ring = options.RingUser
		p, _ := startProgram(t, ruby, "collecting").profileUntil(o, hasSamples(400))
		// In a stripped build a function is named by its address.
		function, hasSweepFrame := regexp.MustCompile(`\|churns\|.*\|\[sweeping\]\|.*\|(gc_sweep|libruby[^|]*\+0x)`), false
		for stack := range sumByStack(p) {
			hasSweepFrame = hasSweepFrame || function.MatchString(stack)
			if strings.Contains(stack, "vm_exec") || strings.Contains(stack, "[unknown]") || strings.HasSuffix(stack, "ing]|") {
				t.Errorf("got the stack %s", stack)
			}
		}
		if stripped := !strings.Contains(fmt.Sprint(sumByStack(p)), "gc_sweep"); stripped != hasNote(p, "is stripped") {
			t.Errorf("got the notes %q for %v", p.Notes, sumByStack(p))
		}
		if _, hasRubyOnlyStack := sumByStack(p)["|<main>|eval|<main>|collecting|measure|timed|block in measure|block in collecting|computes|"]; !hasRubyOnlyStack || !hasSweepFrame {
			t.Errorf("got %v", sumByStack(p))
		}
	})
}

// Unwinding a sample can be slow, for example the first one in a large library.
func TestCPUUnwindingDoesNotBlockTarget(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	program := startProgram(t, rubytest.RequireNewest(t), `puts "ready"`)
	s := program.startSession(newSamplingOptions(stacks.CPU, 0))
	s.mu.Lock()
	defer s.mu.Unlock()
	program.SendLine(`start = cpu_time; computes(1000) while cpu_time - start < 0.1; puts "done"`)
	program.ExpectLine("done")
}

func TestMissedTickDropsOneSamplePerThread(t *testing.T) {
	// A thread that is starting can cause a dropped sample for another reason.
	program := startProgram(t, rubytest.RequireNewest(t), `20.times { thread = Thread.new { sleep }; Thread.pass until thread.stop? }; puts "ready"`)
	s := program.startSession(newSamplingOptions(stacks.Wall, millisecond))
	waitUntil(t, s, hasSamples(100))
	s.mu.Lock()
	time.Sleep(5 * maxLag)
	s.mu.Unlock()
	waitUntil(t, s, func(s *Session) bool { return s.Profile().DroppedSampleCount() > 0 })
	if lost := s.Profile().Lost[0]; lost.Reason != reasonSamplerLate || lost.Samples%21 != 0 {
		t.Errorf("21 threads lost %v", lost)
	}
}

func TestCPUUnderYJIT(t *testing.T) {
	rubytest.SkipIfShort(t, "samples for seconds")
	forEachRuby(t, func(t *testing.T, ruby rubytest.Ruby) {
		if string(ruby.Output(t, nil, "-e", "print defined?(RubyVM::YJIT)")) == "" {
			t.Skip("built without YJIT")
		}
		p, f := startProgram(t, ruby, "collecting", "--yjit").profileUntil(newSamplingOptions(stacks.CPU, shortInterval), hasSamples(1400))
		assertNear(t, "the collector under churns", stackFraction(p, "churns", "[gc]"), f.Collector/f.CPU, 7)
		if slices.ContainsFunc(p.Lost, func(loss stacks.DroppedSamples) bool { return loss.Reason == reasonTornStack && loss.Samples > 10 }) {
			t.Errorf("lost %v", p.Lost)
		}
	}, "3.3", "3.4", "4.0")
}

func TestRingOptionSelectsUserOrKernelMode(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	countKernelTraces := func(p *stacks.Profile) (n, all int) {
		for _, trace := range p.Traces {
			if p.Frames[trace.Frames[0]].Kind == stacks.Kernel {
				n++
			}
		}
		return n, len(p.Traces)
	}
	o := newSamplingOptions(stacks.CPU, millisecond)
	o.Ring = options.RingUser
	p, _ := startProgram(t, rubytest.RequireNewest(t), "reading").profileUntil(o, hasSamples(100))
	if n, _ := countKernelTraces(p); n > 0 {
		t.Errorf("alluser gave %v", sumByStack(p))
	}

	o.Ring = options.RingKernel
	program := startProgram(t, rubytest.RequireNewest(t), "reading")
	if s, err := Start(t.Context(), live.NewPIDFinder(program.Pid), o); err != nil {
		t.Skip(err)
	} else {
		requireNoError(t, s.Close())
	}
	p, _ = program.profileUntil(o, hasSamples(200))
	if n, all := countKernelTraces(p); n != all || stackFraction(p, "calls_kernel", "sysread", "read") == 0 {
		t.Errorf("allkernel gave %v", sumByStack(p))
	}
}

func TestNewThreadsAreSampled(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	for _, event := range []stacks.Event{stacks.CPU, stacks.ITimer, stacks.Wall, stacks.Alloc, stacks.GC} {
		t.Run(string(event), func(t *testing.T) {
			t.Parallel()
			program := startProgram(t, rubytest.RequireNewest(t), "briefly")
			p, _ := program.profileUntil(newSamplingOptions(event, 0), hasStackWith("churns"))
			if !slices.ContainsFunc(p.Traces, func(trace stacks.Trace) bool { return trace.Thread.ID != program.Pid }) {
				t.Error("all stacks are the main thread's")
			}
		})
	}
}

func TestDepthAndFrameBuffer(t *testing.T) {
	t.Parallel()
	o := newSamplingOptions(stacks.Wall, millisecond)
	program := startProgram(t, rubytest.RequireNewest(t), "deep")
	takeProfile := func() *stacks.Profile {
		s := program.startSession(o)
		waitUntil(t, s, hasSamples(20))
		return s.Profile()
	}
	o.Depth = 10
	p := takeProfile()
	for _, trace := range p.Traces {
		if root := p.Frames[trace.Frames[len(trace.Frames)-1]]; len(trace.Frames) > o.Depth+1 || root != truncatedFrame {
			t.Errorf("got %v", sumByStack(p))
		}
	}
	o.Depth, o.FrameBuffer = 2048, 50
	assertNear(t, "the overflow", stackFraction(takeProfile(), "[frame_buffer_overflow]"), 1, 0)
}

func TestWithoutPerfEvents(t *testing.T) {
	t.Parallel()
	program := startProgram(t, rubytest.RequireNewest(t), "collecting")
	tracertest.DenyPerf(t)
	p, _ := program.profileUntil(newSamplingOptions(stacks.CPU, millisecond), hasStackWith("churns", "[gc]"))
	if p.Event != stacks.ITimer || !hasNote(p, "fell back to itimer") || !hasNote(p, "security policy") {
		t.Errorf("got the event %s with the notes %q", p.Event, p.Notes)
	}
	results, err := ProbeEvents(t.Context(), program.Pid)
	requireNoError(t, err)
	for _, v := range results {
		if expectError := v.Event == stacks.Alloc || v.Event == stacks.GC || v.Event == stacks.Malloc; (v.Err != nil) != expectError {
			t.Errorf("EventSupport.Err for %s is %v", v.Event, v.Err)
		}
	}
}

func TestUnsupportedEventErrors(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	assertUnsupported := func(program *testProgram, reason string) {
		t.Helper()
		_, err := Start(t.Context(), live.NewPIDFinder(program.Pid), newSamplingOptions(stacks.Alloc, 0))
		if _, ok := errors.AsType[*UnsupportedEventError](err); !ok || !strings.Contains(err.Error(), reason) {
			t.Errorf("got %v, expected an UnsupportedEventError that contains %q", err, reason)
		}
	}
	assertUnsupported(startProgram(t, rubytest.RequireNewest(t), "trap(:URG) {}; tight"), "SIGURG")

	traced := startProgram(t, rubytest.RequireNewest(t), "tight")
	h, err := tracer.Start(traced.Pid)
	requireNoError(t, err)
	defer h.Close()
	assertUnsupported(traced, "traced")
}

func TestSamplingContinuesAfterExecAndStopsAtExit(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	for _, event := range []stacks.Event{stacks.CPU, stacks.Wall, stacks.Alloc} {
		t.Run(string(event), func(t *testing.T) {
			t.Parallel()
			ruby := rubytest.RequireNewest(t)
			program := startProgram(t, ruby, `puts "ready"`)
			s := program.startSession(newSamplingOptions(event, 0))
			program.SendLine(`exec "` + ruby.Path + `", "-e", "def successor; loop { Object.new }; end; successor"`)
			waitUntil(t, s, hasStackWith("successor"))
			requireNoError(t, program.Signal(syscall.SIGKILL))
			<-s.Done()
		})
	}
}

func TestExecBeforeArmingIsReportedAsExit(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	program := startProgram(t, rubytest.RequireNewest(t), `puts "ready"`)
	ruby, err := live.Open(program.Pid)
	requireNoError(t, err)
	defer func() { requireNoError(t, ruby.Close()) }()
	machine, err := ruby.OpenVM()
	requireNoError(t, err)
	program.SendLine(`exec "/bin/sh", "-c", "echo done; read line"`)
	program.ExpectLine("done")
	for _, event := range []stacks.Event{stacks.CPU, stacks.Alloc, stacks.GC, stacks.Malloc} {
		stale := &target{Session: newSession(newSamplingOptions(event, 0)), ruby: ruby, vm: machine}
		stale.pacer = &pacer{budget: defaultBudget}
		if err := stale.armSampler(); !isProcessExit(err) || len(stale.builder.Notes) > 0 {
			t.Errorf("%s: got the error %v and the notes %q, expected an exit and no note", event, err, stale.builder.Notes)
		}
		stale.closeTracer()
	}
}

func TestWorkersOptionSamplesWorkers(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	for _, event := range []stacks.Event{stacks.CPU, stacks.Wall, stacks.Alloc, stacks.GC} {
		t.Run(string(event), func(t *testing.T) {
			t.Parallel()
			program := startProgram(t, rubytest.RequireNewest(t), `worker { makes_much(1000) }; puts "ready"`)
			o := newSamplingOptions(event, 0)
			o.Workers = true
			s := program.startSession(o)
			waitUntil(t, s, hasStackWith("makes_much"))
			program.SendLine("worker { churns(Array.new(1000)) }")
			waitUntil(t, s, hasStackWith("churns"))
			requireNoError(t, s.Close())
			if p := s.Profile(); !hasNote(p, "includes 2 workers") {
				t.Errorf("got the notes %q", p.Notes)
			}
			for _, worker := range proc.ListWorkers(program.Pid) {
				if !tracertest.IsDetached(worker) {
					t.Errorf("worker %d is still traced", worker)
				}
			}
		})
	}
}

// In a PID namespace a thread's own id differs from the id that gcview observes.
func TestProcessInAnotherPIDNamespace(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	attributes := &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
	if err := (&exec.Cmd{Path: "/bin/true", SysProcAttr: attributes}).Run(); err != nil {
		t.Skipf("needs a pid namespace: %v", err)
	}
	cmd := rubytest.RequireNewest(t).Command(t.Context(), "testdata/work.rb")
	cmd.SysProcAttr = attributes
	program := &testProgram{tracertest.Start(t, cmd), t}
	program.SendLine("briefly")
	program.ExpectLine("ready")
	program.profileUntil(newSamplingOptions(stacks.CPU, millisecond), hasStackWith("churns"))
}

func TestResumeAppendsToProfile(t *testing.T) {
	t.Parallel()
	program := startProgram(t, rubytest.RequireNewest(t), "deep")
	first := program.startSession(newSamplingOptions(stacks.Wall, millisecond))
	waitUntil(t, first, hasSamples(20))
	requireNoError(t, first.Close())
	earlier := first.Profile()
	before, _ := earlier.Sum()

	second, err := Resume(t.Context(), live.NewPIDFinder(program.Pid), options.Default().Sampling, earlier)
	requireNoError(t, err)
	waitUntil(t, second, hasSamples(before+20))
	requireNoError(t, second.Close())
	later := second.Profile()
	after, _ := later.Sum()
	if later.Event != stacks.Wall || later.Duration <= earlier.Duration || int64(len(later.Timeline)) != after || len(later.Traces) != len(sumByStack(later)) {
		t.Errorf("%+v was resumed as %+v, with %d traces of %d stacks", earlier.Info, later.Info, len(later.Traces), len(sumByStack(later)))
	}
	if again, _ := earlier.Sum(); again != before {
		t.Error("the earlier profile has changed")
	}
}

func TestAllocCountsOtherRactorsAndNotesOverhead(t *testing.T) {
	t.Parallel()
	forEachRuby(t, func(t *testing.T, ruby rubytest.Ruby) {
		// The Ractors alternate, because concurrent increments of Ruby's counter can be lost.
		program := startProgram(t, ruby, "measure { r = Ractor.new { makes_much(450_000) }; r.respond_to?(:value) ? r.value : r.take; makes_much(50_000) }")
		p, f := program.profileUntil(newSamplingOptions(stacks.Alloc, 0), func(s *Session) bool { return hasNote(s.Profile(), "other Ractors") && hasSamples(3)(s) })
		if !hasNote(p, "Sampling slowed the program by") || stackFraction(p, otherRactorsFrame.Name) == 0 {
			t.Errorf("got the notes %q for %v", p.Notes, sumByStack(p))
		}
		_, bytes := p.Sum()
		assertNear(t, "all bytes", float64(bytes)/float64(40*f.Objects), 1, 2)
	}, "3.3", "3.4", "4.0")
}
