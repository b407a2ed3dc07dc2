// Package layout defines every offset and flag of CRuby's structures that gcview
// reads, by version. [Find] returns the layout of a release.
package layout

import (
	"slices"
	"strings"

	"gcview/engine/snapshot"
)

// A Layout describes the data structures of one minor version of CRuby. Numbers
// are byte offsets; an optional offset is 0 if the version lacks the field.
type Layout struct {
	// Version is the minor version, such as "3.4".
	Version string

	// Size is the number of bytes of rb_objspace that are read.
	Size int
	// Offsets of rb_objspace fields.
	Flags, GCCount, MarkedSlots, MarkStack, SortedPages, Profile, NeedMajor int
	// AllowFullMark is the byte of GC.config[:rgengc_allow_full_mark]. It is optional.
	AllowFullMark int
	// FieldOffsets maps GC.stat keys to the offsets of the other 8-byte fields. Times
	// are in nanoseconds. The value of a missing key is the sum over the pools.
	FieldOffsets map[string]int
	// SortedHasHeader is true if the sorted page array is an rb_darray, with a length
	// and capacity header, and includes empty pages that are in no pool.
	SortedHasHeader bool
	// HasTransientHeap is true if young objects store their contents in an arena.
	HasTransientHeap bool

	Bits FlagBits
	// WideCompactingReleases lists the patch releases in which during_compacting is two
	// bits wide. Find sets hasWideCompacting if the release is listed.
	WideCompactingReleases []string
	hasWideCompacting      bool
	Pool                   PoolLayout
	Page                   PageLayout
	// RecordSize is the size of a gc_profile_record.
	RecordSize int

	Object *Object
	// VMCandidates contains several layouts if they differ between patch releases.
	VMCandidates []*VM
}

// Find returns the layout of a release such as "3.4.8" on x86-64 with glibc, or nil.
func Find(release string) *Layout {
	index := slices.IndexFunc(All, func(l *Layout) bool { return strings.HasPrefix(release, l.Version+".") })
	if index < 0 {
		return nil
	}
	layout := All[index]
	if slices.Contains(layout.WideCompactingReleases, release) {
		layout = new(*layout)
		layout.hasWideCompacting = true
	}
	return layout
}

// FlagBits contains the bits of [Flags] whose position depends on the version. An
// absent bit is 0.
type FlagBits struct {
	Stress, Minor, Incremental, MeasureTime Flags
}

// A PoolLayout describes the array of size pools in rb_objspace. Through 3.0 its
// single element is the eden and tomb heaps.
type PoolLayout struct {
	FirstOffset, Count, Stride int
	// HasSlotSize is true if the first field of a pool is its slot size.
	HasSlotSize bool
	// The cursors point to the next heap_page to visit. CompactCursor is optional.
	SweepCursor, CompactCursor int
	// FieldOffsets maps GC.stat_heap keys to the offsets of a pool's 8-byte fields.
	FieldOffsets map[string]int
}

// Offset returns the offset of pool i in rb_objspace.
func (p PoolLayout) Offset(i int) int { return p.FirstOffset + i*p.Stride }

// A PageLayout describes a heap_page.
type PageLayout struct {
	// Size is the size of the struct, and BodySize the alignment of the page body.
	Size, BodySize int
	// MaxSlots is HEAP_PAGE_OBJ_LIMIT: the maximum number of 40-byte slots in a body.
	MaxSlots int
	// FromMalloc is true if page bodies are allocated with malloc rather than mmap.
	FromMalloc bool
	// SlotCount is the offset of the 2-byte slot count, which is followed by the free
	// slot count. If it is not 0, the slot size is at offset 0.
	SlotCount    int
	Flags, Start int
	// Node links the page into its pool's list.
	Node int
	// Pool is optional.
	Pool int

	// Bitmap offsets. If Remembered is 0, Marking contains the remembered set between
	// marking phases. If Age is 0, ages are stored in the object flags.
	WBUnprotected, Mark, Uncollectible, Marking, Pinned, Remembered, Age int
}

// Offsets that are the same in every version.
const (
	// In mark_stack_t:
	MarkStackChunk     = 0
	MarkStackIndex     = 16 // 4 bytes
	MarkStackLimit     = 20 // 4 bytes
	MarkStackCacheSize = 24
	// In stack_chunk_t:
	ChunkEntries = 500
	ChunkNext    = 8 * ChunkEntries

	// In rb_objspace.profile:
	ProfileRun          = 0 // 4 bytes
	ProfileLatestInfo   = 4 // 4 bytes
	ProfileRecords      = 8
	ProfileCurrent      = 16
	ProfileNextIndex    = 24
	ProfileMinorCount   = 48
	ProfileMajorCount   = 56
	ProfileCompactCount = 64

	// ProfileFinalizers is finalizer_table, which precedes the profile.
	ProfileFinalizers = -8

	// Relative to [Layout.GCCount]:
	CountAllocatedAtStart = -16
	CountPagesAtStart     = -8

	// In gc_profile_record:
	RecordFlags        = 0 // 4 bytes
	RecordGCTime       = 8
	RecordTotalObjects = 24
	RecordUseSize      = 32
	RecordTotalSize    = 40
	RecordMoved        = 48 // from 3.0

	// The head of a pool's page list immediately precedes its sweep cursor.
	ListHeadSize = 16

	// In an rb_darray:
	DarrayLength   = 0
	DarrayElements = 16
)

