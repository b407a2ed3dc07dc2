package tui

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"gcview/engine"
	"gcview/engine/snapshot"
	"gcview/heapmap/palette"
)

// A classSource is a staticSource whose snapshot has classes.
type classSource struct{ staticSource }

func (s *classSource) Capabilities() engine.Capabilities { return engine.Capabilities{ClassSampler: s} }

func (*classSource) SetClassSampling(engine.ClassSampling) {}

// addSyntheticClasses gives the objects of s random classes with a Zipf distribution.
func addSyntheticClasses(s *snapshot.Snapshot, classCount int) {
	registry, counter := snapshot.NewClassRegistry(), new(snapshot.ClassCounter)
	ids, zipf := make([]snapshot.ClassID, 1<<16), rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 2, 2, uint64(classCount-1))
	for i := range classCount {
		registry.Register(fmt.Sprint("App::Model", i), snapshot.TObject)
	}
	for i := range ids {
		ids[i] = snapshot.UnknownClass + 1 + snapshot.ClassID(zipf.Uint64())
	}
	rows := registry.NewRows()
	for _, pool := range s.Pools {
		for i, page := range pool.Pages {
			bySlot := make([]snapshot.ClassID, page.SlotCount)
			copy(bySlot, ids[i*7919%(len(ids)-len(bySlot)):])
			tallies := counter.CountPage(page, bySlot)
			page.Classes = snapshot.NewPageClasses(page.Start, bySlot, tallies)
			snapshot.AddTallies(rows, tallies, page.SlotSize)
		}
	}
	for id := snapshot.UnknownClass + 1; int(id) < len(rows); id++ {
		rows[id].PromotedCount = rows[id].Count/2 + 1
	}
	s.Classes = &snapshot.ClassTable{Names: registry.Names, ReadPageCount: int64(s.PageCount()), PageCount: int64(s.PageCount())}
	s.Classes.SetRows(rows, registry.Types)
}

// BenchmarkClassFrame is like BenchmarkFrame, with the class layer on a heap of 1 GiB and
// 2,000 classes.
func BenchmarkClassFrame(b *testing.B) {
	for _, pageSize := range []int{snapshot.LargePageSize, snapshot.SmallPageSize} {
		s := newSyntheticHeap(1<<30, pageSize, 1)
		addSyntheticClasses(s, 2000)
		for _, view := range []struct{ name, keys string }{{"whole", "K"}, {"maximised", "Kz"}, {"highlight", "K/Model900"}} {
			b.Run(fmt.Sprintf("%dKiB-pages/%s", pageSize>>10, view.name), func(b *testing.B) {
				r := newUIHarness(b, Target{Source: &classSource{staticSource{fixedSnapshot: s}}, StartPaused: true}, 200, 50, palette.TrueColor)
				r.pressKeys(view.keys)
				measureFrames(b, r, s)
			})
		}
	}
}
