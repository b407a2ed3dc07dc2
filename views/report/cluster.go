package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"gcview/engine/cluster"
	"gcview/engine/overview"
	"gcview/engine/snapshot"
	"gcview/engine/units"
	"gcview/views/top"
)

// A Cluster is the report on several processes. For top, Analyses is nil.
type Cluster struct {
	cluster.Result
	ShowsArguments bool
}

// WriteText writes the totals and the table, and then the notes and findings of each process.
func (c *Cluster) WriteText(w io.Writer) error { return c.buildDocument().writeText(w) }

// WriteHTML writes the content of WriteText as one self-contained page.
func (c *Cluster) WriteHTML(w io.Writer) error { return c.buildDocument().writeHTML(w) }

func (c *Cluster) buildDocument() *document {
	var p document
	if len(c.Table.Processes) == 0 {
		p.addHeading("No Ruby was found.")
		return &p
	}
	c.addTotalsSection(&p)
	c.addProcessTable(&p)
	addWarningsSection(&p, c.Warnings)
	c.addPausesTable(&p)
	var pidsWithoutFindings []string
	for i := range c.Table.Processes {
		process := &c.Table.Processes[i]
		if !c.addProcessSection(&p, process) && c.Analyses[process.ID] != nil {
			pidsWithoutFindings = append(pidsWithoutFindings, top.FormatCell(process, overview.MetricPID))
		}
	}
	if c.Analyses != nil && c.Table.ComputeRateDuration() == 0 {
		p.addHeading("Read once")
		p.addParagraph("Add --duration 30s for GC overhead, the rates, and whether the heaps grow.")
	} else if len(pidsWithoutFindings) > 0 {
		p.addHeading("No findings")
		p.addParagraph("pid %s", strings.Join(pidsWithoutFindings, ", "))
	}
	c.addCopyCausesTable(&p)
	p.addNextStep(c.formatNextStep())
	return &p
}

func (c *Cluster) addTotalsSection(p *document) {
	totals, heading := c.Table.ComputeTotals(), top.FormatProcessCount(len(c.Table.Processes))
	if totals.ProcessCount == 0 {
		heading += ", none still running"
	} else if totals.ProcessCount < len(c.Table.Processes) {
		heading += fmt.Sprintf(", %d still running", totals.ProcessCount)
	}
	if totals.ProcessCount > 0 {
		heading += ": " + top.FormatTotals(&totals, c.Table.Time)
	}
	p.addHeading(heading)
	if c.PeakPSS.Known {
		p.addParagraph("The highest total PSS that was measured is %s.", units.FormatBytes(c.PeakPSS.Value))
	}
	if seconds := c.Table.ComputeRateDuration(); seconds > 0 {
		p.addParagraph("Rates over %s: %s.", units.FormatInterval(seconds), top.Legend)
	}
}

func (c *Cluster) addProcessTable(p *document) {
	var titles []string
	for _, metric := range overview.Metrics {
		titles = append(titles, top.GetTitle(metric))
	}
	rows := [][]string{append(titles, "", "Ruby", "user", "command")}
	for i := range c.Table.Processes {
		process := &c.Table.Processes[i]
		var cells []string
		for _, metric := range overview.Metrics {
			cells = append(cells, top.FormatCell(process, metric))
		}
		rows = append(rows, append(cells, top.GetMark(process), cmp.Or(process.Release, unknownPlaceholder), cmp.Or(process.User, unknownPlaceholder),
			top.FormatTreePrefix(process)+top.GetCommand(process, c.ShowsArguments)))
	}
	p.addTable(strings.Repeat("r", len(titles))+"llll", rows)
}

// addProcessSection reports whether process has a finding, a mark or a growing RSS.
func (c *Cluster) addProcessSection(p *document, process *overview.Process) (isNotable bool) {
	notes, run := top.ListNotes(process, c.Table.Time), cmp.Or(c.Analyses[process.ID], &cluster.Analysis{})
	isNotable = len(run.Findings) > 0 || len(process.Deviations) > 0
	// Such growth has no finding, but may be the start of a leak.
	if growth := run.Summary.Memory; growth != nil && growth.FormatTrendStep(process.Frame) != "" {
		notes, isNotable = append(notes, growth.DescribeTrend()), true
	}
	// The totals of the only server are already in the heading.
	if totals := process.WorkerTotals; totals != nil && totals.ProcessCount < c.Table.ComputeTotals().ProcessCount {
		notes = append(notes, top.DescribeWorkerTotals(process, c.Table.Time))
	}
	if len(notes) == 0 && len(run.Findings) == 0 {
		return false
	}
	p.addHeading(strings.TrimSuffix(fmt.Sprintf("pid %d: %s", process.PID, cmp.Or(run.TracePath, process.Label)), ": "))
	for _, note := range notes {
		p.addParagraph("%s", note)
	}
	addFindings(p, run.Findings)
	return isNotable
}

