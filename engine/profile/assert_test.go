package profile

import (
	"math"
	"testing"
)

// assertNear checks that the fraction got is within tolerancePoints percentage
// points of expected.
func assertNear(tb testing.TB, description string, got, expected, tolerancePoints float64) {
	tb.Helper()
	report := tb.Logf
	if !(math.Abs(got-expected)*100 <= tolerancePoints) {
		report = tb.Errorf
	}
	report("%s: %.1f%%, expected %.1f%% ± %v", description, 100*got, 100*expected, tolerancePoints)
}
