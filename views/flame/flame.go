// Package flame writes a profile as text, collapsed stacks, an SVG flame graph, an
// HTML call tree, JFR or pprof, and draws it as a flame graph in a terminal.
//
// Names come from the profiled program. Each name is passed through
// [sanitize.EscapeLine] and then escaped for the output format.
package flame

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"gcview/engine/profile/options"
	"gcview/engine/profile/stacks"
	"gcview/engine/units"
	"gcview/views/sanitize"
)

// Write writes p to w in the format o.Format.
func Write(w io.Writer, p *stacks.Profile, o options.Output) error {
	out := writer{bufio.NewWriterSize(w, 64<<10)}
	switch o.Format {
	case options.Text:
		writeText(out, p, o)
	case options.Collapsed:
		writeCollapsed(out, p, o)
	case options.FlameGraph:
		writeSVG(out, NewGraph(p, o))
	case options.Tree:
		writeTree(out, NewGraph(p, o))
	case options.JFR:
		writeJFR(out, p, o.Style)
	case options.Pprof:
		return writePprof(w, p, o)
	default:
		return fmt.Errorf("unknown profile format %d", o.Format)
	}
	return out.Flush()
}

// A writer is a buffered writer whose first error is returned by Flush.
type writer struct{ *bufio.Writer }

func (w writer) print(text string) { _, _ = w.WriteString(text) }

func (w writer) printf(format string, args ...any) { _, _ = fmt.Fprintf(w, format, args...) }

// formatLabel returns the name of f as one line of sanitised text.
func formatLabel(f stacks.Frame, style stacks.Style) string {
	return cmp.Or(sanitize.EscapeLine(f.Label(style)), "[unnamed]")
}

// formatTotal formats total in the event's unit.
func formatTotal(event stacks.Event, total int64) string {
	if event.IsMeasuredInBytes() {
		return units.FormatBytes(total)
	}
	return units.FormatSeconds(float64(total) / 1e9)
}

// unitName returns the unit of the event's totals, for text tables.
func unitName(event stacks.Event) string {
	if event.IsMeasuredInBytes() {
		return "bytes"
	}
	return "ns"
}

// computePercent returns part as a percentage of total, treating a total of 0 as 1.
func computePercent(part, total int64) float64 { return 100 * float64(part) / float64(max(total, 1)) }

// sumGCTotal returns the total weight of the traces that contain a collector frame.
func sumGCTotal(p *stacks.Profile) (total int64) {
	for _, trace := range p.Traces {
		if slices.ContainsFunc(trace.Frames, func(id stacks.FrameID) bool { return p.Frames[id].Kind == stacks.Collector }) {
			total += trace.Total
		}
	}
	return total
}

// formatCaption returns a summary line for p, followed by lines for its dropped
// samples and notes.
func formatCaption(p *stacks.Profile) []string {
	samples, total := p.Sum()
	head := fmt.Sprintf("%s: %s, %s", p.Event, units.FormatQuantity(samples, p.Event.SampleUnit()), formatTotal(p.Event, total))
	if p.Duration > 0 {
		head += " in " + units.FormatSeconds(p.Duration.Seconds())
	}
	if inGC := sumGCTotal(p); inGC > 0 && p.Event != stacks.GC {
		head += ", " + units.FormatPercent(float64(inGC)/float64(total)) + " in the collector"
	}
	lines := []string{head}
	if len(p.Lost) > 0 {
		var reasons []string
		for _, dropped := range p.Lost {
			reasons = append(reasons, fmt.Sprintf("%s (%s)", dropped.Reason, units.FormatCount(dropped.Samples)))
		}
		lines = append(lines, "Not shown: "+strings.Join(reasons, ", "))
	}
	lines = append(lines, p.Notes...)
	for i, line := range lines {
		lines[i] = sanitize.EscapeLine(line)
	}
	return lines
}
