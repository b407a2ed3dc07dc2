package views

import (
	"fmt"
	"image"
	"slices"

	"charm.land/bubbles/v2/help"
	"charm.land/bubbles/v2/key"
	"charm.land/bubbles/v2/progress"
	"charm.land/bubbles/v2/spinner"

	"gcview/engine/units"
	"gcview/heapmap/palette"
	"gcview/keys"
	"gcview/views/canvas"
)

// DrawFooter draws the hints of as many bindings as fit, followed by the hints of
// required.
func DrawFooter(c canvas.Canvas, bindings []keys.Binding, required ...keys.Binding) {
	new(FooterCache).Draw(c, bindings, required...)
}

// A FooterCache draws the same footer as [DrawFooter], and renders it again only
// when the hints change.
type FooterCache struct {
	hints    []key.Help
	rendered canvas.TextBlock
}

// Draw is like [DrawFooter], but reuses f.rendered if the hints are unchanged.
func (f *FooterCache) Draw(c canvas.Canvas, bindings []keys.Binding, required ...keys.Binding) {
	shown := selectHints(c.W, bindings, required)
	if !slices.EqualFunc(shown, f.hints, func(b key.Binding, h key.Help) bool { return b.Help() == h }) {
		f.hints = nil
		for _, b := range shown {
			f.hints = append(f.hints, b.Help())
		}
		f.rendered = canvas.ParseStyled(shortHelp.ShortHelpView(shown))
	}
	c.DrawBlock(f.rendered, 0)
}

var shortHelp = help.Model{
	ShortSeparator: "  ",
	Styles:         help.Styles{ShortKey: canvas.Accent.ToLipGloss(), ShortDesc: canvas.Dim.ToLipGloss()},
}

// selectHints returns the bindings with a hint that fit in width cells together
// with required, followed by required. The help component would truncate from the
// end.
func selectHints(width int, bindings, required []keys.Binding) []key.Binding {
	gap := len(shortHelp.ShortSeparator)
	remaining := width + gap
	for _, b := range required {
		remaining -= formatKeyHint(b).Width() + gap
	}
	shown := make([]key.Binding, 0, len(bindings)+len(required))
	for _, b := range bindings {
		if hintWidth := formatKeyHint(b).Width() + gap; b.Help().Desc != "" && hintWidth <= remaining {
			shown = append(shown, b.Binding)
			remaining -= hintWidth
		}
	}
	for _, b := range required {
		shown = append(shown, b.Binding)
	}
	return shown
}

func formatKeyHint(b keys.Binding) canvas.SpanGroup {
	return canvas.SpanGroup{canvas.Accent.NewSpan(b.Help().Key), canvas.Dim.NewSpan(" " + b.Help().Desc)}
}

// DrawTimeline draws the position among the stored frames, and returns the bounds
// of the track.
func DrawTimeline(c canvas.Canvas, f *Frame) image.Rectangle {
	position := f.Position
	if position == nil {
		return image.Rectangle{}
	}
	last := units.FormatCount(position.Last + 1)
	// A fixed-width label keeps the track from moving during a drag.
	label := fmt.Sprintf("%10s  frame %*s of %s", units.FormatSeconds(f.Snapshot.Time), len(last), units.FormatCount(position.Frame+1), last)
	x := c.DrawText(0, 0, canvas.Dim, "timeline ")
	track := c.SubCanvas(x, 0, c.DrawTextRight(0, canvas.Dim, label)-x-1, 1)
	thumbX := track.W - 1
	if position.Last > position.First {
		thumbX = int(int64(thumbX) * (position.Frame - position.First) / (position.Last - position.First))
	}
	track.Fill(canvas.Border, "─")
	track.SubCanvas(0, 0, thumbX, 1).Fill(canvas.NewColorStyle(palette.Accent), "━")
	track.SetCell(thumbX, 0, canvas.Accent, "●")
	return track.Bounds()
}

// DrawMessage draws text on the last rows of c, overwriting their content.
func DrawMessage(c canvas.Canvas, style canvas.Style, text string) {
	c = c.RowsFrom(max(0, c.H-len(canvas.WrapText(text, c.W-2))))
	c.Clear()
	c.SubCanvas(1, 0, c.W-2, c.H).DrawParagraph(0, style, text)
}

// JobProgress is the progress of a job. TotalCount is 0 if it is unknown.
type JobProgress struct {
	Title, Stage          string
	DoneCount, TotalCount int64
	// Uncancellable is true if the job cannot be cancelled.
	Uncancellable bool
}

// drawProgressBar fills the first row of c with a bar for a fraction from 0 to 1.
func drawProgressBar(c canvas.Canvas, fraction float64) {
	bar := progress.New(progress.WithWidth(c.W), progress.WithoutPercentage(), progress.WithFillCharacters(c.GetBarGlyphs()))
	bar.FullColor, bar.EmptyColor = canvas.EncodeColor(palette.Accent), canvas.EncodeColor(palette.Empty)
	c.DrawBlock(canvas.ParseStyled(bar.ViewAs(fraction)), 0)
}

// DrawJobProgress draws p on one row. tickCount selects the spinner frame.
func DrawJobProgress(c canvas.Canvas, p JobProgress, tickCount int) {
	c = c.SubCanvas(0, 0, c.W, 1)
	c.Clear()
	end := c.W
	if cancel := formatKeyHint(keys.Escape.WithHint("cancel")); !p.Uncancellable {
		end -= cancel.Width()
		c.DrawSpans(end, 0, cancel...)
	}
	if p.TotalCount > 0 {
		const barWidth, barAreaWidth = 20, 28
		fraction := min(1, float64(p.DoneCount)/float64(p.TotalCount))
		end -= barAreaWidth
		drawProgressBar(c.SubCanvas(end, 0, barWidth, 1), fraction)
		c.DrawText(end+barWidth+1, 0, canvas.Plain, units.FormatPercent(fraction))
	} else if p.DoneCount > 0 {
		end = c.SubCanvas(0, 0, end-2, 1).DrawTextRight(0, canvas.Plain, units.FormatCount(p.DoneCount))
	}
	frames := spinner.MiniDot.Frames
	text := canvas.SpanGroup{canvas.Accent.NewSpan(frames[tickCount%len(frames)] + " "), canvas.Bold.NewSpan(p.Title)}
	if p.Stage != "" {
		text = append(text, canvas.Plain.NewSpan(": "+p.Stage))
	}
	c.SubCanvas(0, 0, end-1, 1).DrawSpans(0, 0, text...)
}

// DrawConfirmation draws a dialog with text and the key hints of options in the
// center of c.
func DrawConfirmation(c canvas.Canvas, text string, options []keys.Binding) {
	const width = canvas.MaxNoticeWidth // The dialog hides a notice entirely.
	c.Fade()
	content := c.DrawDialog("gcview", "", width, len(canvas.WrapText(text, width))+4)
	DrawFooter(content.RowsFrom(content.DrawParagraph(1, canvas.Plain, text)+1), options)
}
