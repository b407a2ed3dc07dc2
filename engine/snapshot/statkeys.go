package snapshot

import "slices"

// Versions lists the supported minor versions of Ruby, oldest first.
var Versions = []string{"2.7", "3.0", "3.1", "3.2", "3.3", "3.4", "4.0"}

// A versionedKey is a statistic name and the inclusive range of versions that
// provide it. An empty bound is unbounded.
type versionedKey struct{ name, minVersion, maxVersion string }

var statKeys = []versionedKey{
	{name: "count"},
	{name: "time", minVersion: "3.1"},
	{name: "marking_time", minVersion: "3.3"},
	{name: "sweeping_time", minVersion: "3.3"},
	{name: "heap_allocated_pages"},
	{name: "heap_sorted_length", maxVersion: "3.3"},
	{name: "heap_allocatable_pages", maxVersion: "3.3"},
	{name: "heap_empty_pages", minVersion: "3.4"},
	{name: "heap_allocatable_slots", minVersion: "3.4"},
	{name: "heap_available_slots"},
	{name: "heap_live_slots"},
	{name: "heap_free_slots"},
	{name: "heap_final_slots"},
	{name: "heap_marked_slots"},
	{name: "heap_eden_pages"},
	{name: "heap_tomb_pages", maxVersion: "3.3"},
	{name: "total_allocated_pages"},
	{name: "total_freed_pages"},
	{name: "total_allocated_objects"},
	{name: "total_freed_objects"},
	{name: "malloc_increase_bytes"},
	{name: "malloc_increase_bytes_limit"},
	{name: "minor_gc_count"},
	{name: "major_gc_count"},
	{name: "compact_count"},
	{name: "read_barrier_faults", minVersion: "3.0"},
	{name: "total_moved_objects", minVersion: "3.0"},
	{name: "remembered_wb_unprotected_objects"},
	{name: "remembered_wb_unprotected_objects_limit"},
	{name: "old_objects"},
	{name: "old_objects_limit"},
	{name: "oldmalloc_increase_bytes"},
	{name: "oldmalloc_increase_bytes_limit"},
}

var poolKeys = []versionedKey{
	{name: "slot_size", minVersion: "3.2"},
	{name: "heap_live_slots", minVersion: "4.0"},
	{name: "heap_free_slots", minVersion: "4.0"},
	{name: "heap_final_slots", minVersion: "4.0"},
	{name: "heap_allocatable_pages", minVersion: "3.2", maxVersion: "3.3"},
	{name: "heap_eden_pages", minVersion: "3.2"},
	{name: "heap_eden_slots", minVersion: "3.2"},
	{name: "heap_tomb_pages", minVersion: "3.2", maxVersion: "3.3"},
	{name: "heap_tomb_slots", minVersion: "3.2", maxVersion: "3.3"},
	{name: "total_allocated_pages", minVersion: "3.2"},
	{name: "total_freed_pages", minVersion: "3.2", maxVersion: "3.3"},
	{name: "force_major_gc_count", minVersion: "3.2"},
	{name: "force_incremental_marking_finish_count", minVersion: "3.3"},
	{name: "total_allocated_objects", minVersion: "3.3"},
	{name: "total_freed_objects", minVersion: "3.3"},
}

// StatKeys returns the keys of GC.stat in one of [Versions], in Ruby's order.
func StatKeys(version string) []string { return filterKeys(statKeys, version) }

// PoolKeys returns the keys of GC.stat_heap in one of [Versions], in Ruby's order.
func PoolKeys(version string) []string { return filterKeys(poolKeys, version) }

func filterKeys(keys []versionedKey, version string) []string {
	var names []string
	versionIndex := slices.Index(Versions, version)
	for _, k := range keys {
		if versionIndex >= slices.Index(Versions, k.minVersion) && (k.maxVersion == "" || versionIndex <= slices.Index(Versions, k.maxVersion)) {
			names = append(names, k.name)
		}
	}
	return names
}

// firstRubyWithGCConfig is the version that added GC.config.
const firstRubyWithGCConfig = "3.4"

// GetMarkedSlots returns the number of slots that the last marking phase of a Ruby
// process marked as live. The result is unknown with
// GC.config(rgengc_allow_full_mark: false): marking then does not increment
// heap_marked_slots from its initial value, the uncollectible object count.
// Otherwise heap_marked_slots exceeds that count by at least 1.
func GetMarkedSlots(ruby string, stat Values) Optional[int64] {
	marked := stat.Get("heap_marked_slots")
	uncollectible := stat.Get("old_objects").Value + stat.Get("remembered_wb_unprotected_objects").Value
	if ruby >= firstRubyWithGCConfig && marked.Value <= uncollectible {
		return Optional[int64]{}
	}
	return marked
}
