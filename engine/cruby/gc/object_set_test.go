package gc

import (
	"math/rand/v2"
	"slices"
	"testing"

	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

func TestObjectSetSamplesOnlyTheDifference(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var difference ObjectSet
		var expected []proc.Address
		for pageIndex := range 1 + random.IntN(4) {
			slotSize, wordCount := snapshot.BaseSlotSize<<random.IntN(5), snapshot.BitmapWordCount(snapshot.LargePageSize)
			page := &snapshot.Page{
				Start:    snapshot.Address((pageIndex+1)*snapshot.LargePageSize + 8*(1+random.IntN(slotSize/8))),
				SlotSize: uint16(slotSize), SlotCount: uint16(snapshot.LargePageSize/slotSize - 1),
			}
			baseline := make(snapshot.Bitmap, wordCount)
			page.Planes[snapshot.PlaneMark] = make(snapshot.Bitmap, wordCount)
			for slot := range int(page.SlotCount) {
				switch random.IntN(3) {
				case 0:
					continue
				case 1:
					baseline.Set(page.BitIndex(slot))
				default:
					expected = append(expected, proc.Address(page.Address(slot)))
				}
				page.Planes[snapshot.PlaneMark].Set(page.BitIndex(slot))
			}
			difference.AddDifference(page, page.Planes[snapshot.PlaneMark], nil, baseline)
		}
		maxCount := 1 + random.IntN(2*len(expected))
		got := difference.SampleAddresses(maxCount, random)
		isUnexpected := func(address proc.Address) bool { _, found := slices.BinarySearch(expected, address); return !found }
		if len(slices.Compact(got)) != min(maxCount, len(expected)) || slices.ContainsFunc(got, isUnexpected) {
			t.Fatalf("SampleAddresses(%d) = %v of %v", maxCount, got, expected)
		}
	}
}
