package sim_test

import (
	"math"
	"testing"
	"time"

	"gcview/engine"
	"gcview/engine/sim"
	"gcview/engine/snapshot"
)

func TestPausesSumToTheGCTimeOfEachRecord(t *testing.T) {
	t.Parallel()
	for _, ruby := range snapshot.Versions {
		src := openSource(t, sim.Config{Ruby: ruby, Workload: "leak"})
		for range 12 {
			requireNoError(t, src.Next(t.Context(), engine.GranularityCycle))
		}
		requireNoError(t, src.Collect(t.Context(), engine.CollectCompact))
		requireNoError(t, src.Next(t.Context(), engine.GranularityCycle))
		s := src.Snapshot()
		pausesByGC := map[int64][]*snapshot.Pause{}
		for p := range s.Pauses.Since(0) {
			pausesByGC[p.GC] = append(pausesByGC[p.GC], p)
		}
		hasIncrementalMajor := false
		for _, record := range s.Records {
			pauses, total, finishCount := pausesByGC[record.GC], time.Duration(0), 0
			for _, p := range pauses {
				if total += p.Duration; p.Work&snapshot.PauseFinish != 0 {
					finishCount++
				}
				hasIncrementalMajor = hasIncrementalMajor || p.Work.Kind() == snapshot.PauseKindFinish && p.Reason.IsMajor()
			}
			if total != snapshot.ConvertSeconds(record.GCTime.Value) || finishCount != 1 || pauses[0].Work&snapshot.PauseStart == 0 ||
				math.Abs(pauses[0].Start.Seconds()-record.InvokeTime.Value) > 1e-9 {
				t.Errorf("Ruby %s, GC %d: %d pauses from %v sum to %v, expected %v from %v", ruby, record.GC, len(pauses), pauses[0].Start, total, record.GCTime, record.InvokeTime)
			}
		}
		if last := pausesByGC[s.Cycle]; !hasIncrementalMajor || len(last) != 1 || last[0].Work.Kind() != snapshot.PauseKindCompact {
			t.Errorf("Ruby %s: hasIncrementalMajor = %t, and GC.compact has %d pauses", ruby, hasIncrementalMajor, len(last))
		}
	}
}
