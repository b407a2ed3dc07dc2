package tui

import (
	"context"
	"errors"
	"image"
	"io"
	"strings"
	"sync/atomic"

	tea "charm.land/bubbletea/v2"

	"gcview/engine/profile/options"
	"gcview/engine/profile/stacks"
	"gcview/engine/task"
	"gcview/keys"
	"gcview/views/canvas"
	"gcview/views/flame"
)

// A Profiler provides the Profile screen with profiles of a target.
type Profiler struct {
	// Events lists the available events, the default first.
	Events []stacks.Event
	// Collect collects a profile, and calls show with each intermediate and final
	// result. Cancellation of ctx stops the collection and is not an error.
	Collect func(ctx context.Context, event stacks.Event, progress task.ProgressFunc, show func(*stacks.Profile)) error
	// Save creates a new file at path and calls write with it.
	Save func(path string, write func(io.Writer) error) error
}

// profileScreen collects profiles and draws them as a flame graph.
type profileScreen struct {
	profiler Profiler
	event    stacks.Event
	explorer flame.Explorer
	// menuArea is the bounds of the event menu in the last frame.
	menuArea image.Rectangle
	// stopSampling stops the profiling job. It is nil if no job is running.
	stopSampling context.CancelFunc
	// lastErr is the error of the last profiling job.
	lastErr error

	// The job aggregates stacks according to output, and stores the result in
	// pendingGraph.
	output       atomic.Pointer[options.Output]
	pendingGraph atomic.Pointer[flame.Graph]
}

// NewProfileScreen returns the Profile screen.
func NewProfileScreen(p Profiler) Screen {
	s := &profileScreen{profiler: p, event: p.Events[0]}
	s.output.Store(new(options.Default().Output))
	return s
}

// isDumpProfile reports whether the target is a heap dump, whose profiles are
// computed instead of sampled.
func (s *profileScreen) isDumpProfile() bool { return s.profiler.Events[0].IsHeapSnapshot() }

// Keys omits the footer hints of keys that have no effect in the current state.
func (s *profileScreen) Keys() keys.Group {
	group := keys.Group{Title: keys.ProfileGroup.Title}
	for _, b := range keys.ProfileGroup.Bindings {
		isSample := b.Description == keys.ToggleSampling.Description
		samples := isSample || b.Description == keys.NextEvent.Description
		switch {
		case isSample && s.isDumpProfile(), samples && len(s.profiler.Events) == 1, !samples && s.explorer.Graph() == nil:
			b = b.WithHint("")
		case isSample && s.stopSampling != nil:
			b = b.WithHint("stop")
		}
		group.Bindings = append(group.Bindings, b)
	}
	return group
}

// OnEnter starts a dump's profile automatically, because profiling a dump affects
// no process.
func (s *profileScreen) OnEnter(h Host) {
	if s.isDumpProfile() && s.explorer.Graph() == nil && s.stopSampling == nil && s.lastErr == nil {
		s.startProfile(h)
	}
}

func (s *profileScreen) startProfile(h Host) {
	samplingCtx, stop := context.WithCancel(context.Background())
	s.stopSampling, s.lastErr = stop, nil
	event := s.event
	h.StartJob(Job{
		Title: "Profiling " + string(event), IsBackground: true,
		Run: func(ctx context.Context, progress task.ProgressFunc) error {
			defer context.AfterFunc(ctx, stop)()
			return s.profiler.Collect(samplingCtx, event, progress, func(p *stacks.Profile) {
				s.pendingGraph.Store(flame.NewGraph(p, *s.output.Load()))
			})
		},
		OnDone: func(err error) {
			stop()
			if s.stopSampling = nil; !errors.Is(err, context.Canceled) {
				s.lastErr = err
			}
			s.rebuildGraph(h)
		},
	})
}

// refreshGraph passes pendingGraph to the explorer, and reports whether the
// explorer has a graph.
func (s *profileScreen) refreshGraph() bool {
	if g := s.pendingGraph.Swap(nil); g != nil {
		s.explorer.SetGraph(g)
	}
	return s.explorer.Graph() != nil
}

