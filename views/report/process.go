package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"gcview/engine/analysis"
	"gcview/engine/snapshot"
	"gcview/engine/units"
	"gcview/views"
)

// buildMemoryObject returns the RSS breakdown with its age, and the totals of the last
// frame. rss is the sum of the breakdown, or rss_latest if there is none.
func buildMemoryObject(s *snapshot.Snapshot) jsonObject {
	o := buildValuesObject(s.Memory)
	if !slices.ContainsFunc(o, func(m jsonMember) bool { return m.name == snapshot.KeyRSS }) {
		o = o.appendIfKnown(snapshot.KeyRSS, s.Usage.RSS)
	}
	o = o.appendIfKnown("age", s.ComputeMemoryAge())
	o = o.appendIfKnown("rss_latest", s.Usage.RSS)
	o = o.appendIfKnown("rss_peak", s.Usage.PeakRSS)
	o = o.appendIfKnown("cgroup_limit", s.Usage.CgroupLimit)
	return o.appendIfKnown("cgroup_usage", s.Usage.CgroupUsage)
}

// buildGrowthObject returns the bytes per second of each key of the breakdown. growth may
// be nil.
func buildGrowthObject(growth *analysis.MemoryGrowth) (o jsonObject) {
	if growth == nil {
		return nil
	}
	for _, rate := range growth.Rates {
		o = append(o, jsonMember{rate.Name, int64(math.Round(rate.BytesPerSecond))})
	}
	return o
}

// addProcessDescription says where and when the process of s was read, and how it ended.
func addProcessDescription(p *document, s *snapshot.Snapshot) {
	source := &s.Source
	if clockTime, ok := source.ComputeClockTime(s.Time); ok {
		text := "Last read " + clockTime.Local().Format("2006-01-02 15:04:05 MST") + " on " + cmp.Or(source.Host, "an unknown host") +
			source.ComputeProcessAge(s.Time).FormatOr(func(age float64) string { return ", at an age of " + units.FormatInterval(age) }, "") + "."
		if source.MasterPID != 0 {
			text += fmt.Sprintf(" It is a worker of pid %d.", source.MasterPID)
		}
		p.addParagraph("%s", text)
	}
	if usage := views.FormatUsage(&s.Usage); usage != "" {
		p.addParagraph("%s%s.", usage, formatAllocator(source.Allocator))
	}
	if exit := views.DescribeExit(s); exit != "" {
		p.addParagraph("%s", exit)
	}
}

func formatAllocator(allocator string) string {
	if allocator == "" {
		return ""
	}
	return "; the allocator is " + allocator
}

// addMemorySection adds the RSS breakdown of s, with the rates of growth, which may be nil.
func addMemorySection(p *document, s *snapshot.Snapshot, growth *analysis.MemoryGrowth) {
	const minReportedAge = 0.5 // seconds
	rss := s.Memory.Get(snapshot.KeyRSS)
	if !rss.Known {
		return
	}
	p.addHeading("RSS breakdown: " + units.FormatBytes(rss.Value))
	if age := s.ComputeMemoryAge().Value; age >= minReportedAge {
		p.addParagraph("Measured %s before the last reading, which has an RSS of %s.", units.FormatInterval(age), s.Usage.RSS.FormatOr(units.FormatBytes, unknownPlaceholder))
	}
	hasRates := growth != nil && len(growth.Rates) > 0
	var rows [][]string
	for _, row := range views.BuildRSSBreakdown(s.Memory) {
		formatFraction := func(n int64) string { return units.FormatPercent(float64(n) / float64(max(1, rss.Value))) }
		cells := []string{row.Name, row.Size.FormatOr(units.FormatBytes, unknownPlaceholder), row.Size.FormatOr(formatFraction, "")}
		if hasRates {
			cells = append(cells, row.FormatRate(growth, ""))
		}
		rows = append(rows, cells)
	}
	p.addRows("lrrr", rows)
	if hasRates {
		p.addParagraph("The rates are fitted over the last %s.", units.FormatInterval(growth.End-growth.Start))
	}
	p.addParagraph("%s", views.FormatMallocSummary(s))
}

// buildExitObject returns nil unless the process has exited.
func buildExitObject(s *snapshot.Snapshot) (o jsonObject) {
	exit := s.Exit
	if exit == nil {
		return nil
	}
	if clockTime, ok := s.Source.ComputeClockTime(exit.Time); ok {
		o = append(o, jsonMember{"time", clockTime})
	}
	o = o.appendIfKnown("code", exit.Code)
	o = o.appendIfKnown("signal", exit.Signal)
	if exit.OOMKilled.Known {
		o = append(o, jsonMember{"oom_killed", exit.OOMKilled.Value != 0})
	}
	return append(o, jsonMember{"totals_final", exit.HasFinalTotals})
}
