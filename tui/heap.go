package tui

import (
	"cmp"
	"fmt"
	"image"
	"slices"

	tea "charm.land/bubbletea/v2"

	"gcview/engine/snapshot"
	"gcview/heapmap"
	"gcview/keys"
	"gcview/views"
	"gcview/views/canvas"
)

// A pane is a focusable region of the Heap screen.
type pane int

const (
	paneMap pane = iota
	paneStack
	paneTriggers
	paneCounters
	paneHistory
	paneCount
)

var paneTitles = [paneCount]string{"1 Heap", "2 Mark stack", "3 Triggers", "4 Counters", "5 History"}

// heapScreen shows the heap map and the surrounding panes.
type heapScreen struct {
	m        *model
	heapMap  views.MapView
	counters views.CountersView
	history  views.HistoryView
	classes  views.ClassesView

	focusedPane pane
	isMaximised bool
	// paneAreas contains the bounds of each pane in the last frame. A hidden pane's
	// bounds are empty.
	paneAreas [paneCount]image.Rectangle
	// layers lists the map's layers, starting with the highlight layer if there is one.
	layers []*heapmap.Layer
	// sharingLayer is read from the process only while it is shown.
	sharingLayer *heapmap.Layer
	// isFollowing is true if the cursor tracks the collector's current position.
	isFollowing bool
	// showsStoredClasses is true if the class panes are shown without the class layer.
	showsStoredClasses bool
}

func newHeapScreen(m *model) *heapScreen {
	return &heapScreen{
		m: m, heapMap: views.MapView{Layer: heapmap.MarkStateLayer}, layers: heapmap.Layers,
		classes: views.ClassesView{Layer: heapmap.NewClassLayer()}, sharingLayer: heapmap.NewSharingLayer(),
	}
}

func (s *heapScreen) Keys() keys.Group {
	group := keys.Group{Title: "Heap"}
	switch s.focusedPane {
	case paneMap:
		group.Bindings = []keys.Binding{keys.NextLayer, keys.ZoomIn, keys.Enter}
	case paneCounters:
		group.Bindings = []keys.Binding{keys.Filter}
	case paneHistory:
		group.Bindings = []keys.Binding{keys.OpenRecord}
	}
	if classKeys := s.listClassKeys(); classKeys != nil {
		group.Bindings = classKeys
	}
	group.Bindings = append(group.Bindings, keys.NextPane, keys.ToggleMaximised)
	return group
}

func (s *heapScreen) OnEnter(Host) {}

var heapActions = []keyAction[*heapScreen]{
	{keys.NextLayer, func(s *heapScreen) { s.ensureMapVisible().Layer = cycleItem(s.listLayers(), s.heapMap.Layer, 1) }},
	{keys.PrevLayer, func(s *heapScreen) { s.ensureMapVisible().Layer = cycleItem(s.listLayers(), s.heapMap.Layer, -1) }},
	{keys.ZoomIn, func(s *heapScreen) { s.changeZoom(s.ensureMapVisible().NextZoomIn, "Each cell is one slot already.") }},
	{keys.ZoomOut, func(s *heapScreen) {
		s.changeZoom(s.ensureMapVisible().NextZoomOut, "The whole heap is in view already.")
	}},
	{keys.ToggleClasses, (*heapScreen).toggleClasses},
	{keys.ToggleFollow, (*heapScreen).toggleFollowing},
	{keys.NextPane, func(s *heapScreen) { s.focusedPane = (s.focusedPane + 1) % paneCount }},
	{keys.PrevPane, func(s *heapScreen) { s.focusedPane = (s.focusedPane + paneCount - 1) % paneCount }},
	{keys.ToggleMaximised, (*heapScreen).toggleMaximised},
	{keys.Filter, (*heapScreen).promptFilter},
	{keys.Escape, (*heapScreen).navigateBack},
}

func (s *heapScreen) HandleKey(_ Host, press tea.KeyPressMsg) bool {
	s.heapMap.Refresh(s.m.frame.Snapshot)
	switch {
	case keys.SelectPane.Matches(press):
		s.focusedPane = pane(press.String()[0] - '1')
		return true
	case s.handleClassKey(press), dispatchKey(heapActions, s, press):
		return true
	case s.focusedPane == paneMap:
		return s.handleMapKey(press)
	case s.focusedPane == paneCounters:
		return NavigateList(&s.counters.ListState, press)
	case s.focusedPane == paneHistory:
		return s.m.handleHistoryKey(&s.history, press)
	}
	return false
}