var (
	flagBits27 = FlagBits{Stress: 1 << 7, Minor: 1 << 9, Incremental: 1 << 10}
	flagBits31 = FlagBits{Stress: 1 << 7, Minor: 1 << 9, Incremental: 1 << 10, MeasureTime: 1 << 11}
	flagBits33 = FlagBits{Stress: 1 << 8, Minor: 1 << 10, Incremental: 1 << 11, MeasureTime: 1 << 12}

	heapOffsets27 = map[string]int{
		"heap_eden_pages": 56, "heap_eden_slots": 64, "heap_tomb_pages": 128, "heap_tomb_slots": 136,
	}
	pageLayout34 = PageLayout{
		Size: 1736, BodySize: snapshot.LargePageSize, MaxSlots: 1638, SlotCount: 2, Flags: 12, Pool: 16, Start: 40, Node: 56,
		WBUnprotected: 72, Mark: 280, Uncollectible: 488, Marking: 696, Remembered: 904, Pinned: 1112, Age: 1320,
	}
)

// All lists the supported versions, oldest first.
var All = []*Layout{
	{
		Version: "2.7", Object: &object27, VMCandidates: []*VM{&vm27}, Size: 544, HasTransientHeap: true,
		Flags: 16, MarkStack: 200, MarkedSlots: 240, SortedPages: 248, Profile: 328, GCCount: 424, NeedMajor: 480,
		FieldOffsets: map[string]int{
			"malloc_increase_bytes_limit": 0, "malloc_increase_bytes": 8, "total_allocated_objects": 24,
			"heap_allocated_pages": 256, "heap_allocatable_pages": 264, "heap_sorted_length": 272,
			"heap_final_slots": 304, "total_freed_objects": 432, "total_allocated_pages": 440, "total_freed_pages": 448,
			"remembered_wb_unprotected_objects": 496, "remembered_wb_unprotected_objects_limit": 504,
			"old_objects": 512, "old_objects_limit": 520,
			"oldmalloc_increase_bytes": 528, "oldmalloc_increase_bytes_limit": 536,
		},
		Bits: flagBits27,
		Pool: PoolLayout{FirstOffset: 40, Count: 1, SweepCursor: 40, FieldOffsets: heapOffsets27},
		Page: PageLayout{
			Size: 336, BodySize: snapshot.SmallPageSize, MaxSlots: 408, FromMalloc: true, SlotCount: 0, Flags: 8, Start: 24, Node: 40,
			WBUnprotected: 56, Mark: 112, Uncollectible: 168, Marking: 224, Pinned: 280,
		},
		RecordSize: 48,
	},
	{
		Version: "3.0", Object: &object30, VMCandidates: []*VM{&vm30}, Size: 1048, HasTransientHeap: true,
		Flags: 16, MarkStack: 192, MarkedSlots: 232, SortedPages: 240, Profile: 320, GCCount: 424, NeedMajor: 480,
		FieldOffsets: map[string]int{
			"malloc_increase_bytes_limit": 0, "malloc_increase_bytes": 8, "total_allocated_objects": 24,
			"heap_allocated_pages": 248, "heap_allocatable_pages": 256, "heap_sorted_length": 264,
			"heap_final_slots": 296, "read_barrier_faults": 392,
			"total_freed_objects": 432, "total_allocated_pages": 440, "total_freed_pages": 448,
			"remembered_wb_unprotected_objects": 496, "remembered_wb_unprotected_objects_limit": 504,
			"old_objects": 512, "old_objects_limit": 520,
			"oldmalloc_increase_bytes": 528, "oldmalloc_increase_bytes_limit": 536, "total_moved_objects": 1040,
		},
		Bits:                   flagBits27,
		WideCompactingReleases: []string{"3.0.0", "3.0.1", "3.0.2", "3.0.3"},
		Pool:                   PoolLayout{FirstOffset: 40, Count: 1, SweepCursor: 24, CompactCursor: 32, FieldOffsets: heapOffsets27},
		Page: PageLayout{
			Size: 336, BodySize: snapshot.SmallPageSize, MaxSlots: 409, FromMalloc: true, SlotCount: 0, Flags: 8, Start: 24, Node: 40,
			WBUnprotected: 56, Mark: 112, Uncollectible: 168, Marking: 224, Pinned: 280,
		},
		RecordSize: 56,
	},
	{
		Version: "3.1", Object: &object31, VMCandidates: []*VM{&vm31}, Size: 1088, HasTransientHeap: true,
		Flags: 16, MarkStack: 208, MarkedSlots: 248, SortedPages: 256, Profile: 336, GCCount: 440, NeedMajor: 520,
		FieldOffsets: map[string]int{
			"malloc_increase_bytes_limit": 0, "malloc_increase_bytes": 8, "total_allocated_objects": 24,
			"heap_allocated_pages": 264, "heap_sorted_length": 280, "heap_final_slots": 312, "read_barrier_faults": 408,
			"total_freed_objects": 448, "total_allocated_pages": 456, "total_freed_pages": 464, "time": 472,
			"remembered_wb_unprotected_objects": 536, "remembered_wb_unprotected_objects_limit": 544,
			"old_objects": 552, "old_objects_limit": 560,
			"oldmalloc_increase_bytes": 568, "oldmalloc_increase_bytes_limit": 576, "total_moved_objects": 1080,
		},
		Bits: flagBits31,
		Pool: PoolLayout{
			FirstOffset: 40, Count: 1, Stride: 160, HasSlotSize: true, SweepCursor: 40, CompactCursor: 48,
			FieldOffsets: map[string]int{
				"heap_allocatable_pages": 8,
				"heap_eden_pages":        72, "heap_eden_slots": 80, "heap_tomb_pages": 144, "heap_tomb_slots": 152,
			},
		},
		Page: PageLayout{
			Size: 344, BodySize: snapshot.SmallPageSize, MaxSlots: 409, SlotCount: 2, Flags: 12, Pool: 16, Start: 32, Node: 48,
			WBUnprotected: 64, Mark: 120, Uncollectible: 176, Marking: 232, Pinned: 288,
		},
		RecordSize: 56,
	},
	{
		Version: "3.2", Object: &object32, VMCandidates: []*VM{&vm32}, Size: 2408, HasTransientHeap: true,
		Flags: 16, MarkStack: 1048, MarkedSlots: 1088, SortedPages: 1096, Profile: 1176, GCCount: 1280, NeedMajor: 1344,
		FieldOffsets: map[string]int{
			"malloc_increase_bytes_limit": 0, "malloc_increase_bytes": 8, "total_allocated_objects": 24,
			"heap_allocated_pages": 1104, "heap_sorted_length": 1120, "heap_final_slots": 1152,
			"read_barrier_faults": 1248, "total_freed_objects": 1288, "time": 1296,
			"remembered_wb_unprotected_objects": 1360, "remembered_wb_unprotected_objects_limit": 1368,
			"old_objects": 1376, "old_objects_limit": 1384,
			"oldmalloc_increase_bytes": 1392, "oldmalloc_increase_bytes_limit": 1400, "total_moved_objects": 2400,
		},
		Bits: flagBits31,
		Pool: PoolLayout{
			FirstOffset: 40, Count: 5, Stride: 200, HasSlotSize: true, SweepCursor: 80, CompactCursor: 88,
			FieldOffsets: map[string]int{
				"heap_allocatable_pages": 8, "total_allocated_pages": 16, "total_freed_pages": 24, "force_major_gc_count": 32,
				"heap_eden_pages": 112, "heap_eden_slots": 120, "heap_tomb_pages": 184, "heap_tomb_slots": 192,
			},
		},
		Page: PageLayout{
			Size: 1104, BodySize: snapshot.LargePageSize, MaxSlots: 1638, SlotCount: 2, Flags: 8, Pool: 16, Start: 32, Node: 48,
			WBUnprotected: 64, Mark: 272, Uncollectible: 480, Marking: 688, Pinned: 896,
		},
		RecordSize: 56,
	},
	{
		Version: "3.3", Object: &object33, VMCandidates: []*VM{&vm33}, Size: 2552,
		Flags: 16, MarkStack: 1160, MarkedSlots: 1200, SortedPages: 1208, Profile: 1288, GCCount: 1392, NeedMajor: 1488,
		FieldOffsets: map[string]int{
			"malloc_increase_bytes_limit": 0, "malloc_increase_bytes": 8,
			"heap_allocated_pages": 1216, "heap_sorted_length": 1232, "heap_final_slots": 1264,
			"read_barrier_faults": 1360, "marking_time": 1400, "sweeping_time": 1424,
			"remembered_wb_unprotected_objects": 1504, "remembered_wb_unprotected_objects_limit": 1512,
			"old_objects": 1520, "old_objects_limit": 1528,
			"oldmalloc_increase_bytes": 1536, "oldmalloc_increase_bytes_limit": 1544, "total_moved_objects": 2544,
		},
		Bits: flagBits33,
		Pool: PoolLayout{
			FirstOffset: 32, Count: 5, Stride: 224, HasSlotSize: true, SweepCursor: 104, CompactCursor: 112,
			FieldOffsets: map[string]int{
				"heap_allocatable_pages": 8, "total_allocated_pages": 16, "total_freed_pages": 24,
				"force_major_gc_count": 32, "force_incremental_marking_finish_count": 40,
				"total_allocated_objects": 48, "total_freed_objects": 56,
				"heap_eden_pages": 136, "heap_eden_slots": 144, "heap_tomb_pages": 208, "heap_tomb_slots": 216,
			},
		},
		Page: PageLayout{
			Size: 1728, BodySize: snapshot.LargePageSize, MaxSlots: 1638, SlotCount: 2, Flags: 12, Pool: 16, Start: 32, Node: 48,
			WBUnprotected: 64, Mark: 272, Uncollectible: 480, Marking: 688, Remembered: 896, Pinned: 1104, Age: 1312,
		},
		RecordSize: 56,
	},
	{
		Version: "3.4", Object: &object34, VMCandidates: []*VM{&vm34}, Size: 2160,
		Flags: 20, MarkStack: 784, MarkedSlots: 824, SortedPages: 832, Profile: 904, GCCount: 1008, NeedMajor: 1096, AllowFullMark: 16,
		FieldOffsets: map[string]int{
			"malloc_increase_bytes_limit": 0, "malloc_increase_bytes": 8, "heap_empty_pages": 760,
			"total_allocated_pages": 840, "total_freed_pages": 848, "heap_allocatable_slots": 880,
			"read_barrier_faults": 976, "marking_time": 1016, "sweeping_time": 1040,
			"remembered_wb_unprotected_objects": 1112, "remembered_wb_unprotected_objects_limit": 1120,
			"old_objects": 1128, "old_objects_limit": 1136,
			"oldmalloc_increase_bytes": 1144, "oldmalloc_increase_bytes_limit": 1152, "total_moved_objects": 2152,
		},
		SortedHasHeader: true,
		Bits:            flagBits33,
		Pool: PoolLayout{
			FirstOffset: 40, Count: 5, Stride: 144, HasSlotSize: true, SweepCursor: 96, CompactCursor: 104,
			FieldOffsets: map[string]int{
				"total_allocated_pages": 8, "force_major_gc_count": 16, "force_incremental_marking_finish_count": 24,
				"total_allocated_objects": 32, "total_freed_objects": 40, "heap_final_slots": 48,
				"heap_eden_pages": 128, "heap_eden_slots": 136,
			},
		},
		Page: pageLayout34, RecordSize: 56,
	},
	{
		Version: "4.0", Object: &object40, VMCandidates: []*VM{&vm400, &vm406}, Size: 2200,
		Flags: 28, MarkStack: 824, MarkedSlots: 864, SortedPages: 872, Profile: 944, GCCount: 1048, NeedMajor: 1144, AllowFullMark: 24,
		FieldOffsets: map[string]int{
			"malloc_increase_bytes": 0, "oldmalloc_increase_bytes": 8, "malloc_increase_bytes_limit": 16,
			"heap_empty_pages": 800, "total_allocated_pages": 880, "total_freed_pages": 888, "heap_allocatable_slots": 920,
			"read_barrier_faults": 1016, "marking_time": 1056, "sweeping_time": 1080,
			"remembered_wb_unprotected_objects": 1160, "remembered_wb_unprotected_objects_limit": 1168,
			"old_objects": 1176, "old_objects_limit": 1184,
			"oldmalloc_increase_bytes_limit": 1192, "total_moved_objects": 2192,
		},
		SortedHasHeader: true,
		Bits:            flagBits33,
		Pool: PoolLayout{
			FirstOffset: 40, Count: 5, Stride: 152, HasSlotSize: true, SweepCursor: 104, CompactCursor: 112,
			FieldOffsets: map[string]int{
				"total_allocated_pages": 16, "force_major_gc_count": 24, "force_incremental_marking_finish_count": 32,
				"total_allocated_objects": 40, "total_freed_objects": 48, "heap_final_slots": 56,
				"heap_eden_pages": 136, "heap_eden_slots": 144,
			},
		},
		Page: pageLayout34, RecordSize: 56,
	},
}

// SlotSize returns the size in bytes of the slots of pool i.
func SlotSize(i int) int { return snapshot.BaseSlotSize << i }

// MaxSlotSize limits the offset of a page's first slot within its body.
const MaxSlotSize = 640
