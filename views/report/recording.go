package report

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"

	"gcview/engine/analysis"
	"gcview/engine/graph"
	"gcview/engine/group"
	"gcview/engine/monitor"
	"gcview/engine/profile/stacks"
	"gcview/engine/snapshot"
	"gcview/engine/task"
	"gcview/engine/units"
)

const (
	// The limits of the text report. JSON is complete.
	maxTextProcesses, maxTextStacks, maxTextFrames = 15, 5, 12
	// memoryRowCount is the number of intervals into which the memory history is divided.
	memoryRowCount = 10
	memoryBarWidth = 24

	dateTimeLayout = "2006-01-02 15:04:05 UTC"
)

// A Recording is the report on the directory of a flight recorder.
type Recording struct {
	// Report describes Processes[0]. Its Last is nil if no trace of that process remains.
	Report
	Processes []monitor.RecordedProcess
}

func formatDateTime(t time.Time) string { return t.UTC().Format(dateTimeLayout) }

// WriteText writes the findings and history of the first process, a list of all, and then
// the statistics of the first.
func (r *Recording) WriteText(w io.Writer) error { return r.buildDocument().writeText(w) }

// WriteHTML writes the content of WriteText as one self-contained page.
func (r *Recording) WriteHTML(w io.Writer) error { return r.buildDocument().writeHTML(w) }

func (r *Recording) buildDocument() *document {
	var p document
	process := &r.Processes[0]
	r.addOutcomeSection(&p)
	addWarningsSection(&p, r.Warnings)
	var summary analysis.Summary
	if r.Last != nil {
		summary = r.Summarize()
		r.addFindingsSection(&p, &summary, r.collectFindings(&summary))
		addMemoryHistorySection(&p, r.Last)
	}
	addStacksSection(&p, process)
	if len(r.Processes) > 1 {
		r.addProcessesSection(&p)
	}
	if r.Last != nil {
		r.addSourceSection(&p)
		r.addStatisticsSections(&p, &summary)
	} else if r.Objects != nil {
		r.Objects.addSections(&p)
	}
	p.addNextStep(r.formatDumpStep())
	return &p
}

// describeEnd returns a predicate that says how the recording of p ends, and its time.
func describeEnd(p *monitor.RecordedProcess) (string, time.Time) {
	switch {
	case p.Exit != nil:
		exitTime, _ := p.Process.ComputeClockTime(p.Exit.Time) // A recorded process has a start time.
		return monitor.DescribeExit(p.Exit), exitTime
	case p.HasEnded:
		return "called exec", p.SampleTime
	}
	return "was last seen running", p.SampleTime
}

func (r *Recording) addOutcomeSection(p *document) {
	process := &r.Processes[0]
	end, endTime := describeEnd(process)
	p.addHeading(fmt.Sprintf("pid %d (%s) %s at %s", process.Process.PID, process.Name, end, formatDateTime(endTime)))
	role := ""
	if master := process.Process.MasterPID; master != 0 {
		role = fmt.Sprintf(", a worker of pid %d", master)
	}
	p.addParagraph("Ruby %s on %s%s, started at %s.", process.Release, process.Process.Host, role, formatDateTime(process.Process.ForkedAt))
	limit := ""
	if r.Last != nil && r.Last.Usage.CgroupLimit.Known {
		limit = ", and the limit of its cgroup " + units.FormatBytes(r.Last.Usage.CgroupLimit.Value)
	}
	p.addParagraph("Its peak RSS was %s%s.", units.FormatBytes(process.PeakRSS), limit)
	r.addRetainerParagraphs(p)
	p.addParagraph("Its files are in %s.", process.Path)
}