// rebuildGraph rebuilds the graph if its options differ from s.output.
func (s *profileScreen) rebuildGraph(h Host) {
	output := s.output.Load()
	if !s.refreshGraph() || s.explorer.Graph().Output == *output {
		return
	}
	g := s.explorer.Graph()
	h.StartJob(Job{
		Title:       "Merging stacks",
		Abandonable: true,
		Run: func(ctx context.Context, _ task.ProgressFunc) error {
			displayed := g.Output
			defer context.AfterFunc(ctx, func() { s.output.CompareAndSwap(output, &displayed) })()
			g = flame.NewGraph(g.Profile, *output)
			return nil
		},
		OnDone: func(error) {
			// The result is stale if the profile or the options changed during this job.
			if s.refreshGraph() && s.explorer.Graph().Profile == g.Profile && s.output.Load() == output {
				s.explorer.SetGraph(g)
			}
		},
	})
}

func (s *profileScreen) HandleKey(h Host, press tea.KeyPressMsg) bool {
	switch events := s.profiler.Events; {
	case keys.ToggleSampling.Matches(press) && s.stopSampling != nil:
		s.stopSampling()
	case keys.ToggleSampling.Matches(press):
		s.startProfile(h)
	case keys.NextEvent.Matches(press) && len(events) == 1:
		h.ShowMessage("This target has only the " + string(s.event) + " event.")
	case keys.NextEvent.Matches(press) && s.isDumpProfile():
		if s.stopSampling == nil {
			s.event = cycleItem(events, s.event, 1)
			s.startProfile(h)
		}
	case keys.NextEvent.Matches(press):
		s.event = cycleItem(events, s.event, 1)
		h.ShowMessage("The next profile shows " + string(s.event) + ": " + s.event.Description() + ".")
	case s.refreshGraph():
		return s.handleGraphKey(h, press) || s.handleGroupingKey(h, press)
	case s.isMenuVisible() && keys.Up.Matches(press):
		s.event = cycleItem(events, s.event, -1)
	case s.isMenuVisible() && keys.Down.Matches(press):
		s.event = cycleItem(events, s.event, 1)
	case s.isMenuVisible() && keys.Enter.Matches(press):
		s.startProfile(h)
	case !keys.Escape.Matches(press) && keys.ProfileGroup.Contains(press):
		h.ShowMessage("There is no profile yet.")
	default:
		return false
	}
	return true
}

func (s *profileScreen) handleGraphKey(h Host, press tea.KeyPressMsg) bool {
	e := &s.explorer
	nextMatch := func(string) {
		if !e.SelectNextMatch() {
			h.ShowMessage("No frame matches. Press " + keys.SearchFrames.Help().Key + " to search.")
		}
	}
	switch rows, isVertical := getRowDelta(press, e.VisibleRowCount()); {
	case isVertical:
		e.MoveVertical(rows)
	case keys.Left.Matches(press):
		e.MoveHorizontal(-1)
	case keys.Right.Matches(press):
		e.MoveHorizontal(1)
	case keys.ZoomFrame.Matches(press):
		if !e.ZoomToCursor() {
			h.ShowMessage("Move to a narrower frame to zoom in.")
		}
	case keys.UnzoomFrame.Matches(press):
		return e.NavigateBack()
	case keys.SearchFrames.Matches(press):
		h.ShowPrompt(Prompt{Label: "Search", Text: e.Query(), OnChange: e.Search, OnAccept: nextMatch})
	case keys.NextMatch.Matches(press):
		nextMatch("")
	case keys.SaveProfile.Matches(press):
		name := string(e.Graph().Profile.Event) + ".svg"
		h.ShowPrompt(Prompt{Label: "Save as", Text: name, OnAccept: func(path string) { s.saveProfile(h, path) }})
	default:
		return false
	}
	return true
}

