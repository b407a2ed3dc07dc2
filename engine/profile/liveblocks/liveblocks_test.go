package liveblocks

import (
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"

	"gcview/engine/proc"
	"gcview/engine/profile/stacks"
)

// A testSet numbers its blocks in allocation order.
type testSet struct {
	*Set
	nextAddress proc.Address
}

func (s *testSet) allocate(site stacks.FrameID) *Block {
	s.nextAddress++
	b := &Block{Address: s.nextAddress, Weight: 1, Time: time.Unix(int64(s.nextAddress), 0)}
	s.Add(b)
	s.SetStack(b, []stacks.FrameID{site}, 1)
	return b
}

func (s *testSet) collect(isMajor bool) {
	if s.Started.All++; isMajor {
		s.Started.Major++
	}
	s.Completed = s.Started
}

func (s *testSet) assertCounts(t *testing.T, liveCount, collectableCount int) {
	t.Helper()
	if live, collectable := s.Partition(); len(live) != liveCount || len(collectable) != collectableCount {
		t.Errorf("%d blocks are live and %d collectable, expected %d and %d", len(live), len(collectable), liveCount, collectableCount)
	}
}

func TestOwnedBlockIsLiveAfterMajorCollection(t *testing.T) {
	t.Parallel()
	s := &testSet{Set: NewSet()}
	s.SetOwned(s.allocate(1), true)
	s.collect(false)
	s.assertCounts(t, 0, 1)
	s.collect(true)
	s.allocate(1) // not scanned, but its site is owned
	s.allocate(2)
	s.assertCounts(t, 2, 1)
}

func TestBlockFreedBeforeItsStackIsEvidence(t *testing.T) {
	t.Parallel()
	s, freed := &testSet{Set: NewSet()}, &Block{Address: 1000}
	s.Add(freed)
	s.collect(false)
	s.Remove(freed.Address)
	s.SetStack(freed, []stacks.FrameID{1}, 1)
	s.allocate(1)
	s.assertCounts(t, 0, 1)
}

func TestSiteThatLeaksSomeBlocksIsLive(t *testing.T) {
	t.Parallel()
	s := &testSet{Set: NewSet()}
	for range 10 {
		s.allocate(1)
		for range 100 {
			s.Remove(s.allocate(1).Address)
		}
		s.collect(false)
	}
	s.allocate(1)
	s.assertCounts(t, 11, 0)
}

// One site leaks, and the other frees each block after a fixed number of collections.
func TestOnlyLeakIsLiveInSteadyState(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		s, lifetime := &testSet{Set: NewSet()}, rapid.IntRange(1, 10).Draw(t, "lifetime")
		cycleCount := rapid.IntRange(2*lifetime+1, 50).Draw(t, "cycleCount")
		var queue []*Block
		for range cycleCount {
			if s.collect(false); len(queue) == lifetime {
				s.Remove(queue[0].Address)
				queue = queue[1:]
			}
			s.allocate(1)
			queue = append(queue, s.allocate(2))
		}
		if live, collectable := s.Partition(); len(live) != cycleCount || len(collectable) != lifetime {
			t.Errorf("%d blocks are live and %d collectable", len(live), len(collectable))
		}
	})
}

func TestDownsamplePreservesTotal(t *testing.T) {
	t.Parallel()
	const blockCount = 10_000
	s := &testSet{Set: NewSet()}
	for range blockCount {
		s.allocate(1)
	}
	removed, total := s.Downsample(), 0.0
	live, _ := s.Partition()
	for _, b := range live {
		total += float64(b.Weight)
	}
	if len(removed)+len(live) != blockCount || math.Abs(total-blockCount) > 600 { // six standard deviations
		t.Errorf("removed %d blocks; the other %d have the weight %v", len(removed), len(live), total)
	}
}