func (r *Recording) addRetainerParagraphs(p *document) {
	process := &r.Processes[0]
	_, dump := process.FindLastDump()
	switch {
	case r.Objects != nil && len(r.Objects.Retainers) > 0:
		origin := "In its last heap dump"
		if dump != nil {
			origin = fmt.Sprintf("In the heap dump of %s, at an RSS of %s", formatDateTime(dump.Time), units.FormatBytes(dump.RSS))
		}
		largest := r.Objects.Retainers[0]
		p.addParagraph("%s, objects took %s. The largest retainer had %s:", origin, units.FormatBytes(r.Objects.Bytes), units.FormatBytes(largest.RetainedBytes))
		p.addRows("ll", [][]string{{"", graph.FormatRetainer(largest.Path, largest.Site)}})
		// A retainer that leaks up to the memory limit has far more than this.
		const minLeakRSSDivisor = 10
		if dump != nil && largest.RetainedBytes < dump.RSS/minLeakRSSDivisor {
			p.addParagraph("That is under a tenth of the RSS, so it does not explain the memory use.")
		}
	case len(process.Dumps) == 0 && len(process.DumpPaths) == 0:
		p.addParagraph("What retained its memory is unknown: no heap dump was taken (see --dump-at-rss).")
		if sibling := r.findSiblingWithDump(); sibling != nil {
			p.addAdvice("", formatSiblingStep(sibling))
		}
	case len(process.DumpPaths) == 0 && process.Dumps[len(process.Dumps)-1].Error == "":
		p.addParagraph("What retained its memory is unknown: its heap dump has been deleted.")
	}
	if n := len(process.Dumps); n > 0 && process.Dumps[n-1].Error != "" {
		p.addParagraph("The heap dump of %s failed: %s.", formatDateTime(process.Dumps[n-1].Time), process.Dumps[n-1].Error)
	}
}

// selectMemoryPoints returns the first and last points of series, and the point with the
// highest RSS in each interval between them.
func selectMemoryPoints(series snapshot.Series) snapshot.Series {
	first, last := series[0], series[len(series)-1]
	selected, previousIndex := snapshot.Series{first}, -1
	for _, point := range series[1 : len(series)-1] {
		index := int(memoryRowCount * (point.Time - first.Time) / max(last.Time-first.Time, 1e-9))
		if index != previousIndex {
			selected, previousIndex = append(selected, point), index
		} else if highest := &selected[len(selected)-1]; point.Values.Get(snapshot.KeyRSS).Value >= highest.Values.Get(snapshot.KeyRSS).Value {
			*highest = point
		}
	}
	return append(selected, last)
}

func addMemoryHistorySection(p *document, s *snapshot.Snapshot) {
	if len(s.UsageSeries) < 2 {
		return
	}
	points, maxRSS := selectMemoryPoints(s.UsageSeries), int64(1)
	for _, point := range points {
		maxRSS = max(maxRSS, point.Values.Get(snapshot.KeyRSS).Value)
	}
	p.addHeading("Memory over time")
	rows := [][]string{{"time (UTC)", "live slots", "GCs", "RSS", ""}}
	for _, point := range points {
		clockTime, _ := s.Source.ComputeClockTime(point.Time) // A recorded process has a start time.
		rss := point.Values.Get(snapshot.KeyRSS).Value
		rows = append(rows, []string{
			clockTime.UTC().Format("01-02 15:04:05"), point.Values.Get(snapshot.KeyLiveSlots).FormatOr(units.FormatCount, unknownPlaceholder),
			point.Values.Get(snapshot.KeyGCCount).FormatOr(units.FormatCount, unknownPlaceholder), units.FormatBytes(rss),
			strings.Repeat("#", int(math.Ceil(memoryBarWidth*float64(max(0, rss))/float64(maxRSS)))),
		})
	}
	p.addTable("lrrrl", rows)
}

// formatFrames returns the backtrace of thread, innermost first.
func formatFrames(thread *group.ThreadStack) (labels []string) {
	for _, frame := range stacks.AppendRubyFrames(nil, thread.Frames) {
		labels = append(labels, frame.Label(stacks.Signature))
	}
	return labels
}

