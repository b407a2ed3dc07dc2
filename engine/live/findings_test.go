package live

import (
	"strings"
	"testing"
	"time"

	"gcview/engine/analysis"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

// recordRun evaluates each element of steps in w, and adds a frame to the returned
// Run after each evaluation.
func recordRun(t *testing.T, w *rubyFixture, steps ...string) *analysis.Run {
	t.Helper()
	source, run := w.attach(), &analysis.Run{}
	run.Add(source.Snapshot())
	for _, code := range steps {
		w.runCode(code)
		run.Add(mustReadFrame(t, source))
	}
	return run
}

// getFindings returns each finding's message and evidence by kind.
func getFindings(run *analysis.Run) map[string]string {
	summary, findings := run.Summarize(), map[string]string{}
	for _, finding := range run.ComputeFindings(&summary) {
		findings[finding.Kind] = finding.Message + " " + finding.Evidence
	}
	return findings
}

func TestGCTimeIsUnknownAfterATimingGap(t *testing.T) {
	t.Parallel()
	const off, on, collect = "GC.measure_total_time = false;", "GC.measure_total_time = true;", "GC.start;"
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		for name, steps := range map[string][]string{
			"never off":           {on, collect, collect},
			"always off":          {off, collect, collect},
			"off midway":          {on, collect, off, collect},
			"on midway":           {off, collect, on, collect},
			"off between samples": {on, collect, off + collect + on, collect},
		} {
			w := startFixture(t, ruby)
			w.runCode(collect + steps[0])
			run := recordRun(t, w, steps[1:]...)
			summary, expected := run.Summarize(), name == "never off"
			if summary.GCTime.Known != expected || summary.CycleTimes.CycleCount > 0 != expected || run.Last.HasGCTime() != expected {
				t.Errorf("with timing %s the summary is %+v", name, summary)
			}
			if last := run.Records[len(run.Records)-1]; name == "on midway" && !last.GCTime.Known {
				t.Errorf("the GC after timing was switched on has no time: %+v", last)
			}
		}
	}, "3.1", "3.2", "3.3", "3.4", "4.0")
}

func TestDisabledMajorsAreReported(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		w := startFixture(t, ruby)
		w.runCode("GC.start; GC.config(rgengc_allow_full_mark: false); $live = Array.new(50_000) { 'x' * 500 }; GC.start(full_mark: false)")
		run := recordRun(t, w, "churn(1, 1000)", "churn(1, 1000)")
		findings := getFindings(run)
		if !strings.Contains(findings["gc_switched"], "major GCs are off") || findings["sparse_heap"] != "" {
			t.Errorf("the findings are %v", findings)
		}
		for _, record := range run.Records {
			if record.MarkedSlots.Known || record.Reason.IsMajor() || record.MajorCount > 0 {
				t.Errorf("a minor GC that counted no slots has the record %+v", record)
			}
		}
		// heap_marked_slots stays too low until the next GC.
		findings = getFindings(recordRun(t, w, "GC.config(rgengc_allow_full_mark: true)"))
		if len(findings) > 0 {
			t.Errorf("with major GCs on again the findings are %v", findings)
		}
	}, "3.4", "4.0")
}

func TestUnprotectedSurvivorsAreCountedAndNamed(t *testing.T) {
	t.Parallel()
	const count, maxBootCount = 20_000, 1000
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		w := startFixture(t, ruby)
		w.runCode(`require "strscan"; def create_scanner; StringScanner.new(""); end; 4.times { GC.start }`)
		isUnprotected := !w.evalCode[bool](`ObjectSpace.dump(create_scanner).include?('"wb_protected":true')`)

		// The count excludes young survivors and unreachable WB-unprotected objects.
		run := recordRun(t, w, "$young = Array.new(20_000) { Object.new }; GC.start(full_mark: false); GC.disable; 20_000.times { create_scanner }")
		if survivors := run.Last.Profile.Get(snapshot.UnprotectedCountKey); !survivors.Known || survivors.Value > maxBootCount {
			t.Errorf("with only garbage the count is %v", survivors)
		}

		run = recordRun(t, w, "GC.enable; $scanners = Array.new(20_000) { create_scanner }; 4.times { GC.start }")
		survivors, finding := run.Last.Profile.Get(snapshot.UnprotectedCountKey).Value, getFindings(run)["shady_objects"]
		if isUnprotected != (survivors >= count && survivors < count+maxBootCount) || isUnprotected != strings.Contains(finding, "StringScanner") {
			t.Errorf("StringScanner is unprotected: %v, but the count is %d and the finding is %q", isUnprotected, survivors, finding)
		}
	})
}

func TestMallocTrimIsAdvisedOnlyIfItReleasesMemory(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		w := startFixture(t, ruby)
		getAdvice := func() string {
			source := w.attach()
			source.SetRSSSampling(true)
			if !source.Snapshot().Memory.Get("malloc_trim").Known {
				t.Skip("needs glibc's malloc")
			}
			return getFindings(&analysis.Run{First: source.Snapshot(), Last: source.Snapshot()})["malloc_free"]
		}
		w.runCode("strings = Array.new(4000) { 'x' * 10_000 }; $kept = strings.each_slice(20).map(&:last); strings.each_slice(20) { |s| s[0..-2].each(&:clear) }")
		if advice := getAdvice(); !strings.Contains(advice, "malloc_trim") || strings.Contains(advice, "MALLOC_ARENA_MAX") ||
			strings.Contains(advice, "Process.warmup") != w.evalCode[bool]("Process.respond_to?(:warmup)") {
			t.Errorf("with whole free pages in one arena the advice is %q", advice)
		}
		// The child shares every page, and exits when its parent does.
		w.runCode("reader, $writer = IO.pipe; fork { $writer.close; reader.read; exit! }")
		if advice := getAdvice(); advice == "" || strings.Contains(advice, "malloc_trim") {
			t.Errorf("with shared pages the advice is %q", advice)
		}
	})
}

func TestLateSlopeIsNearZeroForConstantHeapSize(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		w := startFixture(t, ruby)
		source, run := w.attach(), &analysis.Run{}
		run.Add(source.Snapshot())
		runStep := func(code string) {
			w.runCode(code)
			run.Add(mustReadFrame(t, source))
		}
		start := time.Now()
		for range 4 {
			runStep("($table ||= []) << Array.new(10_000) { Object.new }; GC.start")
		}
		if slope := run.Summarize().Slope; slope.LastLiveSlots-slope.FirstLiveSlots < 25_000 {
			t.Fatalf("the load has the slope %+v", slope)
		}
		for loadTime, count := time.Since(start), 0; count < 16 || time.Since(start) < 3*loadTime; count++ {
			runStep("GC.start(full_mark: false); sleep 0.005")
		}
		summary := run.Summarize()
		if late := summary.LateSlope.PerSecond; max(late.Value, -late.Value) > summary.Slope.PerSecond.Value/20 || getFindings(run)["heap_grows"] != "" {
			t.Errorf("the late slope is %+v after a slope of %+v", summary.LateSlope, summary.Slope)
		}
	})
}
