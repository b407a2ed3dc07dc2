package report

import (
	"io"
	"strings"
	"testing"
	"time"

	"gcview/engine/analysis"
	"gcview/engine/cluster"
	"gcview/engine/compare"
	"gcview/engine/graph"
	"gcview/engine/group"
	"gcview/engine/monitor"
	"gcview/engine/overview"
	"gcview/engine/snapshot"
)

// checkText fails unless the output of write has each of expectedParts, and ends with the
// line expectedCommand. If that is "", it must have no next step.
func checkText(t *testing.T, write func(io.Writer) error, expectedCommand string, expectedParts ...string) {
	t.Helper()
	var out strings.Builder
	if err := write(&out); err != nil {
		t.Fatal(err)
	}
	text := out.String()
	if strings.Contains(text, "\nNext step\n") != (expectedCommand != "") || expectedCommand != "" && !strings.HasSuffix(text, "\n    "+expectedCommand+"\n") {
		t.Errorf("expected the next step %q in\n%s", expectedCommand, text)
	}
	for _, part := range expectedParts {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
			t.Errorf("expected %q in\n%s", part, text)
		}
	}
}

func TestCommandIsNeverWrapped(t *testing.T) {
	t.Parallel()
	const command = "gcview report --workers --pauses --duration 60s 4242"
	for wordCount := range 20 {
		var p document
		p.addAdvice("1. ", strings.Repeat("word ", wordCount)+"run `"+command+"`. See --dump-at-rss.")
		var out strings.Builder
		if err := p.writeText(&out); err != nil || !strings.HasSuffix(out.String(), " run\n       "+command+"\n     See --dump-at-rss.\n") {
			t.Errorf("after %d words: %v\n%s", wordCount, err, &out)
		}
	}
}

func TestDiffOfProcessIsAssessed(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		bytes, rssChange              int64
		workerPID                     int
		expectedCommand, expectedText string
	}{
		{8 << 10, 0, 0, "gcview diff 10 --duration 300s", "too little to tell"},
		{8 << 10, 9 << 20, 0, "gcview profile -e malloc -d 30 10", "run gcview report --duration 60s 10 If"},
		{8 << 10, 0, 11, "gcview diff 11 --duration 30s", "is a master"},
		{5 << 20, 9 << 20, 11, "gcview diff 10 --duration 300s", "To tell them apart"},
	} {
		d := &Diff{
			Diff:    &graph.Diff{GrowthBytes: c.bytes, Retainers: []graph.Growth{{Path: "CACHE", Bytes: c.bytes}}},
			Process: &DiffProcess{PID: 10, WorkerPID: c.workerPID, Interval: 30 * time.Second, RSSChange: c.rssChange},
		}
		checkText(t, d.WriteText, c.expectedCommand, c.expectedText)
	}
}

func TestDiffExplainsRSSBeyondObjectSizes(t *testing.T) {
	t.Parallel()
	process := &DiffProcess{PID: 10, Interval: 30 * time.Second, RSSChange: 9 << 20}
	documents := &Diff{Diff: &graph.Diff{DataClasses: []graph.Total{{Name: "Document", Count: 99}, {Name: "Context", Count: 1}}}, Process: process}
	checkText(t, documents.WriteText, "gcview profile -e malloc -d 30 10", "new instances of Document may own it")
	filled := &Diff{Diff: &graph.Diff{Filled: []graph.Filling{{Path: "$seen", Class: "Hash", LengthChange: 400_000, Bytes: 9 << 20}}}, Process: process}
	checkText(t, filled.WriteText, "gcview diff 10 --duration 300s", "+400,000 Hash $seen")
}

func TestReportOnMasterLeadsToItsWorkers(t *testing.T) {
	t.Parallel()
	last := &snapshot.Snapshot{Time: 30, Source: snapshot.Source{PID: 10}, Sharing: &snapshot.Sharing{Workers: []snapshot.WorkerMemory{{PID: 11}}}}
	r := &Report{First: &snapshot.Snapshot{}, Last: last}
	checkText(t, r.WriteText, "gcview report --workers --duration 60s 10", "Its workers were not examined")
}

