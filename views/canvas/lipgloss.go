package canvas

import (
	"image/color"
	"strconv"
	"strings"

	"charm.land/lipgloss/v2"

	"gcview/heapmap/palette"
	"gcview/views/sanitize"
)

// EncodeColor returns a Lip Gloss colour whose 256-colour index is the value of
// paletteColor. The result is valid only in text for [ParseStyled], which restores
// the palette.Color, so that components use the canvas's palette.
func EncodeColor(paletteColor palette.Color) color.Color {
	if paletteColor == palette.Default {
		return lipgloss.NoColor{}
	}
	return lipgloss.ANSIColor(paletteColor)
}

// ToLipGloss returns s as a style for a Bubbles component. See [EncodeColor].
func (s Style) ToLipGloss() lipgloss.Style {
	return lipgloss.NewStyle().Foreground(EncodeColor(s.Fg)).Background(EncodeColor(s.Bg)).Bold(s.Bold).Reverse(s.Reverse)
}

// RenderStyled returns b as content for a Bubbles component. The text is escaped,
// so all escape sequences come from [Style.ToLipGloss].
func (b TextBlock) RenderStyled() string {
	var out strings.Builder
	for y, line := range b {
		if y > 0 {
			out.WriteByte('\n')
		}
		for _, span := range line {
			out.WriteString(span.Style.ToLipGloss().Render(sanitize.EscapeLine(span.Text)))
		}
	}
	return out.String()
}

// ParseStyled converts the view of a Bubbles component to a block. The
// component's styles must come from [Style.ToLipGloss], and its text must
// contain no escape character.
func ParseStyled(view string) (block TextBlock) {
	style := Plain
	for line := range strings.SplitSeq(view, "\n") {
		var spans SpanGroup
		for line != "" {
			text, sequence, found := strings.Cut(line, "\x1b[")
			if text != "" {
				spans = append(spans, style.NewSpan(text))
			}
			var parameters string
			if parameters, line, _ = strings.Cut(sequence, "m"); found {
				style = style.applySGR(parameters)
			}
		}
		block = append(block, spans)
	}
	return block
}

// applySGR returns s updated by parameters, the parameters of one Select Graphic
// Rendition sequence.
func (s Style) applySGR(parameters string) Style {
	for fields := strings.Split(parameters, ";"); len(fields) > 0; fields = fields[1:] {
		switch code := fields[0]; {
		case code == "" || code == "0":
			s = Plain
		case code == "1":
			s.Bold = true
		case code == "7":
			s.Reverse = true
		case code == "38" && len(fields) > 2:
			s.Fg, fields = parseColor(fields[2]), fields[2:]
		case code == "48" && len(fields) > 2:
			s.Bg, fields = parseColor(fields[2]), fields[2:]
		}
	}
	return s
}

// parseColor is the inverse of [EncodeColor]. It returns palette.Default if index
// is not a palette color.
func parseColor(index string) palette.Color {
	n, err := strconv.ParseUint(index, 10, 8)
	if paletteColor := palette.Color(n); err == nil && paletteColor <= palette.RampColor(palette.RampStepCount-1) {
		return paletteColor
	}
	return palette.Default
}
