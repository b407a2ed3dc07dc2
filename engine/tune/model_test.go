package tune

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"gcview/engine/analysis"
	"gcview/engine/collector"
	"gcview/engine/snapshot"
)

// A syntheticProgram has known object lifetimes, and runs on the simulator instead
// of Ruby. It has permanent objects and a cache with a fixed lifetime; all other
// objects die immediately.
type syntheticProgram struct {
	ruby            string
	allocationCount int
	// The first permanentCount objects never die, and every fifth later object lives
	// for lifetime allocations.
	permanentCount, lifetime int
	// The next spikeCount objects live until the last of them is allocated, and one in
	// 200 is permanent.
	spikeCount  int
	mallocBytes uint32
}

var serverProgram = syntheticProgram{ruby: "3.4", allocationCount: 1_500_000, permanentCount: 40_000, lifetime: 150_000}

var syntheticUnitCosts = unitCosts{workCycles: 100e-6, workMajorMarks: 100e-9, workMinorMarks: 100e-9, workFreedObjects: 5e-9}

// simulateRun returns the run that recording the program would produce.
func (p syntheticProgram) simulateRun(tb testing.TB, env Env) *analysis.Run {
	tb.Helper()
	policy, _ := collector.LookupPolicy(p.ruby)
	h, err := newBootedHeap(collector.Options{Policy: policy, Settings: env}, poolSizes{})
	if err != nil {
		tb.Fatal(err)
	}
	statsByGC := map[int64]*snapshot.GenerationStats{}
	var allocationCounts [snapshot.MaxPools]int64
	var alive []survivor
	for i, seen := 0, 0; i < p.allocationCount; i++ {
		b := collector.AllocationSpec{PoolIndex: uint8(min(i%7/5, policy.PoolCount()-1)), PromoteEarly: policy.HasTrait(collector.PromotesChildren)}
		switch {
		case i < p.permanentCount || i < p.permanentCount+p.spikeCount && i%200 == 0:
			b.DeathTime = maxDeathTime
		case i < p.permanentCount+p.spikeCount:
			b.DeathTime = uint32(p.permanentCount + p.spikeCount)
		case i%5 == 0:
			b.DeathTime = uint32(i + p.lifetime)
		}
		if b.PoolIndex == 0 {
			b.MallocBytes = p.mallocBytes
		}
		h.AllocateCohort(b, 1)
		if b.DeathTime > 0 {
			alive = append(alive, survivor{AllocationSpec: b})
		}
		allocationCounts[b.PoolIndex]++
		if i%64 == 0 && h.Totals().GCCount > seen && h.Phase() != snapshot.PhaseMark {
			s := h.Snapshot()
			alive = ageSurvivors(alive, uint32(i), s.Reason.IsMajor())
			seen, statsByGC[s.Cycle] = int(s.Cycle), buildGenerationStats(s, allocationCounts, alive, int64(p.mallocBytes))
			clear(allocationCounts[:])
		}
	}

	last := *h.Snapshot()
	last.Source = snapshot.Source{Kind: snapshot.KindTrace, Ruby: p.ruby, Settings: env}
	last.Profile = nil
	for i := range last.Records {
		r := &last.Records[i]
		r.GenerationStats, r.HeapLiveObjects = statsByGC[r.GC], r.MarkedSlots // The statistics are taken at the end of marking.
		work := workCounts{workCycles: 1, workFreedObjects: float64(r.RemovingObjects.Value), workMinorMarks: float64(r.MarkedSlots.Value - r.OldObjects.Value)}
		if r.Reason.IsMajor() {
			work[workMajorMarks] = float64(r.OldObjects.Value)
		}
		r.GCTime, r.MarkTime = snapshot.Known(10*syntheticUnitCosts.estimateSeconds(work)), snapshot.Optional[float64]{}
	}
	var run analysis.Run
	run.Add(&last)
	return &run
}

// A survivor is an object of a syntheticProgram, and the number of collections that
// it has survived.
type survivor struct {
	collector.AllocationSpec
	age int
}

// ageSurvivors returns the objects that survive a collection, with their ages
// incremented.
func ageSurvivors(objects []survivor, now uint32, major bool) []survivor {
	objects = slices.DeleteFunc(objects, func(o survivor) bool { return o.DeathTime <= now && (major || o.age < snapshot.OldAge) })
	for i, o := range objects {
		if objects[i].age = min(o.age+1, snapshot.OldAge); o.PromoteEarly {
			objects[i].age = snapshot.OldAge
		}
	}
	return objects
}

