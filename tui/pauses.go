package tui

import (
	"cmp"
	"image"

	tea "charm.land/bubbletea/v2"

	"gcview/engine"
	"gcview/engine/snapshot"
	"gcview/keys"
	"gcview/views"
	"gcview/views/canvas"
)

type pausesScreen struct {
	baseScreen
	m    *model
	view views.PausesView
	// lastTimeline is the last one that the driver published, or nil.
	lastTimeline *engine.PauseTimeline
}

// Keys omits the keys that need a pause while there is none.
func (s *pausesScreen) Keys() keys.Group {
	group := keys.Group{Title: keys.PausesGroup.Title}
	if s.canMeasure() && !s.view.IsMeasuring() {
		group.Bindings = append(group.Bindings, keys.TogglePauses)
	}
	if !s.view.IsEmpty() {
		group.Bindings = append(group.Bindings, keys.PausesGroup.Bindings...)
	}
	if s.canMeasure() && s.view.IsMeasuring() {
		group.Bindings = append(group.Bindings, keys.TogglePauses.WithHint("stop measuring"))
	}
	return group
}

func (s *pausesScreen) Draw(h Host, c canvas.Canvas) {
	// The driver publishes a timeline only after this screen has subscribed. Until then
	// the last one is drawn, because a stored frame lacks the later pauses.
	s.lastTimeline = cmp.Or(s.m.frame.Pauses, s.lastTimeline)
	timeline := engine.NewPauseTimeline(h.Snapshot())
	if s.lastTimeline != nil {
		timeline = *s.lastTimeline
	} else {
		timeline.IsPartial = h.Snapshot().Source.Traits().IsRecording && s.m.capabilities.PauseReader != nil
	}
	s.view.Draw(c, timeline, h.Snapshot(), s.canMeasure())
}

func (s *pausesScreen) canMeasure() bool {
	return s.m.capabilities.PauseMeter != nil && !s.m.frame.Ended
}

var pauseActions = []keyAction[*pausesScreen]{
	{keys.OpenPause, (*pausesScreen).openSelectedGC},
	{keys.ZoomInPauses, func(s *pausesScreen) { s.view.Zoom(1) }},
	{keys.ZoomOutPauses, func(s *pausesScreen) { s.view.Zoom(-1) }},
	{keys.Left, func(s *pausesScreen) { s.view.SelectAdjacent(-1) }},
	{keys.Right, func(s *pausesScreen) { s.view.SelectAdjacent(1) }},
	{keys.Up, func(s *pausesScreen) { s.view.SelectLongest(-1) }},
	{keys.Down, func(s *pausesScreen) { s.view.SelectLongest(1) }},
	{keys.PageUp, func(s *pausesScreen) { s.view.ScrollPages(-1) }},
	{keys.PageDown, func(s *pausesScreen) { s.view.ScrollPages(1) }},
	{keys.Home, func(s *pausesScreen) { s.view.SelectFirst() }},
	{keys.FollowPauses, func(s *pausesScreen) { s.view.Follow() }},
	{keys.ZoomToCycle, func(s *pausesScreen) { s.view.ZoomToCycle() }},
	{keys.NextWorstWindow, (*pausesScreen).showNextWorstWindow},
	{keys.TogglePauseDetails, func(s *pausesScreen) { s.view.ToggleDetails() }},
}

func (s *pausesScreen) HandleKey(h Host, press tea.KeyPressMsg) bool {
	switch {
	case keys.Escape.Matches(press) && s.view.ShowsDetails():
		s.view.ToggleDetails()
		return true
	case keys.Escape.Matches(press):
		return s.view.Reset()
	case !s.view.IsEmpty():
		return dispatchKey(pauseActions, s, press)
	case keys.PausesGroup.Contains(press):
		h.ShowMessage("There is no pause to select yet.")
		return true
	}
	return false
}

func (s *pausesScreen) HandleClick(_ Host, point image.Point) { s.view.SelectAt(point) }

// handleWheel zooms if point is on the timeline, and reports whether it is.
func (s *pausesScreen) handleWheel(point image.Point, direction rune) bool {
	if direction == tea.KeyUp {
		return s.view.ZoomAt(point, 1)
	}
	return s.view.ZoomAt(point, -1)
}

func (s *pausesScreen) showNextWorstWindow() {
	if s.view.GetMethod() == snapshot.PauseMethodPolling {
		s.m.ShowMessage("The worst windows are unknown, because polling misses the short pauses.")
		return
	}
	s.m.ShowMessage("This is the " + views.FormatWindowSize(s.view.ShowNextWorstWindow()) + " with the most pause time.")
}

// openSelectedGC seeks to the end of the selected pause's collection, and selects its
// record on the History screen.
func (s *pausesScreen) openSelectedGC() {
	gc := s.view.SelectedPause().GC
	if gc == 0 {
		s.m.ShowMessage("The collection of this pause is unknown.")
		return
	}
	s.m.sendSeek(engine.SeekGCEnd(gc))
	history, _ := findScreen[*historyScreen](s.m) // Every source has one.
	s.m.switchScreen(history)
	history.history.RequestGC(gc)
}