// handleGroupingKey handles the keys that change how stacks are aggregated.
func (s *profileScreen) handleGroupingKey(h Host, press tea.KeyPressMsg) bool {
	output := *s.output.Load()
	switch {
	case keys.ToggleReverse.Matches(press):
		output.Reverse = !output.Reverse
	case keys.ToggleThreads.Matches(press):
		output.Threads = !output.Threads
	case keys.ToggleLines.Matches(press):
		output.Style ^= stacks.Signature
	case keys.ToggleTotal.Matches(press) && output.UsesTotal(s.explorer.Graph().Profile.Event):
		output.Counter = options.Samples
	case keys.ToggleTotal.Matches(press):
		output.Counter = options.Total
	default:
		return false
	}
	s.output.Store(&output)
	s.rebuildGraph(h)
	return true
}

func (s *profileScreen) saveProfile(h Host, path string) {
	g := s.explorer.Graph()
	o := options.Options{File: path, Output: g.Output}
	if path == "" || path == "-" {
		h.ShowError(errors.New("a profile needs a file name"))
		return
	}
	h.StartJob(Job{
		Title: "Saving " + path,
		Run: func(ctx context.Context, _ task.ProgressFunc) error {
			if err := o.Resolve(); err != nil {
				return err
			}
			return s.profiler.Save(path, func(w io.Writer) error { return flame.Write(contextWriter{ctx, w}, g.Profile, o.Output) })
		},
		OnDone: func(err error) {
			if err == nil {
				h.ShowMessage("Saved " + path)
			}
		},
	})
}

// contextWriter is a writer that fails once ctx is done.
type contextWriter struct {
	ctx context.Context
	io.Writer
}

func (w contextWriter) Write(p []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	return w.Writer.Write(p)
}

func (s *profileScreen) HandleClick(_ Host, point image.Point) {
	if s.refreshGraph() {
		s.explorer.HandleClick(point)
	} else if s.isMenuVisible() && point.In(s.menuArea) {
		s.event = s.profiler.Events[point.Y-s.menuArea.Min.Y]
	}
}

func (s *profileScreen) Draw(_ Host, c canvas.Canvas) {
	if s.refreshGraph() {
		s.explorer.Draw(c, s.formatTitle())
		return
	}
	c = c.DrawPane("Flame graph", "", true)
	switch {
	case s.isMenuVisible():
		s.drawMenu(c.SubCanvas((c.W-72)/2, (c.H-len(s.profiler.Events)-6)/2, 72, c.H))
	case s.stopSampling != nil:
		c.DrawNotice("Profiling " + string(s.event) + "…")
	case s.lastErr != nil:
		c.DrawNotice(s.lastErr.Error())
	default:
		c.DrawNotice("Press " + keys.ToggleSampling.Help().Key + " to see " + s.event.Description() + ".")
	}
}

// isMenuVisible reports whether the event menu is shown when there is no graph.
func (s *profileScreen) isMenuVisible() bool { return s.stopSampling == nil && !s.isDumpProfile() }

func (s *profileScreen) formatTitle() string {
	g := s.explorer.Graph()
	parts := []string{"Flame graph of " + string(g.Profile.Event)}
	add := func(on bool, text string) {
		if on {
			parts = append(parts, text)
		}
	}
	add(g.Output.Reverse, "leaves first")
	add(g.Output.Threads, "by thread")
	add(g.Output.Style&stacks.Signature != 0, "by line")
	add(g.Profile.Event != s.event, "next: "+string(s.event))
	return strings.Join(parts, ", ")
}

func (s *profileScreen) drawMenu(c canvas.Canvas) {
	c.DrawText(0, 0, canvas.Bold, "Press "+keys.ToggleSampling.Help().Key+" to profile, "+keys.NextEvent.Help().Key+" to choose the event.")
	s.menuArea = c.SubCanvas(0, 2, c.W, len(s.profiler.Events)).Bounds()
	for i, event := range s.profiler.Events {
		style := canvas.Dim
		if event == s.event {
			style = canvas.Accent
			c.SetCell(0, i+2, style, ">")
		}
		c.DrawText(2, i+2, style, string(event))
		c.DrawText(12, i+2, style, event.Description())
	}
	if s.lastErr != nil {
		c.DrawParagraph(len(s.profiler.Events)+3, canvas.Error, s.lastErr.Error())
	}
}