// WriteJSON writes the totals and the processes. Unknown values are omitted.
func (c *Cluster) WriteJSON(w io.Writer) error {
	processes := []jsonObject{}
	for i := range c.Table.Processes {
		processes = append(processes, c.buildProcessObject(&c.Table.Processes[i]))
	}
	totals := c.Table.ComputeTotals()
	o := jsonObject{{"time", c.Table.Time.UTC()}, {"totals", c.buildTotalsObject(&totals).appendIfKnown("pss_peak", c.PeakPSS)}}
	if c.Analyses != nil {
		o = append(o, jsonMember{"problems", c.Warnings})
	}
	return WriteJSON(w, append(o, jsonMember{"processes", processes}))
}

func (c *Cluster) buildTotalsObject(totals *overview.Totals) jsonObject {
	o := jsonObject{{"process_count", totals.ProcessCount}, {"measured_count", totals.MeasuredCount}}
	if totals.PSS.Known {
		o = append(o, jsonObject{{"pss", totals.PSS.Value}, {"private", totals.Private.Value}, {"age", max(0, c.Table.Time.Sub(totals.SharingTime).Seconds())}}...)
	}
	return o.appendIfKnown("allocation_rate", totals.AllocationRate)
}

func (c *Cluster) buildProcessObject(p *overview.Process) jsonObject {
	o := jsonObject{
		{"pid", p.PID},
		{"ppid", p.ParentPID},
		{"master_pid", p.MasterPID},
		{"ruby", p.Release},
		{"user", p.User},
		{"command", top.GetCommand(p, c.ShowsArguments)},
		{"status", string(p.GetStatus())},
	}
	o = slices.DeleteFunc(o, func(m jsonMember) bool { return m.value == 0 || m.value == "" })
	if p.Err != nil {
		o = append(o, jsonMember{"error", p.Err.Error()})
	}
	if !p.StartTime.IsZero() {
		o = append(o, jsonMember{"process_started_at", p.StartTime.UTC()})
	}
	point := p.GetPoint()
	o = o.appendIfKnown("rss", snapshot.Optional[int64]{Value: p.RSS, Known: p.RSS > 0})
	o = o.appendIfKnown("rss_peak", snapshot.Optional[int64]{Value: p.PeakRSS, Known: p.PeakRSS > 0})
	o = o.appendIfKnown("pss", p.PSS).appendIfKnown("private", p.Private)
	o = o.appendIfKnown("gc_count", point.GCCount).appendIfKnown("major_gc_count", point.MajorCount)
	o = o.appendIfKnown("total_allocated_objects", point.AllocatedObjects)
	o = o.appendIfKnown("duration", snapshot.Optional[float64]{Value: p.Rates.Duration, Known: p.Rates.Duration > 0})
	for _, metric := range []overview.Metric{overview.MetricRSSGrowth, overview.MetricGCFraction, overview.MetricAllocationRate, overview.MetricMajorRate} {
		o = o.appendIfKnown(string(metric), p.GetValue(metric))
	}
	if len(p.Deviations) > 0 {
		o = append(o, jsonMember{"deviations", p.Deviations})
	}
	if p.WorkerTotals != nil {
		o = append(o, jsonMember{"totals", c.buildTotalsObject(p.WorkerTotals)})
	}
	if run := c.Analyses[p.ID]; run != nil {
		o = append(o, buildRunMembers(run, p.Frame)...)
	}
	return o
}

// buildRunMembers returns the members that a process shares with the report on a single one.
func buildRunMembers(run *cluster.Analysis, last *snapshot.Snapshot) jsonObject {
	o := jsonObject{{"summary", buildSummaryObject(&run.Summary, last.TornFrameCount)}, {"findings", run.Findings}, {"memory", buildMemoryObject(last)}}
	if growth := buildGrowthObject(run.Summary.Memory); growth != nil {
		o = append(o, jsonMember{"memory_growth", growth})
	}
	if pauses := buildPausesObject(last); pauses != nil {
		o = append(o, jsonMember{"pauses", pauses})
	}
	if last.Sharing != nil {
		o = append(o, jsonMember{"sharing", buildSharingObject(last)})
	}
	if last.Exit != nil {
		o = append(o, jsonMember{"exit", buildExitObject(last)})
	}
	if run.TracePath != "" {
		o = append(o, jsonMember{"trace", run.TracePath})
	}
	return o
}
