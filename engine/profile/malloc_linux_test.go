package profile

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"gcview/engine/live"
	"gcview/engine/proc/mallocprobe"
	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/profile/stacks"
	"gcview/engine/rubytest"
)

const jemallocPath = "/usr/lib/x86_64-linux-gnu/libjemalloc.so.2"

var (
	allocators = []string{"glibc", "jemalloc"}
	railsGems  = []string{"railties", "activerecord", "actionpack", "actionview", "sqlite3"}
)

// startLeakyProgram starts work.rb under allocator, with the extension leaky.c, and
// evaluates code. The test is skipped where malloc cannot be probed.
func startLeakyProgram(tb testing.TB, ruby rubytest.Ruby, allocator, code string, flags ...string) *testProgram {
	tb.Helper()
	tracertest.RequireWatchpoints(tb)
	extension := rubytest.BuildLibrary(tb, "testdata/leaky.c")
	cmd := ruby.Command(tb.Context(), append(flags, "-W0", "-r", extension, "testdata/work.rb")...)
	if allocator == "jemalloc" {
		_, err := os.Stat(jemallocPath)
		rubytest.RequireDependency(tb, err == nil, "libjemalloc2")
		cmd.Env = append(cmd.Environ(), "LD_PRELOAD="+jemallocPath)
	}
	p := &testProgram{tracertest.Start(tb, cmd), tb}
	p.evaluate(code)
	s := newSession(newSamplingOptions(stacks.Malloc, 0))
	s.isDryRun = true
	_, err := s.start(tb.Context(), live.NewPIDFinder(p.Pid))
	if errors.Is(err, mallocprobe.ErrPermission) {
		tb.Skip(err)
	}
	requireNoError(tb, err)
	requireNoError(tb, s.Close())
	return p
}

// evaluate runs code in the program and waits for it to finish.
func (p *testProgram) evaluate(code string) {
	p.tb.Helper()
	p.SendLine(code + "; puts 'done'")
	p.ExpectLine("done")
}

// profileMalloc returns the malloc profile of evaluating each of steps.
func (p *testProgram) profileMalloc(interval int64, steps ...string) *stacks.Profile {
	p.tb.Helper()
	s := p.startSession(newSamplingOptions(stacks.Malloc, interval))
	for _, code := range steps {
		p.evaluate(code)
	}
	requireNoError(p.tb, s.Close())
	return s.Profile()
}

// sumByMethod returns the total weight of each innermost Ruby frame, and the names in
// descending order of weight.
func sumByMethod(p *stacks.Profile) (totals map[string]int64, ranking []string) {
	totals = map[string]int64{}
	for _, trace := range p.Traces {
		index := max(0, slices.IndexFunc(trace.Frames, func(id stacks.FrameID) bool { return p.Frames[id].Kind.IsRubyMethod() }))
		name := p.Frames[trace.Frames[index]].Label(0)
		if totals[name] == 0 {
			ranking = append(ranking, name)
		}
		totals[name] += trace.Total
	}
	slices.SortFunc(ranking, func(a, b string) int { return int(totals[b] - totals[a]) })
	return totals, ranking
}

func forEachAllocator(t *testing.T, test func(t *testing.T, allocator string)) {
	t.Helper()
	for _, allocator := range allocators {
		t.Run(allocator, func(t *testing.T) {
			t.Parallel()
			test(t, allocator)
		})
	}
}

// Blocks of at least the interval are all sampled, so the totals are exact.
func TestMallocCountsEachFunctionOnce(t *testing.T) {
	t.Parallel()
	forEachAllocator(t, func(t *testing.T, allocator string) {
		forEachRuby(t, func(t *testing.T, ruby rubytest.Ruby) {
			p := startLeakyProgram(t, ruby, allocator, "nil").profileMalloc(64<<10,
				"5.times { Leaky.free_each_way(200_000); Thread.new { Leaky.leak_each_way(200_000) }.join; Leaky.leak(70_000) }")
			totals, _ := sumByMethod(p)
			for method, expected := range map[string]int64{"Leaky.leak_each_way": 5 * 6 * 200_000, "Leaky.leak": 5 * 70_000, "Leaky.free_each_way": 0} {
				if totals[method] != expected {
					t.Errorf("%s has %d bytes, expected %d; notes %q, lost %v", method, totals[method], expected, p.Notes, p.Lost)
				}
			}
			if stackFraction(p, "times", "leak", "leak_block") == 0 || stackFraction(p, "leak_each_way", "allocate_each_way") == 0 {
				t.Errorf("a C or Ruby frame is missing from %v", sumByStack(p))
			}
		})
	})
}

