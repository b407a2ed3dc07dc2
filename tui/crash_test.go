//go:build unix

package tui

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"gcview/engine"
	"gcview/engine/task"
	"gcview/tui/ptytest"
	"gcview/views/canvas"
)

// panickingScreen is a screen that panics at the location that panicSite selects.
type panickingScreen struct {
	externalScreen
	panicSite string
}

func (s *panickingScreen) OnEnter(h Host) {
	switch s.panicSite {
	case "update":
		panic("boom")
	case "job":
		h.StartJob(Job{Run: func(context.Context, task.ProgressFunc) error { panic("boom") }})
	case "driver":
		h.(*model).driver.Send(func(context.Context, *engine.Driver) error { panic("boom") })
	case "unmanaged goroutine":
		go panic("boom")
	}
}

func (s *panickingScreen) Draw(Host, canvas.Canvas) {
	if s.panicSite == "view" {
		panic("boom")
	}
}

func TestPanicRestoresTerminal(t *testing.T) {
	const variable = "GCVIEW_TEST_PANIC_IN"
	if panicSite := os.Getenv(variable); panicSite != "" {
		target := newProcessTarget()
		target.Screens = []Screen{&panickingScreen{panicSite: panicSite}}
		fmt.Println(Run(t.Context(), func(context.Context, task.ProgressFunc) (Target, error) { return target, nil }, BackgroundDark))
		os.Exit(1)
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	for _, panicSite := range []string{"update", "view", "job", "driver", "unmanaged goroutine"} {
		t.Run(panicSite, func(t *testing.T) {
			term := ptytest.StartCommand(t, ptytest.Options{Width: 200, Height: 70, Env: []string{variable + "=" + panicSite}},
				exec.Command(self, "-test.run=TestPanicRestoresTerminal"))
			term.Expect("PAUSED")
			term.SendKeys("[")
			if term.Wait() == 0 {
				t.Error("the exit code is 0")
			}
			term.ExpectRestored()
			term.Expect("panic: boom")
			term.Expect(`crash_test\.go:\d+`)
			if n := strings.Count(term.ScreenText(), "panic: boom"); n != 1 {
				t.Errorf("the panic is reported %d times:\n%s", n, term.ScreenText())
			}
		})
	}
}
