package views

import (
	"cmp"
	"fmt"

	"gcview/engine/analysis"
	"gcview/engine/snapshot"
	"gcview/engine/units"
	"gcview/heapmap/palette"
)

// An RSSBreakdownRow is one component of the RSS.
type RSSBreakdownRow struct {
	*RSSCategory
	Size snapshot.Optional[int64]
}

// An RSSCategory defines a row of the breakdown.
type RSSCategory struct {
	Name, description string
	// The size is the sum of keys minus excludedKey, which has its own row.
	keys        []string
	excludedKey string
	// IsDetail is true for a row that overlaps others, and so is not part of their sum.
	IsDetail bool
	// isOptional omits the row if its size is unknown.
	isOptional bool
	color      palette.Color
	glyph      string
}

func newCategory(name, key string, color palette.Color, glyph, description string) RSSCategory {
	return RSSCategory{Name: name, description: description, keys: []string{key}, color: color, glyph: glyph}
}

func newDetail(name, key, description string) RSSCategory {
	return RSSCategory{Name: name, description: description, keys: []string{key}, IsDetail: true, isOptional: true}
}

var rssCategories = []RSSCategory{
	newCategory("objects and garbage", "ruby_live", palette.Blue, "█", "Garbage counts until it is swept."),
	newCategory("free slots in Ruby's pages", "ruby_free", palette.Sky, "░", "Available for new objects."),
	{
		Name: "Ruby's transient heap", description: "Young objects' contents. It stops growing at 32 MiB.",
		keys: []string{"malloc_transient", "other_transient"}, isOptional: true, color: palette.RampColor(3), glyph: "t",
	},
	{
		Name: "malloc in use", description: "Long strings, big arrays, code, C extensions.",
		keys: []string{"malloc_used_resident"}, excludedKey: "malloc_transient", color: palette.Orange, glyph: "▓",
	},
	{Name: "  strings, arrays and hashes", description: "Their capacity. It is measured while malloc grows.", keys: []string{"malloc_objects"}, IsDetail: true},
	newCategory("free memory that malloc keeps", "malloc_free_resident", palette.Yellow, "▒", "Freed, but not released to the OS (bloat)."),
	newDetail("  in partly used slabs", "malloc_free_slabs", "Fragmentation: no purge releases it."),
	newDetail("  in dirty pages", "malloc_free_dirty", "Released by decay or a purge."),
	{
		Name: "malloc's metadata", description: "jemalloc's own tables and caches.",
		keys: []string{"malloc_metadata"}, isOptional: true, color: palette.RampColor(0), glyph: "m",
	},
	newCategory("malloc heap not walked", "malloc_unwalked", palette.RampColor(2), "?", "It changed while it was read: in use or free."),
	newCategory("files", "files", palette.Green, "f", "Ruby itself, libraries and other mapped files."),
	newCategory("stacks", "stacks", palette.Purple, "s", "The stacks of threads and fibers."),
	{
		Name: "unexplained", description: "JIT code and other mappings.",
		keys: []string{"other"}, excludedKey: "other_transient", color: palette.Vermilion, glyph: "x",
	},
	newDetail("private to this process", "private", "What ending this process would free."),
	newDetail("shared with other processes", "shared", "Libraries, and pages not written since a fork."),
	newDetail("proportional share (PSS)", "pss", "Private, plus its share of each shared page."),
	newDetail("huge pages, outside the RSS", "hugetlb", "The rows above include them."),
}

func evaluateCategory[T int64 | float64](c *RSSCategory, getValue func(key string) snapshot.Optional[T]) (total snapshot.Optional[T]) {
	for _, key := range c.keys {
		if value := getValue(key); value.Known {
			total = snapshot.Known(total.Value + value.Value)
		}
	}
	if total.Known {
		total.Value -= getValue(c.excludedKey).Value
	}
	return total
}

// FormatRate formats the growth of c, or returns unknown.
func (c *RSSCategory) FormatRate(growth *analysis.MemoryGrowth, unknown string) string {
	// A change below minChangeBytes over the whole interval is noise.
	const minChangeBytes = 256 << 10
	return evaluateCategory(c, growth.GetRate).FormatOr(func(rate float64) string {
		switch change := rate * (growth.End - growth.Start); {
		case change >= minChangeBytes:
			return "+" + units.FormatByteRate(rate)
		case change <= -minChangeBytes:
			return units.FormatByteRate(rate)
		default:
			return "flat"
		}
	}, unknown)
}

