package subprocess

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"gcview/engine"
	"gcview/engine/live"
	"gcview/engine/proc"
	"gcview/engine/rubytest"
)

// newShellCommand returns a command that runs script in a temporary directory.
// $RUBY is the Ruby executable, and $WAIT is Ruby code that waits for a file named
// go.
func newShellCommand(t *testing.T, script string) *exec.Cmd {
	t.Helper()
	if err := proc.CheckPlatform(); err != nil {
		t.Skip(err)
	}
	cmd := exec.Command("sh", "-c", script)
	cmd.Dir = t.TempDir()
	cmd.Env = append(cmd.Environ(), "RUBY="+rubytest.RequireNewest(t).Path, "RUBYOPT=--disable-gems", `WAIT=sleep 0.005 until File.exist?("go")`)
	return cmd
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mustStart(t *testing.T, cmd *exec.Cmd) *CapturedProgram {
	t.Helper()
	t.Setenv("TMPDIR", t.TempDir())
	p, err := StartCaptured(cmd)
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, p.Terminate()) })
	return p
}

func mustWatch(t *testing.T, p *CapturedProgram) *live.Source {
	t.Helper()
	source, err := p.Watch(t.Context())
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, source.Close()) })
	return source
}

func unblockScript(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	requireNoError(t, os.WriteFile(filepath.Join(cmd.Dir, "go"), nil, 0o600))
}

func waitForOutput(t *testing.T, p *CapturedProgram, expected ...string) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !slices.Equal(p.ReadTail(len(expected)), expected); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the output is %q, expected %q", p.ReadTail(10), expected)
		}
	}
}

func TestSuccessiveRubyProcessesAreMonitored(t *testing.T) {
	cmd := newShellCommand(t, `sleep 0.05; "$RUBY" -e "$WAIT"; rm go; "$RUBY" -e "70.times { GC.start }; $WAIT"; exit 7`)
	p := mustStart(t, cmd)
	source := mustWatch(t, p)
	first := source.PID()
	unblockScript(t, cmd)
	for source.Snapshot().CompletedGCCount() < 70 {
		requireNoError(t, source.Next(t.Context(), engine.GranularityCycle))
	}
	if first == p.PID() || source.PID() == first {
		t.Errorf("the shell has pid %d, and %d and then %d were watched", p.PID(), first, source.PID())
	}
	unblockScript(t, cmd)
	var err error
	for err == nil {
		err = source.Next(t.Context(), engine.GranularityCycle)
	}
	if !errors.Is(err, io.EOF) || p.Wait() != 7 {
		t.Errorf("it ends with %v and exit code %d", err, p.Wait())
	}
}

func TestForkedChildDoesNotSucceedItsParent(t *testing.T) {
	// For 0.2 s after the first exec, the child is the only Ruby.
	cmd := newShellCommand(t, `export NEXT='sleep 0.2; exec "$RUBY" -e "70.times { GC.start }; sleep"'
		exec "$RUBY" -e "fork { sleep }; puts :forked; $WAIT; exec ENV['NEXT']"`)
	p := mustStart(t, cmd)
	waitForOutput(t, p, "forked")
	source := mustWatch(t, p)
	unblockScript(t, cmd)
	for source.PID() == p.PID() && source.Snapshot().CompletedGCCount() < 70 {
		requireNoError(t, source.Next(t.Context(), engine.GranularityCycle))
	}
	if source.PID() != p.PID() {
		t.Errorf("pid %d is watched, expected the command's pid %d", source.PID(), p.PID())
	}
}

func TestSiblingRubyMakesTotalsIncomplete(t *testing.T) {
	// The sibling starts once the first Ruby is watched.
	cmd := newShellCommand(t, `"$RUBY" -e "loop { GC.start; sleep 0.1 }" & until [ -e go ]; do sleep 0.01; done; "$RUBY" -e "loop { 1_000_000.times {}; sleep 0.01 }"; wait`)
	source := mustWatch(t, mustStart(t, cmd))
	if warnings := source.Warnings(); warnings != nil {
		t.Fatalf("without a sibling, the warnings are %v", warnings)
	}
	unblockScript(t, cmd)
	for deadline := time.Now().Add(time.Minute); source.Warnings() == nil && time.Now().Before(deadline); {
		requireNoError(t, source.Next(t.Context(), engine.GranularityCycle))
	}
	if warnings := source.Warnings(); len(warnings) != 1 || !strings.Contains(warnings[0].Message, "sibling Rubies") {
		t.Errorf("the warnings are %v", warnings)
	}
}