func addStacksSection(p *document, process *monitor.RecordedProcess) {
	s := process.Stacks
	if s == nil {
		return
	}
	_, endTime := describeEnd(process)
	p.addHeading(fmt.Sprintf("Last stacks, read %s earlier", units.FormatSeconds(max(0, endTime.Sub(s.Time).Seconds()))))
	threads := takeFirst(s.Threads, maxTextStacks)
	for _, thread := range threads {
		state := "not running Ruby code"
		if thread.HoldsGVL {
			state = "holding the GVL"
		}
		rows := [][]string{{fmt.Sprintf("%s, %s", strings.TrimSpace(fmt.Sprintf("thread %d %s", thread.ID, thread.Name)), state)}}
		for _, label := range takeFirst(formatFrames(&thread), maxTextFrames) {
			rows = append(rows, []string{"  " + label})
		}
		if thread.IsTruncated || len(thread.Frames) > maxTextFrames {
			rows = append(rows, []string{"  ..."})
		}
		p.addRows("l", rows)
	}
	if omittedCount := s.ThreadCount - len(threads); omittedCount > 0 {
		p.addParagraph("and %s", units.FormatQuantity(omittedCount, "more thread"))
	}
}

func (r *Recording) addProcessesSection(p *document) {
	p.addHeading("Processes")
	rows := [][]string{{"directory", "master", "peak RSS", "dumps", "end (UTC)", ""}}
	for _, process := range takeFirst(r.Processes, maxTextProcesses) {
		end, endTime := describeEnd(&process)
		master := unknownPlaceholder
		if process.Process.MasterPID != 0 {
			master = strconv.Itoa(process.Process.MasterPID)
		}
		rows = append(rows, []string{
			process.Directory, master, units.FormatBytes(process.PeakRSS), strconv.Itoa(len(process.DumpPaths)),
			endTime.UTC().Format("01-02 15:04:05"), strings.TrimPrefix(end, "was "),
		})
	}
	p.addTable("lrrrll", rows)
	if omittedCount := len(r.Processes) - maxTextProcesses; omittedCount > 0 {
		p.addParagraph("and %s more; --format json lists all", units.FormatCount(omittedCount))
	}
	p.addParagraph("For another process, give gcview report its directory.")
}

// recordingMembers contains the JSON members that only the report on a directory has.
type recordingMembers struct {
	Stacks    jsonObject   `json:"stacks,omitempty"`
	Processes []jsonObject `json:"processes,omitempty"`
}

// WriteJSON writes the ordinary report on the first process, with the members stacks and
// processes.
func (r *Recording) WriteJSON(w io.Writer) error {
	var members recordingMembers
	if s := r.Processes[0].Stacks; s != nil {
		var threads []jsonObject
		for _, thread := range s.Threads {
			threads = append(threads, jsonObject{
				{"id", thread.ID}, {"name", thread.Name}, {"holds_gvl", thread.HoldsGVL}, {"frames", formatFrames(&thread)}, {"truncated", thread.IsTruncated},
			})
		}
		members.Stacks = jsonObject{{"time", s.Time.UTC()}, {"thread_count", s.ThreadCount}, {"threads", threads}}
	}
	for i := range r.Processes {
		members.Processes = append(members.Processes, buildRecordedProcessObject(&r.Processes[i]))
	}
	if r.Last != nil {
		return r.writeJSONWith(w, members)
	}
	return WriteJSON(w, struct {
		Problems []task.Warning `json:"problems"`
		Objects  *Objects       `json:"objects,omitzero"`
		recordingMembers
	}{r.Warnings, r.Objects, members})
}

func buildRecordedProcessObject(p *monitor.RecordedProcess) jsonObject {
	o := jsonObject{{"pid", p.Process.PID}}
	if p.Process.MasterPID != 0 {
		o = append(o, jsonMember{"master_pid", p.Process.MasterPID})
	}
	o = append(o, jsonObject{
		{"name", p.Name},
		{"ruby", p.Release},
		{"host", p.Process.Host},
		{"process_started_at", p.Process.ForkedAt},
		{"last_seen_at", p.SampleTime},
		{"rss", p.RSS},
		{"rss_peak", p.PeakRSS},
	}...)
	if p.Exit != nil {
		o = append(o, jsonMember{"exit", buildExitObject(&snapshot.Snapshot{Source: snapshot.Source{Process: p.Process}, Exit: p.Exit})})
	}
	return append(o, jsonObject{{"directory", p.Path}, {"traces", p.TracePaths}, {"dumps", p.DumpPaths}, {"dump_attempts", p.Dumps}}...)
}
