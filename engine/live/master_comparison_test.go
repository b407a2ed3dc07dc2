package live

import (
	"slices"
	"testing"

	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

func TestBlocksHaveTheCauseOfTheirKernelPage(t *testing.T) {
	t.Parallel()
	// Eight Ruby pages of 16 KiB. The second has a changed object, and the last is new.
	const blockCount, changedIndex, flagsIndex, firstNewIndex = 32, 5, 14, 28
	blocks := make([]privateBlock, blockCount)
	for i := range blocks {
		blocks[i] = privateBlock{proc.Address(0x10000 + i*proc.MinPageSize), snapshot.CopyNoDifference, i < firstNewIndex}
		if i >= firstNewIndex {
			blocks[i].cause = snapshot.CopyFreeSlotUsed
		}
	}
	blocks[changedIndex].cause, blocks[flagsIndex].cause = snapshot.CopyObjectChanged, snapshot.CopyFlagsOnly
	for kernelPageSize, expected := range map[int][snapshot.NumCopyCauses]int64{
		4 << 10:  {snapshot.CopyObjectChanged: 1, snapshot.CopyFlagsOnly: 1, snapshot.CopyNoDifference: 26},
		16 << 10: {snapshot.CopyObjectChanged: 4, snapshot.CopyFlagsOnly: 4, snapshot.CopyNoDifference: 20},
		64 << 10: {snapshot.CopyObjectChanged: 16, snapshot.CopyFreeSlotUsed: 12},
	} {
		var sample copySample
		sample.addBlocks(blocks, kernelPageSize)
		if sample.causeCounts != expected || sample.comparedCount != firstNewIndex {
			t.Errorf("with kernel pages of %d bytes, got %+v, expected the counts %v", kernelPageSize, sample, expected)
		}
	}
}

func TestPagesInOneKernelPageAreSampledTogether(t *testing.T) {
	t.Parallel()
	var pages []*snapshot.Page
	for _, start := range []snapshot.Address{0x10018, 0x14008, 0x1c020, 0x20010, 0x34008} {
		pages = append(pages, &snapshot.Page{Start: start})
	}
	for kernelPageSize, expected := range map[int][][]int{
		4 << 10:  {{0}, {1}, {2}, {3}, {4}},
		16 << 10: {{0}, {1}, {2}, {3}, {4}},
		64 << 10: {{0, 1, 2}, {3}, {4}},
	} {
		if actual := groupByKernelPage(pages, kernelPageSize); !slices.EqualFunc(actual, expected, slices.Equal) {
			t.Errorf("with kernel pages of %d bytes, got the groups %v, expected %v", kernelPageSize, actual, expected)
		}
	}
}
