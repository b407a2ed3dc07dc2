package collector

import (
	"testing"

	"pgregory.net/rapid"

	"gcview/engine/snapshot"
)

func TestBatchesAreFreedAtDeathTime(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		policy := rapid.SampledFrom(policies).Draw(t, "policy")
		h, err := New(Options{Policy: policy, LifetimeMode: true, Settings: map[string]string{"RUBY_GC_MALLOC_LIMIT": "1m"}})
		if err != nil {
			t.Fatal(err)
		}
		preallocatedPages := rapid.IntRange(0, 30).Draw(t, "scattered")
		h.PreallocatePages(0, preallocatedPages)

		allocationCounts, allocationClock := map[AllocationSpec]int{}, 0
		for range rapid.IntRange(1, 100).Draw(t, "births") {
			b, n := AllocationSpec{
				DeathTime:   rapid.Uint32Range(0, 200_000).Draw(t, "death"),
				MallocBytes: rapid.Uint32Range(0, 2000).Draw(t, "malloc"),
				PoolIndex:   rapid.Uint8Range(0, uint8(policy.PoolCount()-1)).Draw(t, "pool"),
				Shady:       rapid.Bool().Draw(t, "shady"), PromoteEarly: rapid.Bool().Draw(t, "held"),
			}, rapid.IntRange(0, 5000).Draw(t, "n")
			h.AllocateCohort(b, n)
			allocationCounts[b], allocationClock = allocationCounts[b]+n, allocationClock+n
		}
		for range snapshot.OldAge {
			h.Collect(snapshot.FullMark)
		}

		old, shady, bytes := preallocatedPages, 0, 0
		for b, n := range allocationCounts {
			if int(b.DeathTime) <= allocationClock {
				continue
			}
			if bytes += n * int(b.MallocBytes); b.Shady {
				shady += n
			} else {
				old += n
			}
		}
		h.Collect(0) // All survivors are uncollectible in this minor cycle.
		if got := h.Totals(); got.LiveSlotCount != old+shady || h.markedCount != old+shady || h.oldCount != old || h.metrics.mallocBytes != bytes || got.PageCount < preallocatedPages {
			t.Fatalf("%+v with %d marked, %d old and %d bytes; expected %d old, %d shady and %d bytes", got, h.markedCount, h.oldCount, h.metrics.mallocBytes, old, shady, bytes)
		}
	})
}
