package views

import (
	"cmp"
	"fmt"

	"gcview/engine/snapshot"
	"gcview/engine/units"
	"gcview/views/canvas"
)

// DrawExplanation draws a sentence that describes the current GC phase and its
// cause. While paused, it also describes the last step or unit of work.
func DrawExplanation(c canvas.Canvas, f *Frame, note string) {
	content := c.DrawPane("What just happened", note, false)
	text := explainPhase(f.Snapshot)
	if !f.Running && drawLastStep(content, text, &f.Snapshot.Step) {
		return
	}
	y := content.DrawParagraph(0, canvas.Plain, text)
	switch work := describeLastWork(f.Snapshot); {
	case f.Running:
	case y < content.H:
		content.DrawParagraph(y, canvas.Dim, work)
	default:
		x := canvas.MeasureText(canvas.WrapText(text, content.W)[y-1]) + 1
		if x+canvas.MeasureText(work) <= content.W {
			content.DrawText(x, y-1, canvas.Dim, work)
		}
	}
}

var (
	startCauseTexts = map[string]string{
		"newobj": "A pool ran out of free slots",
		"malloc": "malloc_increase passed its limit",
		"method": "GC.start was called",
		"capi":   "C code called rb_gc()",
		"stress": "GC.stress is on",
	}
	majorCauseTexts = map[string]string{
		"nofree":    "a minor GC left too few slots",
		"oldgen":    "old objects passed their limit",
		"shady":     "shady objects passed their limit",
		"force":     "one was requested",
		"oldmalloc": "oldmalloc passed its limit",
	}
)

func explainPhase(s *snapshot.Snapshot) string {
	switch s.Phase {
	case snapshot.PhaseMutator:
		return explainMutatorPhase(s)
	case snapshot.PhaseRoots, snapshot.PhaseMark:
		return explainMarkPhase(s)
	case snapshot.PhaseFinish:
		return "The mark stack is empty, so marking ends: what is still unmarked is garbage."
	case snapshot.PhaseSweep:
		if s.Reason&snapshot.ImmediateSweep != 0 {
			return "Marking is over, so every page is swept at once to free its unmarked objects."
		}
		return "Marking is over, so pages are swept lazily, a few whenever the program needs free slots."
	default:
		return "Objects move from the last pages into free slots in the first, so that whole pages are freed."
	}
}

func explainMarkPhase(s *snapshot.Snapshot) string {
	cause := cmp.Or(startCauseTexts[s.Reason.GCBy()], "A limit was reached")
	if s.Reason&snapshot.Compact != 0 && s.Reason&snapshot.ByMethod != 0 {
		cause = "GC.compact was called"
	}
	if !s.Reason.IsMajor() {
		return cause + ", so a minor GC marks the young objects that roots and remembered ones reach."
	}
	if majorCause := s.Reason.MajorBy(); majorCause != "force" {
		cause += " after " + majorCauseTexts[majorCause]
	}
	if s.Reason&snapshot.ImmediateMark == 0 {
		return cause + ", so a major GC marks in short GC pauses."
	}
	return cause + ", so a major GC marks all that is reachable."
}

func explainMutatorPhase(s *snapshot.Snapshot) string {
	if s.Switches&snapshot.SwitchDisabled != 0 {
		return "The GC is disabled, so a pool that runs out of slots gets another page."
	}
	if !hasHeapLayout(s) {
		return "No GC can be simulated on this heap. The Objects screen of its dump has the analysis."
	}
	// Without a mutator there is no malloc limit, and nothing can trigger a GC.
	idleText := "the collector idles until a trigger reaches its limit"
	if !s.Stat.Get("malloc_increase_bytes_limit").Known {
		idleText = "nothing allocates here: G starts a major GC, and C a compaction"
	}
	if s.Cycle == 0 {
		return "No GC has run yet, and " + idleText + "."
	}
	lastGCText := fmt.Sprintf("GC %s is over", units.FormatCount(s.Cycle))
	if last := s.RecordsAfter(s.Cycle - 1); len(last) > 0 && last[0].RemovingObjects.Known {
		gcLabel := "GC " + units.FormatCount(s.Cycle)
		if last[0].CycleCount > 1 { // A merged record contains the sum over its cycles.
			gcLabel = "The last " + units.FormatQuantity(last[0].CycleCount, "GC")
		}
		lastGCText = gcLabel + " freed " + units.FormatQuantity(last[0].RemovingObjects.Value, "object")
	}
	if majorCause := s.NeedMajor.MajorBy(); majorCause != "" {
		if s.Switches&snapshot.SwitchMajorsOff != 0 {
			return fmt.Sprintf("%s. A major GC is due as %s, but major GCs are off.", lastGCText, majorCauseTexts[majorCause])
		}
		return fmt.Sprintf("%s, and the next will be major as %s.", lastGCText, majorCauseTexts[majorCause])
	}
	return lastGCText + ", and " + idleText + "."
}

func describeLastWork(s *snapshot.Snapshot) string {
	w := s.Work
	objects := units.FormatQuantity(w.Count, "object")
	switch w.Kind {
	case snapshot.WorkAllocate:
		return fmt.Sprintf("Allocated %s.", w.Address)
	case snapshot.WorkStart:
		return "The collection began."
	case snapshot.WorkRoots:
		return fmt.Sprintf("Scanned roots, pushed %s.", objects)
	case snapshot.WorkRemember:
		return fmt.Sprintf("Pushed %s remembered.", objects)
	case snapshot.WorkScan:
		return fmt.Sprintf("Scanned %s, pushed %s.", w.Address, describePushedObjects(w.Count, s.Step.StackTop))
	case snapshot.WorkFinish:
		return fmt.Sprintf("Marked %s in all.", objects)
	case snapshot.WorkSweep:
		return fmt.Sprintf("Swept a page, freed %s.", objects)
	case snapshot.WorkMove:
		return fmt.Sprintf("Moved an object to %s.", w.Address)
	case snapshot.WorkUpdate:
		return fmt.Sprintf("Rewrote %s on a page.", units.FormatQuantity(w.Count, "reference"))
	case snapshot.WorkFinalize:
		return fmt.Sprintf("Finalized %s.", w.Address)
	case snapshot.WorkEnd:
		return "The collection ended."
	default:
		return ""
	}
}
