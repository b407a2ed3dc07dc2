package dump

import (
	"strings"
	"testing"
)

// Each input is a fixture dump, edited to match the format in the source code of
// another Ruby version.
func TestUnsupportedVersionsAreIdentified(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fixture, from, to, expectedRuby string
		hasLayout, hasCompaction        bool
	}{
		"2.7":              {"2.7", "", "", "2.7", true, true},
		"2.6":              {"2.7", `"struct":"random/MT"`, `"struct":"random"`, "2.6 or earlier", true, false},
		"no Random":        {"2.7", `"struct":"random/MT"`, `"struct":"other"`, "2.7 or earlier", true, true},
		"new slot size":    {"4.0", `"slot_size":320`, `"slot_size":256`, "4.0 or later", false, false},
		"new imemo type":   {"4.0", `"imemo_type":"callinfo"`, `"imemo_type":"cdhash"`, "4.1 or later", false, false},
		"free_immediately": {"4.0", `"struct":"mutex"`, `"struct":"mutex", "free_immediately":false`, "4.1 or later", false, false},
		"debug build":      {"3.4", `"slot_size":40`, `"slot_size":56`, "3.4", false, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			text, _ := unzipFixture(t, c.fixture)
			a := mustAnalyze(t, readWithoutWarnings(t, []byte(strings.ReplaceAll(string(text), c.from, c.to))))
			if a.RubyVersion != c.expectedRuby || (a.LayoutError == nil) != c.hasLayout || (a.Pages.Count > 0) != c.hasLayout {
				t.Errorf("Ruby = %q with %d pages and layout error %v, expected %+v", a.RubyVersion, a.Pages.Count, a.LayoutError, c)
			}
			if (a.ReclaimableRange != nil) != c.hasCompaction || strings.Contains(a.FormatFragmentation(), "would empty") != c.hasCompaction {
				t.Errorf("compaction range = %v, described as %q", a.ReclaimableRange, a.FormatFragmentation())
			}
			if tags := findTotal(a.Classes.Totals, "Tag"); tags.Count != 300 {
				t.Errorf("%d objects of class Tag, expected 300", tags.Count)
			}
		})
	}
}
