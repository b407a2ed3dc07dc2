package analysis

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"gcview/engine/snapshot"
)

const mebibyte = 1 << 20

// simulateProcess returns the last snapshot of an old process that was observed for
// duration seconds. getRSS maps the elapsed fraction of duration to MiB.
func simulateProcess(duration float64, getRSS func(fraction float64) float64) *snapshot.Snapshot {
	const sampleCount = 300
	startedAt := time.Date(2026, 5, 4, 12, 0, 0, 0, time.UTC)
	s := &snapshot.Snapshot{Time: duration}
	s.Source.Process = snapshot.Process{PID: 4242, StartedAt: startedAt, ForkedAt: startedAt.Add(-time.Hour)}
	for i := range sampleCount + 1 {
		fraction := float64(i) / sampleCount
		rss := int64(getRSS(fraction) * mebibyte)
		s.Usage.RSS, s.Usage.PeakRSS = snapshot.Known(rss), snapshot.Known(max(rss, s.Usage.PeakRSS.Value))
		s.UsageSeries = s.UsageSeries.AppendPoint(snapshot.Point{Time: fraction * duration, Values: newValues(snapshot.KeyRSS, rss)}, snapshot.MaxUsagePoints)
	}
	return s
}

// createMemoryRuns returns a run for each kind of finding about a series or an exit.
func createMemoryRuns() map[string]*Run {
	newRun := func(s *snapshot.Snapshot) *Run { return &Run{First: s, Last: s} }
	return map[string]*Run{
		"oom_killed": newRun(&snapshot.Snapshot{Exit: &snapshot.Exit{OOMKilled: snapshot.Known[int64](1)}}),
		"rss_grows":  newRun(simulateProcess(60, func(x float64) float64 { return 100 + 100*x })),
		"rss_spike":  newRun(simulateProcess(60, func(x float64) float64 { return 100 + 300*computeRamp(x, 0.5, 0.51) })),
	}
}

func computeSawtooth(fraction, toothCount, phase float64) float64 {
	return math.Mod(fraction*toothCount+phase, 1)
}

func computeRamp(fraction, start, end float64) float64 {
	return min(max((fraction-start)/(end-start), 0), 1)
}

// Each shape takes the elapsed fraction, and two random parameters in [0, 1).
func TestTrendOfRandomizedShapes(t *testing.T) {
	t.Parallel()
	for name, shape := range map[string]struct {
		expectedKind string
		getRSS       func(x, a, b float64) float64
	}{
		"linear":             {"rss_grows", func(x, a, _ float64) float64 { return (20 + 500*a) * x }},
		"accelerating":       {"rss_grows", func(x, a, _ float64) float64 { return (50 + 500*a) * x * x }},
		"staircase":          {"rss_grows", func(x, a, b float64) float64 { return 20 * math.Floor(x*(6+20*a)+b) }},
		"leak with sawtooth": {"rss_grows", func(x, a, b float64) float64 { return 60*x + 60*computeSawtooth(x, 7+10*a, b) }},
		"leak after boot":    {"rss_grows", func(x, a, b float64) float64 { return 300*computeRamp(x, 0, 0.05+0.35*a) + (50+50*b)*x }},
		"late leak":          {"rss_grows", func(x, a, _ float64) float64 { return 200 * computeRamp(x, 0.3+0.5*a, 1) }},
		"leak with a spike": {"rss_grows", func(x, a, _ float64) float64 {
			return 100*x + 500*(computeRamp(x, 0.1+0.3*a, 0.11+0.3*a)-computeRamp(x, 0.13+0.3*a, 0.14+0.3*a))
		}},
		"flat":                {"", func(float64, float64, float64) float64 { return 0 }},
		"falling":             {"", func(x, _, _ float64) float64 { return -50 * x }},
		"sawtooth":            {"", func(x, a, b float64) float64 { return 80 * computeSawtooth(x, 1.7+10*a, b) }},
		"linear warm-up":      {"", func(x, a, b float64) float64 { return (30 + 200*b) * computeRamp(x, 0, 0.05+0.75*a) }},
		"exponential warm-up": {"", func(x, a, b float64) float64 { return (30 + 200*b) * (1 - math.Exp(-x/(0.05+0.45*a))) }},
		"warm-up with sawtooth": {"", func(x, a, b float64) float64 {
			return 200*computeRamp(x, 0, 0.1+0.4*a) + 30*computeSawtooth(x, 8, b)
		}},
		"slow spike": {"rss_spike", func(x, a, _ float64) float64 {
			return 300 * (computeRamp(x, 0.2, 0.5+0.3*a) - computeRamp(x, 0.85, 0.86))
		}},
		"step": {"rss_spike", func(x, a, b float64) float64 { return 300 * computeRamp(x, 0.2+0.6*a, 0.201+0.6*a+0.05*b) }},
		"spike": {"rss_spike", func(x, a, b float64) float64 {
			return 300 * (computeRamp(x, 0.2+0.5*a, 0.21+0.5*a) - computeRamp(x, 0.22+0.5*a+0.1*b, 0.23+0.5*a+0.1*b))
		}},
	} {
		random := rand.New(rand.NewPCG(1, 2))
		for range 10 {
			a, b, duration := random.Float64(), random.Float64(), 60*math.Pow(1000, random.Float64())
			s := simulateProcess(duration, func(x float64) float64 { return 100 + shape.getRSS(x, a, b) + random.Float64() })
			run := &Run{First: s, Last: s}
			summary := run.Summarize()
			if first := append(run.ComputeFindings(&summary), Finding{})[0]; first.Kind != shape.expectedKind {
				t.Errorf("%s with a=%.2f, b=%.2f and duration=%.0f: expected %q, got %+v. %s", name, a, b, duration, shape.expectedKind, first, summary.Memory.DescribeTrend())
			}
		}
	}
}

