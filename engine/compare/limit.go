package compare

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"gcview/engine/units"
)

// A Limit is the maximum allowed increase of a metric.
type Limit struct {
	// Text is the METRIC=LIMIT argument.
	Text       string
	MetricName string
	// MaxIncrease is a fraction of the earlier value if IsRelative is true, and otherwise
	// an amount in the metric's unit. A negative value requires a decrease.
	MaxIncrease float64
	IsRelative  bool
}

// ParseLimit parses METRIC=LIMIT, where METRIC is the name of one of metrics, and
// LIMIT is a percentage or an amount in that metric's unit.
func ParseLimit(text string, metrics []Metric) (Limit, error) {
	name, value, hasValue := strings.Cut(text, "=")
	limit := Limit{Text: text, MetricName: strings.TrimSpace(name)}
	index := findMetric(metrics, limit.MetricName)
	if !hasValue {
		return limit, fmt.Errorf("%q is not METRIC=LIMIT, such as %s=1%%", text, metrics[0].Name)
	}
	if index < 0 {
		var names []string
		for _, m := range metrics {
			names = append(names, m.Name)
		}
		return limit, fmt.Errorf("unknown metric %q; these inputs have %s", limit.MetricName, strings.Join(names, ", "))
	}

	magnitude, isNegative := strings.CutPrefix(strings.TrimPrefix(strings.TrimSpace(value), "+"), "-")
	var err error
	if magnitude, limit.IsRelative = strings.CutSuffix(magnitude, "%"); limit.IsRelative {
		limit.MaxIncrease, err = strconv.ParseFloat(strings.TrimSpace(magnitude), 64)
		limit.MaxIncrease /= 100
	} else {
		limit.MaxIncrease, err = metrics[index].Unit.parseAmount(magnitude)
	}
	if err != nil || limit.MaxIncrease < 0 || math.IsNaN(limit.MaxIncrease) || math.IsInf(limit.MaxIncrease, 0) {
		return limit, fmt.Errorf("the limit %q of %s is neither a percentage such as 5%%, nor an amount such as %s", value, limit.MetricName, amountExamples[metrics[index].Unit])
	}
	if isNegative {
		limit.MaxIncrease = -limit.MaxIncrease
	}
	return limit, nil
}

var amountExamples = map[Unit]string{Count: "1000", Bytes: "10m", Seconds: "50ms", Fraction: "0.02"}

// parseAmount parses a number, which may have a suffix if u is Bytes or Seconds.
func (u Unit) parseAmount(text string) (float64, error) {
	number, err := strconv.ParseFloat(text, 64)
	switch {
	case err != nil && u == Bytes:
		size, err := units.ParseBytes(text)
		return float64(size), err
	case err != nil && u == Seconds:
		duration, err := time.ParseDuration(text)
		return duration.Seconds(), err
	}
	return number, err
}

func findMetric(metrics []Metric, name string) int {
	return slices.IndexFunc(metrics, func(m Metric) bool { return m.Name == name })
}

// A Check is the result of comparing a metric's change with a [Limit].
type Check struct {
	MetricName string `json:"name"`
	// MaxAfter is the highest later value that the limit allows.
	MaxAfter   float64 `json:"max_after"`
	IsExceeded bool    `json:"exceeded"`
	Message    string  `json:"message"`
}

// Check compares l with its metric among metrics. It returns an error if the metric
// is unknown on either side or incomparable, so that a missing measurement never passes.
func (l Limit) Check(metrics []Metric) (Check, error) {
	m := metrics[findMetric(metrics, l.MetricName)]
	if !m.IsKnown() {
		side := "both inputs"
		if m.Before != nil {
			side = "the later input"
		} else if m.After != nil {
			side = "the earlier input"
		}
		return Check{}, fmt.Errorf("cannot check %s: %s is unknown in %s", l.Text, m.Name, side)
	}
	if m.incomparableReason != "" {
		return Check{}, fmt.Errorf("cannot check %s: %s", l.Text, m.incomparableReason)
	}
	before, after := *m.Before, *m.After
	check := Check{MetricName: m.Name, MaxAfter: before + l.MaxIncrease}
	limitText := m.Unit.FormatChange(l.MaxIncrease)
	if l.IsRelative {
		check.MaxAfter, limitText = before+l.MaxIncrease*before, formatRelativeChange(l.MaxIncrease)
	}
	// The tolerance keeps a change that equals its limit from failing by rounding error.
	const relativeTolerance = 1e-12
	check.IsExceeded = after-check.MaxAfter > relativeTolerance*math.Abs(after)

	change, relation := m.Unit.FormatChange(after-before), "within"
	if relativeChange := m.FormatRelativeChange(); relativeChange != "" && after != before {
		change += ", " + relativeChange
	}
	if check.IsExceeded {
		relation = "above"
	}
	check.Message = fmt.Sprintf("%s changed from %s to %s (%s), %s the limit of %s", m.Name, m.Unit.Format(before), m.Unit.Format(after), change, relation, limitText)
	return check, nil
}
