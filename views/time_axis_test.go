package views

import (
	"math"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"time"

	"gcview/engine/snapshot"
)

func renderAxis(axis timeAxis, width int) string {
	c := newBlankCanvas(width, 1)
	axis.draw(c)
	return strings.TrimRight(c.String(), " ")
}

func TestTimeAxisLabelsRoundLocalTimes(t *testing.T) {
	t.Parallel()
	process := &snapshot.Process{StartedAt: time.Date(2026, time.January, 5, 11, 59, 58, 0, time.Local)}
	for _, test := range []struct {
		axis     timeAxis
		width    int
		expected string
	}{
		{timeAxis{process, 0, time.Second, nil}, 45, "  └12:00:00                     └12:00:30"},
		{timeAxis{process, 0, time.Second, nil}, 23, "└11:59:58     12:00:21┘"},
		{timeAxis{process, 0, time.Second, []int{5, 20}}, 75, "     M              M           └12:00:30                     └12:01:00"},
		{timeAxis{process, 0, time.Hour, nil}, 50, "            └Tue 00:00              └Wed 00:00"},
		{timeAxis{&snapshot.Process{}, time.Second, time.Millisecond, nil}, 30, "└1.00 s             └1.02 s"},
	} {
		if got := renderAxis(test.axis, test.width); got != test.expected {
			t.Errorf("the axis is\n%q, expected\n%q", got, test.expected)
		}
	}
}

func TestTimeAxisHasTwoWholeLabelsAtEveryScale(t *testing.T) {
	t.Parallel()
	random, process := rand.New(rand.NewPCG(1, 2)), &snapshot.Process{StartedAt: time.Unix(1_800_000_000, 123_456_000)}
	labelPattern := regexp.MustCompile(`\d\d:\d\d[:.\d]*`)
	for range 2000 {
		axis := timeAxis{process, time.Duration(random.Int64N(int64(time.Hour))), time.Duration(math.Pow(10, 2+11*random.Float64())), nil}
		text := renderAxis(axis, 34+random.IntN(170))
		if labelCount := len(labelPattern.FindAllString(text, -1)); labelCount < 2 || strings.Contains(text, "…") {
			t.Fatalf("with columnWidth %v the axis is %q", axis.columnWidth, text)
		}
	}
}

// The times of a corrupt trace may overflow a time.Duration.
func TestTimeAxisHasBoundedLabelCountAfterOverflow(t *testing.T) {
	t.Parallel()
	const columnCount = 100
	// Both the tick distance and the duration wrap, the latter to one second.
	axis := timeAxis{process: &snapshot.Process{}, columnWidth: 1<<62 + time.Second/columnCount}
	if labels := axis.listTickLabels(columnCount); len(labels) > columnCount {
		t.Errorf("%d labels, expected at most %d", len(labels), columnCount)
	}
}
