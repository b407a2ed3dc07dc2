package cli_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"gcview/cli"
	"gcview/engine/proc"
	"gcview/engine/rubytest"
	"gcview/tui/ptytest"
)

// passwordPromptScript reads lines from /dev/tty, and prints the received signals
// after each line.
const passwordPromptScript = `
require "io/console"
# Kernel#puts raises ThreadError in a handler that interrupts it.
def puts(line) $stdout.syswrite("#{line}\n") end
signals = []
%w[INT TERM USR1].each { |name| trap(name) { signals << name; puts "got #{name} #{signals.size}" } }
puts "pids #{Process.ppid} #{$$}"
tty = File.open("/dev/tty", "r+")
password = tty.noecho { tty.puts "password?"; tty.gets.chomp }
puts "length #{password.size}"
while (line = tty.gets.chomp) != "quit"
  trap("TSTP") { puts "handled TSTP" } if line == "trap"
  puts "#{line}: #{signals.join(",")}."
end
exit 5`

// startInShell runs gcview with gcviewArgs on passwordPromptScript in an
// interactive shell.
func startInShell(t *testing.T, gcviewArgs string) *ptytest.Terminal {
	t.Helper()
	shell := exec.Command("sh", "-i")
	shell.Dir = t.TempDir()
	if err := os.WriteFile(filepath.Join(shell.Dir, "prompt.rb"), []byte(passwordPromptScript), 0o600); err != nil {
		t.Fatal(err)
	}
	env := []string{"PS1=shell> ", "ENV=", "GCVIEW=" + ptytest.BuildBinary(t), "RUBY=" + rubytest.RequireNewest(t).Path}
	term := ptytest.StartCommand(t, ptytest.Options{Env: env}, shell)
	term.Expect(`shell>`)
	term.SendKeys(`"$GCVIEW" ` + gcviewArgs + ` -- "$RUBY" --disable-gems prompt.rb` + ptytest.Enter)
	return term
}

func isStopped(pid int) bool {
	status, _ := proc.ReadStatus(pid)
	return strings.HasPrefix(status["State"], "T")
}

func TestCommandReadsTerminalAndReceivesEachSignalOnce(t *testing.T) {
	const ctrlZ = "\x1a"
	for _, args := range []string{"record -o app.trace", "report -o report.txt", "profile -f profile.txt"} {
		t.Run(args, func(t *testing.T) {
			t.Parallel()
			term := startInShell(t, args)
			pids := term.Expect(`pids (\d+) (\d+)`)
			gcviewPID, _ := strconv.Atoi(pids[1])
			rubyPID, _ := strconv.Atoi(pids[2])
			term.Expect(`password\?`)
			term.SendKeys("secret" + ptytest.Enter)
			term.Expect(`length 6`)

			term.SendKeys(ptytest.CtrlC)
			term.Expect(`got INT 1`)
			_ = syscall.Kill(-gcviewPID, syscall.SIGTERM)
			term.Expect(`got TERM 2`)
			// gcview handles signals in order, so a duplicate SIGTERM would arrive before
			// SIGUSR1.
			_ = syscall.Kill(gcviewPID, syscall.SIGUSR1)
			term.Expect(`got USR1 3`)
			_ = syscall.Kill(gcviewPID, syscall.SIGINT)
			term.Expect(`got INT 4`)

			term.SendKeys(ctrlZ)
			term.Expect(`Stopped`)
			term.WaitUntil("gcview and Ruby are stopped", func() bool { return isStopped(gcviewPID) && isStopped(rubyPID) })
			term.SendKeys("fg" + ptytest.Enter)
			term.WaitUntil("Ruby is continued", func() bool { return !isStopped(rubyPID) })
			term.SendKeys("trap" + ptytest.Enter)
			term.Expect(`trap: INT,TERM,USR1,INT\.`)

			term.SendKeys(ctrlZ)
			term.Expect(`handled TSTP`)
			term.SendKeys("quit" + ptytest.Enter + `echo "status $?"` + ptytest.Enter)
			term.Expect(`status 5`)
			if strings.Contains(term.ScreenText(), "secret") {
				t.Error("the password was echoed")
			}
		})
	}
}

func TestTuneCommandCanOpenTerminal(t *testing.T) {
	t.Parallel()
	term := startInShell(t, "tune --yes")
	term.Expect(`password\?`)
	term.SendKeys("secret" + ptytest.Enter)
	term.Expect(`length 6`)
	term.SendKeys("quit" + ptytest.Enter)
	term.Expect(`failed \(exit status 5\)`)
}

func TestDumbTerminalReceivesNoEscapeSequences(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{
		{"run", "--", rubytest.RequireNewest(t).Path, "--disable-gems", "-r", cli.WaitForGCViewPath, "-e", "sleep 0.5"},
		{"report", "--duration", "400ms"},
	} {
		cmd := exec.Command(ptytest.BuildBinary(t), args...)
		cmd.Env = append(cmd.Environ(), "TERM=dumb")
		terminal, err := pty.Start(cmd)
		if err != nil {
			t.Fatal(err)
		}
		output, _ := io.ReadAll(terminal) // Reading a closed pseudo-terminal returns EIO instead of EOF.
		if err := errors.Join(cmd.Wait(), terminal.Close()); err != nil || bytes.ContainsRune(output, '\x1b') || !bytes.Contains(output, []byte("Findings")) {
			t.Errorf("gcview %s: %v, with output %q", args[0], err, output)
		}
	}
}