func TestClusterReportHasPausesAndCausesOfCopying(t *testing.T) {
	t.Parallel()
	var recorder snapshot.PauseRecorder
	recorder.StartInterval(0, snapshot.PauseMethodWatchpoint)
	recorder.Append(snapshot.Pause{Start: time.Second, Duration: 3 * time.Millisecond})
	comparison := &snapshot.MasterComparison{State: snapshot.MasterIdle, SampledFraction: 1}
	comparison.CauseBytes[snapshot.CopyObjectFreed] = 69 << 20
	frame := &snapshot.Snapshot{Time: 30, Pauses: recorder.Log(), Sharing: &snapshot.Sharing{Comparison: comparison}}
	finding := analysis.Finding{Message: "It grows by 1.5 MiB/s. " + analysis.FormatNextStep(11, "To find the retainers", analysis.DiffCommand) + " It is young."}
	c := &Cluster{
		Table:    overview.NewTable([]*group.Member{{ID: 1, PID: 11, Frame: frame}}, time.Time{}, 0),
		Analyses: map[int64]*cluster.Analysis{1: {Findings: []analysis.Finding{finding}}},
	}
	checkText(t, c.WriteText, "gcview diff 11 --duration 30s", "inherited object freed 69 MiB", "longest 11 1 3.00 ms", "of pid 11 above. To find the retainers")
}

func TestRecordingWithoutDumpLeadsToSibling(t *testing.T) {
	t.Parallel()
	for masterPID, expectedCommand := range map[int]string{10: "gcview report 'a b/12'", 20: ""} {
		processes := []monitor.RecordedProcess{
			{Manifest: &monitor.Manifest{Process: snapshot.Process{PID: 11, MasterPID: 10}}},
			{Manifest: &monitor.Manifest{Process: snapshot.Process{PID: 12, MasterPID: masterPID}}, Path: "a b/12", DumpPaths: []string{"heap.json"}},
		}
		checkText(t, (&Recording{Processes: processes}).WriteText, expectedCommand)
	}
}

func TestCallersOfAChangedMethodFollowIt(t *testing.T) {
	t.Parallel()
	changes := []compare.MethodChange{
		{Name: "middleware", Before: 500, After: 622}, {Name: "unrelated", After: 50}, {Name: "action", Before: 30, After: 147}, {Name: "query", After: 116},
	}
	sortMethodChanges(changes, 0.9)
	for i, expected := range []string{"query", "action", "middleware", "unrelated"} {
		if changes[i].Name != expected {
			t.Fatalf("expected %s at index %d of %+v", expected, i, changes)
		}
	}
}

func TestExceededAllocationLimitLeadsToProfiles(t *testing.T) {
	t.Parallel()
	for check, expectedCommand := range map[compare.Check]string{
		{MetricName: "allocated_objects", IsExceeded: true}: "gcview diff before.pb.gz after.pb.gz",
		{MetricName: "allocated_objects"}:                   "",
		{MetricName: "duration", IsExceeded: true}:          "",
	} {
		checkText(t, (&Comparison{Checks: []compare.Check{check}, Runs: []*analysis.Run{}}).WriteText, expectedCommand)
	}
}

func TestFirstStepMayNameRubyMethods(t *testing.T) {
	t.Parallel()
	step := analysis.FormatNextStep(11, "To see what calls GC.start, GC.compact or rb_gc", "gcview profile -e gc PID")
	findings := []analysis.Finding{{Message: "It calls GC.start. " + step + " " + analysis.FormatNextStep(11, "If nothing does", analysis.DiffCommand)}}
	if actual, expected := findFirstStep(findings, ""), "See finding 1 above. "+step; actual != expected {
		t.Errorf("the next step is %q, expected %q", actual, expected)
	}
}

func TestClusterReportQualifiesInexactPauses(t *testing.T) {
	t.Parallel()
	var polled, lossy snapshot.PauseRecorder
	polled.StartInterval(0, snapshot.PauseMethodPolling)
	lossy.StartInterval(0, snapshot.PauseMethodWatchpoint)
	lossy.Append(snapshot.Pause{Start: time.Second, Duration: 3 * time.Millisecond})
	lossyLog := *lossy.Log()
	lossyLog.LostRecordCount = 7
	c := &Cluster{Table: overview.NewTable([]*group.Member{
		{ID: 1, PID: 11, Frame: &snapshot.Snapshot{Time: 30, Pauses: polled.Log()}},
		{ID: 2, PID: 12, Frame: &snapshot.Snapshot{Time: 30, Pauses: &lossyLog}},
	}, time.Time{}, 0)}
	checkText(t, c.WriteText, "", "11 - about 0", "Pid 11: Polling sees only the long pauses", "Pid 12: Some pauses are missing, because the measurement lost 7 records.")
}
