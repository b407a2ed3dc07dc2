package report

import (
	"encoding/json/jsontext"
	"fmt"
	"strings"
	"time"

	"gcview/engine/analysis"
	"gcview/engine/snapshot"
	"gcview/engine/units"
	"gcview/views"
)

// textPauseCount and textStackDepth limit the longest pauses in the text report, and
// the stack of the longest one that has a stack. JSON has all that the log retains.
const (
	textPauseCount = 10
	textStackDepth = 8
)

// clockTimeLayout is RFC 3339 with a fixed width, so that times sort as text.
const clockTimeLayout = "2006-01-02T15:04:05.000000Z07:00"

// formatClockTime returns the UTC time at seconds on the clock of Snapshot.Time, or ""
// if process has no clock time.
func formatClockTime(process *snapshot.Process, seconds float64) string {
	clockTime, ok := process.ComputeClockTime(seconds)
	if !ok {
		return ""
	}
	return clockTime.UTC().Format(clockTimeLayout)
}

func (r *Report) addPausesSection(p *document) {
	s := analysis.SummarizePauses(r.Last.Pauses, r.Last.Time)
	if s == nil {
		if r.Last != r.First && !r.Last.Source.Simulated {
			p.addHeading("Pauses")
			p.addParagraph("Unknown: they were not measured. --pauses measures those of a process.")
		}
		return
	}
	p.addHeading("Pauses")
	p.addRows("ll", buildPauseRows(s))
	for _, caveat := range listPauseCaveats(s) {
		p.addParagraph("%s", caveat)
	}
	addLongestPauses(p, &r.Last.Source.Process, takeFirst(s.Longest, textPauseCount))
}

// listPauseCaveats returns a sentence for each reason that the figures of s are incomplete.
func listPauseCaveats(s *analysis.PauseSummary) (caveats []string) {
	if s.Stats == nil {
		caveats = append(caveats, "Polling sees only the long pauses and the total, so the count and the percentiles are unknown.")
	}
	if s.LostRecordCount > 0 {
		caveats = append(caveats, "Some pauses are missing, because the measurement lost "+units.FormatQuantity(s.LostRecordCount, "record")+".")
	}
	return caveats
}

func buildPauseRows(s *analysis.PauseSummary) (rows [][]string) {
	if method := s.Method(); method != snapshot.PauseMethodModel {
		rows = append(rows, []string{"method", method.String() + s.Overhead.FormatOr(func(f float64) string { return ", overhead at least " + units.FormatPercent(f) }, "")})
	}
	total := units.FormatDuration(s.Total) + " of " + units.FormatDuration(s.MeasuredTime) +
		s.Fraction.FormatOr(func(f float64) string { return ", " + units.FormatPercent(f) }, "")
	if s.Stats == nil {
		return append(rows, []string{"total", "about " + total})
	}
	if rows = append(rows, []string{"count", units.FormatCount(s.Stats.Count)}, []string{"total", total}); s.Stats.Count == 0 {
		return rows
	}
	if s.Stats.OffCPUTime > 0 {
		rows = append(rows, []string{"off the CPU", units.FormatDuration(s.Stats.OffCPUTime)})
	}
	var percentiles, windows []string
	for _, percent := range analysis.PausePercents {
		percentiles = append(percentiles, fmt.Sprintf("p%v %s", percent, units.FormatDuration(s.Stats.ComputePercentile(percent))))
	}
	rows = append(rows, []string{"duration", strings.Join(percentiles, ", ")})
	for i, size := range snapshot.PauseWindowSizes {
		if fraction := s.ComputeWorstFraction(i); fraction.Known {
			windows = append(windows, units.FormatPercent(fraction.Value)+" of "+views.FormatWindowSize(size))
		}
	}
	if len(windows) > 0 {
		rows = append(rows, []string{"worst window", strings.Join(windows, ", ")})
	}
	for kind, totals := range s.Stats.ByKind {
		if totals.Count > 0 {
			rows = append(rows, []string{analysis.DescribePauseKind(snapshot.PauseKind(kind)), fmt.Sprintf("%s in %s, the longest %s",
				units.FormatDuration(totals.Total), units.FormatQuantity(totals.Count, "pause"), units.FormatDuration(totals.Max))})
		}
	}
	return rows
}

func addLongestPauses(p *document, process *snapshot.Process, pauses []snapshot.Pause) {
	if len(pauses) == 0 {
		return
	}
	p.addHeading("Longest pauses")
	rows := [][]string{{"start", "pause", "CPU", "GC", "thread", "work"}}
	var withStack *snapshot.Pause
	for i := range pauses {
		pause := &pauses[i]
		cpuTime, gc, thread := views.FormatPauseFields(pause, unknownPlaceholder)
		rows = append(rows, []string{views.FormatClockTime(process, pause.Start, 3), units.FormatDuration(pause.Duration), cpuTime, gc, thread, analysis.DescribePause(pause)})
		if withStack == nil && pause.Stack != nil {
			withStack = pause
		}
	}
	if p.addTable("rrrrrl", rows); withStack != nil {
		p.addHeading("Ruby stack in the pause of " + units.FormatDuration(withStack.Duration))
		for _, frame := range takeFirst(withStack.Stack.Frames, textStackDepth) {
			p.addRows("l", [][]string{{frame}})
		}
	}
}