func TestTrendOfWarmUpAndShortObservation(t *testing.T) {
	t.Parallel()
	for expected, s := range map[Trend]*snapshot.Snapshot{
		TrendUnknown:  simulateProcess(3, func(x float64) float64 { return 100 + 20*x }),
		TrendFlat:     simulateProcess(60, func(x float64) float64 { return 100 + 2*x }),
		TrendSpike:    simulateProcess(22, func(x float64) float64 { return 30 + 500*computeRamp(x, 0.6, 0.75) + 100*computeRamp(x, 0.75, 1) }),
		TrendLevelled: simulateProcess(60, func(x float64) float64 { return 100 + 80*computeRamp(x, 0, 0.5) }),
		TrendSlowing:  simulateProcess(60, func(x float64) float64 { return 100 + 80*(1-math.Exp(-2.5*x)) }),
	} {
		if growth := ComputeMemoryGrowth(s); growth.Trend != expected {
			t.Errorf("expected %q, got %+v", expected, growth)
		}
	}
}

// addBreakdowns adds breakdowns in which each key of rates grows by that many MiB a second.
func addBreakdowns(s *snapshot.Snapshot, rates map[string]float64) {
	for seconds := 0.0; seconds <= s.Time; seconds += s.Time / 4 {
		s.Memory = nil
		for key, rate := range rates {
			s.Memory = append(s.Memory, snapshot.Value{Name: key, Count: int64((100 + rate*seconds) * mebibyte)})
		}
		s.MemorySeries = append(s.MemorySeries, snapshot.Point{Time: seconds, Values: s.Memory})
	}
}

