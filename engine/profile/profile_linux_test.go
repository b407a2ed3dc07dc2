package profile

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"gcview/engine/live"
	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/profile/options"
	"gcview/engine/profile/stacks"
	"gcview/engine/rubytest"
)

// A testProgram is a process that runs testdata/work.rb.
type testProgram struct {
	*tracertest.Target
	tb testing.TB
}

// programMetrics are the program's own measurements. Times are in CPU seconds,
// except Wall, which is in wall-clock seconds.
type programMetrics struct {
	Wall, CPU, Collector, Much      float64
	Rounds, Cycles, Objects, Frames int64
}

func requireNoError(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// startProgram evaluates code in a new process and waits until it prints "ready".
func startProgram(tb testing.TB, ruby rubytest.Ruby, code string, flags ...string) *testProgram {
	tb.Helper()
	p := &testProgram{tracertest.Start(tb, ruby.Command(tb.Context(), append(flags, "-W0", "testdata/work.rb")...)), tb}
	p.SendLine(code)
	p.ExpectLine("ready")
	return p
}

func newSamplingOptions(event stacks.Event, interval int64) options.Sampling {
	o := options.Default().Sampling
	o.Event, o.Interval = event, interval
	return o
}

func (p *testProgram) startSession(o options.Sampling) *Session {
	p.tb.Helper()
	s, err := Start(p.tb.Context(), live.NewPIDFinder(p.Pid), o)
	requireNoError(p.tb, err)
	p.tb.Cleanup(func() { requireNoError(p.tb, s.Close()) })
	return s
}

// measureMetricsDuring runs the program's measure block until wait returns, and returns
// the metrics.
func (p *testProgram) measureMetricsDuring(wait func()) (f programMetrics) {
	p.tb.Helper()
	p.SendLine("begin")
	wait()
	p.SendLine("end")
	requireNoError(p.tb, json.Unmarshal([]byte(p.ReadLine()), &f))
	return f
}

// profileUntil samples the program's measure block until condition returns true.
func (p *testProgram) profileUntil(o options.Sampling, condition func(*Session) bool) (*stacks.Profile, programMetrics) {
	p.tb.Helper()
	s := p.startSession(o)
	f := p.measureMetricsDuring(func() { waitUntil(p.tb, s, condition) })
	requireNoError(p.tb, s.Close())
	return s.Profile(), f
}

// waitUntil polls until condition is true for s. Tests wait for sample counts, not
// durations, so that a loaded machine only makes them slower.
func waitUntil(tb testing.TB, s *Session, condition func(*Session) bool) {
	tb.Helper()
	for deadline := time.After(6 * time.Minute); !condition(s); {
		select {
		case <-s.Done():
			tb.Fatal("sampling ended: ", s.Close())
		case <-deadline:
			tb.Fatalf("timed out waiting for samples:\n%v", sumByStack(s.Profile()))
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func hasSamples(n int64) func(*Session) bool {
	return func(s *Session) bool {
		sampleCount, _ := s.Profile().Sum()
		return sampleCount >= n
	}
}

// sumByStack returns the total weight of each stack, keyed as "|root|...|leaf|".
func sumByStack(p *stacks.Profile) map[string]int64 {
	totals := map[string]int64{}
	for _, trace := range p.Traces {
		var names []string
		for _, id := range slices.Backward(trace.Frames) {
			names = append(names, p.Frames[id].Name)
		}
		totals["|"+strings.Join(names, "|")+"|"] += trace.Total
	}
	return totals
}

// stackFraction returns the fraction of the total weight in stacks that contain all
// the named frames.
func stackFraction(p *stacks.Profile, names ...string) float64 {
	var matching, total int64
	for stack, weight := range sumByStack(p) {
		if total += weight; !slices.ContainsFunc(names, func(name string) bool { return !strings.Contains(stack, "|"+name+"|") }) {
			matching += weight
		}
	}
	return float64(matching) / float64(total)
}
