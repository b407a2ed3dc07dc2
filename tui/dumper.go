package tui

import (
	"cmp"
	"context"
	"fmt"
	"image"
	"slices"

	tea "charm.land/bubbletea/v2"

	"gcview/engine/dumper"
	"gcview/engine/snapshot"
	"gcview/engine/task"
	"gcview/engine/units"
	"gcview/keys"
	"gcview/views/canvas"
	"gcview/views/objects"
)

// A Dumper takes heap dumps of a running program.
type Dumper interface {
	// ListProcesses returns the pids of the program's Ruby processes, parents first.
	ListProcesses() []int
	// AttachedPID returns the pid of the process that the map shows.
	AttachedPID() int
	TakeDump(ctx context.Context, pid int, progress task.ProgressFunc) (*dumper.Dump, error)
	// SaveDump writes the newest dump to a new file at path.
	SaveDump(ctx context.Context, path string, includeValues bool, progress task.ProgressFunc) error
}

// dumperScreen is the Objects screen of a running program.
type dumperScreen struct {
	objectsScreen
	dumper Dumper
	// selectedPID is the process that the user selected for dumps, or 0.
	selectedPID int
	latestDump  *dumper.Dump
	isBusy      bool
	// allowPause records the user's confirmation to pause the process.
	allowPause bool
}

// NewDumperScreen returns an Objects screen that takes dumps with d.
func NewDumperScreen(d Dumper) Screen { return &dumperScreen{dumper: d} }

// otherProcessHost is the Host for a dump of a process other than the attached
// process. It disables map navigation, because a forked process contains different
// objects at the same addresses.
type otherProcessHost struct{ Host }

func (otherProcessHost) Highlight(string, []snapshot.Address) {}

func (h otherProcessHost) ShowSlot(snapshot.Address) {
	h.ShowMessage("The map shows another process. " + keys.Attach.Help().Key + " moves to this one.")
}

func (s *dumperScreen) selectHost(h Host) Host {
	if s.latestDump.PID != s.dumper.AttachedPID() {
		return otherProcessHost{h}
	}
	return h
}

func (s *dumperScreen) Keys() keys.Group {
	group := s.objectsScreen.Keys()
	bindings := []keys.Binding{keys.TakeDump}
	if s.heap != nil {
		bindings = slices.Concat(bindings, group.Bindings, []keys.Binding{keys.SaveDump})
	}
	bindings = append(bindings, keys.NextWorker.WithHint("worker"))
	group.Bindings = bindings
	return group
}

func (s *dumperScreen) Draw(h Host, c canvas.Canvas) {
	if s.heap != nil {
		s.objectsScreen.Draw(h, c)
		return
	}
	notice := "Press " + keys.TakeDump.Help().Key + " to take a heap dump, and again later to find a memory leak. " +
		"The process is paused briefly while gcview copies its memory; no code runs in it."
	if h.Snapshot().Source.MasterPID == 0 {
		notice += fmt.Sprintf(" In a server that forks, first switch to a worker with %s, or select one for dumps only with %s.",
			keys.Attach.Help().Key, keys.NextWorker.Help().Key)
	}
	c.DrawPane(keys.ObjectsGroup.Title, "", true).DrawNotice(notice)
}

func (s *dumperScreen) HandleClick(h Host, point image.Point) {
	if s.heap != nil {
		s.objectsScreen.HandleClick(s.selectHost(h), point)
	}
}

func (s *dumperScreen) HandleKey(h Host, press tea.KeyPressMsg) bool {
	switch {
	case s.isBusy && (keys.TakeDump.Matches(press) || keys.SaveDump.Matches(press)):
		h.ShowMessage("Wait for the dump that is in progress.")
	case keys.TakeDump.Matches(press):
		s.requestDump(h)
	case keys.NextWorker.Matches(press):
		s.selectNextProcess(h)
	case s.heap == nil:
		if !keys.ObjectsGroup.Contains(press) || keys.Escape.Matches(press) {
			return false
		}
		h.ShowMessage("There is no dump yet. " + keys.TakeDump.Help().Key + " takes one.")
	case keys.SaveDump.Matches(press):
		s.promptForPath(h)
	default:
		return s.objectsScreen.HandleKey(s.selectHost(h), press)
	}
	return true
}

