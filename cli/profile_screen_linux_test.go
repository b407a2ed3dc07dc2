package cli

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/rubytest"
	"gcview/tui/ptytest"
)

func TestProfileScreenSamplesAProcess(t *testing.T) {
	t.Parallel()
	ruby := tracertest.Start(t, rubytest.RequireNewest(t).Command(t.Context(), "-e", `
		class Oven
			def bake; i = 0; i += 1 while i < 100_000; end
		end
		$stdout.sync = true
		puts 0
		loop { Oven.new.bake }`))
	ruby.ReadLine()
	term := ptytest.Start(t, "attach", strconv.Itoa(ruby.Pid))
	term.Expect(`RUNNING`)
	term.SendKeys("[v")
	term.Expect(`There is no profile yet`)
	term.SendKeys("e")
	term.Expect(`> itimer`)

	term.SendKeys("r")
	term.Expect(`(?s)itimer: \d+ samples.*Oven#bake.*r stop`)
	term.SendKeys("r")
	term.Expect(`r record`)
	term.SendKeys("t")
	term.Expect(`(?s)by thread.*tid=` + strconv.Itoa(ruby.Pid))

	path := filepath.Join(t.TempDir(), "p.folded")
	save := "o" + strings.Repeat("\x7f", len("itimer.svg")) + path + ptytest.Enter
	term.SendKeys(save)
	term.Expect(`Saved`)
	if text, err := os.ReadFile(path); err != nil || !strings.Contains(string(text), ";Oven#bake ") {
		t.Errorf("the saved profile is %q, %v", text, err)
	}
	term.SendKeys(save)
	term.Expect(`exists;\s+choose\s+another\s+name`)

	// Quitting does not wait for defaultProfileDuration to elapse.
	term.SendKeys("er")
	term.Expect(`wall: \d+ samples`)
	term.SendKeys("q")
	if code := term.Wait(); code != 0 {
		t.Errorf("exit code %d", code)
	}
}
