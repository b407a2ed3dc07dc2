package report

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"

	"gcview/engine/analysis"
	"gcview/engine/snapshot"
	"gcview/engine/task"
	"gcview/engine/units"
)

// recentRecordCount is the number of records in the text report. JSON and CSV
// include all records.
const recentRecordCount = 10

// WriteText writes the report as human-readable text: findings first, then
// statistics.
func (r *Report) WriteText(w io.Writer) error { return r.buildDocument().writeText(w) }

// WriteHTML writes the content of WriteText as one self-contained page, with plots and the
// heap map.
func (r *Report) WriteHTML(w io.Writer) error { return r.buildDocument().writeHTML(w) }

func (r *Report) buildDocument() *document {
	var p document
	summary := r.Summarize()
	findings := r.collectFindings(&summary)
	r.addSourceSection(&p)
	addWarningsSection(&p, r.Warnings)
	r.addFindingsSection(&p, &summary, findings)
	r.addStatisticsSections(&p, &summary)
	p.addNextStep(r.formatNextStep(&summary, findings))
	return &p
}

// addStatisticsSections adds all that follows the findings.
func (r *Report) addStatisticsSections(p *document, summary *analysis.Summary) {
	s := r.buildReportSnapshot()
	p.addMarkup(func(out *strings.Builder) {
		writeMemoryPlot(out, "Resident memory", s, 0)
		writePausePlot(out, "GC pauses", s, 0)
		writeGCTimePlot(out, "CPU time per collection", &r.Run, 0)
	})
	if r.Objects != nil {
		r.Objects.addSections(p)
	}
	// A single snapshot may contain one record, which is too few for a summary.
	if len(r.Records) > 1 || r.Last != r.First {
		r.addSummarySection(p, summary)
	}
	r.addPausesSection(p)
	if r.Last == r.First && s.Source.Traits().IsRealTime {
		p.addHeading("Read once")
		p.addParagraph("Add --duration 30s for GC overhead, the rates, and whether the heap grows.")
		if r.Objects == nil {
			p.addParagraph("Add --objects for the retainers; it stops the process briefly.")
		}
	}
	addMemorySection(p, s, summary.Memory)
	addSharingSections(p, s)
	r.addClassSections(p)
	r.addHeapSection(p)
	addRecordsSection(p, r.Records)
	addValuesSection(p, "GC.stat", s.Stat)
	addValuesSection(p, "Counters", s.Counters)
	addValuesSection(p, "Profile totals (total_time in microseconds)", s.Profile)
}

func addWarningsSection(p *document, warnings []task.Warning) {
	if len(warnings) > 0 {
		p.addHeading("Problems")
	}
	for _, warning := range warnings {
		p.addHangingParagraph("- ", FormatWarning(warning))
	}
}

func (r *Report) addSourceSection(p *document) {
	source := r.Last.Source
	kind := string(source.Kind)
	if source.Kind == snapshot.KindSimulator { // JSON and traces store this kind as "engine".
		kind = "simulator"
	}
	title := fmt.Sprintf("Ruby %s %s", source.Ruby, kind)
	if source.Name != "" {
		title += ": " + source.Name
	}
	p.addHeading(title)
	addProcessDescription(p, r.Last)
	if r.isDump() && r.Objects.LayoutError != nil {
		p.addParagraph("The version is inferred from the dump's format.")
	} else if source.RubyInferred {
		p.addParagraph("The version is inferred from the dump's format; --ruby overrides it.")
	}
	if r.DumpPause != nil {
		p.addParagraph("To copy its memory, %s.", FormatDumpPause(*r.DumpPause))
	}
	if source.Simulated && !r.isUnmodifiedDump() {
		p.addParagraph("Times are simulated, not measured.")
	}
	if source.SettingsUnknown {
		p.addParagraph("The RUBY_GC_* settings are unknown.")
	}
	for _, name := range slices.Sorted(maps.Keys(source.Settings)) {
		p.addParagraph("%s=%s", name, source.Settings[name])
	}
}

func addFindings(p *document, findings []analysis.Finding) {
	for i, finding := range findings {
		label := fmt.Sprintf("%d. ", i+1)
		p.addAdvice(label, finding.Message)
		p.addHangingParagraph(strings.Repeat(" ", len(label)), "Evidence: "+finding.Evidence+".")
	}
}