func TestGrowthIsAttributedToItsCategory(t *testing.T) {
	t.Parallel()
	for expected, rates := range map[string]map[string]float64{
		"Too few RSS breakdowns":                       nil,
		"in Ruby's objects":                            {"ruby_pages": 2, "ruby_live": 2},
		"free slots of Ruby's heap pages":              {"ruby_pages": 2, "ruby_free": 2},
		"contents of Ruby's strings":                   {"malloc_used": 2, "malloc_used_resident": 2, "malloc_objects": 1.9},
		"contents of Ruby's strings, arrays":           {"malloc_used": 0, "malloc_used_resident": 2, "malloc_objects": 0},
		"strings, arrays and hashes. It is":            {"malloc_used": 10, "malloc_used_resident": 2, "malloc_objects": 8},
		"gcview profile -e malloc -d 30 4242":          {"malloc_used": 2, "malloc_used_resident": 2, "malloc_objects": 0},
		"Whether Ruby objects own it is unknown":       {"malloc_used": 2, "malloc_used_resident": 2},
		"in malloc. Whether":                           {"malloc_used": 0, "malloc_objects": 0, "malloc_unwalked": 2},
		"fragmentation, not a leak":                    {"malloc_free_resident": 2},
		"mapped files":                                 {"files": 2},
		"pmap -x 4242":                                 {"other": 2, "malloc_used": 0},
		"whose heaps gcview cannot read":               {"other": 2},
		"reach the cgroup's limit of 1.0 GiB in 5 min": {"stacks": 2},
	} {
		s := simulateProcess(60, func(x float64) float64 { return 100 + 120*x })
		s.Usage.CgroupLimit, s.Usage.CgroupUsage = snapshot.Known[int64](1024*mebibyte), snapshot.Known[int64](424*mebibyte)
		if rates != nil {
			rates[snapshot.KeyRSS] = 2
			addBreakdowns(s, rates)
		}
		if message := getFindingMessage(&Run{First: s, Last: s}, "rss_grows"); !strings.Contains(message, expected) || !strings.Contains(message, "2.0 MiB/s") {
			t.Errorf("with the rates %v, expected %q in %q", rates, expected, message)
		}
	}
}

// newLiveSlotSeries returns 60 s in which GC.count and the live slots rise by the given totals.
func newLiveSlotSeries(gcCount, slotCount int64) *snapshot.Snapshot {
	s := &snapshot.Snapshot{}
	for i := range int64(61) {
		values := append(newValues(snapshot.KeyGCCount, gcCount*i/60), newValues(snapshot.KeyLiveSlots, 20_000+slotCount*i/60)...)
		s.UsageSeries = append(s.UsageSeries, snapshot.Point{Time: float64(i), Values: values})
	}
	return s
}

func TestLiveSlotEvidenceNeedsCollections(t *testing.T) {
	t.Parallel()
	g := &MemoryGrowth{End: 60}
	for gcCount, expected := range map[int64]string{0: "", 20: "; live slots changed by 0"} {
		if evidence := g.describeLiveSlots(newLiveSlotSeries(gcCount, 0)); evidence != expected {
			t.Errorf("after %d collections the evidence is %q, expected %q", gcCount, evidence, expected)
		}
	}
}

func TestFewSlotsMatchOnlyAsManyBlocks(t *testing.T) {
	t.Parallel()
	g := &MemoryGrowth{End: 60}
	for blocksPerSecond, expected := range map[float64]bool{1: false, 5: true, 20: false} {
		if got := g.doLiveSlotsMatchBlocks(newLiveSlotSeries(20, 300), blocksPerSecond); got != expected {
			t.Errorf("5 slots and %v blocks a second match: %v, expected %v", blocksPerSecond, got, expected)
		}
	}
}

func TestManySlotsMatchFewLargeBlocks(t *testing.T) {
	t.Parallel()
	g := &MemoryGrowth{End: 60, Rate: mebibyte}
	for slotCount, expected := range map[int64]bool{3000: false, 260_000: true} {
		if got := g.doLiveSlotsMatchBlocks(newLiveSlotSeries(20, slotCount), 0.1); got != expected {
			t.Errorf("%d slots match 60 MiB in 6 blocks: %v, expected %v", slotCount, got, expected)
		}
	}
}

func TestTransientHeapGrowthIsNotALeak(t *testing.T) {
	t.Parallel()
	s := simulateProcess(10, func(x float64) float64 { return 20 + 30*x })
	addBreakdowns(s, map[string]float64{snapshot.KeyRSS: 3, "other": 3, "other_transient": 3})
	if message := getFindingMessage(&Run{First: s, Last: s}, "rss_grows"); message != "" {
		t.Errorf("the finding is %q", message)
	}
}

