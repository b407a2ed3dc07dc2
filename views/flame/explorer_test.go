package flame

import (
	"fmt"
	"image"
	"strings"
	"testing"

	"github.com/charmbracelet/x/ansi"
	"pgregory.net/rapid"

	"gcview/engine/profile/stacks"
	"gcview/heapmap/palette"
	"gcview/views/canvas"
)

func newTestExplorer(tb testing.TB, p *stacks.Profile, options string) *Explorer {
	tb.Helper()
	e := new(Explorer)
	e.SetGraph(NewGraph(p, parseOutputOptions(tb, options)))
	return e
}

// renderScreen draws e on a canvas of the minimum screen size and returns the text.
func renderScreen(e *Explorer) string {
	c := canvas.New(80, 20, palette.New(palette.NoColor, false))
	e.Draw(c, "Flame graph")
	return ansi.Strip(c.String())
}

func TestExplorerNavigation(t *testing.T) {
	e := newTestExplorer(t, newExampleProfile(stacks.CPU), "")
	var out []byte
	for _, step := range []struct {
		name   string
		action func()
	}{
		{"at first", func() {}},
		{"down, right, zoom", func() { e.MoveVertical(1); e.MoveHorizontal(1); e.ZoomToCursor() }},
		{"the same place in a newer graph", func() { e.SetGraph(NewGraph(newExampleProfile(stacks.Alloc), parseOutputOptions(t, ""))) }},
		{"the widest match, outside the zoom", func() { e.Search("/^GC_/"); e.SelectNextMatch() }},
		{"a click on vfs_read", func() { e.HandleClick(image.Pt(75, 7)) }},
		{"back three times", func() { e.NavigateBack(); e.NavigateBack(); e.NavigateBack() }},
	} {
		step.action()
		out = fmt.Appendf(out, "==== %s\n%s\n", step.name, renderScreen(e))
	}
	assertGolden(t, "explorer", out)
}

func TestInitialCursorIsWhereStacksDiverge(t *testing.T) {
	prefix := strings.Repeat("t", 200)
	assertMatches(t, renderScreen(newTestExplorer(t, newProfileFromPaths(prefix+"a", prefix+"b"), "")), `>t═.*\n│ ▏a +▏b `, `↑ \d+ rows`)
}

func TestReversedGraphListsWidestLeaves(t *testing.T) {
	prefix := strings.Repeat("t", 200)
	assertMatches(t, renderScreen(newTestExplorer(t, newProfileFromPaths(prefix+"a", prefix+"b", prefix+"b"), "reverse")), `66.67% +2  b .*\n.*33.33% +1  a `)
}

func TestCursorIsAlwaysVisible(t *testing.T) {
	o := parseOutputOptions(t, "total")
	rapid.Check(t, func(r *rapid.T) {
		graph := func() *Graph {
			p := newProfileFromPaths(rapid.SliceOfN(rapid.StringMatching(`[abc]{1,30}`), 1, 8).Draw(r, "stacks")...)
			for i := 1; i < len(p.Traces); i++ {
				p.Traces[i].Total = rapid.SampledFrom([]int64{0, 1, 1000}).Draw(r, "total")
			}
			return NewGraph(p, o)
		}
		e := new(Explorer)
		e.SetGraph(graph())
		r.Repeat(map[string]func(*rapid.T){
			"descend": func(r *rapid.T) { e.MoveVertical(rapid.IntRange(-40, 40).Draw(r, "rows")) },
			"across":  func(r *rapid.T) { e.MoveHorizontal(rapid.SampledFrom([]int{-1, 1}).Draw(r, "by")) },
			"zoom":    func(*rapid.T) { e.ZoomToCursor() },
			"back":    func(*rapid.T) { e.NavigateBack() },
			"search":  func(r *rapid.T) { e.Search(rapid.StringMatching(`[abc/(]{0,3}`).Draw(r, "query")); e.SelectNextMatch() },
			"click": func(r *rapid.T) {
				e.HandleClick(image.Pt(rapid.IntRange(0, 80).Draw(r, "x"), rapid.IntRange(0, 20).Draw(r, "y")))
			},
			"show": func(*rapid.T) { e.SetGraph(graph()) },
			"": func(r *rapid.T) {
				if text := renderScreen(e); strings.Count(text, cursorGlyph) != 1 || !e.cursor.overlaps(e.focus) {
					r.Fatalf("the cursor is not drawn exactly once, or is outside the focus:\n%s", text)
				}
			},
		})
	})
}

func TestShortenLabel(t *testing.T) {
	if got := shortenLabel("<internal:/usr/lib/ruby/gc.rb>", 10); got != "<gc.rb>" {
		t.Errorf("a built-in file is shortened to %q", got)
	}
	const name = "block (2 levels) in Shop::Cart#total? (/srv/app/cart.rb:7)"
	for columns, expected := range map[int]string{
		60: name,
		50: "block (2 levels) in Shop::Cart#total? (cart.rb:7)",
		45: "block (2 levels) in Cart#total? (cart.rb:7)",
		40: "block (2 levels) in total? (cart.rb:7)",
		20: "total? (cart.rb:7)",
		4:  "tot…",
	} {
		if got := shortenLabel(name, columns); got != expected {
			t.Errorf("in %d columns: %q, expected %q", columns, got, expected)
		}
	}
}
