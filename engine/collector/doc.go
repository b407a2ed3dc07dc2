// Package collector simulates CRuby's allocator and collector on an actual object
// graph. It implements RGenGC with incremental marking and lazy sweeping. The names
// in brackets are the corresponding C functions.
//
// Trigger: a pool has no free slots [heap_prepare], malloc exceeds its limit
// [objspace_malloc_increase], or the program requests a cycle. The cycle is major
// if an earlier cycle requested that [gc_start].
//
// Root marking: a major cycle clears the bitmaps. A minor cycle leaves old objects
// marked and scans the remembered set instead [gc_marks_start]. Both scan the
// roots, and scan the machine stack conservatively [gc_mark_roots].
//
// Marking: objects are popped from the mark stack, and their unmarked children are
// marked, aged and pushed [gc_mark_stacked_objects]. A major cycle marks in steps
// between allocations [gc_marks_continue], while the write barrier prevents
// references from black objects to white ones [rb_gc_writebarrier].
//
// Final marking: the roots and the shady objects, which have no write barrier, are
// rescanned, and the limits for the next cycle are set [gc_marks_finish].
//
// Sweeping: pages are swept on demand by the allocator [gc_sweep_step]. Pools with
// too few free slots are granted allocatable pages, and unused pages are released
// [gc_sweep_finish].
//
// Compaction: if requested, the cycle moves objects from the end of each pool into
// free slots at its start, and updates the references [gc_compact_move].
//
// A [Heap] is deterministic and uses no goroutine or clock. It reports each unit of
// work to its [WorkMeter], which may pause it, so stepping and running share one
// code path. The differences between Ruby versions are defined by the [Policy]
// table. docs/collector.md lists the simulator's deviations from CRuby.
package collector