func TestObjectGrowthIsCheckedAgainstMajorGCs(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		expected Trend
		// growth is in MiB. A major GC runs after majorFraction of the observation, and
		// frees freedFraction of the growth until then.
		growth, majorFraction, freedFraction float64
	}{
		{TrendUnconfirmed, 10, 2, 0}, {TrendGrowing, 60, 2, 0}, {TrendGrowing, 10, 0.8, 0}, {TrendBounded, 60, 0.8, 1},
	} {
		s := simulateProcess(60, func(x float64) float64 { return 100 + c.growth*x })
		for i, p := range s.UsageSeries {
			liveFraction, majorCount := p.Time/60, int64(0)
			if liveFraction >= c.majorFraction {
				liveFraction, majorCount = liveFraction-c.freedFraction*c.majorFraction, 1
			}
			liveSlots := int64(1e6 + liveFraction*c.growth*mebibyte/80)
			s.UsageSeries[i].Values = slices.Concat(p.Values, newValues(snapshot.KeyLiveSlots, liveSlots), newValues(snapshot.KeyMajorCount, majorCount))
		}
		addBreakdowns(s, map[string]float64{snapshot.KeyRSS: c.growth / 60, "ruby_pages": c.growth / 60})
		if trend := ComputeMemoryGrowth(s).Trend; trend != c.expected {
			t.Errorf("%+v has the trend %q", c, trend)
		}
	}
}

func TestOOMKillIsTheFirstFinding(t *testing.T) {
	t.Parallel()
	s := simulateProcess(60, func(x float64) float64 { return 100 + 120*x })
	s.Exit = &snapshot.Exit{Time: 60, OOMKilled: snapshot.Known[int64](1)}
	run := &Run{First: s, Last: s}
	findings := run.ComputeFindings(new(run.Summarize()))
	if len(findings) != 2 || findings[0].Kind != "oom_killed" || strings.Contains(findings[1].Message, "4242") {
		t.Errorf("the findings are %+v", findings)
	}
}

func TestPeakBeforeObservationIsReported(t *testing.T) {
	t.Parallel()
	for peakMebibytes, isExpected := range map[int64]bool{150: false, 900: true} {
		s := simulateProcess(60, func(float64) float64 { return 100 })
		s.Usage.PeakRSS.Value = peakMebibytes * mebibyte
		if message := getFindingMessage(&Run{First: s, Last: s}, "rss_spike"); strings.Contains(message, "once 900 MiB") != isExpected || !isExpected && message != "" {
			t.Errorf("with a peak of %d MiB the finding is %q", peakMebibytes, message)
		}
	}
}

func TestPartialWalkDoesNotRuleOutTrimming(t *testing.T) {
	t.Parallel()
	for unwalkedBytes, isExpected := range map[int64]bool{0: true, 40 * mebibyte: false} {
		s := &snapshot.Snapshot{Source: snapshot.Source{Ruby: "3.4", Allocator: snapshot.AllocatorGlibc}, Memory: snapshot.Values{
			{Name: snapshot.KeyRSS, Count: 200 * mebibyte},
			{Name: "malloc_free_resident", Count: 80 * mebibyte},
			{Name: "malloc_trim", Count: mebibyte},
			{Name: "malloc_unwalked", Count: unwalkedBytes},
		}}
		if message := getFindingMessage(&Run{First: s, Last: s}, "malloc_free"); message == "" || strings.Contains(message, "cannot be released") != isExpected {
			t.Errorf("with %d unwalked bytes the finding is %q", unwalkedBytes, message)
		}
	}
}

func TestMallocRemedyFitsJemalloc(t *testing.T) {
	t.Parallel()
	for key, expected := range map[string]string{"malloc_trim_background": "background_thread:true", "malloc_trim": "arena.4096.purge", "malloc_free_slabs": "slabs"} {
		s := &snapshot.Snapshot{Source: snapshot.Source{Ruby: "3.4", Allocator: snapshot.AllocatorJemalloc}, Memory: snapshot.Values{
			{Name: snapshot.KeyRSS, Count: 200 * mebibyte}, {Name: "malloc_free_resident", Count: 80 * mebibyte}, {Name: key, Count: 60 * mebibyte},
		}}
		message := getFindingMessage(&Run{First: s, Last: s}, "malloc_free")
		if !strings.Contains(message, expected) || strings.Contains(message, "malloc_trim") || strings.Contains(message, "warmup") || strings.Contains(message, "ARENA_MAX") {
			t.Errorf("with %s the finding is %q", key, message)
		}
	}
}
