package tui

import (
	"slices"

	tea "charm.land/bubbletea/v2"

	"gcview/engine"
	"gcview/heapmap"
	"gcview/keys"
	"gcview/views"
)

// While classes are shown, their panes replace the Triggers and the Counters.
const (
	paneHistogram  = paneTriggers
	panePromotions = paneCounters
)

// listLayers returns the layers, with the class layer if the source supports it.
func (s *heapScreen) listLayers() []*heapmap.Layer {
	layers := append(slices.Clip(s.layers), s.sharingLayer)
	if s.m.capabilities.ClassSampler == nil {
		return layers
	}
	return append(layers, &s.classes.Layer.Layer)
}

func (s *heapScreen) showsClasses() bool {
	return s.showsStoredClasses || s.heapMap.Layer == &s.classes.Layer.Layer
}

// getClassSampling returns the mode that the current screen needs.
func (s *heapScreen) getClassSampling() engine.ClassSampling {
	if s.m.currentScreen == s && s.showsClasses() {
		return engine.ClassSamplingDisplayed
	}
	return engine.ClassSamplingBackground
}

func (s *heapScreen) toggleClasses() {
	switch current := s.m.frame.Snapshot; {
	case s.showsStoredClasses:
		s.showsStoredClasses = false
	case s.showsClasses():
		s.heapMap.Layer = s.layers[0]
	case s.m.capabilities.ClassSampler != nil:
		s.heapMap.Layer = &s.classes.Layer.Layer
		s.m.ShowMessage("/ highlights a class. 3 is the histogram, and 4 the promotions.")
	case current.Classes != nil:
		s.showsStoredClasses, s.focusedPane = true, paneHistogram
		s.m.ShowMessage("A trace stores the top classes, but no class layer. 4 is the promotions.")
	case current.Source.Traits().IsRecording:
		s.m.ShowMessage("This frame has no classes: a trace stores them only for a process.")
	case current.Source.Traits().IsHeapImage:
		s.m.ShowMessage("This dump has no heap map. The Objects screen lists its classes.")
	default:
		s.m.ShowMessage("Simulated objects have no classes. A process, a dump or a core file has them.")
	}
}

// promptClass searches for a substring, which selects one class if it is a whole name.
func (s *heapScreen) promptClass() {
	layer := s.classes.Layer
	s.m.ShowPrompt(Prompt{
		Label: "Highlight class", Text: layer.Query.Text,
		OnChange: func(text string) { layer.Query = heapmap.ClassQuery{Text: text} },
		OnAccept: func(text string) {
			layer.Query = heapmap.ClassQuery{Text: text, IsExact: s.classes.SelectClass(s.m.frame.Snapshot, text)}
		},
	})
}

// getFocusedClassList returns nil unless a table of classes has the focus.
func (s *heapScreen) getFocusedClassList() *views.ClassList {
	switch {
	case s.showsClasses() && s.focusedPane == paneHistogram:
		return &s.classes.Histogram
	case s.showsClasses() && s.focusedPane == panePromotions:
		return &s.classes.Promotions
	default:
		return nil
	}
}

// handleClassKey handles the keys that differ while classes are shown.
func (s *heapScreen) handleClassKey(press tea.KeyPressMsg) bool {
	switch list, layer := s.getFocusedClassList(), s.classes.Layer; {
	case keys.SortClasses.Matches(press) && !s.showsClasses():
		s.m.ShowMessage("o sorts the class histogram, which K shows.")
	case !s.showsClasses():
		return false
	case keys.SortClasses.Matches(press):
		s.classes.SelectNextOrder()
	case keys.Filter.Matches(press):
		s.promptClass()
	case keys.Escape.Matches(press) && layer.Query.Text != "":
		layer.Query = heapmap.ClassQuery{}
	case list == nil:
		return false
	case keys.Enter.Matches(press) && s.showsStoredClasses:
		s.m.ShowMessage("A trace has no class layer on which to highlight a class.")
	case keys.Enter.Matches(press):
		layer.Query = heapmap.ClassQuery{Text: list.GetSelectedName(), IsExact: true}
		s.ensureMapVisible()
	default:
		return NavigateList(&list.ListState, press)
	}
	return true
}

// listClassKeys returns the footer's keys for the focused pane, or nil if they are the
// usual ones.
func (s *heapScreen) listClassKeys() []keys.Binding {
	search := keys.Filter.WithHint("find class")
	switch {
	case s.showsClasses() && s.focusedPane == paneMap:
		return []keys.Binding{search, keys.NextLayer, keys.ZoomIn, keys.Enter}
	case s.showsClasses() && s.focusedPane == paneHistogram:
		return []keys.Binding{keys.SortClasses, search, keys.Enter.WithHint("highlight")}
	case s.showsClasses() && s.focusedPane == panePromotions:
		return []keys.Binding{search, keys.Enter.WithHint("highlight")}
	case s.focusedPane == paneMap && (s.m.capabilities.ClassSampler != nil || s.m.frame.Snapshot.Classes != nil):
		return []keys.Binding{keys.NextLayer, keys.ToggleClasses, keys.ZoomIn, keys.Enter}
	default:
		return nil
	}
}
