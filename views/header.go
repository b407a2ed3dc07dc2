package views

import (
	"fmt"
	"image"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"gcview/engine/snapshot"
	"gcview/engine/units"
	"gcview/heapmap/palette"
	"gcview/views/canvas"
)

// DrawHeader draws the line with the source's name and run state.
func DrawHeader(c canvas.Canvas, f *Frame, speed float64, now time.Time) {
	s := f.Snapshot
	ruby := "Ruby " + s.Source.Ruby
	if s.Source.RubyInferred {
		ruby += "?"
	}
	prefix := canvas.SpanGroup{canvas.Accent.NewSpan("gcview  "), canvas.Bold.NewSpan(s.Source.Traits().Label + " ")}
	state := canvas.SpanGroup{canvas.Dim.NewSpan("  " + ruby + "  "), formatRunState(f, now), canvas.Bold.NewSpan("  GC " + units.FormatCount(s.Cycle))}
	minSpanCount := len(state)
	if kind, cause := describeReason(s.Reason); cause != "" {
		state = append(state, canvas.Plain.NewSpan(", "+kind), canvas.Plain.NewSpan(" ("+cause+")"))
	}

	// When the line is too narrow, omit in this order: the metrics, the GC reason, the
	// GC kind, the directories of a path, and the end of the name.
	const minNameWidth = 10
	indicators := formatWarnings(f)
	for len(state) > minSpanCount && prefix.Width()+canvas.MeasureText(s.Source.Name)+state.Width()+indicators.Width() > c.W {
		state = state[:len(state)-1]
	}
	state = append(state, indicators...)
	name := s.Source.Name
	if s.Source.Traits().IsHeapImage && prefix.Width()+canvas.MeasureText(name)+state.Width() > c.W {
		name = filepath.Base(name)
	}
	x := c.DrawSpans(0, 0, prefix...)
	x = c.SubCanvas(0, 0, max(x+minNameWidth, c.W-state.Width()), 1).DrawText(x, 0, canvas.Plain, name)
	x = c.DrawSpans(x, 0, state...)

	metrics := []canvas.SpanGroup{formatLabelledValue("GC time", formatOptional(computeGCTimeFraction(s), units.FormatPercent)), formatLabelledValue("heap", formatOptional(getHeapBytes(s), units.FormatBytes))}
	if speed != 1 {
		metrics = slices.Insert(metrics, 0, formatLabelledValue("speed", FormatSpeed(speed)))
	}
	right := c.W
	for _, metric := range metrics {
		if right -= metric.Width(); right < x+2 {
			return
		}
		c.DrawSpans(right, 0, metric...)
		right -= 2
	}
}

func formatRunState(f *Frame, now time.Time) canvas.Span {
	stateColor, label := palette.Orange, "PAUSED"
	switch {
	case f.IsWaiting():
		label = "WAITING"
	case !f.SuspendedSince.IsZero():
		stateColor, label = palette.Vermilion, fmt.Sprintf("SUSPENDED %.1f s", now.Sub(f.SuspendedSince).Seconds())
	case f.Pending != nil:
		label = "WORKING"
	case f.Running:
		stateColor, label = palette.Green, "RUNNING"
	case f.Ended && f.IsAtLastFrame():
		label = f.Snapshot.Source.Traits().EndLabel
	}
	return canvas.NewReverseStyle(stateColor).NewSpan(" " + label + " ")
}

func formatWarnings(f *Frame) canvas.SpanGroup {
	var warnings canvas.SpanGroup
	add := func(applies bool, text string) {
		if applies {
			warnings = append(warnings, canvas.Warning.NewSpan("  "+text))
		}
	}
	add(f.Snapshot.Switches&snapshot.SwitchStress != 0, "stress")
	add(f.Snapshot.Switches&snapshot.SwitchDisabled != 0, "disabled")
	add(f.Snapshot.Switches&snapshot.SwitchMajorsOff != 0, "majors off")
	add(!f.IsAtLastFrame() && !f.Snapshot.Source.Traits().IsRecording, "rewound")
	add(len(f.Warnings) > 0, "! "+units.FormatQuantity(len(f.Warnings), "warning"))
	return warnings
}

// FormatSpeed formats a playback speed factor, such as "4x" or "1/4x".
func FormatSpeed(speed float64) string {
	if speed < 1 {
		return fmt.Sprintf("1/%gx", 1/speed)
	}
	return fmt.Sprintf("%gx", speed)
}

// computeGCTimeFraction returns the fraction of time spent in GC, over the latest
// consecutive records with a known GCTime. A collection that was in progress at
// attach has no GCTime.
func computeGCTimeFraction(s *snapshot.Snapshot) (fraction snapshot.Optional[float64]) {
	total := 0.0
	for i := len(s.Records) - 1; i > 0 && s.Records[i].GCTime.Known; i-- {
		total += s.Records[i].GCTime.Value
		if since := &s.Records[i-1].InvokeTime; since.Known && since.Value < s.Time {
			fraction = snapshot.Known(min(1, total/(s.Time-since.Value)))
		}
	}
	return fraction
}

// DrawTabs draws the screen names right-aligned, and returns the bounds of each.
func DrawTabs(c canvas.Canvas, names []string, current int) []image.Rectangle {
	areas := make([]image.Rectangle, len(names))
	x := c.W
	for i, name := range slices.Backward(names) {
		style, text := canvas.Dim, " "+name+" "
		if i == current {
			style = canvas.Selected
		}
		x -= canvas.MeasureText(text)
		c.DrawText(x, 0, style, text)
		areas[i] = c.SubCanvas(x, 0, canvas.MeasureText(text), 1).Bounds()
	}
	return areas
}

// DrawPhaseBar draws the phases of a cycle, in a more compact form on a narrow
// canvas.
func DrawPhaseBar(c canvas.Canvas, s *snapshot.Snapshot) {
	const fullWidth, compactWidth = 64, 50
	separator, barWidth := " › ", 10
	if c.W < fullWidth {
		separator, barWidth = " ", 6
	}
	x := 0
	for phase := range snapshot.NumPhases {
		if phase != s.Phase && c.W < compactWidth {
			continue
		}
		if x > 0 {
			x = c.DrawText(x, 0, canvas.Border, separator)
		}
		if phase != s.Phase {
			x = c.DrawText(x, 0, canvas.Dim, phase.String())
			continue
		}
		x = c.DrawText(x, 0, canvas.Accent, "[ "+strings.ToUpper(phase.String())+" ")
		if s.Progress.Known {
			x = c.DrawBar(x, 0, barWidth, palette.Accent, s.Progress.Value) + 1
		}
		x = c.DrawText(x, 0, canvas.Accent, "]")
	}
}
