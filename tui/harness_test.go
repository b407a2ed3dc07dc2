package tui

import (
	"context"
	"strings"
	"testing"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"gcview/engine"
	"gcview/engine/sim"
	"gcview/engine/snapshot"
	"gcview/engine/task"
	"gcview/heapmap/palette"
	"gcview/views/canvas"
)

// A uiHarness runs the UI without a terminal. It replaces Bubble Tea's event loop.
type uiHarness struct {
	testing.TB
	*terminal
	m       *model
	msgs    chan tea.Msg
	hasQuit bool
}

func newUIHarness(tb testing.TB, target Target, width, height int, depth palette.ColorDepth) *uiHarness {
	tasks := &taskGroup{}
	tasks.ctx, tasks.cancel = context.WithCancelCause(context.Background())
	m := newModel(tasks, func(context.Context, task.ProgressFunc) (Target, error) { return target, nil })
	<-m.openJob.finished
	r := &uiHarness{TB: tb, m: m, msgs: make(chan tea.Msg)}
	r.terminal = &terminal{app: m, tasks: tasks, canvas: canvas.New(width, height, palette.New(depth, false)), output: &throttledOutput{}}
	tb.Cleanup(func() {
		tasks.cancel(nil)
		tasks.waitGroup.Wait()
		if crash, ok := context.Cause(tasks.ctx).(panicError); ok { //nolint:errorlint // It is never wrapped.
			tb.Errorf("%v\n%s", crash, crash.stack)
		}
	})
	r.runCmd(r.Init())
	r.renderFrame()
	return r
}

func (r *uiHarness) runCmd(cmd tea.Cmd) {
	if cmd == nil {
		return
	}
	go func() {
		select {
		case r.msgs <- cmd():
		case <-r.tasks.ctx.Done():
		}
	}()
}

func (r *uiHarness) sendMsg(msg tea.Msg) {
	switch msg := msg.(type) {
	case tea.BatchMsg:
		for _, cmd := range msg {
			r.runCmd(cmd)
		}
	case tea.QuitMsg:
		r.hasQuit = true
	default:
		r.runCmd(r.routeMsg(msg))
		r.renderFrame()
	}
}

var namedKeys = map[string]rune{
	"enter": tea.KeyEnter, "esc": tea.KeyEscape, "tab": tea.KeyTab,
	"up": tea.KeyUp, "down": tea.KeyDown, "left": tea.KeyLeft, "right": tea.KeyRight, "home": tea.KeyHome, "end": tea.KeyEnd, "pgup": tea.KeyPgUp, "pgdown": tea.KeyPgDown,
}

// parseKeys returns one key press if word is a key name, and otherwise one key
// press per character of word.
func parseKeys(word string) (presses []tea.KeyPressMsg) {
	switch code, named := namedKeys[word]; {
	case named:
		return []tea.KeyPressMsg{{Code: code}}
	case word == "shift+tab":
		return []tea.KeyPressMsg{{Code: tea.KeyTab, Mod: tea.ModShift}}
	case word == "space":
		word = " "
	}
	for _, character := range word {
		presses = append(presses, tea.KeyPressMsg{Code: character, Text: string(character)})
	}
	return presses
}

// parseKey returns the key press for word, which is a key name or one character.
func parseKey(word string) tea.KeyPressMsg { return parseKeys(word)[0] }

func (r *uiHarness) pressKeys(words string) {
	for word := range strings.FieldsSeq(words) {
		for _, press := range parseKeys(word) {
			r.sendMsg(press)
		}
	}
}

func (r *uiHarness) renderText() string { return ansi.Strip(r.renderFrame()) }

func (r *uiHarness) waitUntil(description string, condition func() bool) {
	r.Helper()
	for timeout := time.After(time.Minute); !condition(); {
		select {
		case msg := <-r.msgs:
			r.sendMsg(msg)
		case <-time.After(10 * time.Millisecond):
		case <-r.tasks.ctx.Done():
			r.FailNow()
		case <-timeout:
			r.Fatalf("timed out waiting for %s:\n%s", description, r.renderText())
		}
	}
}

func (r *uiHarness) expectText(text string) {
	r.Helper()
	r.waitUntil(text, func() bool { return strings.Contains(r.renderText(), text) })
}

// staticSource is a source whose snapshot never changes.
type staticSource struct {
	fixedSnapshot *snapshot.Snapshot
	capabilities  engine.Capabilities
}

func (s *staticSource) Snapshot() *snapshot.Snapshot                 { return s.fixedSnapshot }
func (s *staticSource) Capabilities() engine.Capabilities            { return s.capabilities }
func (*staticSource) Next(context.Context, engine.Granularity) error { return nil }
func (*staticSource) Play(context.Context, time.Duration) error      { return nil }
func (*staticSource) Close() error                                   { return nil }

// newSimulatorInMarkPhase returns a simulator in the mark phase, after cycleCount
// collections.
func newSimulatorInMarkPhase(tb testing.TB, cycleCount int) engine.Source {
	source, err := sim.New(sim.Config{Seed: 1})
	if err != nil {
		tb.Fatal(err)
	}
	for s := source.Snapshot(); s.Cycle <= int64(cycleCount) || s.Phase != snapshot.PhaseMark; s = source.Snapshot() {
		if err := source.Next(tb.Context(), engine.GranularityPhase); err != nil {
			tb.Fatal(err)
		}
	}
	return source
}
