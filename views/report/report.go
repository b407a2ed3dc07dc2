// Package report writes the data of the UI screens without a terminal: as
// human-readable text, and as JSON, CSV and GC::Profiler's table.
package report

import (
	"slices"

	"gcview/engine/analysis"
	"gcview/engine/snapshot"
	"gcview/engine/task"
	"gcview/engine/units"
)

// A Report contains the data of one run. It describes the heap of the run's last
// snapshot.
type Report struct {
	analysis.Run
	// Objects is set for a heap dump, a core file, and a process whose objects were read.
	Objects *Objects
	// DumpPause is the time for which the process was suspended to read its objects, in
	// seconds. It is nil for any other source.
	DumpPause *float64
	Warnings  []task.Warning
}

// buildReportSnapshot returns the snapshot that the report describes. A dump
// contains no GC counters, so the simulator's counters are omitted until it has run
// a collection. A partial dump has no free slot data either, so Stat and Pools are
// omitted too.
func (r *Report) buildReportSnapshot() *snapshot.Snapshot {
	s := *r.Last
	if r.isUnmodifiedDump() {
		s.Counters, s.Profile = nil, nil
		if r.Objects.Partial {
			s.Stat, s.Pools = nil, nil
		}
	}
	return &s
}

// collectFindings merges r.Objects.Findings with the findings of the run. A dump's
// finding replaces the run's finding of the same kind, because the dump's finding
// identifies the class.
func (r *Report) collectFindings(summary *analysis.Summary) []analysis.Finding {
	findings := r.ComputeFindings(summary)
	if r.Objects == nil {
		return findings
	}
	if r.Objects.Partial { // The run analysis would count the omitted objects as free slots.
		return r.Objects.Findings
	}
	for _, dumpFinding := range r.Objects.Findings {
		findings = slices.DeleteFunc(findings, func(f analysis.Finding) bool { return f.Kind == dumpFinding.Kind })
	}
	return slices.Concat(r.Objects.Findings, findings)
}

func (r *Report) isDump() bool { return r.Objects != nil && r.Last.Source.Traits().IsHeapImage }

func (r *Report) isUnmodifiedDump() bool { return r.isDump() && r.Last.Cycle == 0 }

// FormatDumpPause describes the time in seconds for which a process was suspended
// to copy its memory.
func FormatDumpPause(seconds float64) string {
	if seconds == 0 {
		return "the process was not stopped"
	}
	return "the process was stopped for " + units.FormatSeconds(seconds)
}
