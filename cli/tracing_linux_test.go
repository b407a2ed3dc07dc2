package cli_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"gcview/engine/rubytest"
	"gcview/tui/ptytest"
)

func TestObjectsScreenShowsReasonForDisabledTracing(t *testing.T) {
	t.Parallel()
	ruby := rubytest.RequireNewest(t, "3.0", "3.1", "3.2", "3.3")
	term := ptytest.Start(t, "run", "--dumps", "--", ruby.Path, "--disable-gems", "-e",
		`GC.auto_compact = true; parent = Process.ppid; File.write("ready", ""); sleep 0.05 while Process.ppid == parent`)
	term.Expect(`RUNNING`)
	term.WaitUntil("the program has set GC.auto_compact", func() bool {
		_, err := os.Stat(filepath.Join(term.Cmd.Dir, "ready"))
		return err == nil
	})
	term.SendKeys("]]]]]")
	term.Expect(`take a heap dump`)
	term.SendKeys("dy")
	term.Expect(`Dump 1 of process`)
	term.SendKeys(strings.Repeat("\t", 4))
	term.Expect(`tracing was turned off because the program set[\s│]+GC.auto_compact`)
	if strings.Contains(term.ScreenText(), "--dumps") {
		t.Errorf("the screen advises --dumps:\n%s", term.ScreenText())
	}
	term.SendKeys("q")
	term.Expect(`leave it running`)
	term.SendKeys("e")
	term.Wait()
}