func buildGenerationStats(s *snapshot.Snapshot, allocationCounts [snapshot.MaxPools]int64, alive []survivor, malloc int64) *snapshot.GenerationStats {
	c := &snapshot.GenerationStats{
		TotalAllocated: s.Stat.Get("total_allocated_objects"), NonSweepMallocBytes: snapshot.Known(allocationCounts[0] * malloc),
		NonSweepAllocationCount: snapshot.Known(allocationCounts[0] + allocationCounts[1]), PeakRSS: snapshot.Known(20<<20 + s.Stat.Get("heap_allocated_pages").Value*int64(s.PageSize)),
	}
	var byPool [snapshot.MaxPools][snapshot.OldAge + 1]int64
	for _, o := range alive {
		byPool[o.PoolIndex][o.age]++
	}
	for i, ages := range byPool[:len(s.Pools)] {
		c.Pools[i] = snapshot.PoolStats{
			AllocationCount: snapshot.Known(allocationCounts[i]), OldCount: snapshot.Known(ages[3]), YoungCount: snapshot.Known(ages[1] + ages[2]), Age2Count: snapshot.Known(ages[2]),
		}
	}
	return c
}

func mustNewRecording(tb testing.TB, run *analysis.Run) *Recording {
	tb.Helper()
	r, err := NewRecording(run)
	if err != nil {
		tb.Fatal(err)
	}
	return r
}

func mustFitModel(tb testing.TB, run *analysis.Run) *Model {
	tb.Helper()
	m, err := Fit(tb.Context(), mustNewRecording(tb, run))
	if err != nil {
		tb.Fatal(err)
	}
	return m
}

func checkPrediction(t *testing.T, m *Model, env Env, expected RunMetrics) {
	t.Helper()
	got, _, err := m.Predict(t.Context(), env)
	if err != nil {
		t.Fatal(err)
	}
	if math.Abs(float64(got.GCCount-expected.GCCount)) > max(1, 0.12*float64(expected.GCCount)) || math.Abs(computeRelativeError(got.PeakPages, expected.PeakPages)) > 0.1 {
		t.Errorf("with %v: %d collections and %d pages, expected %d and %d", env, got.GCCount, got.PeakPages, expected.GCCount, expected.PeakPages)
	}
}

func TestPredictionMatchesSyntheticProgram(t *testing.T) {
	if testing.Short() {
		t.Skip("simulates millions of allocations")
	}
	for _, ruby := range []string{"2.7", "3.2", "3.4"} {
		t.Run(ruby, func(t *testing.T) {
			t.Parallel()
			p := serverProgram
			p.ruby = ruby
			m := mustFitModel(t, p.simulateRun(t, nil))
			for _, setting := range buildSettingsGrid(ruby)[:3] {
				checkPrediction(t, m, setting.env, mustNewRecording(t, p.simulateRun(t, setting.env)).RunMetrics)
			}
		})
	}
}

func TestMallocTriggeredGCIsPredictedForLargeHeap(t *testing.T) {
	if testing.Short() {
		t.Skip("simulates millions of allocations")
	}
	p := serverProgram
	p.mallocBytes, p.lifetime = 600, 1000
	large := buildSettingsGrid(p.ruby)[2].env
	expected := mustNewRecording(t, p.simulateRun(t, large))
	if m := (Model{Recording: expected}); m.computeCycleFraction(snapshot.ByMalloc) < 0.5 {
		t.Fatal("malloc triggers fewer than half of the collections")
	}
	checkPrediction(t, mustFitModel(t, p.simulateRun(t, nil)), large, expected.RunMetrics)
}

func TestNoOpSettingsPredictRecordedMetrics(t *testing.T) {
	if testing.Short() {
		t.Skip("simulates millions of allocations")
	}
	m := mustFitModel(t, serverProgram.simulateRun(t, nil))
	got, point, err := m.Predict(t.Context(), Env{envPrefix + "MALLOC_LIMIT": "128m"})
	if err != nil || got.Ranges.GCCount != [2]int64{m.GCCount, m.GCCount} || got.PeakPages != m.PeakPages || point.RelativeTime != 1 {
		t.Errorf("got %+v, %v; expected %+v", got, err, m.RunMetrics)
	}
}

func TestRecordingStartedAfterBoot(t *testing.T) {
	if testing.Short() {
		t.Skip("simulates millions of allocations")
	}
	p := serverProgram
	p.allocationCount = 4_000_000
	run := p.simulateRun(t, nil)
	run.Records = run.Records[maxBootCycles+5:]
	m := mustFitModel(t, run)
	if expected := run.Last.Cycle - maxBootCycles - 5; m.GCCount != expected || m.FirstGC != maxBootCycles+6 {
		t.Errorf("it counts %d collections from GC %d, expected %d", m.GCCount, m.FirstGC, expected)
	}
	if warnings := m.ValidationWarnings(); warnings != nil {
		t.Errorf("ValidationWarnings() = %v, expected nil", warnings)
	}
}

func TestRecordingStartedAfterMemorySpike(t *testing.T) {
	if testing.Short() {
		t.Skip("simulates millions of allocations")
	}
	p := serverProgram
	p.allocationCount, p.spikeCount = 12_000_000, 400_000
	run := p.simulateRun(t, nil)
	run.Records = run.Records[maxBootCycles+5:]
	m := mustFitModel(t, run)
	if warnings := m.ValidationWarnings(); warnings != nil || m.PeakPages < 300 {
		t.Errorf("the heap has %d pages, and ValidationWarnings() = %v", m.PeakPages, warnings)
	}
}

