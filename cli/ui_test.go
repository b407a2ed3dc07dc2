//go:build unix

package cli

import (
	"cmp"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"gcview/tui/ptytest"
)

var uiBinary = flag.String("ui-binary", "", "absolute path of a gcview for the UI benchmarks to run, instead of this checkout's")

func startUI(tb testing.TB, o ptytest.Options, args ...string) *ptytest.Terminal {
	tb.Helper()
	return ptytest.StartCommand(tb, o, exec.Command(cmp.Or(*uiBinary, ptytest.BuildBinary(tb)), args...))
}

// An outputLog records what gcview writes to its terminal.
type outputLog struct {
	mu      sync.Mutex
	written []byte
}

func (l *outputLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.written = append(l.written, p...)
	return len(p), nil
}

func (l *outputLog) getBytes() []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.written
}

// pauseAfterCycle pauses the simulator between two collections, and returns the
// number of the last completed collection.
func pauseAfterCycle(term *ptytest.Terminal) int {
	term.Expect(`RUNNING`)
	term.SendKeys("c")
	gc, _ := strconv.Atoi(term.Expect(`PAUSED +GC (\d+).*\n \[ MUTATOR`)[1])
	return gc
}

func quitUI(t *testing.T, term *ptytest.Terminal) {
	t.Helper()
	term.SendKeys("q")
	if code := term.Wait(); code != 0 {
		t.Errorf("exit code %d:\n%s", code, term.ScreenText())
	}
	term.ExpectRestored()
}

func TestUIStepsThroughCompleteCycle(t *testing.T) {
	t.Parallel()
	term := ptytest.Start(t)
	term.Expect(`SIMULATED web-requests`)
	gc := strconv.Itoa(pauseAfterCycle(term) + 1)

	term.SendKeys("G")
	term.Expect(`GC ` + gc + `, major.*\n.*\[ ROOTS`)
	term.SendKeys("n")
	term.Expect(`\[ MARK`)
	term.Expect(`depth [1-9]`)
	term.SendKeys("s")
	term.Expect(`Scanned 0x`)
	for _, phase := range []string{"FINISH", "SWEEP", "MUTATOR"} {
		term.SendKeys("n")
		term.Expect(`\[ ` + phase)
	}
	term.Expect(`depth 0`)
	freed := term.Expect(`GC ` + gc + ` freed ([\d,]+)`)[1]
	term.Expect(gc + ` +major .* ` + freed)

	term.SendKeys("N")
	term.Expect(`\[ SWEEP`)
	term.SendKeys(" ")
	term.Expect(`RUNNING`)
	quitUI(t, term)
}

func TestUIHandlesEachKeyOfBatchedInput(t *testing.T) {
	t.Parallel()
	term := ptytest.Start(t)
	gc := pauseAfterCycle(term)
	term.SendKeys("ccccc")
	term.Expect(`PAUSED +GC ` + strconv.Itoa(gc+5) + `,.*\n \[ MUTATOR`)
}

func TestUISavesATraceThatReplaysFromAPipe(t *testing.T) {
	t.Parallel()
	term := ptytest.Start(t)
	pauseAfterCycle(term)
	term.SendKeys("ccGncw")
	path := filepath.Join(term.Cmd.Dir, term.Expect(`Saved GC \d+ to \d+ .* in (\S+)\. `)[1])
	major := term.Expect(`GC \d+, major`)[0]
	quitUI(t, term)

	saved, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(ptytest.BuildBinary(t), "attach", "-")
	cmd.Stdin = strings.NewReader(string(saved))
	term = ptytest.StartCommand(t, ptytest.Options{}, cmd)
	term.Expect(`TRACE web-requests`)
	term.Expect(` END `)
	term.Expect(major)
	term.Expect(`This is the end of the trace`)
	term.SendKeys("{")
	term.Expect(`frame +1 of`)
	term.SendKeys("M")
	term.Expect(`GC \d+, major`)
	term.Click(10, 34)
	term.Expect(`frame +1 of`)
	term.SendKeys("G")
	term.Expect(`has read-only access to this heap`)
	quitUI(t, term)
}

func TestUIHandlesTerminalResize(t *testing.T) {
	t.Parallel()
	term := ptytest.Start(t)
	term.Expect(`4 Counters`)
	term.Resize(80, 24)
	term.Expect(`mark stack \d`)
	term.Resize(70, 20)
	term.Expect(`needs 80x24, and this terminal is 70x20`)
	term.Resize(200, 50)
	term.Expect(`(?m)^╰─{198}╯$`)
}

