package profile

import (
	"testing"

	"gcview/engine/proc/perf"
	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/profile/stacks"
	"gcview/engine/rubytest"
)

// checkClassMix profiles a 3:1 mix of Major and otherClass.
func checkClassMix(t *testing.T, program *testProgram, otherClass string) {
	t.Helper()
	// The tolerance is 5.8 standard deviations at this size. With this budget nearly every
	// refill stops the thread, so the program runs only briefly.
	p, f := program.profileUntil(newSamplingOptions(stacks.Alloc, 0), hasEffectiveSampleSize(7000, overheadBudget{traps: 10, ticks: 0.1, samples: 10}))
	for _, trace := range p.Traces {
		if leaf := p.Frames[trace.Frames[0]]; leaf.Kind != stacks.Class {
			t.Errorf("the leaf frame %s is not a class", leaf.Name)
		}
	}
	assertNear(t, "Major", stackFraction(p, "makes_mix", "Major"), f.Much, 3)
	assertNear(t, otherClass, stackFraction(p, "makes_mix", otherClass), 1-f.Much, 3)
	assertNear(t, unknownClassName, stackFraction(p, unknownClassName), 0, 0.5)
}

func TestAllocAttributesClasses(t *testing.T) {
	rubytest.SkipIfShort(t, "samples for seconds")
	t.Parallel()
	forEachRuby(t, func(t *testing.T, ruby rubytest.Ruby) {
		checkClassMix(t, startProgram(t, ruby, "mixed(Minor)"), "Minor")
	})
}

func TestAllocAttributesClassesOfTwoPools(t *testing.T) {
	rubytest.SkipIfShort(t, "samples for seconds")
	t.Parallel()
	forEachRuby(t, func(t *testing.T, ruby rubytest.Ruby) {
		checkClassMix(t, startProgram(t, ruby, "mixed(Wide)"), "Wide")
	}, "3.2", "4.0")
}

func TestAllocAttributesClassesUnderYJIT(t *testing.T) {
	rubytest.SkipIfShort(t, "samples for seconds")
	t.Parallel()
	forEachRuby(t, func(t *testing.T, ruby rubytest.Ruby) {
		if ruby.Command(t.Context(), "--yjit", "-e", "exit RubyVM::YJIT.enabled?").Run() != nil {
			t.Skip("this Ruby has no YJIT")
		}
		checkClassMix(t, startProgram(t, ruby, "mixed(Minor)", "--yjit"), "Minor")
	}, "4.0")
}

// --pauses holds one or two debug registers of each thread.
func TestAllocSharesDebugRegisters(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	program := startProgram(t, rubytest.RequireNewest(t), "mixed(Minor)")
	for range 2 {
		event, err := perf.Open(perf.NewWatchpointAttr(0x1000, 1), program.Pid)
		requireNoError(t, err)
		t.Cleanup(func() { requireNoError(t, event.Close()) })
	}
	program.profileUntil(newSamplingOptions(stacks.Alloc, 0), hasStackWith("makes_mix", "Minor"))
}
