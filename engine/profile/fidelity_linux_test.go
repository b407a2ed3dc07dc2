package profile

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/profile/stacks"
	"gcview/engine/rubytest"
)

func (p *testProgram) readFloat() float64 {
	p.tb.Helper()
	value, err := strconv.ParseFloat(p.ReadLine(), 64)
	requireNoError(p.tb, err)
	return value
}

// All programs call epoll_wait concurrently, after the last program has started.
func TestSamplingPreservesTimeoutUnderIgnoredSignals(t *testing.T) {
	tracertest.RequireWatchpoints(t)
	const timeout = 2400 * time.Millisecond
	programs := map[string]*testProgram{}
	addProgram := func(event stacks.Event, ruby rubytest.Ruby) {
		program := startProgram(t, ruby, `require "fiddle"; puts "ready"`, "--enable-gems")
		program.startSession(newSamplingOptions(event, 0))
		programs[string(event)+" on "+ruby.Path] = program
	}
	for _, ruby := range rubytest.RequireAll(t) {
		addProgram(stacks.CPU, ruby)
	}
	for _, ruby := range rubytest.RequireAll(t, rubytest.RequireNewest(t).Version) {
		addProgram(stacks.Alloc, ruby)
		addProgram(stacks.GC, ruby)
	}
	for _, program := range programs {
		program.SendLine(fmt.Sprintf("puts time_epoll_wait(%d)", timeout.Milliseconds()))
	}
	for range 2 {
		time.Sleep(timeout / 3)
		for _, program := range programs {
			requireNoError(t, program.Signal(syscall.SIGWINCH))
		}
	}
	for name, program := range programs {
		if elapsed := program.readFloat(); elapsed < timeout.Seconds() || elapsed > 4*timeout.Seconds()/3 {
			t.Errorf("%s: epoll_wait with a timeout of %v took %.3f s", name, timeout, elapsed)
		}
	}
}

// The test asserts only a lower bound on each timeout, so it is valid under load.
func TestIgnoredSignalsDoNotShortenRubyCalls(t *testing.T) {
	t.Parallel()
	forEachRuby(t, func(t *testing.T, ruby rubytest.Ruby) {
		program := startProgram(t, ruby, `require "timeout"; require "io/nonblock"; puts "ready"`)
		program.startSession(newSamplingOptions(stacks.CPU, 0))
		program.SendLine("puts block_under_signals.inspect")
		program.ExpectLine("[1048576, true, true, true]")
	})
}

func TestGCEventAssignsWeightToShortUntimedCycles(t *testing.T) {
	t.Parallel()
	forEachRuby(t, func(t *testing.T, ruby rubytest.Ruby) {
		program := startProgram(t, ruby, `GC.measure_total_time = false if TIMED; 4.times { GC.start }; puts "ready"`)
		s := program.startSession(newSamplingOptions(stacks.GC, 0))
		program.SendLine(`30.times { collect(false) }; puts "done"`)
		program.ExpectLine("done")
		requireNoError(t, s.Close())
		p := s.Profile()
		if len(p.Timeline) != 30 || slices.ContainsFunc(p.Timeline, func(sample stacks.Sample) bool { return sample.Weight <= 0 }) || !hasNote(p, "is unknown") {
			t.Errorf("got the samples %v with the notes %q", p.Timeline, p.Notes)
		}
	})
}

func TestAllocOverheadIncludesThreadStarts(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	// Before 3.3 Ruby reuses native threads.
	program := startProgram(t, rubytest.RequireNewest(t, "3.3", "3.4", "4.0"), `puts "ready"`)
	s := program.startSession(newSamplingOptions(stacks.Alloc, 0))
	program.SendLine(`50.times { Thread.new { makes_much(1000) }.join }; measure { makes_much(1000) }`)
	program.ExpectLine("ready")
	sampleCount, _ := s.Profile().Sum()
	program.measureMetricsDuring(func() { waitUntil(t, s, hasSamples(sampleCount+5)) })
	requireNoError(t, s.Close())
	setup, overhead := s.pacer.threadSetup, s.pacer.estimateOverhead()
	if s.pacer.threadSetup.Duration = 0; setup.StartCount != 50 || overhead <= s.pacer.estimateOverhead() {
		t.Errorf("50 threads gave %+v and an overhead of %.3f", setup, overhead)
	}
}

func TestGCTimeIsEstimatedAfterMeasurementIsDisabled(t *testing.T) {
	forEachRuby(t, func(t *testing.T, ruby rubytest.Ruby) {
		program := startProgram(t, ruby, `$kept = Array.new(200_000) { [] }; GC.start; puts "ready"`)
		s := program.startSession(newSamplingOptions(stacks.GC, 0))
		program.SendLine("collect(true) while $collected < 0.05; GC.measure_total_time = false; collect(true) while $collected < 0.6; puts $collected")
		expected := program.readFloat()
		requireNoError(t, s.Close())
		_, total := s.Profile().Sum()
		assertNear(t, "the total beside the CPU time of GC.start", time.Duration(total).Seconds()/expected, 1, 25)
	}, "3.1", "3.2", "3.3", "3.4", "4.0")
}

func TestAllocTotalMatchesRubyAllocationCount(t *testing.T) {
	t.Parallel()
	forEachRuby(t, func(t *testing.T, ruby rubytest.Ruby) {
		p, f := startProgram(t, ruby, "tight").profileUntil(newSamplingOptions(stacks.Alloc, 0), hasSamples(20))
		_, bytes := p.Sum()
		assertNear(t, "all bytes", float64(bytes)/float64(40*f.Objects), 1, 2)
	})
}

// libruby is mapped before chroot, so its path is outside the new root directory.
func TestCPUSymbolizesNativeFramesUnderChroot(t *testing.T) {
	tracertest.RequireWatchpoints(t)
	if os.Geteuid() != 0 {
		t.Skip("chroot needs root")
	}
	t.Parallel()
	program := startProgram(t, rubytest.RequireNewest(t), fmt.Sprintf(`Dir.chroot(%q); tight`, t.TempDir()))
	program.profileUntil(newSamplingOptions(stacks.CPU, millisecond), func(s *Session) bool {
		return strings.Contains(fmt.Sprint(sumByStack(s.Profile())), "|rb_")
	})
}
