package analysis

import (
	"fmt"

	"gcview/engine/snapshot"
	"gcview/engine/units"
)

// A Finding is a potential GC or memory problem detected in a run.
type Finding struct {
	// Kind is the machine-readable identifier of the rule.
	Kind string `json:"kind"`
	// Message describes the problem and its remedy. Evidence lists the supporting
	// measurements.
	Message  string `json:"message"`
	Evidence string `json:"evidence"`
}

// Rule thresholds. Lower values yield more findings and more false positives.
const (
	minCycleCount          = 10        // minimum sample size for a fraction of the collections
	highGCTimeFraction     = 0.10      // of the run's duration
	highMajorFraction      = 0.25      // of the collections
	highMallocGCFraction   = 0.50      // of the collections
	highExplicitGCFraction = 0.10      // of the collections
	highPromotionFraction  = 0.10      // of the objects allocated
	highShadyFraction      = 0.10      // of the old objects
	longGCSeconds          = 0.1       // seconds
	leakGrowthFraction     = 0.10      // of the live slots, over the second half of the major GCs
	highFreeSlotFraction   = 0.75      // of the slots; by default Ruby frees pages beyond 0.65
	highMallocFreeFraction = 0.25      // of the resident memory
	highMallocUsedFraction = 0.60      // of the resident memory
	minMallocUsedBytes     = 128 << 20 // the code of a large application alone can use this much malloc memory
	minWastedBytes         = 16 << 20  // smaller amounts of wasted memory are not reported
	lowGCOverhead          = 0.02      // of the run's duration; below this fraction, tuning has no benefit
	minUnprotectedCount    = 10_000    // objects
)

// A rule returns an empty message if it does not apply. The message includes a
// remedy only if the run's data indicates that the remedy applies to the process
// and its Ruby version.
type rule func(*Run, *Summary) (message, evidence string)

// rules is ordered by descending severity.
var rules = []struct {
	kind  string
	check rule
}{
	{"oom_killed", checkOOMKill},
	{"gc_switched", checkGCSwitches},
	// Pauses are measured only on request, so they are then the subject of the report.
	{"long_pause", checkLongPauses},
	{"rss_grows", checkRSSGrowth},
	{"heap_grows", checkHeapGrowth},
	{"rss_spike", checkRSSSpike},
	{"lost_sharing", checkLostSharing},
	{"preempted_pause", checkPreemptedPauses},
	{"gc_share", checkGCOverhead},
	{"explicit_gc", checkExplicitGC},
	{"frequent_majors", checkMajorFrequency},
	{"malloc_pressure", checkMallocPressure},
	{"long_gc", checkLongGC},
	{"promotion", checkPromotionRate},
	{"shady_objects", checkShadyObjects},
	{"sparse_heap", checkSparseHeap},
	{"malloc_free", checkMallocFree},
	{"malloc_used", checkMallocUsed},
	{"large_stacks", checkStacks},
	{"rss_spike", checkPastSpike},
}

// ComputeFindings applies every rule to the run, whose summary is s.
func (r *Run) ComputeFindings(s *Summary) []Finding {
	if r.Last.Source.Simulated && s.AllocationCount.Value == 0 {
		// No program ran, as with a heap dump: gcview triggered all collections.
		r, s = &Run{First: r.Last, Last: r.Last}, &Summary{}
	}
	var findings []Finding
	for _, rule := range rules {
		if message, evidence := rule.check(r, s); message != "" {
			findings = append(findings, Finding{rule.kind, message, evidence})
		}
	}
	return findings
}

// ComputeMemoryAdvice returns the messages of the memory rules, which require only
// the snapshot s and its growth, which may be nil.
func ComputeMemoryAdvice(s *snapshot.Snapshot, growth *MemoryGrowth) (advice []string) {
	for _, check := range []rule{checkRSSGrowth, checkRSSSpike, checkLostSharing, checkSparseHeap, checkMallocFree, checkMallocUsed, checkStacks, checkPastSpike} {
		if message, _ := check(&Run{First: s, Last: s}, &Summary{Memory: growth}); message != "" {
			advice = append(advice, message)
		}
	}
	return advice
}

// computeCycleFraction returns n as a fraction of all collections, and a
// description such as "3 of 10 GCs". fraction is 0 if the run has fewer than
// minCycleCount collections.
func (s *Summary) computeCycleFraction(n int64) (fraction float64, description string) {
	total := s.MinorCount + s.MajorCount
	if total < minCycleCount {
		return 0, ""
	}
	return float64(n) / float64(total), fmt.Sprintf("%s of %s GCs", units.FormatCount(n), units.FormatCount(total))
}
