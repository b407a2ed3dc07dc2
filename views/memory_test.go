package views

import (
	"strings"
	"testing"

	"gcview/engine/snapshot"
	"gcview/heapmap/palette"
	"gcview/views/canvas"
)

func TestTransientHeapIsSubtractedFromParentRow(t *testing.T) {
	for key, parentRow := range map[string]string{"malloc_transient": "malloc in use", "other_transient": "unexplained"} {
		sizes, sum := map[string]int64{}, int64(0)
		for _, row := range BuildRSSBreakdown(snapshot.Values{{Name: "malloc_used_resident", Count: 50}, {Name: "other", Count: 50}, {Name: key, Count: 30}}) {
			sizes[row.Name], sum = row.Size.Value, sum+row.Size.Value
		}
		if sizes["Ruby's transient heap"] != 30 || sizes[parentRow] != 20 || sum != 100 {
			t.Errorf("with %s the rows are %v", key, sizes)
		}
	}
}

func TestMemoryScreenFitsPlotAndFindingAtEverySize(t *testing.T) {
	t.Parallel()
	const mebibyte = 1 << 20
	s := &snapshot.Snapshot{Time: 20, Usage: snapshot.Usage{RSS: snapshot.Known[int64](300 * mebibyte)}}
	for seconds := range int64(20) {
		s.Memory = snapshot.Values{{Name: snapshot.KeyRSS, Count: (100 + 10*seconds) * mebibyte}, {Name: "stacks", Count: (91 + 10*seconds) * mebibyte}}
		for _, key := range snapshot.RSSCategories {
			s.Memory = append(s.Memory, snapshot.Value{Name: key, Count: mebibyte})
		}
		s.UsageSeries = append(s.UsageSeries, snapshot.Point{Time: float64(seconds), Values: s.Memory})
	}
	s.MemorySeries = s.UsageSeries
	for _, depth := range []palette.ColorDepth{palette.NoColor, palette.TrueColor} {
		for _, size := range [][2]int{{1, 1}, {12, 30}, {40, 8}, {80, 19}, {120, 31}, {200, 45}} {
			c := canvas.New(size[0], size[1], palette.New(depth, false))
			DrawMemory(c, s)
			for _, expected := range []string{"RSS over time", "1.0 s old", "+10 MiB/s", "process."} {
				if size[0] >= 80 && !strings.Contains(c.String(), expected) {
					t.Errorf("at %v the screen lacks %q:\n%s", size, expected, c.String())
				}
			}
		}
	}
}
