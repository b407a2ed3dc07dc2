package workload_test

import (
	"testing"

	"gcview/engine/collector"
	"gcview/engine/workload"
)

func TestWorkloadMemoryIsBounded(t *testing.T) {
	if testing.Short() {
		t.Skip("runs each workload for millions of allocations")
	}
	for _, w := range workload.Workloads {
		t.Run(w.Name, func(t *testing.T) {
			t.Parallel()
			h := mustSucceed(collector.New(collector.Options{Policy: mustSucceed(collector.LookupPolicy("3.4"))}))
			step := w.Start(h, 1)
			var peaks [2]int
			for i := range peaks {
				for range 110_000 {
					step()
				}
				peaks[i] = h.Totals().PeakPageCount
			}
			if peaks[1] > peaks[0]*3/2 || peaks[1] > 1000 {
				t.Errorf("PeakPageCount grew from %d to %d", peaks[0], peaks[1])
			}
		})
	}
}
