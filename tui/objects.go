package tui

import (
	"cmp"
	"context"
	"fmt"
	"image"
	"slices"

	tea "charm.land/bubbletea/v2"

	"gcview/engine/snapshot"
	"gcview/engine/task"
	"gcview/keys"
	"gcview/views/canvas"
	"gcview/views/objects"
)

// objectsScreen is the browser for a heap dump.
type objectsScreen struct {
	// heap is nil until the first dump is loaded.
	heap *objects.Heap
	// levels is the navigation stack, from the entire heap to the current level.
	levels     []*objects.Level
	showValues bool
	// sourceIsDump is true if the source shown on the map was loaded from this dump.
	sourceIsDump bool
}

var _ SlotScreen = (*objectsScreen)(nil)

// NewObjectsScreen returns the Objects screen for the dump that the source was loaded from.
func NewObjectsScreen(heap *objects.Heap, name string) Screen {
	return &objectsScreen{heap: heap, levels: []*objects.Level{heap.NewRootLevel(name, nil)}, sourceIsDump: true}
}

func (s *objectsScreen) Keys() keys.Group {
	return keys.Group{Title: keys.ObjectsGroup.Title, Bindings: []keys.Binding{
		keys.NextList, keys.PrevList, keys.OpenRow, keys.CloseRow, keys.ShowRowOnMap, keys.Filter, keys.ShowValues,
	}}
}

func (s *objectsScreen) OnEnter(Host) {}

func (s *objectsScreen) currentLevel() *objects.Level { return s.levels[len(s.levels)-1] }

func (s *objectsScreen) Draw(_ Host, c canvas.Canvas) { objects.Draw(c, s.levels, s.showValues) }

func (s *objectsScreen) HandleClick(_ Host, point image.Point) { s.currentLevel().HandleClick(point) }

func (s *objectsScreen) HandleKey(h Host, press tea.KeyPressMsg) bool {
	switch level := s.currentLevel(); {
	case NavigateList(level.Cursor(), press):
	case keys.NextList.Matches(press):
		level.SwitchList(1)
	case keys.PrevList.Matches(press):
		level.SwitchList(-1)
	case keys.OpenRow.Matches(press), keys.ShowRowOnMap.Matches(press):
		s.activateRow(h, keys.OpenRow.Matches(press))
	case keys.Filter.Matches(press):
		h.ShowPrompt(Prompt{Label: "Filter", Text: level.Filter(), OnChange: func(text string) {
			if search := level.SetFilter(text); search != nil {
				h.StartJob(Job{Title: "Filtering", Run: search.Run, OnDone: search.Finish})
			}
		}})
	case keys.CloseRow.Matches(press) && level.Filter() != "":
		level.SetFilter("")
	case keys.CloseRow.Matches(press) && len(s.levels) > 1:
		s.levels = s.levels[:len(s.levels)-1]
	case keys.ShowValues.Matches(press):
		if s.showValues = !s.showValues; s.showValues {
			h.ShowMessage("String values are shown. They may contain secrets.")
		} else {
			h.ShowMessage("String values are hidden.")
		}
	case keys.TakeDump.Matches(press), keys.NextWorker.Matches(press), keys.SaveDump.Matches(press):
		h.ShowMessage("Taking a dump requires a live process: gcview attach PID, or gcview run.")
	default:
		return false
	}
	return true
}

// activateRow highlights the slots of the selected row. It then opens the row if
// open is set, and otherwise switches to the map.
func (s *objectsScreen) activateRow(h Host, open bool) {
	row, ok := s.currentLevel().SelectedRow()
	if !ok {
		h.ShowMessage("The list is empty.")
		return
	}
	heap, origin := s.heap, s.currentLevel()
	var (
		first snapshot.Address
		slots []snapshot.Address
		next  *objects.Level
	)
	h.StartJob(Job{
		Title: "Finding the objects", Abandonable: true,
		Run: func(context.Context, task.ProgressFunc) error {
			ids := row.ListObjects()
			for _, id := range ids {
				slots = append(slots, heap.Address(id))
			}
			if len(slots) > 0 {
				first = slots[0]
			}
			slices.Sort(slots)
			if open {
				next = row.Open(ids)
			}
			return nil
		},
		OnDone: func(error) {
			if s.currentLevel() != origin {
				return
			}
			if !s.sourceIsDump || h.Snapshot().Cycle > 0 {
				row.Name += ", as dumped" // Objects may have been moved or freed since the dump.
			}
			h.Highlight(row.Name, slots)
			switch {
			case open:
				s.levels = append(s.levels, next)
			case len(slots) == 0:
				h.ShowMessage("This row has no slots.")
			default:
				h.ShowSlot(first)
			}
		},
	})
}

// OpenSlot implements [SlotScreen].
func (s *objectsScreen) OpenSlot(h Host, object snapshot.Object) bool {
	heap, address := s.heap, object.OriginalAddress
	if heap == nil {
		return false
	}
	// Only the simulator records the original address of a moved object.
	if !s.sourceIsDump || h.Snapshot().Cycle == 0 {
		address = cmp.Or(address, object.Address)
	}
	id, found := heap.FindByAddress(address)
	// A process may have reused the slot since the dump.
	if !found || object.Class != "" && object.Class != heap.Class(id) {
		h.ShowMessage(fmt.Sprintf("The dump has no object for the slot at %v.", object.Address))
		return false
	}
	var level *objects.Level
	h.StartJob(Job{
		Title: "Finding the object", Abandonable: true,
		Run: func(context.Context, task.ProgressFunc) error {
			level = heap.NewObjectLevel(id)
			return nil
		},
		OnDone: func(error) {
			if s.heap == heap {
				s.levels = append(s.levels[:1], level)
			}
		},
	})
	return true
}
