package canvas

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"gcview/heapmap/palette"
)

func TestParseStyledRestoresEveryStyle(t *testing.T) {
	t.Parallel()
	var expected TextBlock
	for paletteColor := range palette.RampColor(palette.RampStepCount) {
		expected = append(expected, SpanGroup{
			NewColorStyle(paletteColor).NewSpan("foreground m"), Bold.NewSpan("世界"), Style{Bg: paletteColor}.NewSpan("background"),
			Style{Fg: paletteColor, Bg: palette.Blue, Bold: true, Reverse: true}.NewSpan("all"), Plain.NewSpan("plain"),
		}, nil)
	}
	if diff := cmp.Diff(expected, ParseStyled(expected.RenderStyled())); diff != "" {
		t.Errorf("round trip (-expected +got):\n%s", diff)
	}
}

func TestRenderStyledEscapesText(t *testing.T) {
	t.Parallel()
	got := ParseStyled(TextBlock{{Dim.NewSpan("a\x1b[7mb\nc")}}.RenderStyled())
	if diff := cmp.Diff(TextBlock{{Dim.NewSpan(`a\x1b[7mb\nc`)}}, got); diff != "" {
		t.Errorf("(-expected +got):\n%s", diff)
	}
}
