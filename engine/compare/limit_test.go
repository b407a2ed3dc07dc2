package compare

import (
	"math"
	"strings"
	"testing"
)

func newMetrics(before, after float64) []Metric {
	return []Metric{
		{Name: "objects", Before: &before, After: &after},
		{Name: "rss", Before: &before, After: &after, Unit: Bytes},
		{Name: "time", Before: &before, After: &after, Unit: Seconds},
		{Name: "pause", Before: &before, Unit: Seconds},
	}
}

func TestLimitAllowsAnIncreaseUpToItsValue(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		text                    string
		before, allowed, denied float64
	}{
		{"objects=1%", 1000, 1010, 1011},
		{"objects = 7 %", 100, 107, 108},
		{"objects=0", 5, 5, 6},
		{"objects=5%", 0, 0, 1},
		{"objects=+20", 5, 25, 26},
		{"objects=-10%", 100, 90, 91},
		{"rss=1.5m", 0, 3 << 19, 3<<19 + 1},
		{"rss=-1k", 2048, 1024, 1025},
		{"time=50ms", 0.1, 0.15, 0.151},
		{"time=0.5", 1, 1.5, 1.6},
	} {
		for after, isExpected := range map[float64]bool{c.allowed: false, c.denied: true} {
			metrics := newMetrics(c.before, after)
			limit, err := ParseLimit(c.text, metrics)
			if err != nil {
				t.Fatal(err)
			}
			if check, err := limit.Check(metrics); err != nil || check.IsExceeded != isExpected {
				t.Errorf("%s from %v to %v: %+v, %v; expected exceeded = %v", c.text, c.before, after, check, err, isExpected)
			}
		}
	}
}

func TestInvalidLimitNamesItsCause(t *testing.T) {
	t.Parallel()
	for text, expected := range map[string]string{
		"objects": "not METRIC=LIMIT", "object=1%": "these inputs have objects, rss", "objects=": "neither", "objects=NaN": "neither",
		"objects=Inf%": "neither", "objects=5m": "such as 1000", "rss=5ms": "such as 10m", "time=5k": "such as 50ms", "objects=--1": "neither",
	} {
		if _, err := ParseLimit(text, newMetrics(1, 1)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: error %v, expected %q", text, err, expected)
		}
	}
}

func TestUnknownMetricNeverPasses(t *testing.T) {
	t.Parallel()
	metrics := newMetrics(1, 1)
	limit, _ := ParseLimit("pause=1%", metrics)
	if _, err := limit.Check(metrics); err == nil || !strings.Contains(err.Error(), "unknown in the later input") {
		t.Errorf("error %v", err)
	}
}

func FuzzParseLimit(f *testing.F) {
	for _, seed := range []string{"objects=1%", "rss=-1.5g", "time=3ms"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if limit, err := ParseLimit(text, newMetrics(1, 2)); err == nil && (math.IsNaN(limit.MaxIncrease) || math.IsInf(limit.MaxIncrease, 0)) {
			t.Errorf("%q has the limit %v", text, limit.MaxIncrease)
		}
	})
}