func TestMallocExcludesGarbage(t *testing.T) {
	t.Parallel()
	forEachRuby(t, func(t *testing.T, ruby rubytest.Ruby) {
		// After the initial collections, promotions do not turn a minor collection into a major one.
		program := startLeakyProgram(t, ruby, "glibc", "GC.disable; 4.times { GC.start }")
		for _, c := range []struct{ name, code, expected string }{
			{"no collection", `20.times { "x" * 100_000; Array.new(20_000); (1..3000).to_h { |n| [n, n] } }`, "Leaky.leak"},
			{"old garbage", `a = Array.new(20) { "x" * 100_000 }; 4.times { GC.start(full_mark: false) }; a.clear`, "Leaky.leak"},
			{"C structures", `5.times { Leaky.wrap_list(70_000) }; GC.start; GC.start; 5.times { Leaky.wrap_list(70_000) }`, "Leaky.leak"},
			{"retained objects", `$kept = Array.new(20) { "x" * 100_000 }; GC.start`, "String#*"},
		} {
			p := program.profileMalloc(64<<10, "GC.start; 10.times { Leaky.leak(100_000) }; "+c.code)
			if totals, ranking := sumByMethod(p); len(ranking) == 0 || ranking[0] != c.expected {
				t.Errorf("%s: expected %s first in %v; notes %q", c.name, c.expected, totals, p.Notes)
			}
			if c.expected == "Leaky.leak" && !hasNote(p, "may yet free") || !hasNote(p, "estimates") || !hasNote(p, "slowed the program") {
				t.Errorf("%s: a note is missing from %q", c.name, p.Notes)
			}
		}
	})
}

func TestMallocRanksLeakFirstInRails(t *testing.T) {
	rubytest.SkipIfShort(t, "serves requests for seconds")
	t.Parallel()
	ruby := rubytest.RequireGems(t, railsGems...)
	forEachAllocator(t, func(t *testing.T, allocator string) {
		const requestCount = 200
		program := startLeakyProgram(t, ruby, allocator, `load "testdata/leaky_rails.rb"`, "--enable-gems")
		for _, leak := range []struct{ size, count, period int }{{200, 80, 1}, {16_000, 1, 1}, {1 << 20, 1, 50}} {
			// A fixed interval makes the precision independent of the machine's load.
			step := fmt.Sprintf("serve(50, size: %d, count: %d, period: %d)", leak.size, leak.count, leak.period)
			p := program.profileMalloc(96<<10, slices.Repeat([]string{step}, requestCount/50)...)
			totals, ranking := sumByMethod(p)
			if len(ranking) == 0 || ranking[0] != "Leaky.leak" || stackFraction(p, "index", "resize_photos", "leak", "leak_block") == 0 {
				t.Fatalf("%+v: expected Leaky.leak first in %v", leak, totals)
			}
			t.Logf("%+v: %v; notes %q", leak, totals, p.Notes)
			// 33 samples have a standard deviation of 17%.
			assertNear(t, "the estimate of the leak", float64(totals["Leaky.leak"])/float64(requestCount/leak.period*leak.count*leak.size), 1, 90)
		}
	})
}

func TestMallocProfileCannotBeResumed(t *testing.T) {
	t.Parallel()
	_, err := Resume(t.Context(), nil, newSamplingOptions(stacks.Malloc, 0), &stacks.Profile{Event: stacks.Malloc})
	if err == nil || !strings.Contains(err.Error(), "cannot be resumed") {
		t.Errorf("got the error %v", err)
	}
}

// BenchmarkMallocOverhead reports the factors by which the malloc event increases the
// CPU time and the wall-clock time of Rails requests, and the lower bound in its note.
func BenchmarkMallocOverhead(b *testing.B) {
	ruby := rubytest.RequireGems(b, railsGems...)
	for _, allocator := range allocators {
		b.Run(allocator, func(b *testing.B) {
			program := startLeakyProgram(b, ruby, allocator, `load "testdata/leaky_rails.rb"`, "--enable-gems")
			serveRequests := func() programMetrics {
				program.SendLine("measure { serve(20, size: 200, count: 80) }")
				program.ExpectLine("ready")
				return program.measureMetricsDuring(func() { time.Sleep(4 * time.Second) })
			}
			for b.Loop() {
				baseline := serveRequests()
				s := program.startSession(newSamplingOptions(stacks.Malloc, 0))
				probed := serveRequests()
				requireNoError(b, s.Close())
				roundRatio := float64(baseline.Rounds) / float64(probed.Rounds)
				b.ReportMetric(roundRatio*probed.CPU/baseline.CPU, "cpu-factor")
				b.ReportMetric(roundRatio*probed.Wall/baseline.Wall, "wall-factor")
				b.ReportMetric(s.mallocTotals.computeMinCPUFactor(), "noted-factor")
				b.ReportMetric(float64(s.mallocTotals.sampleCount)/probed.Wall, "samples/s")
			}
		})
	}
}
