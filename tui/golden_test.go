package tui

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/charmbracelet/x/ansi"
	"github.com/google/go-cmp/cmp"

	"gcview/engine/snapshot"
	"gcview/heapmap/palette"
)

var updateGolden = flag.Bool("update", false, "rewrite the golden screens")

func checkGolden(t *testing.T, name, got string) {
	t.Helper()
	path := "testdata/" + name + ".txt"
	got = regexp.MustCompile(`(?m) +$`).ReplaceAllString(got, "") + "\n"
	if *updateGolden {
		if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	expected, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(strings.ReplaceAll(string(expected), "\r\n", "\n"), got); diff != "" {
		t.Errorf("%s has changed; if that is intended, run go test ./tui -update (-expected +got):\n%s", path, diff)
	}
}

func newProcessTarget() Target {
	s := newSyntheticHeap(5<<20, snapshot.LargePageSize, 300)
	for i, key := range strings.Fields("ruby_live ruby_free malloc_used_resident malloc_free_resident files other malloc_trim malloc_used") {
		s.Memory = append(s.Memory, snapshot.Value{Name: key, Count: int64(i+1) << 20})
	}
	s.Memory = append(s.Memory, snapshot.Value{Name: "rss", Count: 21 << 20})
	for seconds := range int64(61) {
		rss := snapshot.Value{Name: snapshot.KeyRSS, Count: min(21<<20, 10<<20+seconds<<19)}
		s.UsageSeries = append(s.UsageSeries, snapshot.Point{Time: float64(seconds), Values: snapshot.Values{
			rss, {Name: snapshot.KeyLiveSlots, Count: 50_000 + 160*seconds}, {Name: snapshot.KeyMajorCount, Count: seconds / 25},
		}})
	}
	s.MemorySeries = snapshot.Series{{Time: 30, Values: s.Memory}, {Time: 58, Values: s.Memory}}
	s.Usage = snapshot.Usage{RSS: snapshot.Known[int64](21 << 20), PeakRSS: snapshot.Known[int64](24 << 20)}
	return Target{Source: &staticSource{fixedSnapshot: s}, StartPaused: true}
}

func TestScreensMatchGoldenFiles(t *testing.T) {
	for _, screen := range []struct {
		name          string
		width, height int
		keys          string
	}{
		{"heap", 80, 24, ""},
		{"heap", 120, 36, "lj"},
		{"heap", 200, 50, "ljj +++"},
		{"slots", 80, 24, "vvv l ++++++++"},
		{"details", 80, 24, "enter"},
		{"triggers", 80, 24, "3"},
		{"counters", 80, 24, "/ malloc enter"},
		{"history", 120, 36, "] jjj"},
		{"record", 80, 24, "] z"},
		{"memory", 120, 36, "m"},
		{"too-small", 60, 5, ""},
	} {
		r := newUIHarness(t, newProcessTarget(), screen.width, screen.height, palette.NoColor)
		r.pressKeys(screen.keys)
		checkGolden(t, fmt.Sprintf("%s-%dx%d", screen.name, screen.width, screen.height), r.renderText())
	}
}

func TestOutputUsesOnlyColorsOfDepth(t *testing.T) {
	const attribute = `1|22|7|27|[34]9`
	for depth, colour := range map[palette.ColorDepth]string{
		palette.NoColor:   attribute,
		palette.Colors16:  `[349][0-7]`,
		palette.Colors256: `[34]8;5;\d+`,
		palette.TrueColor: `[34]8;2;\d+;\d+;\d+`,
	} {
		allowed := regexp.MustCompile(`\x1b\[(;?(` + colour + `|` + attribute + `))*m`)
		r := newUIHarness(t, newProcessTarget(), 120, 36, depth)
		frame := r.renderFrame()
		if allowed.ReplaceAllString(frame, "") != ansi.Strip(frame) {
			t.Errorf("depth %d: the frame has other escape sequences", depth)
		}
		usesGlyphs := !slices.ContainsFunc([]string{"█ old", "▓ marked", "░ unmarked"}, func(s string) bool { return !strings.Contains(r.renderText(), s) })
		if expected := depth <= palette.Colors16; usesGlyphs != expected {
			t.Errorf("depth %d: usesGlyphs = %t, expected %t", depth, usesGlyphs, expected)
		}
	}
}
