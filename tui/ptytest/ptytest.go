// Package ptytest runs the gcview binary on a pseudo-terminal and reads its screen.
package ptytest

import (
	"cmp"
	"errors"
	"fmt"
	"image/color"
	"io"
	"os"
	"os/exec"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"charm.land/cvt"
	"github.com/creack/pty"
	"golang.org/x/term"
)

// waitTimeout is the timeout of WaitUntil and Wait. It allows for CPU load from
// concurrent tests.
const waitTimeout = 60 * time.Second

// The input sequences of non-printing keys.
const (
	Enter = "\r"
	Esc   = "\x1b"
	Tab   = "\t"
	Up    = "\x1b[A"
	Down  = "\x1b[B"
	Right = "\x1b[C"
	Left  = "\x1b[D"
	CtrlC = "\x03"
)

// Options describe a terminal. The zero value is 120 by 36 with 256 colours.
type Options struct {
	Width, Height int
	// Env is added to the environment.
	Env []string
	// IgnoreQueries disables replies to terminal queries.
	IgnoreQueries bool
	// LightBackground sets a white background.
	LightBackground bool
	// Tee, if not nil, receives the program's output before the emulator does.
	// A slow writer simulates a slow link.
	Tee io.Writer
}

// A Terminal is an emulated terminal that runs a program.
type Terminal struct {
	Cmd *exec.Cmd

	tb           testing.TB
	pty, tty     *os.File
	initialState *term.State
	exited       chan struct{}
	queried      atomic.Bool

	mu     sync.Mutex
	screen *cvt.Emulator
	modes  modeTracker
}

// Start runs gcview with args in a new temporary directory. The process is killed
// at test cleanup.
func Start(tb testing.TB, args ...string) *Terminal {
	tb.Helper()
	return StartCommand(tb, Options{}, exec.Command(BuildBinary(tb), args...))
}

// StartCommand runs cmd on a new terminal. Standard streams that are already set on
// cmd are kept.
func StartCommand(tb testing.TB, o Options, cmd *exec.Cmd) *Terminal {
	tb.Helper()
	FailOnRaceReport(tb)
	if o.Width == 0 {
		o.Width, o.Height = 120, 36
	}
	t := &Terminal{Cmd: cmd, tb: tb, exited: make(chan struct{}), screen: cvt.NewEmulator(o.Width, o.Height)}
	var err error
	if t.pty, t.tty, err = pty.Open(); errors.Is(err, pty.ErrUnsupported) {
		tb.Skip("needs a pseudo-terminal")
	}
	t.requireNoError(err)
	t.Resize(o.Width, o.Height)
	t.initialState, err = term.GetState(int(t.tty.Fd()))
	t.requireNoError(err)

	t.modes.installCallbacks(t.screen)
	if o.LightBackground {
		t.screen.SetBackgroundColor(color.White)
	}
	go t.forwardReplies(o.IgnoreQueries)
	go io.Copy(io.MultiWriter(cmp.Or(o.Tee, io.Discard), emulatorWriter{t}), t.pty) //nolint:errcheck // Copy returns an error when the pty closes.

	if cmd.Dir == "" {
		cmd.Dir = tb.TempDir()
	}
	cmd.Env = append(cmd.Environ(), "TERM=xterm-256color", "COLORTERM=", "COLORFGBG=", "NO_COLOR=", "CI=")
	cmd.Env = append(cmd.Env, o.Env...)
	cmd.Stdin = cmp.Or(cmd.Stdin, io.Reader(t.tty))
	cmd.Stdout = cmp.Or(cmd.Stdout, io.Writer(t.tty))
	cmd.Stderr = cmp.Or(cmd.Stderr, io.Writer(t.tty))
	setControllingTerminal(cmd, t.tty)
	t.requireNoError(cmd.Start())
	go func() {
		_ = cmd.Wait() // Terminal.Wait returns the exit code.
		close(t.exited)
	}()
	tb.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-t.exited
		t.HangUp()
		_ = t.screen.InputPipe().(io.Closer).Close()
	})
	return t
}

