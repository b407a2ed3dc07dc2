package tui

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/colorprofile"
	"github.com/charmbracelet/x/term"

	"gcview/engine/task"
	"gcview/heapmap/palette"
	"gcview/views/canvas"
)

// A messageCounterApp is an app that draws the number of messages that it received.
type messageCounterApp struct{ count int }

func (*messageCounterApp) Init() tea.Cmd { return nil }

func (k *messageCounterApp) update(tea.Msg) tea.Cmd {
	k.count++
	return nil
}

func (k *messageCounterApp) draw(c canvas.Canvas) {
	c.DrawText(0, 0, canvas.Plain, fmt.Sprint("count ", k.count))
}

// A slowFile blocks for a millisecond per byte written.
type slowFile struct{ term.File }

func (slowFile) Write(p []byte) (int, error) {
	time.Sleep(time.Duration(len(p)) * time.Millisecond)
	return len(p), nil
}

func TestBackpressureDropsAllButTheNewestFrame(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		root := &terminal{
			app: &messageCounterApp{}, output: &throttledOutput{File: slowFile{}},
			canvas: canvas.New(minWidth, minHeight, palette.New(palette.NoColor, false)),
		}
		expectView := func(expected string) {
			t.Helper()
			if got, _, _ := strings.Cut(root.View().Content, "  "); got != expected {
				t.Fatalf("View() starts with %q, expected %q", got, expected)
			}
		}
		root.Update(parseKey("x"))
		expectView("count 1")
		if _, err := root.output.Write(make([]byte, 100)); err != nil {
			t.Fatal(err)
		}

		start := time.Now()
		_, redraw := root.Update(parseKey("x"))
		if _, second := root.Update(parseKey("x")); redraw == nil || second != nil {
			t.Fatal("two dropped frames must schedule exactly one redraw")
		}
		expectView("count 1")
		root.Update(redraw())
		expectView("count 3")
		if delay, expected := time.Since(start), 200*time.Millisecond; delay != expected {
			t.Errorf("the frame was delayed by %v, expected %v", delay, expected)
		}
	})
}

func TestDetectColorProfile(t *testing.T) {
	for environment, expected := range map[string]colorprofile.Profile{
		"TERM=xterm":          colorprofile.ANSI,
		"TERM=xterm-256color": colorprofile.ANSI256,
		"TERM=xterm-256color COLORTERM=truecolor":                  colorprofile.TrueColor,
		"TERM=tmux-256color TERM_PROGRAM=tmux COLORTERM=truecolor": colorprofile.TrueColor,
		"TERM=screen-256color COLORTERM=truecolor":                 colorprofile.ANSI256,
		"TERM=xterm-256color NO_COLOR=yes":                         colorprofile.ASCII,
		"TERM=xterm-256color CI=1":                                 colorprofile.ASCII,
		"TERM=dumb":                                                colorprofile.ASCII,
	} {
		const unset = "TERM_PROGRAM= COLORTERM= NO_COLOR= CI= CLICOLOR= CLICOLOR_FORCE= WT_SESSION= GOOGLE_CLOUD_SHELL= "
		for variable := range strings.FieldsSeq(unset + environment) {
			name, value, _ := strings.Cut(variable, "=")
			t.Setenv(name, value)
		}
		if got := detectColorProfile(); got != expected {
			t.Errorf("%s: profile = %v, expected %v", environment, got, expected)
		}
	}
}

func TestPromptScrollsToKeepCursorVisible(t *testing.T) {
	t.Parallel()
	r := newUIHarness(t, newProcessTarget(), minWidth, minHeight, palette.NoColor)
	r.pressKeys(":")
	r.sendMsg(tea.PasteMsg{Content: "first" + strings.Repeat("世", 100) + "\x1b[1mlast"})
	r.expectText("世[1mlast")
	if !strings.Contains(r.renderFrame(), "last\x1b[7m ") {
		t.Errorf("no cursor follows the text:\n%q", r.renderFrame())
	}
	r.pressKeys("home")
	r.expectText("Go to GC first世")
}

func TestHelpScrollsAndClampsAfterAResize(t *testing.T) {
	t.Parallel()
	r := newUIHarness(t, newProcessTarget(), minWidth, minHeight, palette.NoColor)
	r.pressKeys("?")
	r.expectText(" 0% down")
	r.pressKeys("end")
	r.expectText("100% down")
	r.expectText("This source")
	r.sendMsg(tea.WindowSizeMsg{Width: 200, Height: 50})
	r.expectText("Show the next layer of the map")
}

func TestJobShowsItsProgressAsABar(t *testing.T) {
	t.Parallel()
	r := newUIHarness(t, newProcessTarget(), minWidth, minHeight, palette.NoColor)
	r.m.StartJob(Job{Title: "Working", Run: func(ctx context.Context, progress task.ProgressFunc) error {
		progress("stage", 1, 4)
		<-ctx.Done()
		return nil
	}})
	r.expectText(strings.Repeat("■", 5) + strings.Repeat("·", 15) + " 25%")
}

func TestOnlyARedundantFirstWindowSizeIsDropped(t *testing.T) {
	t.Parallel()
	for width, expectedDropped := range map[int]bool{minWidth: true, minWidth + 1: false} {
		root := &terminal{app: &messageCounterApp{}, canvas: canvas.New(minWidth, minHeight, palette.New(palette.NoColor, false))}
		root.Init()
		if content := root.View().Content; !strings.HasPrefix(content, "count 0") {
			t.Errorf("View() after Init = %q, expected the first frame", content)
		}
		size := tea.WindowSizeMsg{Width: width, Height: minHeight}
		if dropped := root.filterMsg(root, size) == nil; dropped != expectedDropped {
			t.Errorf("width %d: dropped = %v, expected %v", width, dropped, expectedDropped)
		}
		if root.filterMsg(root, size) == nil {
			t.Errorf("width %d: the second WindowSizeMsg was dropped", width)
		}
	}
}
