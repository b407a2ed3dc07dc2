package tui

import (
	"math/rand/v2"

	"gcview/engine/snapshot"
)

// newSyntheticHeap returns a heap of size bytes in the mark phase. Slot states are
// random, in runs of about runLength slots.
func newSyntheticHeap(size, pageSize, runLength int) *snapshot.Snapshot {
	random := rand.New(rand.NewPCG(1, 2))
	known := snapshot.Known[int64]
	s := &snapshot.Snapshot{
		Source: snapshot.Source{Kind: snapshot.KindProcess, Ruby: "3.4", Name: "pid 4242 (ruby)"},
		Time:   61, Cycle: 1001, Reason: snapshot.ByMalloc, NeedMajor: snapshot.MajorByOldgen,
		Phase: snapshot.PhaseMark, Progress: snapshot.Known(0.6), PageSize: pageSize,
		MarkStack: snapshot.MarkStack{Depth: known(1284), Peak: known(3912), Chunks: known(3), Depths: []uint32{9, 2000, 3912, 2500, 1284}},
	}
	for i, key := range snapshot.StatKeys("3.4") {
		s.Stat = append(s.Stat, snapshot.Value{Name: key, Count: int64(1000 * i * i)})
		s.ValuesAtCycleStart = append(s.ValuesAtCycleStart, snapshot.Value{Name: key, Count: int64(1000*i*i + i%3 - 1)})
	}
	for gc := range int64(snapshot.RecordWindow) {
		r := snapshot.Record{
			GC: gc + 1, CycleCount: 1, Reason: snapshot.ByNewobj, InvokeTime: snapshot.Known(float64(gc) * 0.06),
			GCTime: snapshot.Known(float64(1+random.IntN(3)) / 1000), MarkedSlots: known(50000 + 10*gc),
		}
		if gc%12 == 9 {
			r.MajorCount, r.Reason, r.GCTime.Value = 1, r.Reason|snapshot.MajorByOldgen, 0.011
		}
		s.Records = append(s.Records, r)
	}

	s.Pools = []snapshot.Pool{{SlotSize: 40}}
	if pageSize == snapshot.LargePageSize {
		s.Pools = []snapshot.Pool{{SlotSize: 40}, {SlotSize: 80}, {SlotSize: 160}}
	}
	for i := range size / pageSize {
		pool := &s.Pools[i%len(s.Pools)]
		start := snapshot.Address(0x7f0000000000 + i*pageSize + 40)
		pool.Pages = append(pool.Pages, newSyntheticPage(random, start, pageSize, pool.SlotSize, runLength))
	}
	return s
}

func newSyntheticPage(random *rand.Rand, start snapshot.Address, pageSize, slotSize, runLength int) *snapshot.Page {
	p := &snapshot.Page{Start: start, SlotSize: uint16(slotSize), SlotCount: uint16((pageSize - 40) / slotSize)}
	for plane := range p.Planes {
		p.Planes[plane] = make(snapshot.Bitmap, snapshot.BitmapWordCount(pageSize))
	}
	p.Types = make([]snapshot.Type, p.SlotCount)
	const used, mark = snapshot.PlaneUsed, snapshot.PlaneMark
	kinds := [][]snapshot.Plane{
		{},
		{used},
		{used, mark, snapshot.PlaneAgeLow},
		{used, mark, snapshot.PlaneUncollectible, snapshot.PlaneAgeLow, snapshot.PlaneAgeHigh},
	}
	kind := 0
	for slot := range int(p.SlotCount) {
		if slot%runLength == 0 {
			kind = random.IntN(len(kinds))
		}
		for _, plane := range kinds[kind] {
			p.Planes[plane].Set(p.BitIndex(slot))
		}
		p.Types[slot] = []snapshot.Type{snapshot.TNone, snapshot.TString, snapshot.TArray, snapshot.THash}[kind]
		if kind == 0 {
			p.FreeCount++
		}
	}
	return p.Seal()
}
