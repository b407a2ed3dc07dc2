package canvas

import (
	"image"
	"image/color"
	"strconv"
	"strings"
	"testing"
	"unicode"

	"charm.land/cvt"
	"github.com/charmbracelet/x/ansi"
	"pgregory.net/rapid"

	"gcview/heapmap/palette"
	"gcview/views/sanitize"
)

func expectLines(t *testing.T, c Canvas, lines ...string) {
	t.Helper()
	if got, expected := ansi.Strip(c.String()), strings.Join(lines, "\n"); got != expected {
		t.Errorf("got\n%s\nwant\n%s", got, expected)
	}
}

func newNoColorCanvas(w, h int) Canvas { return New(w, h, palette.New(palette.NoColor, false)) }

func TestArbitraryTextIsSanitizedAndPreservesWidth(t *testing.T) {
	text := rapid.SliceOf(rapid.SampledFrom([]string{"a", " ", "é", "e\u0301", "日", "🙂", "\x1b[2J", "\n", "\xff", "\u202e"}))
	rapid.Check(t, func(t *rapid.T) {
		c := newNoColorCanvas(12, 1)
		for range 4 {
			box := c.SubCanvas(rapid.IntRange(-2, 13).Draw(t, "x"), 0, rapid.IntRange(0, 14).Draw(t, "w"), 1)
			if rapid.Bool().Draw(t, "clear") {
				box.Clear()
			}
			box.DrawText(rapid.IntRange(-2, 5).Draw(t, "at"), 0, Plain, strings.Join(text.Draw(t, "text"), ""))
		}
		if got := c.String(); ansi.StringWidth(got) != c.W || strings.ContainsAny(got, "\x1b\n\u202e") {
			t.Fatalf("drew %q", got)
		}
	})
}

func TestHalfBlockColorsRoundTripThroughEmulator(t *testing.T) {
	colorGenerator := rapid.SampledFrom([]palette.Color{palette.Blue, palette.Sky, palette.Empty})
	rapid.Check(t, func(t *rapid.T) {
		pixels := rapid.SliceOfN(colorGenerator, 40, 40).Draw(t, "pixels")
		c := New(20, 1, palette.New(palette.TrueColor, false))
		for x := range c.W {
			c.SetHalfBlocks(x, 0, pixels[2*x], pixels[2*x+1])
		}
		screen := cvt.NewEmulator(c.W+1, 1)
		if _, err := screen.WriteString(c.String()); err != nil {
			t.Fatal(err)
		}
		for x := range c.W {
			cell := screen.CellAt(x, 0)
			fg, bg := cell.Style.Fg, cell.Style.Bg
			for half, got := range map[string][]color.Color{" ": {bg, bg}, "▀": {fg, bg}, "▄": {bg, fg}}[cell.Content] {
				if expected := pixels[2*x+half].RGBA(false); color.RGBAModel.Convert(got) != expected {
					t.Fatalf("cell %d, half %d is %v, expected %v", x, half, got, expected)
				}
			}
		}
	})
}

func TestPanesShareBorders(t *testing.T) {
	c := newNoColorCanvas(24, 5)
	first, rest := c.SplitX(9)
	second, third := rest.SplitY(2)
	first.DrawPane("A", "too long", false).DrawParagraph(0, Plain, "one two three four five")
	second.DrawPane("B", "n", false)
	third.DrawPane("C", "", false).DrawTextRight(0, Plain, "end")
	expectLines(t, c,
		"╭─ A ────┬─ B ───── n ─╮",
		"│ one    │             │",
		"│ two    ├─ C ─────────┤",
		"│ three… │         end │",
		"╰────────┴─────────────╯")
}

func TestTableScrollsAndOmitsOverflowingColumns(t *testing.T) {
	table := Table{
		Columns:  []Column{{Title: "n", AlignRight: true}, {Title: "name", IsFlexible: true}, {Title: "left out"}},
		RowCount: 1000,
		BuildRow: func(i int) []Span {
			return []Span{Plain.NewSpan(strconv.Itoa(i)), Plain.NewSpan("a long name"), Plain.NewSpan("x")}
		},
	}
	c, list := newNoColorCanvas(12, 3), ListState{Cursor: 100}
	c.DrawTable(table, &list, true)
	expectLines(t, c, "  n  name   ", " 99  a …name", "100  a …name")
	if !list.SelectRowAt(image.Pt(3, 1)) || list.Cursor != 99 {
		t.Errorf("cursor after a click on the first row = %d, expected 99", list.Cursor)
	}
	if list.MoveCursor(5000); list.Cursor != 999 {
		t.Errorf("cursor = %d, expected the last row, 999", list.Cursor)
	}
}

func TestOnlyZeroDrawsEmptyBar(t *testing.T) {
	c := newNoColorCanvas(4, 3)
	for y, fraction := range []float64{0, 0.001, 7} {
		c.DrawBar(0, y, 4, palette.Green, fraction)
	}
	expectLines(t, c, "····", "■···", "■■■■")
}

func TestElidedTextFitsAndKeepsBothEnds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := "<" + strings.Join(rapid.SliceOf(rapid.SampledFrom([]string{"a", "e\u0301", "日", "\n"})).Draw(t, "text"), "") + ">"
		width := rapid.IntRange(3, 20).Draw(t, "width")
		got := ElideMiddle(text, width)
		if w := MeasureText(got); w > width || w < min(MeasureText(text), width-1) || got[0] != '<' || got[len(got)-1] != '>' {
			t.Fatalf("got %q", got)
		}
	})
}

func TestSimpleRunesNeedNoEscapingOrSegmentation(t *testing.T) {
	t.Parallel()
	for r := range rune(unicode.MaxRune) {
		if !isSimpleRune(r) {
			continue
		}
		text := string([]rune{r, r, 'a', r})
		if cluster, width := ansi.FirstGraphemeCluster(text, ansi.GraphemeWidth); cluster != string(r) || width != 1 {
			t.Errorf("%q starts with cluster %q of width %d, expected %q of width 1", text, cluster, width, r)
		}
		if sanitize.EscapeLine(text) != text || ansi.StringWidth(text) != 4 {
			t.Errorf("%q is escaped, or is not 4 cells wide", text)
		}
	}
}

func TestStringReencodesChangedRows(t *testing.T) {
	t.Parallel()
	colors := palette.New(palette.TrueColor, false)
	reused := New(8, 2, colors)
	for _, span := range []Span{{Plain, "a"}, {Bold, "a"}, {Bold, "e\u0301"}, {Bold, "o\u0301"}, {Bold, "世e\u0301"}, {Plain, ""}} {
		fresh := New(8, 2, colors)
		for _, c := range []Canvas{reused, fresh} {
			c.Clear()
			c.DrawSpans(0, 1, span)
		}
		if got, expected := reused.String(), fresh.String(); got != expected || !strings.Contains(got, span.Text) {
			t.Errorf("%v: String() = %q, expected %q", span, got, expected)
		}
	}
}
