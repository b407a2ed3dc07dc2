package report

import (
	"encoding/json/v2"
	"errors"
	"strings"
	"testing"
	"time"

	"gcview/engine/snapshot"
)

func newKilledProcessReport() *Report {
	const mebibyte = 1 << 20
	known := snapshot.Known[int64]
	s := &snapshot.Snapshot{
		Source: snapshot.Source{Kind: snapshot.KindTrace, Process: snapshot.Process{Host: "web-1", PID: 42, StartedAt: time.Date(2026, 5, 4, 12, 0, 0, 0, time.UTC)}},
		Time:   20, Usage: snapshot.Usage{RSS: known(300 * mebibyte), PeakRSS: known(310 * mebibyte)},
		Exit: &snapshot.Exit{Time: 20, Signal: known(9), OOMKilled: known(1)},
	}
	for seconds := range int64(20) {
		point := snapshot.Point{Time: float64(seconds), Values: snapshot.Values{
			{Name: snapshot.KeyRSS, Count: (100 + 10*seconds) * mebibyte}, {Name: "stacks", Count: 10 * seconds * mebibyte},
		}}
		if s.UsageSeries = append(s.UsageSeries, point); seconds%4 == 0 {
			s.Memory, s.MemorySeries = point.Values, append(s.MemorySeries, point)
		}
	}
	r := &Report{}
	r.Add(s)
	return r
}

func TestReportOfKilledProcess(t *testing.T) {
	t.Parallel()
	var text, document strings.Builder
	r := newKilledProcessReport()
	if err := errors.Join(r.WriteText(&text), r.WriteJSON(&document)); err != nil {
		t.Fatal(err)
	}
	for _, expected := range []string{"on web-1", "peak 310 MiB", "The OOM killer terminated the process at", "Measured 4.0 s before", "+10 MiB/s"} {
		if !strings.Contains(text.String(), expected) {
			t.Errorf("the text lacks %q:\n%s", expected, &text)
		}
	}
	type exitObject struct {
		Time      string `json:"time"`
		Code      *int   `json:"code"`
		Signal    int    `json:"signal"`
		OOMKilled bool   `json:"oom_killed"`
	}
	var got struct {
		Memory map[string]float64 `json:"memory"`
		Growth map[string]float64 `json:"memory_growth"`
		Exit   exitObject         `json:"exit"`
	}
	if err := json.Unmarshal([]byte(document.String()), &got); err != nil {
		t.Fatal(err)
	}
	if got.Memory["age"] != 4 || got.Memory["rss_peak"] != 310<<20 || got.Growth["stacks"] != 10<<20 ||
		got.Exit != (exitObject{Time: "2026-05-04T12:00:20Z", Signal: 9, OOMKilled: true}) {
		t.Errorf("the JSON has %+v", got)
	}
}
