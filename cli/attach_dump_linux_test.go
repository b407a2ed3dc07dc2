package cli

import (
	"bufio"
	"strconv"
	"testing"

	"gcview/engine/rubytest"
	"gcview/tui/ptytest"
)

// startDumpTarget returns the pid of an allocating Ruby that gcview did not start.
func startDumpTarget(t *testing.T) string {
	t.Helper()
	cmd := rubytest.RequireNewest(t).Command(t.Context(), "-e",
		`$cache = Array.new(20_000) { [] }; puts; $stdout.flush; loop { Array.new(3000) { [] }; sleep 0.01 }`)
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	bufio.NewScanner(out).Scan()
	return strconv.Itoa(cmd.Process.Pid)
}

func TestAttachTakesDumpsUnlessStepping(t *testing.T) {
	t.Parallel()
	pid := startDumpTarget(t)
	term := ptytest.Start(t, "attach", pid)
	switchToObjectsScreen(term, `Press d to take a heap dump`)
	term.SendKeys("d")
	term.Expect(`paused briefly`)
	term.SendKeys("y")
	term.Expect(`Dump 1 of process ` + pid + `(?s:.*)\$cache`)

	term.SendKeys("ny")
	term.Expect(`SUSPENDED`)
	term.SendKeys("d")
	term.Expect(`stepping suspends process ` + pid)
	term.SendKeys(" ")
	term.Expect(`RUNNING`)
	term.SendKeys("d")
	term.Expect(`Dump 2 of process ` + pid + `(?s:.*)\[Growth\]`)
	quitUI(t, term)
}

func TestDumpOverMaxPauseIsRefused(t *testing.T) {
	t.Parallel()
	term := ptytest.Start(t, "attach", "--max-pause", "1us", startDumpTarget(t))
	term.Expect(`RUNNING`)
	term.SendKeys("dy")
	term.Expect(`(?s)over the limit of 1µs.*--max-pause`)
	quitUI(t, term)
}
