package workload_test

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"testing"
	"time"

	"gcview/engine/collector"
	"gcview/engine/rubytest"
	"gcview/engine/workload"
)

// referenceStepCounts maps each workload with a Ruby reference implementation to
// the number of steps to run.
var referenceStepCounts = map[string]int{"churn": 20_000, "leak": 20_000, "spike": 20_000, "malloc": 30_000}

// buildSettingSets returns the default settings and two other sets of variables for
// policy.
func buildSettingSets(policy collector.Policy) map[string]map[string]string {
	highLimits := map[string]string{"RUBY_GC_MALLOC_LIMIT": "64m", "RUBY_GC_MALLOC_LIMIT_MAX": "96m", "RUBY_GC_OLDMALLOC_LIMIT": "64m"}
	for name, slots := range map[string]string{"HEAP": "100000", "HEAP_0": "100000", "HEAP_1": "50000"} {
		if name = "RUBY_GC_" + name + "_INIT_SLOTS"; policy.ResolveValues(nil)[name] != 0 {
			highLimits[name] = slots
		}
	}
	lowLimits := map[string]string{
		"RUBY_GC_HEAP_GROWTH_FACTOR": "1.3", "RUBY_GC_HEAP_OLDOBJECT_LIMIT_FACTOR": "1.5",
		"RUBY_GC_MALLOC_LIMIT": "8m", "RUBY_GC_MALLOC_LIMIT_MAX": "12m",
	}
	return map[string]map[string]string{"defaults": nil, "high limits": highLimits, "low limits": lowLimits}
}

func mustSucceed[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func runSimulator(name string, steps int, o collector.Options) collector.Totals {
	h := mustSucceed(collector.New(o))
	step := mustSucceed(workload.Lookup(name)).Start(h, o.Seed)
	for range steps {
		step()
	}
	return h.Totals()
}

func runReference(tb testing.TB, ruby rubytest.Ruby, name string, steps int, vars map[string]string) (count, pages int) {
	var env []string
	for name, value := range vars {
		env = append(env, name+"="+value)
	}
	out := ruby.Output(tb, env, "testdata/reference.rb", name, strconv.Itoa(steps))
	if _, err := fmt.Sscan(string(out), &count, &pages); err != nil {
		tb.Fatalf("parsing the reference implementation's output %q: %v", out, err)
	}
	return count, pages
}

func TestSimulatorMatchesRubyReference(t *testing.T) {
	if testing.Short() {
		t.Skip("is a long computation on one goroutine")
	}
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		policy := mustSucceed(collector.LookupPolicy(string(ruby.Output(t, nil, "-e", "print RUBY_VERSION"))))
		for _, name := range slices.Sorted(maps.Keys(referenceStepCounts)) {
			for _, setting := range []string{"defaults", "high limits", "low limits"} {
				t.Run(name+"/"+setting, func(t *testing.T) {
					t.Parallel()
					vars := buildSettingSets(policy)[setting]
					var counts, pages [3]int
					for i := range counts {
						// A third run cannot change the median of two equal results.
						if i == 2 && counts[0] == counts[1] && pages[0] == pages[1] {
							counts[i], pages[i] = counts[0], pages[0]
							break
						}
						counts[i], pages[i] = runReference(t, ruby, name, referenceStepCounts[name], vars)
					}
					slices.Sort(counts[:])
					slices.Sort(pages[:])
					got := runSimulator(name, referenceStepCounts[name], collector.Options{Policy: policy, Settings: vars})
					t.Logf("GCs %d, real %v; peak pages %d, real %v", got.GCCount, counts, got.PeakPageCount, pages)
					if !isWithinTolerance(got.GCCount, counts[1], 2) || !isWithinTolerance(got.PeakPageCount, pages[1], 0) {
						t.Error("the simulated GC count or peak page count differs from Ruby's median by more than 10%")
					}
				})
			}
		}
	})
}

func isWithinTolerance(got, expected int, minTolerance float64) bool {
	return math.Abs(float64(got-expected)) <= max(minTolerance, 0.1*float64(expected))
}

// BenchmarkReference runs each workload in the simulator and then in Ruby 3.4. The
// interpreter's startup time is measured separately and subtracted from Ruby's
// time.
func BenchmarkReference(b *testing.B) {
	ruby := rubytest.RequireNewest(b, "3.4")
	options := collector.Options{Policy: mustSucceed(collector.LookupPolicy(ruby.Version))}
	measureDuration := func(f func()) time.Duration {
		start := time.Now()
		f()
		return time.Since(start)
	}
	for _, name := range slices.Sorted(maps.Keys(referenceStepCounts)) {
		b.Run(name, func(b *testing.B) {
			var simulatorTime, referenceTime time.Duration
			objects, steps := 0, 3*referenceStepCounts[name]
			for b.Loop() {
				simulatorTime += measureDuration(func() { objects += runSimulator(name, steps, options).AllocationCount })
				referenceTime += measureDuration(func() { runReference(b, ruby, name, steps, nil) })
				referenceTime -= measureDuration(func() { runReference(b, ruby, name, 0, nil) })
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(simulatorTime)/float64(objects), "ns/object")
			b.ReportMetric(float64(referenceTime)/float64(simulatorTime), "x-ruby")
		})
	}
}