func TestValidationWarnings(t *testing.T) {
	if testing.Short() {
		t.Skip("simulates millions of allocations")
	}
	for name, c := range map[string]struct {
		mutate   func(*analysis.Run)
		expected string
	}{
		"none": {func(*analysis.Run) {}, ""},
		"settings that the program set for itself": {func(r *analysis.Run) {
			*r = *serverProgram.simulateRun(t, buildSettingsGrid("3.4")[1].env)
			r.Last.Source.Settings = nil
		}, "Simulating the recorded settings gave"},
		"GC.disable":       {func(r *analysis.Run) { r.Last.Switches |= snapshot.SwitchDisabled }, "GC.disable"},
		"major GCs off":    {func(r *analysis.Run) { r.Last.Switches |= snapshot.SwitchMajorsOff }, "rgengc_allow_full_mark"},
		"unknown settings": {func(r *analysis.Run) { r.Last.Source.SettingsUnknown = true }, "could not be read"},
	} {
		run := serverProgram.simulateRun(t, nil)
		c.mutate(run)
		result, err := Predict(t.Context(), mustNewRecording(t, run), Options{FixedSettings: buildSettingsGrid("3.4")[2].env, MaxRSS: 1 << 30, Progress: ignoreProgress})
		if err != nil {
			t.Fatal(err)
		}
		expectValidated := c.expected == ""
		if result.IsValidated != expectValidated || (result.Recommended != nil) != expectValidated || !strings.Contains(strings.Join(result.ValidationWarnings, " "), c.expected) {
			t.Errorf("%s: validated %t, warnings %q, recommended %v", name, result.IsValidated, result.ValidationWarnings, result.Recommended)
		}
	}
}

func TestThrashingSimulationIsAborted(t *testing.T) {
	p := serverProgram
	p.allocationCount, p.mallocBytes = 300_000, 100
	_, _, err := mustFitModel(t, p.simulateRun(t, nil)).Predict(t.Context(), Env{envPrefix + "MALLOC_LIMIT": "1", envPrefix + "MALLOC_LIMIT_MAX": "1"})
	if !errors.Is(err, errThrashing) {
		t.Errorf("got %v", err)
	}
}

func TestFitIsCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Fit(ctx, mustNewRecording(t, serverProgram.simulateRun(t, nil))); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

// A trace may be corrupt, or contain torn reads.
func TestFitToleratesCorruptRecords(t *testing.T) {
	small := serverProgram
	small.allocationCount, small.permanentCount = 60_000, 10_000
	validRun := small.simulateRun(t, nil)
	rapid.Check(t, func(t *rapid.T) {
		rng := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		corruptValue := func(n *snapshot.Optional[int64]) {
			if rng.IntN(10) == 0 {
				*n = snapshot.Optional[int64]{Value: []int64{-1, 0, 1, n.Value / 3, n.Value * 2, math.MaxInt64}[rng.IntN(6)], Known: rng.IntN(4) > 0}
			}
		}
		run := analysis.Run{First: validRun.First, Last: validRun.Last}
		for _, r := range validRun.Records {
			r.GenerationStats = new(*r.GenerationStats)
			for _, f := range snapshot.GenerationStatsFields {
				corruptValue(f.Pointer(r.GenerationStats))
			}
			for _, f := range snapshot.RecordCountFields {
				corruptValue(f.Pointer(&r))
			}
			gc := snapshot.Known(r.GC)
			corruptValue(&gc)
			if r.GC = gc.Value; rng.IntN(8) > 0 {
				run.Records = append(run.Records, r)
			}
		}
		r, err := NewRecording(&run)
		if err != nil || r.validate() != nil {
			return
		}
		// Large limits prevent random malloc sizes from slowing down the simulation.
		r.Env = Env{envPrefix + "MALLOC_LIMIT": "512m", envPrefix + "MALLOC_LIMIT_MAX": "512m"}
		m := &Model{Recording: r, costs: fitUnitCosts(collectCostSamples(r.records))}
		f := &fittedPopulation{population: r.buildTimeline().generatePopulation(rng)}
		if f.replay, err = m.simulate(context.Background(), f, nil); err != nil {
			t.Fatal(err)
		}
		if _, err := json.Marshal(m.predictMetrics(f, f.replay)); err != nil {
			t.Fatal(err)
		}
	})
}

func TestFitRecoversUnitCosts(t *testing.T) {
	expected := unitCosts{workCycles: 200e-6, workMajorMarks: 90e-9, workMinorMarks: 30e-9, workFreedObjects: 10e-9}
	var all []costSample
	for i := range 20 {
		for _, w := range []workCounts{{workCycles: 1, workMajorMarks: 1e5}, {workCycles: 1, workMinorMarks: float64(i) * 2e3}, {workFreedObjects: 5e4}} {
			all = append(all, costSample{w, expected.estimateSeconds(w)})
		}
	}
	for kind, got := range fitUnitCosts(all) {
		if math.Abs(computeRelativeError(got, expected[kind])) > 0.1 {
			t.Errorf("unit cost %d is %g, expected %g", kind, got, expected[kind])
		}
	}
}

func ignoreProgress(string, int64, int64) {}
