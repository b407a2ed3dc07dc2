package cli_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/rubytest"
	"gcview/tui/ptytest"
)

// maxResumeDelay is the maximum time until a suspended process resumes after any
// failure of gcview.
const maxResumeDelay = 2 * time.Second

// A steppingFixture is the gcview binary on a pseudo-terminal, attached to a busy
// Ruby process.
type steppingFixture struct {
	*ptytest.Terminal
	t      *testing.T
	target *tracertest.Target
}

func findBusyScript(t *testing.T) string {
	t.Helper()
	path, err := filepath.Abs("../engine/live/testdata/busy.rb")
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// startStepping attaches to a new Ruby process and confirms the first step.
func startStepping(t *testing.T, ruby rubytest.Ruby, threadCount int, wrapper ...string) *steppingFixture {
	t.Helper()
	s := &steppingFixture{t: t, target: tracertest.Start(t, ruby.Command(t.Context(), findBusyScript(t), strconv.Itoa(threadCount)))}
	s.target.ReadLine()
	args := slices.Concat(wrapper, []string{ptytest.BuildBinary(t), "attach", strconv.Itoa(s.target.Pid)})
	s.Terminal = ptytest.StartCommand(t, ptytest.Options{}, exec.Command(args[0], args[1:]...))
	s.Expect(`RUNNING`)
	s.SendKeys("n")
	s.Expect(`Suspend`)
	if !tracertest.IsDetached(s.target.Pid) {
		t.Fatal("the process was traced before the user confirmed")
	}
	s.SendKeys("y")
	return s
}

func (s *steppingFixture) signalUI(sig syscall.Signal) { _ = syscall.Kill(s.Cmd.Process.Pid, sig) }

func (s *steppingFixture) signalTracer(sig syscall.Signal) {
	if tracerPID := tracertest.ReadTracerPID(s.target.Pid); tracerPID != 0 {
		_ = syscall.Kill(tracerPID, sig) // The tracer may have exited already.
	}
}

// expectTargetResumes checks that the target resumes within maxResumeDelay and
// exits correctly. It returns the delay.
func (s *steppingFixture) expectTargetResumes() time.Duration {
	s.t.Helper()
	elapsed := tracertest.WaitUntil(s.t, "the target is detached", func() bool { return tracertest.IsDetached(s.target.Pid) })
	if elapsed > maxResumeDelay {
		s.t.Errorf("the target resumed after %v, expected at most maxResumeDelay", elapsed)
	}
	s.target.ExpectExit("right")
	return elapsed
}

var faultCases = []struct {
	name                   string
	uiSignal, tracerSignal syscall.Signal
}{
	{"kill", syscall.SIGKILL, 0},
	{"stop", syscall.SIGSTOP, 0},
	{"kill both", syscall.SIGKILL, syscall.SIGKILL},
	{"stop both", syscall.SIGSTOP, syscall.SIGSTOP},
	{"crash", syscall.SIGABRT, 0},
}

// injectFault sends random step keys, and then sends uiSignal and tracerSignal
// after a random delay. It returns whether the target was suspended at that time,
// and the delay until it resumed.
func (s *steppingFixture) injectFault(random *rand.Rand, uiSignal, tracerSignal syscall.Signal, waitsForSuspension bool) (suspended bool, elapsed time.Duration) {
	sleepRandom := func(limit time.Duration) { time.Sleep(random.N(limit)) }
	for range random.IntN(6) {
		s.SendKeys([]string{"n", "n", "s", "s", "sss", "c", " n"}[random.IntN(7)])
		sleepRandom(15 * time.Millisecond)
	}
	s.WaitUntil("a step", func() bool { return tracertest.ReadTracerPID(s.target.Pid) != 0 })
	// The random delay injects some faults during tracer initialization.
	// waitsForSuspension injects others during a suspension, regardless of machine
	// speed.
	sleepRandom(time.Millisecond << random.IntN(9))
	s.WaitUntil("a suspension", func() bool {
		suspended = tracertest.IsSuspended(s.target.Pid)
		return suspended || !waitsForSuspension
	})
	s.signalUI(uiSignal)
	s.signalTracer(tracerSignal)
	return suspended, s.expectTargetResumes()
}

func TestSteppedProcessResumesAfterKillOrStop(t *testing.T) {
	rubies := rubytest.RequireAll(t)
	// Ten rounds cover each fault with both watchpoints and polling. With seven Ruby
	// versions, roundCount is 210.
	roundCount := 30 * len(rubies)
	ptytest.BuildBinary(t)
	// Alternate rounds use watchpoints. If they are unavailable, this subtest is
	// reported as skipped.
	watchpoints := false
	t.Run("with watchpoints", func(t *testing.T) {
		tracertest.RequireWatchpoints(t)
		watchpoints = true
	})
	var (
		mu                       sync.Mutex
		runCount, suspendedCount int
		maxDelay                 time.Duration
	)
	// Rounds run concurrently because they mostly wait for the heartbeat timeout.
	var group errgroup.Group
	group.SetLimit(4)
	for round := range roundCount {
		ruby, fault, poll := rubies[round/10%len(rubies)], faultCases[round%len(faultCases)], round%2 == 1 || !watchpoints
		group.Go(func() error {
			t.Run(fmt.Sprintf("%d %s %s poll=%v", round, ruby.Version, fault.name, poll), func(t *testing.T) {
				if poll {
					tracertest.DenyPerf(t)
				}
				random := rand.New(rand.NewPCG(1, uint64(round)))
				wasSuspended, elapsed := startStepping(t, ruby, 2*random.IntN(2)).injectFault(random, fault.uiSignal, fault.tracerSignal, round%3 == 0)
				mu.Lock()
				defer mu.Unlock()
				if runCount, maxDelay = runCount+1, max(maxDelay, elapsed); wasSuspended {
					suspendedCount++
				}
			})
			return nil
		})
	}
	_ = group.Wait() // Rounds report failures through t.
	t.Logf("%d faults, %d of them with the target suspended; maximum resume delay %v; watchpoints tried: %v", runCount, suspendedCount, maxDelay, watchpoints)
	if runCount == roundCount && suspendedCount < roundCount/10 {
		t.Error("fewer than a tenth of the faults occurred with the target suspended")
	}
}

func TestSteppedProcessResumesAfterUIDisconnects(t *testing.T) {
	for _, tc := range []struct {
		name       string
		wrapper    []string
		disconnect func(*steppingFixture)
	}{
		{"space", nil, func(s *steppingFixture) { s.SendKeys(" "); s.Expect(`RUNNING`) }},
		{"quit", nil, func(s *steppingFixture) { s.SendKeys("q") }},
		{"ctrl+c", nil, func(s *steppingFixture) { s.SendKeys(ptytest.CtrlC) }},
		{"ctrl+z", nil, func(s *steppingFixture) { s.SendKeys("\x1a") }},
		{"ctrl+z in a shell", []string{"sh", "-mc", `"$@"; sleep 5`, "sh"}, func(s *steppingFixture) { s.SendKeys("\x1a") }},
		{"SIGTERM", nil, func(s *steppingFixture) { s.signalUI(syscall.SIGTERM) }},
		{"hang up", nil, func(s *steppingFixture) { s.HangUp() }},
		{"hang up without SIGHUP", []string{"sh", "-c", `trap "" HUP; exec "$@"`, "sh"}, func(s *steppingFixture) { s.HangUp() }},
	} {
		t.Run(tc.name, func(t *testing.T) {
			tracertest.ForEachMethod(t, func(t *testing.T, _ bool) {
				s := startStepping(t, rubytest.RequireNewest(t), 2, tc.wrapper...)
				s.Expect(`SUSPENDED`)
				tc.disconnect(s)
				s.expectTargetResumes()
			})
		})
	}
}

func TestSteppingShowsEachPhaseInOrder(t *testing.T) {
	tracertest.RequireWatchpoints(t)
	s := startStepping(t, rubytest.RequireNewest(t), 2)
	s.Expect(`SUSPENDED`)
	s.SendKeys("cns") // Advance to the end of a cycle, the start of the next, and into its mark phase.
	gc := s.Expect(`(?s)SUSPENDED[^\n]*(GC \d+)\b.*\[ MARK.*depth [1-9]`)[1]
	for _, phase := range []string{"SWEEP", "MUTATOR"} {
		s.SendKeys("n")
		s.Expect(`(?s)SUSPENDED[^\n]*` + gc + `\b.*\[ ` + phase)
	}
	s.SendKeys("q")
	s.expectTargetResumes()
}

func TestChildIsSuspendedWithoutPromptAndResumesAfterKill(t *testing.T) {
	t.Parallel()
	tracertest.ForEachMethod(t, func(t *testing.T, _ bool) {
		dir := t.TempDir()
		cmd := exec.Command(ptytest.BuildBinary(t), "run", "--", rubytest.RequireNewest(t).Path, "--disable-gems", "-e",
			`Array.new(1000) { "x" * 9 } while Dir.exist?(ARGV[0]) && !File.exist?("stop"); Dir.mkdir("ended")`, dir)
		cmd.Dir = dir
		term := ptytest.StartCommand(t, ptytest.Options{Env: []string{"TMPDIR=" + dir}}, cmd)
		term.Expect(`RUNNING`)
		term.SendKeys("n")
		pid, _ := strconv.Atoi(term.Expect(`pid (\d+).*SUSPENDED`)[1])
		if !tracertest.IsSuspended(pid) {
			t.Fatal("the header shows SUSPENDED, but the process is running")
		}
		if err := errors.Join(cmd.Process.Kill(), os.Mkdir(filepath.Join(dir, "stop"), 0o700)); err != nil {
			t.Fatal(err)
		}
		tracertest.WaitUntil(t, "the program exits", func() bool {
			_, err := os.Stat(filepath.Join(dir, "ended"))
			return err == nil
		})
	})
}

func TestSteppingContinuesAfterSIGSTOP(t *testing.T) {
	tracertest.ForEachMethod(t, func(t *testing.T, _ bool) {
		s := startStepping(t, rubytest.RequireNewest(t), 0)
		s.Expect(`SUSPENDED`)
		s.signalUI(syscall.SIGSTOP)
		tracertest.WaitUntil(t, "the target is detached", func() bool { return tracertest.IsDetached(s.target.Pid) })
		s.signalUI(syscall.SIGCONT)
		s.ExpectAbsent(`SUSPENDED`)
		s.SendKeys("n")
		s.Expect(`SUSPENDED`)
		s.SendKeys("q")
		s.expectTargetResumes()
	})
}

func TestPendingStepCanBeCancelled(t *testing.T) {
	s := startStepping(t, rubytest.RequireNewest(t), 0)
	s.Expect(`SUSPENDED`)
	s.SendKeys(" ")
	s.target.SendLine("$idle = true")
	s.target.ExpectLine("idle")
	s.SendKeys("c")
	s.WaitUntil("the step", func() bool { return tracertest.ReadTracerPID(s.target.Pid) != 0 })
	s.SendKeys(" ")
	s.Expect(`RUNNING`)
	s.expectTargetResumes()
}