func TestUISelectsPaletteForTerminal(t *testing.T) {
	t.Parallel()
	const freeOnDark, freeOnLight = "38;5;236", "38;5;254"
	for name, c := range map[string]struct {
		ptytest.Options
		args     []string
		expected string
	}{
		"dark":       {expected: freeOnDark},
		"light":      {Options: ptytest.Options{LightBackground: true}, expected: freeOnLight},
		"flag":       {args: []string{"--background", "light"}, expected: freeOnLight},
		"COLORFGBG":  {Options: ptytest.Options{IgnoreQueries: true, Env: []string{"COLORFGBG=0;15"}}, expected: freeOnLight},
		"true color": {Options: ptytest.Options{Env: []string{"COLORTERM=truecolor"}}, expected: "38;2;0;114;178"},
		"NO_COLOR":   {Options: ptytest.Options{Env: []string{"NO_COLOR=1"}}, expected: "█ old"},
	} {
		t.Run(name, func(t *testing.T) {
			term := startUI(t, c.Options, c.args...)
			term.WaitUntil(c.expected, func() bool { return strings.Contains(term.StyledScreenText(), c.expected) })
			// The terminal's reply contains letters that must not be handled as key presses.
			term.Expect(`RUNNING(?s:.*)timeline`)
		})
	}
}

// A query before the first frame would block for 5 s on a terminal that does not
// reply.
func TestUISendsNoTerminalQueryAtStartup(t *testing.T) {
	t.Parallel()
	term := startUI(t, ptytest.Options{IgnoreQueries: true}, "--help")
	term.Expect(`Flags:`)
	if term.Wait(); term.WasQueried() {
		t.Error("gcview sent a query")
	}
}

// A slowLink delays each write by latency, and by byteDuration for each byte.
type slowLink struct{ latency, byteDuration time.Duration }

func (l slowLink) Write(p []byte) (int, error) {
	time.Sleep(l.latency + time.Duration(len(p))*l.byteDuration)
	return len(p), nil
}

// gcview quits on typeahead, before the replies to its queries arrive.
func TestUIDrainsQueryRepliesBeforeExit(t *testing.T) {
	t.Parallel()
	script := `"$0"; echo exited; read -r line; echo "line=<$line>"`
	// Bubble Tea waits 500 ms for the replies. A small screen is drawn in few delayed writes.
	options := ptytest.Options{Width: 40, Height: 10, Tee: slowLink{latency: 20 * time.Millisecond}}
	term := ptytest.StartCommand(t, options, exec.Command("sh", "-c", script, ptytest.BuildBinary(t)))
	term.SendKeys("q")
	term.Expect(`exited`)
	term.SendKeys("typed\n")
	if line := term.Expect(`line=<(.*)>`)[1]; line != "typed" || !term.WasQueried() {
		t.Errorf("the shell read %q, expected only its own input; queried = %t", line, term.WasQueried())
	}
}

func TestUIDecodesKeysInEveryKeyboardProtocol(t *testing.T) {
	t.Parallel()
	term := ptytest.Start(t)
	pauseAfterCycle(term)
	for _, c := range []struct{ input, expected string }{
		{"\x1b[27;2;58~", `Go to GC`},                           // modifyOtherKeys: shift+;
		{"\x1b[27;2;71~\x1b[32;2ua", `Go to GC G a`},            // shift+g, and Kitty's shift+space
		{"\x1b[200~q b\x1b[201~", `Go to GC G aq b`},            // bracketed paste
		{"\x1b[109;5u", `"G aq b" is not the number`},           // Kitty: ctrl+m
		{"\x1b[200~q\x1b[201~", `Pasted text is accepted only`}, // a paste is not a key
		{":\x1b[91;5uy", `y does nothing here`},                 // Kitty: ctrl+[
		{":\x1bY", `Y does nothing here`},                       // esc and a character in one read
		{":\x1b[27u\x1b[116;5u", `Mouse capture is off`},        // Kitty: esc, ctrl+t
	} {
		term.SendKeys(c.input)
		term.Expect(c.expected)
	}
	quitUI(t, term)
}

func TestUIRestoresTheTerminalOnASignal(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGABRT} {
		t.Run(signal.String(), func(t *testing.T) {
			term := ptytest.Start(t)
			term.Expect(`RUNNING`)
			if err := term.Cmd.Process.Signal(signal); err != nil {
				t.Fatal(err)
			}
			if term.Wait() == 0 {
				t.Error("the exit code is 0")
			}
			term.ExpectRestored()
		})
	}
}

func TestUIExitsOnTerminalHangup(t *testing.T) {
	t.Parallel()
	term := ptytest.Start(t)
	term.Expect(`RUNNING`)
	term.HangUp()
	if term.Wait() == 0 {
		t.Error("the exit code is 0")
	}
}

func TestUIContinuesWithoutJobControl(t *testing.T) {
	t.Parallel()
	term := ptytest.Start(t)
	term.Expect(`RUNNING`)
	term.SendKeys("\x1a")
	term.Expect(`cannot suspend`)
	quitUI(t, term)
}

func TestUISuspendsAndResumes(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("bash"); err != nil {
		t.Skip("needs bash")
	}
	script := `set -m; "$0"; echo suspended; read; fg; echo "ended with $?"`
	term := ptytest.StartCommand(t, ptytest.Options{}, exec.Command("bash", "-c", script, ptytest.BuildBinary(t)))
	term.Expect(`RUNNING`)
	term.SendKeys("\x1a")
	term.Expect(`suspended`)
	term.ExpectRestored()
	term.SendKeys("\n")
	term.Expect(`RUNNING`)
	term.SendKeys("q")
	term.Expect(`ended with 0`)
}
