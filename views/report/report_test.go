package report

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"flag"
	"image/png"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
	"gcview/engine/task"
)

var updateGolden = flag.Bool("update", false, "rewrite the golden files")

// newSampleReport returns the report of a process with some unknown values, two
// merged collections, and control characters in its name.
func newSampleReport() *Report {
	count, seconds := snapshot.Known[int64], snapshot.Known[float64]
	source := snapshot.Source{
		Kind: snapshot.KindTrace, Ruby: "3.4", Name: "pid 4242 (\x1b[2J\u009bpuma)",
		Settings: map[string]string{"RUBY_GC_MALLOC_LIMIT": "64m"},
	}
	r := &Report{Warnings: []task.Warning{{Message: "the trace is cut short"}}}
	r.Add(&snapshot.Snapshot{Source: source, Cycle: 56, Stat: snapshot.Values{{Name: "total_allocated_objects", Count: 1_000_000}}})
	r.Add(&snapshot.Snapshot{
		Source: source, Time: 8, Cycle: 60, TornFrameCount: 1, PageSize: snapshot.LargePageSize, Switches: snapshot.SwitchProfiler,
		Stat:     snapshot.Values{{Name: "count", Count: 60}, {Name: "total_allocated_objects", Count: 1_400_000}},
		Counters: snapshot.Values{{Name: "gc_count", Count: 60}},
		Profile:  snapshot.Values{{Name: "total_time", Count: 140_000}, {Name: "promoted_types.T_STRING", Count: 7}, {Name: "promoted_types.T_HASH", Count: 2}},
		Memory: snapshot.Values{
			{Name: "rss", Count: 100 << 20},
			{Name: "ruby_live", Count: 30 << 20},
			{Name: "ruby_free", Count: 10 << 20},
			{Name: "files", Count: 15 << 20},
			{Name: "stacks", Count: 1 << 20},
			{Name: "other", Count: 44 << 20},
		},
		Pools: []snapshot.Pool{
			{SlotSize: 40, Stat: snapshot.Values{{Name: "slot_size", Count: 40}}, Pages: []*snapshot.Page{
				(&snapshot.Page{Start: 0x10018, SlotSize: 40, SlotCount: 1637, FreeCount: 400}).Seal(),
			}},
			{SlotSize: 80, Stat: snapshot.Values{{Name: "slot_size", Count: 80}}},
		},
		Records: []snapshot.Record{
			{GC: 57, CycleCount: 1, Reason: snapshot.ByNewobj, InvokeTime: seconds(1.5), GCTime: seconds(0.004), MarkedSlots: count(48_902)},
			{GC: 59, CycleCount: 2, Reason: snapshot.ByMalloc, InvokeTime: seconds(3), GCTime: seconds(0.011)},
			{
				GC: 60, CycleCount: 1, MajorCount: 1, Reason: snapshot.ByNewobj | snapshot.MajorByOldgen, InvokeTime: seconds(7.25),
				GCTime: seconds(0.125), MarkedSlots: count(47_615), RemovingObjects: count(0), HeapUsePages: count(94),
			},
		},
	})
	return r
}

