package report

import (
	"fmt"
	"strconv"
	"strings"

	"gcview/engine/analysis"
	"gcview/engine/snapshot"
	"gcview/engine/units"
)

// The text report lists at most maxSharingPoints readings and maxWorkerRows workers.
const maxSharingPoints, maxWorkerRows = 6, 32

// sharingKeys are the keys of the breakdown that are shown over time.
var sharingKeys = []string{"private", "shared", "pss"}

var unknownCauseReasons = map[snapshot.MasterState]string{
	snapshot.MasterCollected:  "the master has collected since the fork",
	snapshot.MasterUnverified: "the master may have collected since the fork",
	snapshot.MasterExited:     "the master has exited",
	snapshot.MasterUnreadable: "the master's heap could not be read",
}

// listSharingPoints returns the readings of a worker's private and shared memory, or nil if
// there are fewer than two.
func listSharingPoints(s *snapshot.Snapshot) snapshot.Series {
	if s.Source.MasterPID == 0 || len(s.MemorySeries) < 2 || !s.Memory.Get("pss").Known {
		return nil
	}
	return s.MemorySeries
}

// addSharingSections adds what the process of s shares with its master and its workers.
func addSharingSections(p *document, s *snapshot.Snapshot) {
	if s.Sharing != nil && s.Sharing.Comparison != nil {
		addComparisonSection(p, s.Sharing)
	}
	if points := listSharingPoints(s); points != nil {
		p.addHeading("Private and shared memory over time")
		p.addAlternatives(func() { addSharingHistory(p, s, points) }, func(out *strings.Builder) { writeSharingPlot(out, s, points) })
	}
	if hasWorkers(s) {
		addWorkersSection(p, s.Sharing)
	}
}

func formatPageSharing(sharing *snapshot.Sharing) string {
	return fmt.Sprintf("%s of its %s of resident heap pages", units.FormatBytes(sharing.SharedBytes), units.FormatBytes(sharing.SharedBytes+sharing.PrivateBytes))
}

// listPrivateParts partitions the private bytes of a worker that was compared with its master.
func listPrivateParts(sharing *snapshot.Sharing) (parts snapshot.Values) {
	c := sharing.Comparison
	outside := snapshot.Value{Name: "outside Ruby's pages", Count: c.OutsideBytes}
	if c.State != snapshot.MasterIdle {
		return snapshot.Values{{Name: "Ruby's pages", Count: sharing.PrivateBytes}, outside}
	}
	for cause, size := range c.CauseBytes {
		parts = append(parts, snapshot.Value{Name: analysis.CopyCauseLabels[cause], Count: size})
	}
	return append(parts, snapshot.Value{Name: "new Ruby pages", Count: c.NewPageBytes}, outside)
}

func hasWorkers(s *snapshot.Snapshot) bool { return s.Sharing != nil && len(s.Sharing.Workers) > 0 }

func addComparisonSection(p *document, sharing *snapshot.Sharing) {
	c := sharing.Comparison
	privateBytes := sharing.PrivateBytes + c.OutsideBytes
	p.addHeading("Why memory is private: " + units.FormatBytes(privateBytes))
	p.addParagraph("This worker still shares %s.", formatPageSharing(sharing))
	var rows [][]string
	for _, part := range listPrivateParts(sharing) {
		rows = append(rows, []string{part.Name, units.FormatBytes(part.Count), units.FormatPercent(float64(part.Count) / float64(max(1, privateBytes)))})
	}
	p.addRows("lrr", rows)
	switch {
	case c.State != snapshot.MasterIdle:
		p.addParagraph("The causes are unknown, because %s.", unknownCauseReasons[c.State])
		return
	case c.SampledFraction < 1:
		p.addParagraph("The first %d rows are estimated from a random %s of the private pages.", len(c.CauseBytes), units.FormatPercent(c.SampledFraction))
	}
	if c.CopiedBytes.Known {
		p.addParagraph("Of all %s that it inherited, %s is now a private copy.", units.FormatBytes(c.InheritedBytes.Value), units.FormatBytes(c.CopiedBytes.Value))
	}
}

