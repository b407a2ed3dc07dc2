package views

import (
	"strings"
	"testing"

	"gcview/engine"
	"gcview/engine/sim"
	"gcview/engine/snapshot"
	"gcview/engine/workload"
	"gcview/heapmap"
	"gcview/heapmap/palette"
	"gcview/views/canvas"
)

func newFrame(s *snapshot.Snapshot) *Frame {
	var f Frame
	f.Update(engine.Status{Snapshot: s})
	return &f
}

func newBlankCanvas(w, h int) canvas.Canvas {
	return canvas.New(w, h, palette.New(palette.NoColor, false))
}

func TestPoolCapacityIncludesInitialSlots(t *testing.T) {
	source, err := sim.New(sim.Config{Settings: map[string]string{"RUBY_GC_HEAP_0_INIT_SLOTS": "600k"}})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = source.Close() }() // The simulator's Close never fails.
	if got := computePoolCapacity(source.Snapshot(), 0, 1000); got != 600<<10 {
		t.Errorf("pool capacity = %d slots, expected 614400", got)
	}
}

func TestMinimumTriggersPaneIncludesLegend(t *testing.T) {
	c := canvas.New(42, 20, palette.New(palette.TrueColor, false))
	DrawTriggers(c.SubCanvas(0, 0, c.W, CountTriggerRows(c)+2), newFrame(&snapshot.Snapshot{}), "Triggers", false)
	if text := c.String(); !strings.Contains(text, "shady") || !strings.Contains(text, "from 90%") {
		t.Errorf("a row is missing:\n%s", text)
	}
}

func TestSlotTriggerIsAtLimitWhenGCStarts(t *testing.T) {
	for _, ruby := range snapshot.Versions {
		source, err := sim.New(sim.Config{Ruby: ruby, Workload: "churn", Seed: 1})
		if err != nil {
			t.Fatal(err)
		}
		minFraction := 1.0
		for s := source.Snapshot(); s.Cycle < 6; s = source.Snapshot() {
			fraction := buildTriggers(newFrame(s))[0].fractionOfLimit().Value
			if s.Work.Kind == snapshot.WorkStart && s.Reason.GCBy() == "newobj" && !s.Reason.IsMajor() && fraction < 0.95 {
				t.Errorf("Ruby %s: GC %d was triggered by newobj, with %.2f of them used", ruby, s.Cycle, fraction)
			}
			if s.Phase == snapshot.PhaseSweep {
				minFraction = min(minFraction, fraction)
			}
			if err := source.Next(t.Context(), engine.GranularityPhase); err != nil {
				t.Fatal(err)
			}
		}
		if minFraction > 0.9 {
			t.Errorf("Ruby %s: with garbage still to sweep, %.2f of the slots count as used", ruby, minFraction)
		}
	}
}

func TestExplanationsFitMinimumPaneSizes(t *testing.T) {
	for _, start := range snapshot.StartCauses {
		for _, major := range append([]snapshot.Cause{{}}, snapshot.MajorCauses...) {
			if startCauseTexts[start.Name] == "" || major.Flag != 0 && majorCauseTexts[major.Name] == "" {
				t.Errorf("no explanation text for %s, %s", start.Name, major.Name)
			}
			for phase := range snapshot.NumPhases {
				s := &snapshot.Snapshot{Cycle: 1000, Phase: phase, Reason: start.Flag | major.Flag, NeedMajor: major.Flag}
				for _, c := range []canvas.Canvas{newBlankCanvas(80, 4), newBlankCanvas(42, 6)} {
					if DrawExplanation(c, newFrame(s), ""); strings.Contains(c.String(), "…") {
						t.Errorf("truncated:\n%s", c)
					}
				}
			}
		}
	}
}

func TestWorkloadDescriptionsFitSlotPane(t *testing.T) {
	for _, w := range workload.Workloads {
		c := newBlankCanvas(59, 5)
		if DrawSlotSummary(c, newFrame(&snapshot.Snapshot{Source: snapshot.Source{Description: w.Description}}), &heapmap.Viewport{}); strings.Contains(c.String(), "…") {
			t.Errorf("%s is truncated:\n%s", w.Name, c)
		}
	}
}

func TestHistoryCursorKeepsRecordOnAppend(t *testing.T) {
	s, h := &snapshot.Snapshot{}, HistoryView{}
	for gc := range int64(snapshot.RecordWindow + 50) {
		s.Records = snapshot.AppendRecord(s.Records, snapshot.Record{GC: gc + 1, CycleCount: 1})
		if gc%10 == 0 {
			h.Draw(newBlankCanvas(120, 8), s, "", true)
		}
		if gc > 500 {
			if h.DrawRecord(newBlankCanvas(80, 20), s); h.SelectedRecord(s).GC != 498 {
				t.Fatalf("GC %d is shown alone, expected 498", h.SelectedRecord(s).GC)
			}
		}
		if gc == 500 {
			h.MoveCursor(3)
		}
	}
	if h.Draw(newBlankCanvas(120, 8), s, "", true); h.SelectedRecord(s).GC != 498 {
		t.Errorf("the cursor is on GC %d, expected 498", h.SelectedRecord(s).GC)
	}
}

func TestGCTimeFractionExcludesPartialRecord(t *testing.T) {
	s := &snapshot.Snapshot{Time: 5, Records: []snapshot.Record{{GC: 1}}}
	for _, invokeTime := range []float64{1, 2, 3} {
		if fraction := computeGCTimeFraction(s); len(s.Records) < 3 && fraction.Known {
			t.Errorf("with %d records the fraction is %v, expected unknown", len(s.Records), fraction.Value)
		}
		s.Records = append(s.Records, snapshot.Record{InvokeTime: snapshot.Known(invokeTime), GCTime: snapshot.Known(0.5)})
	}
	if got := computeGCTimeFraction(s); got != snapshot.Known(0.25) {
		t.Errorf("fraction for 1 s of GC in 4 s = %+v, expected 0.25", got)
	}
}

func TestExplanationAttributesFreedCountToAllMergedCycles(t *testing.T) {
	s := &snapshot.Snapshot{Cycle: 9, Records: []snapshot.Record{{GC: 9, CycleCount: 3, RemovingObjects: snapshot.Known[int64](30)}}}
	if got := explainPhase(s); !strings.HasPrefix(got, "The last 3 GCs freed 30 objects") {
		t.Errorf("got %q", got)
	}
}

func TestPlotDrawsPlaceholderForUnknownGCTime(t *testing.T) {
	s := &snapshot.Snapshot{Records: []snapshot.Record{{CycleCount: 1}, {CycleCount: 1, GCTime: snapshot.Known(1.0)}}}
	c := newBlankCanvas(40, 3)
	if new(HistoryView).drawPlot(c, s, gcTimeSeries, false); !strings.Contains(c.String(), unknownPlaceholder+" █") {
		t.Errorf("got\n%s", c)
	}
}

func TestMergedMajorIsMarkedWithoutColor(t *testing.T) {
	s := &snapshot.Snapshot{Records: []snapshot.Record{{GC: 2, CycleCount: 2}, {GC: 5, CycleCount: 3, MajorCount: 1}}}
	c := newBlankCanvas(76, 3)
	new(HistoryView).drawTable(c, s, false)
	if text := c.String(); !strings.Contains(text, "3 merged M") || strings.Contains(text, "2 merged M") {
		t.Errorf("got\n%s", c)
	}
}