func captureOutput(t *testing.T, write func(io.Writer) error) string {
	t.Helper()
	var out strings.Builder
	if err := write(&out); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestStalePagesAreNotLabelledWithCurrentGC(t *testing.T) {
	r := newSampleReport()
	r.Last.Stat = snapshot.Values{{Name: "heap_allocated_pages", Count: 94}, {Name: "heap_eden_pages", Count: 94}}
	if text := captureOutput(t, r.WriteText); strings.Contains(text, "Heap at GC") || !strings.Contains(text, "94 pages") {
		t.Errorf("a stale page list is labelled as the heap at GC 60:\n%s", text)
	}
}

func TestSingleSnapshotReportOmitsFindingsAndRates(t *testing.T) {
	var r Report
	r.Add(&snapshot.Snapshot{
		Source: snapshot.Source{Kind: snapshot.KindProcess}, Cycle: 9, Records: []snapshot.Record{{GC: 9, CycleCount: 1}},
	})
	if text := captureOutput(t, r.WriteText); strings.Contains(text, "No issues found") || strings.Contains(text, "time in GC  ") || !strings.Contains(text, "Read once") {
		t.Errorf("the report is:\n%s", text)
	}
}

func TestProfilerHintAppearsOnlyWithoutTimeStat(t *testing.T) {
	r := newSampleReport()
	r.Records = []snapshot.Record{{GC: 60, CycleCount: 1}}
	for _, key := range []string{"count", "time"} {
		r.Last.Stat = snapshot.Values{{Name: key, Count: 60}}
		if text := captureOutput(t, r.WriteText); strings.Contains(text, "GC::Profiler") == (key == "time") {
			t.Errorf("with %s in GC.stat the report is:\n%s", key, text)
		}
	}
}

func TestFormatsMatchTheirGoldenFiles(t *testing.T) {
	r := newSampleReport()
	for name, write := range map[string]func(io.Writer) error{"txt": r.WriteText, "json": r.WriteJSON, "csv": r.WriteCSV, "profiler": r.WriteProfilerTable} {
		got, path := captureOutput(t, write), filepath.Join("testdata", "process."+name)
		if strings.ContainsAny(got, "\x1b\u009b") {
			t.Errorf("%s has a control character", name)
		}
		if *updateGolden {
			if err := os.WriteFile(path, []byte(got), 0o666); err != nil {
				t.Fatal(err)
			}
		}
		expected, err := os.ReadFile(path)
		if d := cmp.Diff(string(expected), got); err != nil || d != "" {
			t.Errorf("%s: %v\n%s", path, err, d)
		}
	}
}

func TestCSVMatchesJSON(t *testing.T) {
	r := newSampleReport()
	var parsed struct {
		Source  snapshot.Source
		Records []map[string]json.RawMessage
	}
	if err := json.Unmarshal([]byte(captureOutput(t, r.WriteJSON)), &parsed); err != nil || parsed.Source.Name != r.Last.Source.Name {
		t.Fatalf("the name is %q, %v", parsed.Source.Name, err)
	}
	rows, err := csv.NewReader(strings.NewReader(captureOutput(t, r.WriteCSV))).ReadAll()
	if err != nil || len(rows) != 1+len(parsed.Records) {
		t.Fatalf("%d rows, %v", len(rows), err)
	}
	for i, record := range parsed.Records {
		for column, name := range rows[0] {
			if expected := strings.TrimPrefix(strings.Trim(string(record[name]), `"`), "null"); rows[i+1][column] != expected {
				t.Errorf("%s of record %d is %q in CSV and %q in JSON", name, i, rows[i+1][column], expected)
			}
		}
	}
}

func TestProfilerTableMatchesRuby(t *testing.T) {
	const script = `
		GC::Profiler.enable
		3.times { Array.new(50_000) { Object.new }; GC.start }
		GC.disable
		rows = GC::Profiler.raw_data.map { _1.values_at(:GC_INVOKE_TIME, :GC_TIME, :HEAP_USE_SIZE, :HEAP_TOTAL_SIZE, :HEAP_TOTAL_OBJECTS) }
		p [[GC.count], *rows]
		GC::Profiler.report`
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		data, expected, _ := bytes.Cut(ruby.Output(t, nil, "-e", script), []byte("\n"))
		var rows [][]float64
		if err := json.Unmarshal(data, &rows); err != nil {
			t.Fatal(err)
		}
		s := &snapshot.Snapshot{Cycle: int64(rows[0][0])}
		for i, row := range rows[1:] {
			s.Records = append(s.Records, snapshot.Record{
				GC: int64(i), InvokeTime: snapshot.Known(row[0]), GCTime: snapshot.Known(row[1]), HeapUseSize: snapshot.Known(int64(row[2])),
				HeapTotalSize: snapshot.Known(int64(row[3])), HeapTotalObjects: snapshot.Known(int64(row[4])),
			})
		}
		var r Report
		r.Add(s)
		if d := cmp.Diff(string(expected), captureOutput(t, r.WriteProfilerTable)); d != "" {
			t.Error(d)
		}
	})
}

func TestPNGDecodes(t *testing.T) {
	var empty Report
	empty.Add(&snapshot.Snapshot{})
	for _, r := range []*Report{newSampleReport(), &empty} {
		if decoded, err := png.Decode(strings.NewReader(captureOutput(t, r.WritePNG))); err != nil || decoded.Bounds().Empty() {
			t.Errorf("got %v", err)
		}
	}
}
