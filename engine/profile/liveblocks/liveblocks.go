// Package liveblocks stores the sampled malloc blocks that have not been freed, and
// separates them from those that probably await garbage collection.
//
// gcview cannot run a collection, so a block is classified as collectable by one of two
// kinds of evidence:
//
//   - A Ruby object points to it, and no major collection has both started and
//     completed since its allocation.
//   - Most blocks of its allocation site that reached its age, in collections, were
//     later freed. This covers the C structures that an object owns indirectly.
package liveblocks

import (
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"gcview/engine/proc"
	"gcview/engine/profile/stacks"
)

// maxAge is the age, in collections, from which blocks are not distinguished. It bounds
// the size of a site.
const maxAge = 1024

// Cycles counts garbage collections.
type Cycles struct{ All, Major int64 }

// A Block is a sampled allocation.
type Block struct {
	Address proc.Address
	// Weight is the number of bytes that the block represents.
	Weight int64
	Time   time.Time
	Thread stacks.Thread
	// Stack is ordered leaf first. It is set by [Set.SetStack].
	Stack []stacks.FrameID

	// startedCycles counts the collections that had started at the allocation.
	startedCycles Cycles
	// site is nil until SetStack.
	site *site
	// lifetime is the number of collections that started before the block was freed, or 0.
	lifetime int
	// isOwned is valid if isScanned is true.
	isScanned, isOwned bool
}

// A site accumulates the evidence of the blocks with the same innermost frames.
type site struct {
	// freedCounts[n] counts the freed blocks during whose life n+1 collections started.
	freedCounts []int
	// scannedCount counts the results of SetOwned, and ownedCount the positive ones.
	scannedCount, ownedCount int
}

// A Set contains the blocks of one process. It is not safe for concurrent use.
type Set struct {
	// Started and Completed are the current collection counts, which the caller updates.
	Started, Completed Cycles

	blocks map[proc.Address]*Block
	sites  map[string]*site
}

// NewSet returns an empty set.
func NewSet() *Set { return &Set{blocks: map[proc.Address]*Block{}, sites: map[string]*site{}} }

// Len returns the number of blocks.
func (s *Set) Len() int { return len(s.blocks) }

// Add inserts b, and replaces any block at the same address.
func (s *Set) Add(b *Block) { b.startedCycles, s.blocks[b.Address] = s.Started, b }

// Contains reports whether b is in the set.
func (s *Set) Contains(b *Block) bool { return s.blocks[b.Address] == b }

// SetStack sets the stack of b, whose first siteDepth frames identify its allocation site.
// Stacks are unwound asynchronously, so b may have been freed.
func (s *Set) SetStack(b *Block, stack []stacks.FrameID, siteDepth int) {
	key := string(stacks.AppendStackKey(nil, stack[:min(siteDepth, len(stack))]))
	if s.sites[key] == nil {
		s.sites[key] = &site{}
	}
	b.Stack, b.site = stack, s.sites[key]
	b.site.addFreedBlock(b.lifetime)
}

// Remove records that the block at address, if any, has been freed.
func (s *Set) Remove(address proc.Address) {
	b := s.blocks[address]
	delete(s.blocks, address)
	if b == nil {
		return
	}
	if b.lifetime = int(min(s.Started.All-b.startedCycles.All, maxAge)); b.site != nil {
		b.site.addFreedBlock(b.lifetime)
	}
}

// addFreedBlock counts a freed block in s.freedCounts, unless lifetime is 0.
func (s *site) addFreedBlock(lifetime int) {
	if lifetime > 0 {
		s.freedCounts = append(s.freedCounts, make([]int, max(0, lifetime-len(s.freedCounts)))...)
		s.freedCounts[lifetime-1]++
	}
}

// Downsample removes each block with the probability 1/2 and doubles the weights of the
// others. It returns the addresses of the removed blocks.
func (s *Set) Downsample() (removed []proc.Address) {
	for address, b := range s.blocks {
		if b.Weight *= 2; rand.N(2) == 0 {
			removed = append(removed, address)
			delete(s.blocks, address)
		}
	}
	return removed
}

// CopyBlocks returns a copy of the index of the blocks by address.
func (s *Set) CopyBlocks() map[proc.Address]*Block { return maps.Clone(s.blocks) }

// SetOwned records whether a scan of the heap found an object that points to b.
func (s *Set) SetOwned(b *Block, isOwned bool) {
	if b.isScanned, b.isOwned = true, isOwned; b.site != nil && s.Contains(b) {
		if b.site.scannedCount++; isOwned {
			b.site.ownedCount++
		}
	}
}

// Partition returns the blocks that have a stack, in allocation order. collectable
// contains those that probably await garbage collection.
func (s *Set) Partition() (live, collectable []*Block) {
	blocks := slices.SortedFunc(maps.Values(s.blocks), func(a, b *Block) int { return a.Time.Compare(b.Time) })
	// survivors counts, by site, the blocks so far (count), and the subset that is older
	// than the current block (olderCount).
	type survivors struct{ count, olderCount, age int }
	bySite := map[*site]survivors{}
	for _, b := range blocks {
		if b.site == nil {
			continue
		}
		age, seen := int(min(max(0, s.Completed.All-b.startedCycles.All), maxAge)), bySite[b.site]
		if age != seen.age {
			seen.olderCount, seen.age = seen.count, age
		}
		seen.count++
		bySite[b.site] = seen
		if s.awaitsMajor(b) || b.site.countFreedAfter(age) > seen.olderCount {
			collectable = append(collectable, b)
		} else {
			live = append(live, b)
		}
	}
	return live, collectable
}

// awaitsMajor reports whether b belongs to an object that no major collection has found
// reachable. A block that is newer than the last scan is assumed to be typical of its site.
func (s *Set) awaitsMajor(b *Block) bool {
	isOwned := b.isOwned || !b.isScanned && 2*b.site.ownedCount > b.site.scannedCount
	return isOwned && s.Completed.Major <= b.startedCycles.Major
}

// countFreedAfter returns the number of blocks that were freed after surviving age collections.
func (s *site) countFreedAfter(age int) (count int) {
	for _, n := range s.freedCounts[min(age, len(s.freedCounts)):] {
		count += n
	}
	return count
}
