package snapshot

import (
	"cmp"
	"math/bits"
	"slices"
)

// SystemPageSize is the smallest unit of copy-on-write, in bytes. A larger page counts as several.
const SystemPageSize = 4096

// Sharing describes the memory that a process shares with its forks. A trace does not
// store it.
type Sharing struct {
	// Time is when Pages was read, on the scale of [Snapshot.Time].
	Time float64
	// Pages has an entry for each Ruby page, in ascending order of Start.
	Pages []PageSharing
	// SharedBytes and PrivateBytes are the totals of Pages.
	SharedBytes, PrivateBytes int64

	// Workers and Comparison are read only for a report. Comparison is nil unless the
	// process is a forked worker.
	Workers    []WorkerMemory
	Comparison *MasterComparison
}

// PageSharing has one bit for each system page of a Ruby page, lowest address first. A
// page that is not resident has neither bit.
type PageSharing struct {
	// Start is [Page.Start].
	Start                   Address
	SharedMask, PrivateMask uint16
}

// CountPages returns the numbers of shared and of private system pages that mask selects.
func (p PageSharing) CountPages(mask uint16) (sharedCount, privateCount int) {
	return bits.OnesCount16(p.SharedMask & mask), bits.OnesCount16(p.PrivateMask & mask)
}

// FindPage returns the entry of the Ruby page at start, which has no bits if it is unknown.
func (s *Sharing) FindPage(start Address) PageSharing {
	if i, found := slices.BinarySearchFunc(s.Pages, start, func(p PageSharing, a Address) int { return cmp.Compare(p.Start, a) }); found {
		return s.Pages[i]
	}
	return PageSharing{}
}

// WorkerMemory contains the kernel's totals for one worker, in bytes.
type WorkerMemory struct {
	PID     int   `json:"pid"`
	RSS     int64 `json:"rss"`
	PSS     int64 `json:"pss"`
	Private int64 `json:"private"`
}

// A CopyCause is the reason why a system page of an inherited Ruby page is private.
type CopyCause uint8

// The causes. A system page has the first cause that applies to any of its slots.
const (
	CopyFreeSlotUsed CopyCause = iota
	CopyObjectFreed
	CopyObjectChanged
	CopyFlagsOnly
	CopyNoDifference
	NumCopyCauses
)

var copyCauseNames = [NumCopyCauses]string{"free_slot_used", "inherited_object_freed", "changed", "flags_only", "no_difference"}

func (c CopyCause) String() string { return copyCauseNames[c] }

// A MasterState says whether the master's heap is still the worker's heap at the fork.
type MasterState string

// The master states. They are also the values of master_state in a JSON report.
const (
	// MasterIdle has not collected since the fork.
	MasterIdle      MasterState = "idle"
	MasterCollected MasterState = "collected"
	// MasterUnverified may have collected: neither its counters nor its objects show
	// whether it has.
	MasterUnverified MasterState = "unverified"
	MasterExited     MasterState = "gone"
	MasterUnreadable MasterState = "unreadable"
)

// A MasterComparison attributes the private memory of a worker. Sizes are in bytes.
type MasterComparison struct {
	State MasterState
	// OutsideBytes is the private memory outside Ruby's pages.
	OutsideBytes int64

	// These fields are zero if the master is gone or unreadable.

	// WorkerCount counts the master's workers, including this one.
	WorkerCount int
	// MasterCompactCount is the master's GC.stat(:compact_count).
	MasterCompactCount int64
	// LoadedISeqCount counts the instruction sequences that the master does not have.
	LoadedISeqCount int64
	// SampledFraction is the fraction of the private Ruby pages that was read. Below 1,
	// LoadedISeqCount and CauseBytes are extrapolated.
	SampledFraction float64

	// These fields are valid only for [MasterIdle].

	// WorkerGCCount counts the worker's collections since the fork.
	WorkerGCCount Optional[int64]
	// CauseBytes and NewPageBytes sum to [Sharing.PrivateBytes].
	CauseBytes   [NumCopyCauses]int64
	NewPageBytes int64
	// InheritedBytes is the anonymous memory that is resident at the same address in both
	// processes, and CopiedBytes the part of it that is private. Both are unknown if the
	// address space is too large to scan in time.
	InheritedBytes, CopiedBytes Optional[int64]
}