func addSharingHistory(p *document, s *snapshot.Snapshot, points snapshot.Series) {
	rows, rowCount := [][]string{{"measured", "private", "shared", "PSS"}}, min(len(points), maxSharingPoints)
	for i := range rowCount {
		point := points[i*(len(points)-1)/(rowCount-1)]
		row := []string{analysis.FormatTime(&s.Source, point.Time)}
		for _, key := range sharingKeys {
			row = append(row, point.Values.Get(key).FormatOr(units.FormatBytes, unknownPlaceholder))
		}
		rows = append(rows, row)
	}
	p.addTable("lrrr", rows)
}

func writeSharingPlot(out *strings.Builder, s *snapshot.Snapshot, points snapshot.Series) {
	lines, maxBytes := make([][]plotPoint, len(sharingKeys)), 0.0
	for _, point := range points {
		for i, key := range sharingKeys {
			size := float64(point.Values.Get(key).Value)
			lines[i], maxBytes = append(lines[i], plotPoint{point.Time, size}), max(maxBytes, size)
		}
	}
	plot := startPlot(out, "Private, shared and proportional memory", points[0].Time, s.Time, maxBytes, newTimeFormatter(s, points[0].Time), formatByteValue)
	for i, key := range sharingKeys {
		plot.addLine(key, lines[i])
	}
	plot.finish()
}

func addWorkersSection(p *document, sharing *snapshot.Sharing) {
	p.addHeading("Forked workers")
	rows, largest := [][]string{{"pid", "RSS", "PSS", "private"}}, sharing.Workers[0]
	for i, worker := range sharing.Workers {
		if i < maxWorkerRows {
			rows = append(rows, []string{strconv.Itoa(worker.PID), units.FormatBytes(worker.RSS), units.FormatBytes(worker.PSS), units.FormatBytes(worker.Private)})
		}
		if worker.Private > largest.Private {
			largest = worker
		}
	}
	p.addTable("rrrr", rows)
	if omittedCount := len(sharing.Workers) - maxWorkerRows; omittedCount > 0 {
		p.addParagraph("JSON also lists the other %d.", omittedCount)
	}
	p.addAdvice("", "This master shares "+formatPageSharing(sharing)+". "+analysis.FormatNextStep(largest.PID, "To see why a worker's memory is private", "gcview report PID"))
}

// buildSharingObject returns nil for a process that is neither a worker nor a master.
func buildSharingObject(s *snapshot.Snapshot) (o jsonObject) {
	if sharing := s.Sharing; sharing != nil {
		o = jsonObject{{"ruby_pages_shared", sharing.SharedBytes}, {"ruby_pages_private", sharing.PrivateBytes}}
		if sharing.Comparison != nil {
			o = append(o, buildComparisonMembers(sharing.Comparison)...)
		}
		if len(sharing.Workers) > 0 {
			o = append(o, jsonMember{"workers", sharing.Workers})
		}
	}
	var history []jsonObject
	for _, point := range listSharingPoints(s) {
		var entry jsonObject
		if clockTime, ok := s.Source.ComputeClockTime(point.Time); ok {
			entry = jsonObject{{"time", clockTime}}
		}
		for _, key := range sharingKeys {
			entry = entry.appendIfKnown(key, point.Values.Get(key))
		}
		history = append(history, entry)
	}
	if history != nil {
		o = append(o, jsonMember{"history", history})
	}
	return o
}

func buildComparisonMembers(c *snapshot.MasterComparison) jsonObject {
	o, causes := jsonObject{{"master_state", c.State}}, jsonObject{}
	if c.SampledFraction > 0 {
		o = append(o, jsonMember{"sampled_fraction", c.SampledFraction}, jsonMember{"iseqs_loaded", c.LoadedISeqCount})
	}
	if c.State == snapshot.MasterIdle {
		o = o.appendIfKnown("inherited", c.InheritedBytes).appendIfKnown("copied", c.CopiedBytes)
		for cause, size := range c.CauseBytes {
			causes = append(causes, jsonMember{snapshot.CopyCause(cause).String(), size})
		}
		causes = append(causes, jsonMember{"new_ruby_pages", c.NewPageBytes})
	}
	return append(o, jsonMember{"causes", append(causes, jsonMember{"outside_ruby_pages", c.OutsideBytes})})
}