func (s *heapScreen) handleMapKey(press tea.KeyPressMsg) bool {
	dy, isVertical := getRowDelta(press, s.heapMap.VisibleRowCount())
	dx := 0
	switch {
	case keys.Left.Matches(press):
		dx = -1
	case keys.Right.Matches(press):
		dx = 1
	case keys.Enter.Matches(press):
		s.inspectSlot()
		return true
	case !isVertical:
		return false
	}
	s.isFollowing = false
	s.heapMap.MoveCursor(dx, dy)
	return true
}

// ensureMapVisible returns s.heapMap, and focuses the map pane if that pane is
// hidden.
func (s *heapScreen) ensureMapVisible() *views.MapView {
	if s.paneAreas[paneMap].Empty() {
		s.focusedPane = paneMap
	}
	return &s.heapMap
}

func (s *heapScreen) changeZoom(next func() (heapmap.Zoom, bool), limitMessage string) {
	if zoom, ok := next(); ok {
		s.heapMap.SetZoom(zoom)
	} else {
		s.m.ShowMessage(limitMessage)
	}
}

func (s *heapScreen) toggleFollowing() {
	if s.isFollowing = !s.isFollowing; s.isFollowing {
		s.m.ShowMessage("The cursor follows each unit of work, or the sweep where those are not known.")
	} else {
		s.m.ShowMessage("The cursor no longer follows the collector.")
	}
}

func (s *heapScreen) toggleMaximised() {
	if s.isMaximised = !s.isMaximised; s.isMaximised {
		s.m.ShowMessage("The pane has the whole screen. z or esc undoes that.")
	}
}

func (s *heapScreen) promptFilter() {
	s.focusedPane = paneCounters
	s.m.ShowPrompt(Prompt{Label: "Filter counters", Text: s.counters.Filter, OnChange: func(text string) {
		s.counters.Filter, s.counters.Cursor = text, 0
	}})
}

// navigateBack resets the first active state among: filter, maximised pane, focus,
// highlight, zoom and cursor.
func (s *heapScreen) navigateBack() {
	switch {
	case s.counters.Filter != "":
		s.counters.Filter = ""
	case s.isMaximised:
		s.isMaximised = false
	case s.focusedPane != paneMap:
		s.focusedPane = paneMap
	case len(s.layers) > len(heapmap.Layers):
		s.setHighlight("", nil)
	case !s.heapMap.ShowsEntireHeap():
		s.heapMap.SetZoom(heapmap.Zoom{})
	case s.heapMap.Cursor != 0 || s.isFollowing:
		s.heapMap.Cursor, s.isFollowing = 0, false
	case s.m.cancelWork():
	case s.m.escapeShowsTable:
		s.m.leaveInspector(false)
	default:
		s.m.ShowMessage("There is nothing to go back to. q quits.")
	}
}

// inspectSlot opens the object at the cursor in the SlotScreen if that accepts it,
// or else in the slot details dialog.
func (s *heapScreen) inspectSlot() {
	if s.heapMap.Cursor == 0 && !s.heapMap.SelectCell(0, 0) {
		s.m.ShowMessage("This heap has no slots to inspect.")
		return
	}
	object := cmp.Or(s.m.frame.InspectedObject(s.heapMap.Cursor), &snapshot.Object{Address: s.heapMap.Cursor})
	if screen, ok := findScreen[SlotScreen](s.m); ok && screen.OpenSlot(s.m, *object) {
		s.m.switchScreen(screen)
		return
	}
	s.m.dialog = &slotDetailsDialog{m: s.m}
}

func (s *heapScreen) setHighlight(label string, slots []snapshot.Address) {
	s.layers = heapmap.Layers
	if len(slots) > 0 {
		s.layers = slices.Concat([]*heapmap.Layer{heapmap.NewHighlightLayer(label, slots)}, s.layers)
	}
	s.heapMap.Layer = s.layers[0]
}

func (s *heapScreen) showSlot(a snapshot.Address) bool {
	s.heapMap.Refresh(s.m.frame.Snapshot)
	if !s.heapMap.SelectAddress(a) {
		s.m.ShowError(fmt.Errorf("%s is on no page of this heap now", a))
		return false
	}
	s.focusedPane, s.isFollowing = paneMap, false
	return true
}

func (s *heapScreen) focusAt(point image.Point) {
	if i := slices.IndexFunc(s.paneAreas[:], point.In); i >= 0 {
		s.focusedPane = pane(i)
	}
}

