package layout

import (
	"debug/elf"
	"testing"
)

// The expected values are offsetof in CRuby's headers, compiled by GCC for aarch64-linux-gnu.
func TestGlibcOffsetsOnARM64(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		release        string
		candidateIndex int
		// RactorNode, Cache, LockOwner, Threads, GVLOwner, GVLQueue, BlockingRegion, LockingMutex, Name, VMShapes
		expected [10]int
	}{
		{"2.7.2", 0, [...]int{0, 0, 0, 328, 8, 64, 152, 256, 368, 0}},
		{"3.0.7", 0, [...]int{584, 656, 96, 312, 344, 400, 160, 264, 392, 0}},
		{"3.1.2", 0, [...]int{584, 656, 96, 312, 344, 400, 168, 272, 360, 0}},
		{"3.2.2", 0, [...]int{584, 656, 96, 312, 344, 400, 120, 224, 312, 392}},
		{"3.3.6", 0, [...]int{448, 520, 96, 264, 344, 360, 248, 352, 440, 0}},
		{"3.4.8", 0, [...]int{448, 528, 96, 264, 344, 360, 248, 352, 456, 0}},
		{"4.0.0", 0, [...]int{376, 472, 96, 192, 272, 288, 256, 360, 456, 0}},
		{"4.0.6", 1, [...]int{384, 480, 96, 192, 272, 296, 264, 368, 464, 0}},
	} {
		l := Find(c.release).ConvertToABI(FindABI(elf.EM_AARCH64, true))
		vm := l.VMCandidates[c.candidateIndex]
		actual := [...]int{
			vm.RactorNode, vm.Cache.RactorOffset, vm.LockOwner, vm.Threads, vm.GVLOwner, vm.GVLQueue,
			vm.BlockingRegion, vm.LockingMutex, vm.Name, l.Object.Class.VMShapes,
		}
		if actual != c.expected {
			t.Errorf("the offsets of %s are %v, expected %v", c.release, actual, c.expected)
		}
	}
}

// The expected values are offsetof in CRuby's headers, compiled with musl's for arm64.
func TestMuslOffsetsDifferOnlyInOldThreads(t *testing.T) {
	t.Parallel()
	threadOffsets := map[string][3]int{"2.7": {200, 296, 408}, "3.0": {208, 304, 432}, "3.1": {216, 312, 400}}
	for _, l := range All {
		for index, actual := range l.ConvertToABI(FindABI(elf.EM_AARCH64, false)).VMCandidates {
			expected := *l.VMCandidates[index]
			if offsets, ok := threadOffsets[l.Version]; ok {
				expected.BlockingRegion, expected.LockingMutex, expected.Name = offsets[0], offsets[1], offsets[2]
			}
			if *actual != expected {
				t.Errorf("the layout of %s is %+v, expected %+v", l.Version, *actual, expected)
			}
		}
	}
}
