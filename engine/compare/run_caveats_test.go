package compare

import (
	"strings"
	"testing"
	"time"

	"gcview/engine/analysis"
	"gcview/engine/snapshot"
)

func TestTracesOfDifferentProgramsAreDetected(t *testing.T) {
	t.Parallel()
	newFrame := func(name string, iseqCount, readPageCount int64) *snapshot.Snapshot {
		classes := &snapshot.ClassTable{Rows: []snapshot.ClassRow{{Name: "(iseq)", Count: iseqCount}}, ReadPageCount: readPageCount, PageCount: 100}
		return &snapshot.Snapshot{Source: snapshot.Source{Name: name, PID: 1}, Classes: classes}
	}
	before := newFrame("pid 1 (ruby)", 20_000, 100)
	for after, expected := range map[*snapshot.Snapshot]string{
		newFrame("pid 2 (ruby)", 30_000, 100):    "",
		newFrame("pid 2 (ruby)", 5000, 50):       "",
		newFrame("pid 2 (ruby)", 10, 5):          "",
		newFrame("pid 2 (ruby)", 1000, 100):      "20,000 and 1,000 methods",
		newFrame("pid 2 (sidekiq)", 20_000, 100): "pid 2 (sidekiq)",
	} {
		if actual := describeProgramDifference(before, after); !strings.Contains(actual, expected) || (actual == "") != (expected == "") {
			t.Errorf("with %s and %+v, expected %q, got %q", after.Source.Name, after.Classes, expected, actual)
		}
	}
}

func TestPartlyMeasuredPausesAreDetected(t *testing.T) {
	t.Parallel()
	for start, expected := range map[time.Duration]string{100 * time.Millisecond: "", 40 * time.Second: "only 20.00 s of its 60.00 s"} {
		var recorder snapshot.PauseRecorder
		recorder.StartInterval(start, snapshot.PauseMethodWatchpoint)
		run := &summarizedRun{&analysis.Run{Last: &snapshot.Snapshot{Time: 60, Pauses: recorder.Log()}}, analysis.Summary{DurationSeconds: 60}}
		if actual := describeMissingPauses(run); !strings.Contains(actual, expected) || (actual == "") != (expected == "") {
			t.Errorf("with a measurement from %v, expected %q, got %q", start, expected, actual)
		}
	}
}
