// Package compare computes the metrics of two runs, heaps or profiles, and checks
// their changes against limits.
package compare

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"gcview/engine/snapshot"
	"gcview/engine/units"
)

// A Unit is the unit of a metric's values.
type Unit uint8

// The units.
const (
	Count Unit = iota
	Bytes
	Seconds
	Fraction
)

// Format formats value in u.
func (u Unit) Format(value float64) string {
	switch u {
	case Bytes:
		return units.FormatBytes(int64(math.Round(value)))
	case Seconds:
		return units.FormatSeconds(value)
	case Fraction:
		return units.FormatPercent(value)
	default:
		return units.FormatCount(int64(math.Round(value)))
	}
}

// FormatChange formats the difference change in u, with an explicit sign.
func (u Unit) FormatChange(change float64) string {
	text := u.Format(change)
	if u == Fraction { // A percent sign would read as a relative change.
		text = strings.TrimSuffix(text, "%") + " points"
	}
	if change > 0 {
		return "+" + text
	}
	return text
}

// A Metric is one quantity on both sides of a comparison. An unknown side is nil.
type Metric struct {
	Name   string   `json:"name"`
	Before *float64 `json:"before,omitzero"`
	After  *float64 `json:"after,omitzero"`
	Unit   Unit     `json:"-"`
	// Description names the metric in a table.
	Description string `json:"-"`
	// incomparableReason, if not empty, says why the sides do not measure the same thing.
	incomparableReason string
}

// IsKnown reports whether both sides of m are known.
func (m Metric) IsKnown() bool { return m.Before != nil && m.After != nil }

// FormatRelativeChange formats the change as a percentage of m.Before. It returns ""
// if m.Before is 0, or if a side is unknown.
func (m Metric) FormatRelativeChange() string {
	if !m.IsKnown() || *m.Before == 0 {
		return ""
	}
	return formatRelativeChange((*m.After - *m.Before) / *m.Before)
}

// formatRelativeChange uses two decimals below 10%, because limits are often near 1%.
func formatRelativeChange(fraction float64) string {
	if fraction == 0 {
		return "0%"
	}
	decimalCount := 0
	if math.Abs(fraction) < 0.1 {
		decimalCount = 2
	}
	text := strconv.FormatFloat(100*fraction, 'f', decimalCount, 64) + "%"
	if fraction > 0 {
		return "+" + text
	}
	return text
}

// A definition describes a metric and reads it from one side, of type T.
type definition[T any] struct {
	name, description string
	unit              Unit
	getValue          func(T) snapshot.Optional[float64]
}

func computeMetrics[T any](definitions []definition[T], before, after T) (metrics []Metric) {
	for _, d := range definitions {
		metrics = append(metrics, Metric{d.name, convertToPointer(d.getValue(before)), convertToPointer(d.getValue(after)), d.unit, d.description, ""})
	}
	return metrics
}

// markIncomparable prevents the check of a limit on the metrics with the given names.
func markIncomparable(metrics []Metric, reason string, names ...string) {
	for _, name := range names {
		metrics[findMetric(metrics, name)].incomparableReason = reason
	}
}

// listTemplates returns a metric without values for each definition.
func listTemplates[T any](definitions []definition[T]) (metrics []Metric) {
	for _, d := range definitions {
		metrics = append(metrics, Metric{Name: d.name, Unit: d.unit, Description: d.description})
	}
	return metrics
}

// DeleteUnknown returns the metrics that are known on at least one side.
func DeleteUnknown(metrics []Metric) []Metric {
	return slices.DeleteFunc(slices.Clone(metrics), func(m Metric) bool { return m.Before == nil && m.After == nil })
}

func convertToPointer(value snapshot.Optional[float64]) *float64 {
	if !value.Known {
		return nil
	}
	return &value.Value
}

func convertToFloat(value snapshot.Optional[int64]) snapshot.Optional[float64] {
	return snapshot.Optional[float64]{Value: float64(value.Value), Known: value.Known}
}

func newKnownCount(count int64) snapshot.Optional[float64] { return snapshot.Known(float64(count)) }
