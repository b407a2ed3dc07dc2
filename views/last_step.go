package views

import (
	"cmp"
	"strings"

	"gcview/engine/snapshot"
	"gcview/engine/units"
	"gcview/views/canvas"
)

// noBreakSpace keeps a count and its class on one row.
const noBreakSpace = "\u00a0"

// drawLastStep draws what the last step of a process marked and freed, with as many
// classes as fit in c. phaseText precedes it if rows remain. It reports whether the
// step marked or freed any object.
func drawLastStep(c canvas.Canvas, phaseText string, step *snapshot.StepDetails) bool {
	if step.Marked.Total == 0 && step.Freed.Total == 0 {
		return false
	}
	countRows := func(text string) int { return len(canvas.WrapText(text, c.W)) }
	// The classes take precedence over phaseText, which is the same for many steps.
	const minClassCount = 2
	y := 0
	if countRows(phaseText)+countRows(describeLastStep(step, minClassCount)) <= c.H {
		y = c.DrawParagraph(0, canvas.Dim, phaseText)
	}
	classCount := snapshot.MaxStepClasses
	for classCount > 0 && y+countRows(describeLastStep(step, classCount)) > c.H {
		classCount--
	}
	for i, line := range canvas.WrapText(describeLastStep(step, classCount), c.W) {
		c.DrawText(0, y+i, canvas.Plain, strings.ReplaceAll(line, noBreakSpace, " "))
	}
	return true
}

// describeLastStep returns a sentence each for the marked and the freed objects, with at
// most classCount classes in each.
func describeLastStep(step *snapshot.StepDetails, classCount int) string {
	var sentences []string
	if step.Marked.Total > 0 {
		sentences = append(sentences, "Marked "+describeObjectCounts(step.Marked, classCount))
	}
	if step.Freed.Total > 0 {
		sentences = append(sentences, "Freed "+describeObjectCounts(step.Freed, classCount))
	}
	return strings.Join(sentences, " ")
}

func describeObjectCounts(counts snapshot.ObjectCounts, classCount int) string {
	text, classes := units.FormatQuantity(counts.Total, "object"), counts.Classes[:min(len(counts.Classes), classCount)]
	if len(classes) == 0 {
		return text + "."
	}
	if counts.ReadCount < counts.Total {
		text += "; in a sample of " + units.FormatCount(counts.ReadCount)
	}
	return text + ": " + formatClassCounts(classes, counts.ReadCount) + "."
}

// formatClassCounts lists classes, and the count of the other objects among total.
func formatClassCounts(classes snapshot.Values, total int64) string {
	const maxClassWidth = 36
	var items []string
	for _, class := range classes {
		items = append(items, units.FormatCount(class.Count)+noBreakSpace+canvas.ElideMiddle(cmp.Or(class.Name, unknownPlaceholder), maxClassWidth))
		total -= class.Count
	}
	if total > 0 {
		items = append(items, units.FormatCount(total)+noBreakSpace+"other")
	}
	return strings.Join(items, ", ")
}

// describePushedObjects describes the pushedCount entries on top of the mark stack: by
// class if stackTop shows that they have only one, and otherwise by their count.
func describePushedObjects(pushedCount int64, stackTop snapshot.Values) string {
	if pushedCount > 0 && len(stackTop) > 0 && stackTop[0].Count >= pushedCount {
		return units.FormatCount(pushedCount) + " " + stackTop[0].Name
	}
	return units.FormatCount(pushedCount)
}
