// Package top draws the table of processes, and formats its values for the text reports.
package top

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"gcview/engine/overview"
	"gcview/engine/units"
	"gcview/views"
)

const unknownPlaceholder = "-"

// A metricFormat describes how a metric is shown.
type metricFormat struct {
	// title heads the column, and name is used in sentences.
	title, name string
	// formatCell omits the unit that [Legend] gives.
	formatCell, formatWithUnit func(float64) string
}

// Legend gives the units of the columns.
const Legend = "growth and majors per minute, objects allocated per second"

var metricFormats = map[overview.Metric]metricFormat{
	overview.MetricPID:            {"pid", "pid", formatInteger, formatInteger},
	overview.MetricRSS:            {"RSS", "RSS", formatCompactBytes, formatBytes},
	overview.MetricPSS:            {"PSS", "PSS", formatCompactBytes, formatBytes},
	overview.MetricPrivate:        {"private", "private memory", formatCompactBytes, formatBytes},
	overview.MetricRSSGrowth:      {"growth", "growth", formatCompactGrowth, func(rate float64) string { return formatBytes(60*rate) + "/min" }},
	overview.MetricGCFraction:     {"GC", "GC time", units.FormatPercent, units.FormatPercent},
	overview.MetricAllocationRate: {"alloc", "allocation rate", formatCompactCount, func(rate float64) string { return formatCompactCount(rate) + " objects/s" }},
	overview.MetricMajorRate:      {"majors", "major GC rate", formatPerMinute, func(rate float64) string { return formatPerMinute(rate) + "/min" }},
}

func formatInteger(value float64) string { return strconv.Itoa(int(value)) }

func formatBytes(value float64) string { return units.FormatBytes(int64(value)) }

func formatPerMinute(perSecond float64) string { return formatCompactCount(60 * perSecond) }

func formatCompactBytes(value float64) string { return formatCompact(value, 1024, "K") }

func formatCompactCount(value float64) string { return formatCompact(value, 1000, "k") }

// formatCompact formats a non-negative value in at most four cells: 7, 1.2M, 840K.
func formatCompact(value, base float64, kiloPrefix string) string {
	prefixes := []string{"", kiloPrefix, "M", "G", "T"}
	for ; value >= 999.5 && len(prefixes) > 1; prefixes = prefixes[1:] {
		value /= base
	}
	if value == 0 || value >= 9.95 {
		return fmt.Sprintf("%.0f%s", value, prefixes[0])
	}
	return fmt.Sprintf("%.1f%s", value, prefixes[0])
}

func formatCompactGrowth(bytesPerSecond float64) string {
	text := formatCompactBytes(math.Abs(60 * bytesPerSecond))
	switch {
	case bytesPerSecond > 0:
		return "+" + text
	case bytesPerSecond < 0:
		return "-" + text
	}
	return text
}

// GetTitle returns the title of the column of metric.
func GetTitle(metric overview.Metric) string { return metricFormats[metric].title }

// FormatCell returns the cell of p in the column of metric.
func FormatCell(p *overview.Process, metric overview.Metric) string {
	return p.GetValue(metric).FormatOr(metricFormats[metric].formatCell, unknownPlaceholder)
}

// GetMark returns the symbol of the status of p, or "".
func GetMark(p *overview.Process) string {
	switch p.GetStatus() {
	case overview.StatusDiffers:
		return "!"
	case overview.StatusUnreadable, overview.StatusStale:
		return "?"
	}
	return ""
}

// GetCommand returns the command of p, which is untrusted text.
func GetCommand(p *overview.Process, showsArguments bool) string {
	if showsArguments {
		return p.Command
	}
	return p.Label
}

// FormatTreePrefix returns the indentation that puts p under its parent.
func FormatTreePrefix(p *overview.Process) string {
	if p.TreeDepth == 0 {
		return ""
	}
	return strings.Repeat("  ", p.TreeDepth-1) + "└ "
}

// DescribeDeviation returns a sentence that compares a worker with its siblings.
func DescribeDeviation(d overview.Deviation) string {
	format, baseline := metricFormats[d.Metric], "its sibling's is"
	if d.SiblingCount > 1 {
		baseline = fmt.Sprintf("the median of %d siblings is", d.SiblingCount)
	}
	return fmt.Sprintf("Its %s is %s; %s %s.", format.name, format.formatWithUnit(d.Value), baseline, format.formatWithUnit(d.Median))
}

// ListNotes returns the reasons for the status of p at now.
func ListNotes(p *overview.Process, now time.Time) (notes []string) {
	if p.Err != nil {
		notes = append(notes, "Cannot be read: "+p.Err.Error())
	}
	if p.IsStale {
		notes = append(notes, "Reads are blocked or inconsistent; the sizes are "+units.FormatInterval(now.Sub(p.SampleTime).Seconds())+" old.")
	}
	for _, deviation := range p.Deviations {
		notes = append(notes, DescribeDeviation(deviation))
	}
	if p.Frame != nil && p.Frame.Exit != nil {
		notes = append(notes, views.DescribeExit(p.Frame))
	}
	return notes
}

// FormatProcessCount returns "1 process" or "2 processes".
func FormatProcessCount(count int) string {
	if count == 1 {
		return "1 process"
	}
	return units.FormatCount(count) + " processes"
}

// FormatTotals returns the sizes in totals, with their age at now if that is significant.
func FormatTotals(totals *overview.Totals, now time.Time) string {
	const minReportedAge = 10 * time.Second
	if totals.MeasuredCount == 0 {
		return "PSS unknown"
	}
	text := fmt.Sprintf("PSS %s, private %s", units.FormatBytes(totals.PSS.Value), units.FormatBytes(totals.Private.Value))
	if count := totals.ProcessCount - totals.MeasuredCount; count > 0 {
		text += fmt.Sprintf(" (%d unmeasured)", count)
	}
	if age := now.Sub(totals.SharingTime); age >= minReportedAge {
		text += ", up to " + units.FormatInterval(age.Seconds()) + " old"
	}
	return text
}

// DescribeWorkerTotals returns a sentence about p.WorkerTotals, which must not be nil.
func DescribeWorkerTotals(p *overview.Process, now time.Time) string {
	return fmt.Sprintf("With its %s: %s.", units.FormatQuantity(p.WorkerTotals.ProcessCount-1, "worker"), FormatTotals(p.WorkerTotals, now))
}