func (r *Report) addFindingsSection(p *document, summary *analysis.Summary, findings []analysis.Finding) {
	// For a dump or a single snapshot, the absence of findings is inconclusive, so the
	// section is omitted.
	hasTimeSeries := r.Last != r.First && !r.isDump()
	if len(findings) == 0 && !hasTimeSeries {
		return
	}
	p.addHeading("Findings")
	if len(findings) == 0 && hasWorkers(r.Last) {
		p.addParagraph("No issues found in this master. Its workers were not examined.")
	} else if len(findings) == 0 {
		p.addParagraph("No issues found.")
	}
	addFindings(p, findings)
	if bound := analysis.DescribePauseBound(r.Last); bound != "" {
		p.addParagraph("%s", bound)
	}
	growth := summary.Memory
	if growth != nil && growth.Trend == analysis.TrendGrowing {
		return
	}
	if growth != nil && hasTimeSeries && growth.Trend != analysis.TrendSpike {
		p.addParagraph("%s", growth.DescribeTrend())
	}
	if majorCount := summary.Slope.MajorCount; majorCount < analysis.MinMajorCount && hasTimeSeries {
		p.addParagraph("Whether the heap keeps growing is unknown: that takes %d major collections, and this run shows %d.", analysis.MinMajorCount, majorCount)
	}
}

func (r *Report) addSummarySection(p *document, s *analysis.Summary) {
	const unknown = "unknown"
	formatTotalAndRate := func(total, rate snapshot.Optional[float64]) string {
		return total.FormatOr(func(n float64) string { return formatRoundedCount(n) + " objects" }, unknown) +
			rate.FormatOr(func(n float64) string { return ", " + formatRoundedCount(n) + " a second" }, "")
	}
	promoted := formatTotalAndRate(s.PromotionCount, s.PromotionRate)
	if s.PromotionCount.Known && !s.IsPromotionCountExact {
		promoted = "at least " + promoted
	}
	perGC := unknown
	if t := s.CycleTimes; t.CycleCount > 0 {
		perGC = fmt.Sprintf("p50 %s, p90 %s, p99 %s, max %s (GC %d)",
			units.FormatSeconds(t.P50), units.FormatSeconds(t.P90), units.FormatSeconds(t.P99), units.FormatSeconds(t.Max), t.MaxGC)
	}

	p.addHeading("Collections")
	p.addRows("ll", slices.DeleteFunc([][]string{
		{"duration", units.FormatSeconds(s.DurationSeconds)},
		{"time in GC", s.GCTime.FormatOr(units.FormatSeconds, unknown) +
			s.GCTimeFraction.FormatOr(func(fraction float64) string { return ", " + units.FormatPercent(fraction) }, "")},
		{"CPU per GC", perGC},
		{"count", fmt.Sprintf("%s: %s minor, %s major", units.FormatCount(s.MinorCount+s.MajorCount), units.FormatCount(s.MinorCount), units.FormatCount(s.MajorCount))},
		{"started by", formatCauses(s.GCBy)},
		{"major by", formatCauses(s.MajorBy)},
		{"allocated", formatTotalAndRate(s.AllocationCount, s.AllocationRate)},
		{"promoted", promoted},
		{"heap slope", cmp.Or(formatSlope(s.Slope), "unknown: it takes two major collections")},
		{"recent", formatSlope(s.LateSlope)},
	}, func(row []string) bool { return row[1] == "" }))
	if s.CycleTimes.CycleCount == 0 && s.MinorCount+s.MajorCount > 0 && !r.Last.Stat.Get("time").Known {
		p.addParagraph("This Ruby times its collections only while GC::Profiler is enabled.")
	}
	if !s.GCTime.Known && r.Last != r.First && r.Last.Stat.Get("time").Known && !r.HasGCTime() {
		p.addParagraph("The time in GC is unknown because GC.measure_total_time was off.")
	}
	if merged := s.MinorCount + s.MajorCount - int64(len(r.Records)); merged > 0 {
		p.addParagraph("Too fast to sample separately, and merged into the next record: %s.", units.FormatQuantity(merged, "collection"))
	}
	if r.RestartCount > 0 {
		p.addParagraph("The command ran %d Rubies in turn. Counts and times per GC cover them all, and the rest only the last.", r.RestartCount+1)
	}
	if r.Last.TornFrameCount > 0 {
		p.addParagraph("Dropped because the heap changed while it was read: %s.", units.FormatQuantity(r.Last.TornFrameCount, "frame"))
	}
}

func formatRoundedCount(n float64) string { return units.FormatCount(int64(math.Round(n))) }