// BuildRSSBreakdown returns the components of the RSS in memory. The sizes of those that
// are not details sum to the RSS.
func BuildRSSBreakdown(memory snapshot.Values) (rows []RSSBreakdownRow) {
	for i := range rssCategories {
		category := &rssCategories[i]
		if size := evaluateCategory(category, memory.Get); size.Known || !category.isOptional {
			size.Value = max(0, size.Value)
			rows = append(rows, RSSBreakdownRow{category, size})
		}
	}
	return rows
}

// FormatMallocSummary describes how much memory the allocator could release to the OS.
func FormatMallocSummary(s *snapshot.Snapshot) string {
	memory, allocator := s.Memory, s.Source.Allocator
	used := memory.Get("malloc_used")
	if !used.Known {
		subject := "the heaps of " + cmp.Or(allocator, "this process's allocator")
		if allocator == snapshot.AllocatorGlibc || allocator == snapshot.AllocatorJemalloc {
			subject = "this version or build of " + allocator
		}
		return "gcview cannot read " + subject + ", so malloc's memory counts as unexplained."
	}
	action := "malloc_trim"
	if allocator == snapshot.AllocatorJemalloc {
		action = "A purge of jemalloc"
	}
	release := memory.Get("malloc_trim").FormatOr(func(size int64) string { return action + " would release " + units.FormatBytes(size) + ". " }, "")
	return fmt.Sprintf("%sResident or not, malloc has %s in use and %s free.", release, units.FormatBytes(used.Value), formatOptional(memory.Get("malloc_free"), units.FormatBytes))
}

// FormatUsage lists the known totals of the newest frame: the RSS, its peak and the
// cgroup's limit. It returns "" if there are none.
func FormatUsage(usage *snapshot.Usage) string {
	if !usage.RSS.Known {
		return ""
	}
	text := "RSS " + units.FormatBytes(usage.RSS.Value) + ", peak " + formatOptional(usage.PeakRSS, units.FormatBytes)
	if usage.CgroupLimit.Known {
		text += ", cgroup " + formatOptional(usage.CgroupUsage, units.FormatBytes) + " of " + units.FormatBytes(usage.CgroupLimit.Value)
	}
	return text
}

// DescribeExit returns a sentence about how and when the process of s ended, or "" if it
// has not.
func DescribeExit(s *snapshot.Snapshot) string {
	exit := s.Exit
	if exit == nil {
		return ""
	}
	when := analysis.FormatTime(&s.Source, exit.Time)
	switch {
	case exit.OOMKilled.Value != 0:
		return "The OOM killer terminated the process " + when + "."
	case exit.FormatSignal() == "SIGKILL" && exit.OOMKilled.Known:
		return "The process was terminated by SIGKILL " + when + ", not by the kernel's OOM killer."
	case exit.Signal.Known:
		return "The process was terminated by " + exit.FormatSignal() + " " + when + "."
	case exit.Code.Known:
		return fmt.Sprintf("The process exited with code %d %s.", exit.Code.Value, when)
	default:
		return "The process ended " + when + "; its exit status is unknown."
	}
}

// ListRSSCategorySeries returns the categories that sum to the RSS of s, and their
// history, keyed by [RSSCategory.Name].
func ListRSSCategorySeries(s *snapshot.Snapshot) (categories []*RSSCategory, series snapshot.Series) {
	series = make(snapshot.Series, len(s.MemorySeries))
	for i, point := range s.MemorySeries {
		series[i].Time = point.Time
		for _, row := range BuildRSSBreakdown(point.Values) {
			series[i].Values = append(series[i].Values, snapshot.Value{Name: row.Name, Count: row.Size.Value})
		}
	}
	for _, row := range BuildRSSBreakdown(s.Memory) {
		if !row.IsDetail {
			categories = append(categories, row.RSSCategory)
		}
	}
	return categories, series
}