func (s *heapScreen) HandleClick(_ Host, point image.Point) {
	s.focusAt(point)
	switch list := s.getFocusedClassList(); {
	case list != nil:
		list.SelectRowAt(point)
	case s.focusedPane == paneCounters:
		s.counters.SelectRowAt(point)
	case s.focusedPane == paneHistory:
		s.history.SelectRowAt(point)
	case s.focusedPane == paneMap && point.In(s.heapMap.Area):
		point = point.Sub(s.heapMap.Area.Min)
		s.isFollowing = false
		s.heapMap.SelectCell(point.X, point.Y)
	}
}

// followCollector moves the cursor to the address of the last unit of work, or else
// to a sweep cursor.
func (s *heapScreen) followCollector(current *snapshot.Snapshot) {
	address := current.Work.Address
	for _, pool := range current.Pools {
		address = cmp.Or(address, pool.SweepCursor)
	}
	if address != 0 {
		s.heapMap.Refresh(current)
		s.heapMap.SelectAddress(address)
	}
}

// The pane heights including borders, and the minimum screen sizes for the optional
// panes.
const (
	slotPaneHeight, explanationHeight, compactExplanationHeight = 5, 6, 4
	minSidebarScreenWidth, minHistoryScreenHeight               = 100, 28
)

func (s *heapScreen) Draw(_ Host, c canvas.Canvas) {
	if s.isFollowing {
		s.followCollector(s.m.frame.Snapshot)
	}
	s.paneAreas = [paneCount]image.Rectangle{}
	showsHistory := c.H >= minHistoryScreenHeight
	if s.focusedPane == paneHistory && (s.isMaximised || c.W < minSidebarScreenWidth || !showsHistory) {
		s.paneAreas[paneHistory] = c.Bounds()
		s.history.DrawScreen(c, s.m.frame.Snapshot, paneTitles[paneHistory])
		return
	}
	if s.isMaximised {
		s.drawPane(c, s.focusedPane)
		return
	}
	if c.W < minSidebarScreenWidth {
		main, explanation := c.SplitY(c.H - compactExplanationHeight)
		s.drawPane(main, s.focusedPane)
		views.DrawExplanation(explanation, &s.m.frame, views.FormatCompactStats(&s.m.frame))
		return
	}

	upper, history := c, canvas.Canvas{}
	if showsHistory {
		upper, history = c.SplitY(c.H - c.H/4)
	}
	main, sidebar := upper.SplitX(c.W - min(max(c.W/3+6, 42), 64))
	s.drawPane(main, paneMap)
	stack, sidebar := sidebar.SplitY(max(3, sidebar.H/5))
	triggersHeight := views.CountTriggerRows(sidebar) + 1
	if s.showsClasses() {
		triggersHeight = (sidebar.H - explanationHeight) * 2 / 3
	}
	triggers, sidebar := sidebar.SplitY(triggersHeight)
	counters, explanation := sidebar.SplitY(sidebar.H - explanationHeight)
	s.drawPane(stack, paneStack)
	s.drawPane(triggers, paneTriggers)
	s.drawPane(counters, paneCounters)
	views.DrawExplanation(explanation, &s.m.frame, "")
	if showsHistory {
		s.drawPane(history, paneHistory)
	}
}

func (s *heapScreen) drawPane(c canvas.Canvas, p pane) {
	s.paneAreas[p] = c.Bounds()
	f, title, focused := &s.m.frame, paneTitles[p], s.focusedPane == p
	if s.showsClasses() && p == paneHistogram {
		s.classes.DrawHistogram(c, f.Snapshot, "3 Classes", focused)
		return
	}
	if s.showsClasses() && p == panePromotions {
		s.classes.DrawPromotions(c, f.Snapshot, "4 Promotions", focused)
		return
	}
	switch p {
	case paneMap:
		cells, slot := c.SplitY(c.H - slotPaneHeight)
		s.heapMap.Draw(cells, f, title, focused)
		views.DrawSlotSummary(slot, f, &s.heapMap.Viewport)
	case paneStack:
		views.DrawMarkStack(c, f, title, focused)
	case paneTriggers:
		views.DrawTriggers(c, f, title, focused)
	case paneCounters:
		s.counters.Draw(c, f.Snapshot, title, focused)
	case paneHistory:
		s.history.Draw(c, f.Snapshot, title, focused)
	}
}
