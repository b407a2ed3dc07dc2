package live

import (
	"testing"

	"gcview/engine"
	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

func TestClassesAreReadWhileSuspendedInsideSweep(t *testing.T) {
	t.Parallel()
	tracertest.RequireWatchpoints(t)
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		s := startPlantedFixture(t, ruby, true, "20000")
		s.mustStep(engine.GranularityCycle)
		s.stepUntil(engine.GranularityPhase, "sweeping", newPhaseCondition(snapshot.PhaseSweep))
		s.mustStep(engine.GranularityStep)
		s.source.SetClassSampling(engine.ClassSamplingReport)
		frame := s.source.Snapshot()
		if !frame.InGC || frame.Classes == nil || frame.Classes.ReadPageCount < frame.Classes.PageCount-1 {
			t.Fatalf("InGC is %t and the class table %+v, expected every page but the cursor's inside a sweep", frame.InGC, frame.Classes)
		}
		counts := map[string]int64{}
		for _, row := range frame.Classes.Rows {
			counts[row.Name] = row.Count
		}
		minKeptCount := 20_000 - (frame.Classes.PageCount-frame.Classes.ReadPageCount)*int64(frame.PageSize/snapshot.BaseSlotSize)
		if counts["Kept"] < minKeptCount || counts["Kept"] > 20_000 || counts["Dropped"] > maxRetainedCount {
			t.Errorf("the table has %d Kept and %d Dropped objects, expected 20000 and 0", counts["Kept"], counts["Dropped"])
		}
	})
}