// getTargetPID returns the pid of the process to dump next.
func (s *dumperScreen) getTargetPID() int { return cmp.Or(s.selectedPID, s.dumper.AttachedPID()) }

func (s *dumperScreen) selectNextProcess(h Host) {
	pids := s.dumper.ListProcesses()
	if len(pids) == 0 {
		h.ShowMessage("No Ruby process of this program is running.")
		return
	}
	index := (max(0, slices.Index(pids, s.getTargetPID())) + 1) % len(pids)
	s.selectedPID = pids[index]
	h.ShowMessage(fmt.Sprintf("The next dump is of process %d (%d of %d).", s.selectedPID, index+1, len(pids)))
}

// requestDump takes a dump, and first prompts for confirmation unless s.allowPause
// is set.
func (s *dumperScreen) requestDump(h Host) {
	switch pid := s.getTargetPID(); {
	case pid == s.dumper.AttachedPID() && h.IsStepping():
		h.ShowMessage(fmt.Sprintf("No dump: stepping suspends process %d inside its GC, where the heap is inconsistent. %s resumes it; then press %s.",
			pid, keys.ToggleRunning.Help().Key, keys.TakeDump.Help().Key))
	case s.allowPause:
		s.takeDump(h, pid)
	default:
		h.Confirm(fmt.Sprintf("Take a heap dump of process %d? It will be paused briefly while its memory is copied, "+
			"for at most --max-pause. Later dumps need no confirmation.", pid), func() {
			s.allowPause = true
			s.requestDump(h)
		})
	}
}

func (s *dumperScreen) takeDump(h Host, pid int) {
	var (
		result *dumper.Dump
		heap   *objects.Heap
		top    *objects.Level
		pids   []int
	)
	s.isBusy = true
	h.StartJob(Job{
		Title: "Taking a dump",
		Run: func(ctx context.Context, progress task.ProgressFunc) (err error) {
			if result, err = s.dumper.TakeDump(ctx, pid, progress); err != nil {
				return err
			}
			heap, pids = objects.NewHeap(result.Analysis, result.Structure), s.dumper.ListProcesses()
			heap.UntracedMessage = cmp.Or(result.UntracedMessage, heap.UntracedMessage)
			top = heap.NewRootLevel(fmt.Sprintf("Dump %d of process %d, paused for %s",
				result.SequenceNumber, pid, units.FormatSeconds(result.Pause.Seconds())), result.Diff)
			return nil
		},
		OnDone: func(err error) {
			if s.isBusy = false; err != nil {
				return
			}
			s.latestDump, s.heap, s.levels = result, heap, []*objects.Level{top}
			if n := len(result.Warnings); n > 0 {
				h.ShowMessage(fmt.Sprintf("The dump has %s; the first: %s.", units.FormatQuantity(n, "warning"), result.Warnings[0].Message))
			} else if s.selectedPID == 0 && len(pids) > 1 && pids[0] == pid { // An idle master must not be mistaken for a worker.
				h.ShowMessage(fmt.Sprintf("This is the first of %d processes. %s selects a worker.", len(pids), keys.NextWorker.Help().Key))
			}
		},
	})
}

func (s *dumperScreen) promptForPath(h Host) {
	label := "Save the dump as"
	if s.showValues {
		label = "Save the dump, with string values, as"
	}
	h.ShowPrompt(Prompt{
		Label: label, Text: fmt.Sprintf("heap-%d-%d.json", s.latestDump.PID, s.latestDump.SequenceNumber),
		OnAccept: func(path string) { s.saveDump(h, path, s.showValues) },
	})
}

func (s *dumperScreen) saveDump(h Host, path string, includeValues bool) {
	s.isBusy = true
	h.StartJob(Job{
		Title: "Saving the dump",
		Run: func(ctx context.Context, progress task.ProgressFunc) error {
			return s.dumper.SaveDump(ctx, path, includeValues, progress)
		},
		OnDone: func(err error) {
			switch s.isBusy = false; {
			case err != nil:
			case includeValues:
				h.ShowMessage("Saved " + path + " with string values. It may contain secrets.")
			default:
				h.ShowMessage("Saved " + path + " without string values.")
			}
		},
	})
}