func formatSlope(s analysis.Slope) string {
	if s.CycleCount > 0 && s.PerSecond.Known {
		return fmt.Sprintf("%s slots a second: %s to %s marked over the last %s",
			formatRoundedCount(s.PerSecond.Value), units.FormatCount(s.FirstLiveSlots), units.FormatCount(s.LastLiveSlots), units.FormatQuantity(s.CycleCount, "GC"))
	}
	if !s.PerMajor.Known {
		return ""
	}
	rate := s.PerSecond.FormatOr(func(n float64) string { return formatRoundedCount(n) + " slots a second" }, formatRoundedCount(s.PerMajor.Value)+" slots a major")
	return fmt.Sprintf("%s: %s to %s live over %d majors", rate, units.FormatCount(s.FirstLiveSlots), units.FormatCount(s.LastLiveSlots), s.MajorCount)
}

func formatCauses(causes snapshot.Values) string {
	parts := make([]string, len(causes))
	for i, cause := range causes {
		parts[i] = cause.Name + " " + units.FormatCount(cause.Count)
	}
	return strings.Join(parts, ", ")
}

func (r *Report) addHeapSection(p *document) {
	s := r.buildReportSnapshot()
	if len(s.Pools) == 0 || s.PageCount() == 0 && !r.isDump() { // A trace of gcview monitor has no pages.
		return
	}
	switch {
	case r.isUnmodifiedDump():
		p.addHeading("Heap")
		if len(r.Objects.FreeSlots) == 0 {
			p.addParagraph("Pages without any object are in a dump only with full: true.")
		}
	case hasStalePages(s):
		p.addHeading("Heap when its pages were last read")
		p.addParagraph("Pages are read less often than counters. By GC %d it had %s.", s.Cycle, units.FormatQuantity(s.Stat.Get("heap_allocated_pages").Value, "page"))
	default:
		p.addHeading(fmt.Sprintf("Heap at GC %d", s.Cycle))
	}
	rows := [][]string{{"slot size", "pages", "size", "slots", "free", "used"}}
	for _, pool := range s.Pools {
		var slots, free int
		for _, page := range pool.Pages {
			slots += int(page.SlotCount)
			free += int(page.FreeCount)
		}
		used := unknownPlaceholder
		if slots > 0 {
			used = units.FormatPercent(1 - float64(free)/float64(slots))
		}
		rows = append(rows, []string{
			units.FormatBytes(pool.SlotSize), units.FormatCount(len(pool.Pages)), units.FormatBytes(len(pool.Pages) * s.PageSize),
			units.FormatCount(slots), units.FormatCount(free), used,
		})
	}
	p.addTable("rrrrrr", rows)
	p.addMarkup(r.writeHeapMap)
}

// hasStalePages reports whether the page count of s is inconsistent with its
// GC.stat.
func hasStalePages(s *snapshot.Snapshot) bool {
	listed := int64(s.PageCount())
	inUse, all := s.Stat.Get("heap_eden_pages"), s.Stat.Get("heap_allocated_pages")
	return all.Known && (listed < inUse.Value || listed > all.Value)
}

func addRecordsSection(p *document, records []snapshot.Record) {
	if len(records) == 0 {
		return
	}
	p.addHeading("Latest collections")
	rows := [][]string{{"GC", "kind", "started by", "CPU time", "marked", "freed", "pages"}}
	for _, r := range records[max(0, len(records)-recentRecordCount):] {
		kind := "minor"
		switch {
		case r.CycleCount > 1:
			kind = fmt.Sprintf("%d merged", r.CycleCount)
		case r.MajorCount > 0:
			kind = strings.TrimSpace("major " + r.Reason.MajorBy())
		}
		rows = append(rows, []string{
			fmt.Sprint(r.GC), kind, r.Reason.GCBy(), r.GCTime.FormatOr(units.FormatSeconds, unknownPlaceholder),
			r.MarkedSlots.FormatOr(units.FormatCount, unknownPlaceholder), r.RemovingObjects.FormatOr(units.FormatCount, unknownPlaceholder), r.HeapUsePages.FormatOr(units.FormatCount, unknownPlaceholder),
		})
	}
	p.addTable("rllrrrr", rows)
}

func addValuesSection(p *document, title string, values snapshot.Values) {
	if len(values) == 0 {
		return
	}
	p.addHeading(title)
	var rows [][]string
	for _, v := range values {
		rows = append(rows, []string{v.Name, units.FormatCount(v.Count)})
	}
	p.addRows("lr", rows)
}

// FormatWarning formats p, prefixed with p.Line unless p.Line is 0.
func FormatWarning(p task.Warning) string {
	if p.Line == 0 {
		return p.Message
	}
	return fmt.Sprintf("line %d: %s", p.Line, p.Message)
}