func TestBundlerProcessIsSkipped(t *testing.T) {
	for name, launchCode := range map[string]string{
		"exec": `exec ENV["RUBY"], "-e", "sleep"`,
		"load": `Process.setproctitle("app.rb"); sleep`,
	} {
		t.Run(name, func(t *testing.T) {
			cmd := newShellCommand(t, `exec "$RUBY" bundle exec app.rb`)
			requireNoError(t, os.WriteFile(filepath.Join(cmd.Dir, "bundle"), []byte(`sleep 0.2; File.write("done", ""); `+launchCode), 0o600))
			mustWatch(t, mustStart(t, cmd))
			if _, err := os.Stat(filepath.Join(cmd.Dir, "done")); err != nil {
				t.Errorf("Bundler itself was watched: %v", err)
			}
		})
	}
}

func TestCommandWithoutRubyReturnsErrNoRuby(t *testing.T) {
	p := mustStart(t, newShellCommand(t, `echo oops >&2; kill -KILL $$`))
	if _, err := p.Watch(t.Context()); !errors.Is(err, ErrNoRuby) || p.Wait() != 128+9 {
		t.Errorf("got %v and exit code %d", err, p.Wait())
	}
	waitForOutput(t, p, "oops")

	_, err := StartCaptured(exec.Command("./missing"))
	remaining, _ := os.ReadDir(os.TempDir())
	if !errors.Is(err, os.ErrNotExist) || len(remaining) != 1 {
		t.Errorf("a missing command gives %v and leaves %v", err, remaining)
	}
}

func TestOutputIsUnbufferedAndPrivate(t *testing.T) {
	p := mustStart(t, newShellCommand(t, `"$RUBY" -e 'puts "x" * 100_000, "\e[31mred\e[0m"; warn "1%\r99%"; puts; puts STDIN.read.size; sleep'`))
	waitForOutput(t, p, "red", "99%", "", "0")
	if info, err := os.Stat(p.Path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the file is %v, %v", info, err)
	}
}

func TestTerminalSizeIsSetAndWritesSucceedOnFullDisk(t *testing.T) {
	cmd := newShellCommand(t, `"$RUBY" -rio/console -e '50.times { puts "x" * 10_000; sleep 0.001 }; exit $stdout.winsize == [24, 80]'`)
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	requireNoError(t, err)
	terminal, err := new(CapturedProgram).startRelay(full)
	requireNoError(t, err)
	cmd.Stdout = terminal
	requireNoError(t, errors.Join(full.Close(), cmd.Run(), terminal.Close()))
}

func TestTerminateRunsAtExitOfWrappedRuby(t *testing.T) {
	p := mustStart(t, newShellCommand(t, `"$RUBY" -e 'at_exit { sleep 0.1; puts "clean" }; puts "up"; sleep'; echo never`))
	mustWatch(t, p)
	waitForOutput(t, p, "up")
	requireNoError(t, p.Terminate())
	if p.IsRunning() {
		t.Error("IsRunning() = true after Terminate")
	}
	waitForOutput(t, p, "clean") // The relay may copy it after drainTimeout.
}

func TestBackgroundRubyCountsAsRunning(t *testing.T) {
	cmd := newShellCommand(t, `"$RUBY" -e 'sleep 60' & until [ -e go ]; do sleep 0.01; done`)
	p := mustStart(t, cmd)
	mustWatch(t, p)
	unblockScript(t, cmd)
	if p.Wait() != 0 || !p.IsRunning() {
		t.Error("Wait() is not 0, or IsRunning() is false after the wrapper exited")
	}
	requireNoError(t, p.Terminate())
	if p.IsRunning() {
		t.Error("IsRunning() = true after Terminate")
	}
}

func TestPeakRSSExcludesParentProcess(t *testing.T) {
	ballast := slices.Repeat([]byte{1}, 100<<20)
	for _, mebibytes := range []int{20, 400} {
		// The peak is polled, so the program must outlive it by more than any scheduling delay.
		cmd := newShellCommand(t, `exec "$RUBY" -e "$WAIT; ('x' * (`+strconv.Itoa(mebibytes)+` << 20)).clear; sleep 1.5"`)
		p := mustStart(t, cmd)
		peak := p.TrackPeakRSS()
		mustWatch(t, p)
		unblockScript(t, cmd)
		if got := int(peak() >> 20); got < mebibytes || got > mebibytes+40 {
			t.Errorf("the peak is %d MiB for a string of %d, beside our %d", got, mebibytes, len(ballast)>>20)
		}
	}
}
