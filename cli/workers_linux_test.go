package cli

import (
	"strconv"
	"syscall"
	"testing"

	"gcview/engine/proc"
	"gcview/engine/rubytest"
	"gcview/tui/ptytest"
)

func TestDumpSelectsWorkerOfForkingServer(t *testing.T) {
	t.Parallel()
	term := startUI(t, ptytest.Options{Env: []string{"TMPDIR=" + t.TempDir()}}, "run", "--dumps", "--", rubytest.RequireNewest(t).Path, "--disable-gems", "-e", `
def serve(parent = Process.ppid)
  sleep 0.05 while Process.ppid == parent
end
2.times { Process.detach(fork { serve }) }
puts "ready"
serve`)
	term.Expect(`! 1 warning`) // A later warning about the workers would replace the messages below.
	term.SendKeys("]]]]")
	term.Expect(`ready`)
	term.SendKeys("dy")
	term.Expect(`first of 3 processes\. t selects a worker`)
	term.SendKeys("t")
	worker := term.Expect(`next dump is of process (\d+) \(2 of 3\)`)[1]
	term.SendKeys("d")
	term.Expect(`Dump 1 of process ` + worker)

	pid := mustParseInt(t, worker)
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	term.WaitUntil("the worker has ended", func() bool {
		status, _ := proc.ReadStatus(pid)
		return !status.HasMemory()
	})
	term.SendKeys("d")
	term.Expect(`process ` + worker + ` has exited`)
	term.SendKeys("q")
	term.Expect(`still running`)
	term.SendKeys("e")
	term.Wait()
}

func TestSwitchingBetweenServerProcesses(t *testing.T) {
	t.Parallel()
	term := startUI(t, ptytest.Options{Env: []string{"TMPDIR=" + t.TempDir()}}, "run", "--dumps", "--", rubytest.RequireNewest(t).Path, "--disable-gems", "-e", `
master = $$
%w[first second].each do |name|
  Process.detach(fork do
    $0 = "worker #{name}"
    $only_in_worker = Array.new(30_000) { [] }
    # Each traced allocation traps during a step, so a collection must follow after few of them.
    (GC.start(full_mark: false); sleep 0.05) while Process.ppid == master
  end)
end
$0 = "master"
sleep`)
	term.Expect(`! 1 warning`)
	term.SendKeys("!")
	term.Expect(`has forked 2 workers`)
	term.SendKeys("!a")
	master := term.Expect(`3 processes(?s:.*)▸ (\d+) .* master`)[1]
	first, second := term.Expect(`│ +(\d+) .*└ worker first`)[1], term.Expect(`│ +(\d+) .*└ worker second`)[1]
	term.SendKeys("/first" + ptytest.Enter + ptytest.Enter)
	term.Expect(`LIVE pid ` + first + ` .*RUNNING`)
	term.SendKeys("dy")
	term.Expect(`Dump 1 of process ` + first + `(?s:.*)\$only_in_worker`)

	// Switching to another process detaches from a suspended worker.
	term.SendKeys("n")
	term.Expect(`SUSPENDED|forked by a wrapper`) // Yama may deny ptrace of a forked process.
	term.SendKeys("a")
	term.Expect(`▸ ` + first)
	term.SendKeys("/\x15second" + ptytest.Enter + ptytest.Enter)
	term.Expect(`LIVE pid ` + second + ` .*RUNNING`)
	term.WaitUntil("the first worker is detached", func() bool {
		status, _ := proc.ReadStatus(mustParseInt(t, first))
		return status["TracerPid"] == "0"
	})

	if err := syscall.Kill(mustParseInt(t, second), syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	term.Expect(`EXITED`)
	term.SendKeys("a")
	term.Expect(`No Ruby matches`)
	term.SendKeys(ptytest.Esc)
	term.Expect(`2 processes`)
	term.SendKeys(ptytest.Enter)
	term.Expect(`LIVE pid ` + master + ` .*RUNNING`)
	term.SendKeys("aq")
	term.Expect(`still running`)
	term.SendKeys("e")
	term.Wait()
}

func mustParseInt(t *testing.T, text string) int {
	t.Helper()
	n, err := strconv.Atoi(text)
	if err != nil {
		t.Fatal(err)
	}
	return n
}