// forwardReplies sends the emulator's query replies to the program, unless
// ignoreQueries is set.
func (t *Terminal) forwardReplies(ignoreQueries bool) {
	for buf := make([]byte, 256); ; {
		n, err := t.screen.Read(buf)
		if err != nil {
			return
		}
		if t.queried.Store(true); !ignoreQueries {
			_, _ = t.pty.Write(buf[:n]) // The program may have exited.
		}
	}
}

// WasQueried reports whether the program has sent the terminal a query.
func (t *Terminal) WasQueried() bool { return t.queried.Load() }

// emulatorWriter passes the program's output to the emulator.
type emulatorWriter struct{ *Terminal }

func (d emulatorWriter) Write(p []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.screen.Write(p)
}

func (t *Terminal) requireNoError(err error) {
	t.tb.Helper()
	if err != nil {
		t.tb.Fatal(err)
	}
}

// SendKeys writes text as keyboard input. Send [Esc] separately and wait for its
// effect: followed directly by another key, it is parsed as alt plus that key.
func (t *Terminal) SendKeys(text string) {
	t.tb.Helper()
	_, err := t.pty.WriteString(text)
	t.requireNoError(err)
}

// Click presses and releases the left button on the cell at zero-based coordinates
// (x, y).
func (t *Terminal) Click(x, y int) {
	t.tb.Helper()
	t.SendKeys(fmt.Sprintf("\x1b[<0;%d;%dM\x1b[<0;%[1]d;%[2]dm", x+1, y+1))
}

// Resize changes the size of the terminal.
func (t *Terminal) Resize(width, height int) {
	t.tb.Helper()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.screen.Resize(width, height)
	t.requireNoError(pty.Setsize(t.pty, &pty.Winsize{Cols: uint16(width), Rows: uint16(height)}))
}

// HangUp closes the pseudo-terminal to simulate a disconnection.
func (t *Terminal) HangUp() {
	_ = t.tty.Close()
	_ = t.pty.Close()
}

// ScreenText returns the text on the screen.
func (t *Terminal) ScreenText() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.screen.String()
}

// StyledScreenText returns the screen with its colours, as escape sequences.
func (t *Terminal) StyledScreenText() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.screen.Render()
}

// WaitUntil polls condition. After waitTimeout it fails the test with description
// and the screen contents.
func (t *Terminal) WaitUntil(description string, condition func() bool) {
	t.tb.Helper()
	for deadline := time.Now().Add(waitTimeout); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.tb.Fatalf("timed out waiting for %s. The screen:\n%s", description, t.ScreenText())
		}
	}
}

// Expect waits until the screen matches a regular expression, and returns the
// match with its groups.
func (t *Terminal) Expect(pattern string) (match []string) {
	t.tb.Helper()
	re := regexp.MustCompile(pattern)
	t.WaitUntil(pattern, func() bool {
		match = re.FindStringSubmatch(t.ScreenText())
		return match != nil
	})
	return match
}

// ExpectAbsent waits until the screen no longer matches a regular expression.
func (t *Terminal) ExpectAbsent(pattern string) {
	t.tb.Helper()
	re := regexp.MustCompile(pattern)
	t.WaitUntil("no match for "+pattern, func() bool { return !re.MatchString(t.ScreenText()) })
}

// Wait waits for the program to exit and returns its exit code, or -1 if a signal
// killed it.
func (t *Terminal) Wait() int {
	t.tb.Helper()
	select {
	case <-t.exited:
	case <-time.After(waitTimeout):
		t.tb.Fatalf("timed out waiting for the program to exit. The screen:\n%s", t.ScreenText())
	}
	return t.Cmd.ProcessState.ExitCode()
}

// ExpectRestored waits until the terminal is in its initial state: main screen,
// visible cursor and original modes.
func (t *Terminal) ExpectRestored() {
	t.tb.Helper()
	t.WaitUntil("the terminal to be restored", func() bool {
		modes, err := term.GetState(int(t.pty.Fd()))
		t.requireNoError(err)
		t.mu.Lock()
		defer t.mu.Unlock()
		return *modes == *t.initialState && !t.screen.IsAltScreen() && !t.screen.CursorHidden() && t.modes.isDefault()
	})
}
