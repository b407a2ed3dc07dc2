package dump

import "gcview/engine/heap"

// formatFeatures is the set of format features observed in a dump. A dump does not
// record its Ruby version, but each release added a feature.
type formatFeatures uint8

const (
	hasCallCaches formatFeatures = 1 << iota // the imemo type "callcache"
	hasSuperclass                            // "superclass" on classes
	hasSlotSize                              // "slot_size", added together with 64 KiB pages
	hasCallNames                             // "mid" or "called_id" on call caches
	hasChilled                               // "chilled" strings, or the VM's list of pinned objects
	hasAge                                   // "age" among the flags
	hasNewImemos                             // the imemo type "subclasses" or "cdhash"
)

// featureVersions lists the first Ruby version with each feature, newest first.
var featureVersions = []struct {
	feature formatFeatures
	ruby    string
}{
	{hasNewImemos | hasFreeImmediately, heap.AfterNewestRuby},
	{hasAge, "4.0"},
	{hasChilled, "3.4"},
	{hasCallNames, "3.3"},
	{hasSlotSize, "3.2"},
	{hasSuperclass, "3.1"},
	{hasCallCaches, "3.0"},
}

// detailFeatures maps the version-specific values of "imemo_type" and "struct" to
// their features.
var detailFeatures = map[string]formatFeatures{
	"callcache": hasCallCaches, "VM/pin_array_list": hasChilled, "subclasses": hasNewImemos, "cdhash": hasNewImemos,
}

func (t formatFeatures) inferRubyVersion() string {
	for _, format := range featureVersions {
		if t&format.feature != 0 {
			return format.ruby
		}
	}
	return heap.OldestRuby
}
