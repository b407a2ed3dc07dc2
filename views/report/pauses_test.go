package report

import (
	"encoding/csv"
	"encoding/json/v2"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"gcview/engine/snapshot"
	"gcview/engine/snapshot/pausetest"
)

// The frames of generatePauseFrames have more pauses than their logs retain.
const (
	pauseFrameCount    = 20
	pausesPerFrame     = 124 // two collections
	expectedPauseCount = pauseFrameCount * pausesPerFrame
)

func generatePauseFrames(method snapshot.PauseMethod) (frames []*snapshot.Snapshot) {
	g := pausetest.NewGenerator(1, 300, method)
	g.Limit = 2 * pausesPerFrame
	var records []snapshot.Record
	for i := range int64(pauseFrameCount) {
		g.AppendPauses(pausesPerFrame)
		s := g.BuildSnapshot()
		for gc := g.GC - 1; gc <= g.GC; gc++ {
			records = append(records, snapshot.Record{GC: gc, CycleCount: 1, Reason: snapshot.ByNewobj, InvokeTime: snapshot.Known(s.Time)})
		}
		s.Source.Name, s.Records, s.Usage.RSS = "pid 4242 (\"ruby\"\x1b\xff)", records, snapshot.Known(1<<20*(100+i))
		s.Stat = snapshot.Values{{Name: "heap_live_slots", Count: 1000 * i}, {Name: "heap_free_slots", Count: 500}}
		frames = append(frames, s)
	}
	return frames
}

func newPauseReport(method snapshot.PauseMethod) *Report {
	r := &Report{}
	for _, s := range generatePauseFrames(method) {
		r.Add(s)
	}
	return r
}

func captureStream(t *testing.T, newStream func(io.Writer) Stream, frames []*snapshot.Snapshot) string {
	t.Helper()
	return captureOutput(t, func(w io.Writer) (err error) {
		stream := newStream(w)
		for _, s := range frames {
			err = errors.Join(err, stream.Add(s), stream.Add(s)) // A repeated frame must add nothing.
		}
		return errors.Join(err, stream.Close())
	})
}

func parseCSV(t *testing.T, text string) (rows []map[string]string) {
	t.Helper()
	cells, err := csv.NewReader(strings.NewReader(text)).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	for _, line := range cells[1:] {
		rows = append(rows, map[string]string{})
		for i, name := range cells[0] {
			rows[len(rows)-1][name] = line[i]
		}
	}
	return rows
}

type pausesJSON struct {
	Method     string
	Count      *int
	Total, Max float64
	P50, P99   *float64
	Longest    []struct {
		Start    time.Time
		Duration float64
		GC       int
		Phase    string
	}
}

func parsePausesJSON(t *testing.T, r *Report) pausesJSON {
	t.Helper()
	var parsed struct{ Pauses pausesJSON }
	if err := json.Unmarshal([]byte(captureOutput(t, r.WriteJSON)), &parsed, json.MatchCaseInsensitiveNames(true)); err != nil {
		t.Fatal(err)
	}
	return parsed.Pauses
}

func TestPauseFormatsAgreeBeyondTheLogLimit(t *testing.T) {
	t.Parallel()
	r := newPauseReport(snapshot.PauseMethodWatchpoint)
	summary, rows := parsePausesJSON(t, r), parseCSV(t, captureStream(t, NewPauseCSVStream, generatePauseFrames(snapshot.PauseMethodWatchpoint)))
	if r.Last.Pauses.FirstIndex() == 0 || len(rows) != expectedPauseCount || *summary.Count != expectedPauseCount {
		t.Fatalf("%d rows and a count of %d, expected %d", len(rows), *summary.Count, expectedPauseCount)
	}
	longest, total, rowsByGC := summary.Longest[0], 0.0, map[string][]map[string]string{}
	for _, row := range rows {
		duration, err := strconv.ParseFloat(row["duration"], 64)
		start, startErr := time.Parse(time.RFC3339, row["start"])
		end, endErr := time.Parse(time.RFC3339, row["end"])
		if errors.Join(err, startErr, endErr) != nil || end.Sub(start) != snapshot.ConvertSeconds(duration) ||
			(duration == summary.Max) != (start.Equal(longest.Start) && row["gc"] == strconv.Itoa(longest.GC) && row["phase"] == longest.Phase) {
			t.Fatalf("row %v is inconsistent, or disagrees with the longest pause %v", row, longest)
		}
		total, rowsByGC[row["gc"]] = total+duration, append(rowsByGC[row["gc"]], row)
	}
	if snapshot.ConvertSeconds(total) != snapshot.ConvertSeconds(summary.Total) {
		t.Errorf("the rows sum to %v, expected %v", total, summary.Total)
	}

	records := parseCSV(t, captureOutput(t, r.WriteCSV))
	first, last := records[0], records[len(records)-1]
	pauses := rowsByGC[last["gc"]]
	if last["start"] != pauses[0]["start"] || last["end"] != pauses[len(pauses)-1]["end"] || last["pause_count"] != strconv.Itoa(len(pauses)) {
		t.Errorf("the last record %v disagrees with its %d pauses", last, len(pauses))
	}
	if first["start"] == "" || first["pause_count"] != "" {
		t.Errorf("the record %v of evicted pauses must have only a start", first)
	}
}

func TestPolledPausesHaveNoDistribution(t *testing.T) {
	t.Parallel()
	r := newPauseReport(snapshot.PauseMethodPolling)
	if p := parsePausesJSON(t, r); p.Method != "polling" || p.Count != nil || p.P50 != nil || p.P99 != nil || p.Total == 0 || len(p.Longest) == 0 {
		t.Errorf("pauses = %+v", p)
	}
	if text := captureOutput(t, r.WriteText); strings.Contains(text, "p99") || !strings.Contains(text, "Polling sees only") {
		t.Errorf("the text has percentiles, or no caveat:\n%s", text)
	}
	if rows := parseCSV(t, captureOutput(t, r.WriteCSV)); slices.ContainsFunc(rows, func(row map[string]string) bool { return row["pause_count"] != "" }) {
		t.Error("a record has a pause_count")
	}
}

func TestPauseStreamContinuesAfterRestart(t *testing.T) {
	t.Parallel()
	frames := generatePauseFrames(snapshot.PauseMethodWatchpoint)
	if rows := parseCSV(t, captureStream(t, NewPauseCSVStream, slices.Concat(frames, frames))); len(rows) != 2*expectedPauseCount {
		t.Errorf("%d rows, expected %d", len(rows), 2*expectedPauseCount)
	}
}
