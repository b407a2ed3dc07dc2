package views

import (
	"strings"
	"testing"

	"gcview/engine/snapshot"
	"gcview/heapmap/palette"
	"gcview/views/canvas"
)

func TestLastStepTextDistinguishesSample(t *testing.T) {
	t.Parallel()
	classes := snapshot.Values{{Name: "Post", Count: 1500}, {Name: "String", Count: 400}, {Name: "Hash", Count: 100}}
	for expected, step := range map[string]snapshot.StepDetails{
		"Marked 2,000 objects: 1,500 Post, 400 String, 100 other.":                      {Marked: snapshot.ObjectCounts{Total: 2000, ReadCount: 2000, Classes: classes}},
		"Freed 9,000 objects; in a sample of 2,000: 1,500 Post, 400 String, 100 other.": {Freed: snapshot.ObjectCounts{Total: 9000, ReadCount: 2000, Classes: classes}},
		"Marked 1 object. Freed 7 objects.":                                             {Marked: snapshot.ObjectCounts{Total: 1}, Freed: snapshot.ObjectCounts{Total: 7}},
	} {
		if got := strings.ReplaceAll(describeLastStep(&step, 2), noBreakSpace, " "); got != expected {
			t.Errorf("got %q, expected %q", got, expected)
		}
	}
}

func TestStepPanesEscapeClassNamesAtEverySize(t *testing.T) {
	t.Parallel()
	classes := snapshot.Values{{Name: "Evil\x1b]0;title\a" + strings.Repeat("::Nested", 20), Count: 60}, {Count: 4}}
	frame := &Frame{Snapshot: &snapshot.Snapshot{
		Cycle: 1, Phase: snapshot.PhaseMark, MarkStack: snapshot.MarkStack{Depth: snapshot.Known[int64](100)},
		Step: snapshot.StepDetails{StackTop: classes, Marked: snapshot.ObjectCounts{Total: 64, ReadCount: 64, Classes: classes}},
	}}
	for width := 1; width <= 90; width++ {
		for height := 1; height <= 9; height++ {
			c := canvas.New(width, 2*height, palette.New(palette.NoColor, false))
			stack, explanation := c.SplitY(height)
			DrawMarkStack(stack, frame, "Mark stack", false)
			DrawExplanation(explanation, frame, "")
			text := c.String()
			isComplete := strings.Contains(text, "×60") && strings.Contains(text, "36 more") && strings.Contains(text, "60 Evil")
			if strings.Contains(text, "\x1b]") || width >= 80 && height >= 7 && !isComplete {
				t.Fatalf("at %dx%d:\n%q", width, height, text)
			}
		}
	}
}
