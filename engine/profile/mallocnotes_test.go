package profile

import (
	"strings"
	"testing"
)

func TestDominantCollectableMemoryIsTheFirstNote(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		collectableBytes, liveBytes int64
		isExpected                  bool
	}{{80 << 20, 1 << 10, true}, {80 << 20, 20 << 20, false}, {4 << 20, 0, false}} {
		totals := mallocTotals{sampleCount: 100, liveBytes: c.liveBytes, collectableBytes: map[string]int64{"Image.create": c.collectableBytes}}
		if first := totals.formatNotes()[0]; strings.Contains(first, "from Image.create belongs to Ruby objects") != c.isExpected {
			t.Errorf("with %+v the first note is %q", c, first)
		}
	}
}