// buildPausesObject returns nil if pauses were not measured.
func buildPausesObject(last *snapshot.Snapshot) jsonObject {
	s := analysis.SummarizePauses(last.Pauses, last.Time)
	if s == nil {
		return nil
	}
	o := jsonObject{{"method", s.Method().String()}}
	if s.Stats != nil {
		o = append(o, jsonMember{"count", s.Stats.Count})
	}
	o = append(o, jsonMember{"total", s.Total.Seconds()}, jsonMember{"measured_time", s.MeasuredTime.Seconds()})
	o = o.appendIfKnown("share", s.Fraction)
	if len(s.Longest) > 0 {
		o = append(o, jsonMember{"max", s.Longest[0].Duration.Seconds()})
	}
	if s.Stats != nil && s.Stats.Count > 0 {
		o = append(o, buildDistributionMembers(s)...)
	}
	o = append(o.appendIfKnown("overhead", s.Overhead), jsonMember{"lost_records", s.LostRecordCount})
	if s.PollingCause != "" {
		o = append(o, jsonMember{"polling_cause", s.PollingCause})
	}
	longest := make([]jsonObject, len(s.Longest))
	for i := range longest {
		longest[i] = buildPauseObject(&last.Source.Process, &s.Longest[i])
	}
	return append(o, jsonMember{"longest", longest})
}

func buildDistributionMembers(s *analysis.PauseSummary) (o jsonObject) {
	for _, percent := range analysis.PausePercents {
		o = append(o, jsonMember{strings.Replace(fmt.Sprint("p", percent), ".", "", 1), s.Stats.ComputePercentile(percent).Seconds()})
	}
	if s.Stats.CPUTimeCount == s.Stats.Count {
		o = append(o, jsonMember{"cpu_time", (s.Stats.Total - s.Stats.OffCPUTime).Seconds()})
	}
	var windows, phases jsonObject
	for i, size := range snapshot.PauseWindowSizes {
		windows = windows.appendIfKnown(size.String(), s.ComputeWorstFraction(i))
	}
	for kind, totals := range s.Stats.ByKind[:snapshot.PauseKindUnknown] {
		phases = append(phases, jsonMember{snapshot.PauseKind(kind).String(), jsonObject{{"count", totals.Count}, {"total", totals.Total.Seconds()}, {"max", totals.Max.Seconds()}}})
	}
	return append(o, jsonMember{"worst_share", windows}, jsonMember{"phases", phases})
}

// A pauseField is a key of a pause in JSON, and a column in CSV.
type pauseField struct {
	name     string
	isNumber bool
	// format returns "" for an unknown value.
	format func(*snapshot.Process, *snapshot.Pause) string
}

func formatNonzero(n int64) string {
	if n == 0 {
		return ""
	}
	return formatInt(n)
}

func formatExactDuration(d time.Duration) string {
	return formatFloat(float64(d) / float64(time.Second))
}

var pauseFields = []pauseField{
	{"start", false, func(process *snapshot.Process, p *snapshot.Pause) string {
		return formatClockTime(process, p.Start.Seconds())
	}},
	{"end", false, func(process *snapshot.Process, p *snapshot.Pause) string {
		return formatClockTime(process, p.End().Seconds())
	}},
	{"time", true, func(_ *snapshot.Process, p *snapshot.Pause) string { return formatExactDuration(p.Start) }},
	{"duration", true, func(_ *snapshot.Process, p *snapshot.Pause) string { return formatExactDuration(p.Duration) }},
	{"cpu_time", true, func(_ *snapshot.Process, p *snapshot.Pause) string {
		if p.CPUTime == snapshot.UnknownCPUTime {
			return ""
		}
		return formatExactDuration(p.CPUTime)
	}},
	{"gc", true, func(_ *snapshot.Process, p *snapshot.Pause) string { return formatNonzero(p.GC) }},
	{"phase", false, func(_ *snapshot.Process, p *snapshot.Pause) string { return p.Work.Kind().String() }},
	{"work", false, func(_ *snapshot.Process, p *snapshot.Pause) string { return p.Work.String() }},
	{"major_by", false, func(_ *snapshot.Process, p *snapshot.Pause) string { return p.Reason.MajorBy() }},
	{"gc_by", false, func(_ *snapshot.Process, p *snapshot.Pause) string { return p.Reason.GCBy() }},
	{"thread", true, func(_ *snapshot.Process, p *snapshot.Pause) string { return formatNonzero(int64(p.Thread)) }},
}

func buildPauseObject(process *snapshot.Process, p *snapshot.Pause) (o jsonObject) {
	for _, field := range pauseFields {
		switch text := field.format(process, p); {
		case text == "":
		case field.isNumber:
			o = append(o, jsonMember{field.name, jsontext.Value(text)})
		default:
			o = append(o, jsonMember{field.name, text})
		}
	}
	if p.Stack != nil {
		o = append(o, jsonMember{"stack", p.Stack.Frames})
	}
	return o
}
