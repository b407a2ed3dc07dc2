package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"gcview/engine/proc"
	"gcview/engine/rubytest"
	"gcview/tui/ptytest"
)

// cacheScript triggers several dozen collections, slowly enough for each to be
// observed. Its large array makes the GC time significant on a fast machine too.
const cacheScript = `cache = Array.new(1_500_000, "")
400.times { |round| 1000.times { |i| cache[(round * 1000 + i) % 40_000] = "row #{i}" }; sleep 0.001 }`

// raiseRSSCap waits for a candidate under a cap of 1 GiB. The default cap is 7 MiB above the
// peak of cacheScript, so whether any setting fits it depends on the fit of the model.
func raiseRSSCap(term *ptytest.Terminal) {
	term.SendKeys("x1g" + ptytest.Enter)
	term.Expect(`(?s)settings searched, RSS capped at 1.0 GiB.*candidate 1( ✓)? +predicted`)
}

func TestTuneScreenSearchesATrace(t *testing.T) {
	rubytest.SkipIfShort(t, "simulates hundreds of settings")
	t.Parallel()
	ruby, path := rubytest.RequireNewest(t), filepath.Join(t.TempDir(), "app.trace")
	if out, err := exec.Command(ptytest.BuildBinary(t), "record", "-o", path, "--", ruby.Path, "--disable-gems", "-r", WaitForGCViewPath, "-e", cacheScript).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	term := ptytest.Start(t, "attach", path)
	term.Expect(`Tune`)
	term.SendKeys("[")
	term.Expect(`(?s)GC 1 to \d+, 200 settings searched.*replayed.*recorded`)
	raiseRSSCap(term)
	term.Expect(`RUBY_GC_\w+=`)
	term.SendKeys("eMALLOC_LIMT=64m" + ptytest.Enter)
	term.Expect(`the nearest is RUBY_GC_MALLOC_LIMIT`)
	term.SendKeys("eMALLOC_LIMIT=64m" + ptytest.Enter)
	term.Expect(`(?s)(too little gain|predictions are unreliable).*RUBY_GC_MALLOC_LIMIT=64m`)
}

func TestTuneScreenUsesTheHistoryOfAProcess(t *testing.T) {
	t.Parallel()
	term := ptytest.Start(t, "run", "--", rubytest.RequireNewest(t).Path, "--disable-gems", "-r", WaitForGCViewPath, "-e", cacheScript)
	term.Expect(`EXITED`)
	term.SendKeys("[[")
	term.Expect(`settings searched`)
	raiseRSSCap(term)

	// Which candidate is recommended, if any, depends on the measured GC times.
	expected := term.Expect(`Candidate (\d) is predicted|The predictions are unreliable|No recommendation`)[1]
	var marked string
	for _, match := range regexp.MustCompile(`candidate (\d) ✓ +predicted`).FindAllStringSubmatch(term.ScreenText(), -1) {
		marked += match[1]
	}
	if marked != expected {
		t.Errorf("marked candidate = %q, expected %q:\n%s", marked, expected, term.ScreenText())
	}
}

func TestTunePromptsAndTerminatesCommandOnInterrupt(t *testing.T) {
	t.Parallel()
	pidFile := filepath.Join(t.TempDir(), "pid")
	args := []string{"tune", "--", rubytest.RequireNewest(t).Path, "-e", `File.write(ARGV[0], $$); warn "started".upcase; sleep`, pidFile}
	term := ptytest.Start(t, args...)
	term.Expect(`(?s)\[y/N\]`)
	term.SendKeys(ptytest.Enter)
	term.Expect(`nothing was run`)
	if _, err := os.Stat(pidFile); term.Wait() != exitFailed || err == nil {
		t.Fatal("the command ran, or gcview succeeded, without confirmation")
	}

	term = ptytest.Start(t, args...)
	term.Expect(`\[y/N\]`)
	term.SendKeys("y" + ptytest.Enter)
	term.Expect(`STARTED`)
	term.SendKeys("\x03")
	if code := term.Wait(); code != exitFailed {
		t.Errorf("the exit code is %d", code)
	}
	text, _ := os.ReadFile(pidFile)
	if pid, err := strconv.Atoi(string(text)); err != nil || syscall.Kill(pid, 0) == nil {
		t.Errorf("pid %q is still running (%v)", text, err)
	}
}

func TestTuneStopsServerAndLoadOnInterrupt(t *testing.T) {
	t.Parallel()
	pidFile := filepath.Join(t.TempDir(), "pids")
	term := ptytest.Start(t, "tune", "--yes", "--load", `echo $$ >>`+pidFile+`; echo loading | tr a-z A-Z; exec sleep 600`, "--",
		rubytest.RequireNewest(t).Path, "--disable-gems", "-e", `fork; File.write(ARGV[0], "#$$\n", mode: "a"); sleep`, pidFile)
	term.Expect(`LOADING`)
	term.SendKeys("\x03")
	if code := term.Wait(); code != exitFailed {
		t.Errorf("exit code = %d, expected %d", code, exitFailed)
	}
	text, _ := os.ReadFile(pidFile)
	pids := strings.Fields(string(text))
	if len(pids) != 3 {
		t.Errorf("pids = %v, expected those of the master, the worker and the load", pids)
	}
	for _, field := range pids {
		pid, _ := strconv.Atoi(field)
		if _, isRunning := proc.ReadStat(pid); isRunning {
			t.Errorf("pid %d is still running", pid)
		}
	}
}
