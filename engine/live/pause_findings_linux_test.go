package live

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"gcview/engine/analysis"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

// findPauseFindings disables automatic GC, runs setup, measures the pauses of code, and
// returns the findings.
func findPauseFindings(t *testing.T, w *rubyFixture, setup, code string) map[string]string {
	t.Helper()
	w.runCode("GC.disable; " + setup)
	source, run := w.attach(), &analysis.Run{}
	source.SetPauseMeasurement(true)
	run.Add(mustReadFrame(t, source))
	if run.Last.Pauses.Method() == snapshot.PauseMethodPolling {
		t.Skip("perf is unavailable: " + run.Last.Pauses.PollingCause)
	}
	w.runCode(code)
	run.Add(mustReadFrame(t, source))
	source.SetPauseMeasurement(false)
	return getFindings(run)
}

// Marking an array takes time in proportion to its length, so it costs as much as a large
// heap.
const createLargeArray = "$retained = Array.new(20_000_000, Object.new)"

func TestLongPauseFindingNamesThePlantedCause(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		w := startFixture(t, ruby)
		tests := []struct{ expected, setup, code string }{
			{"The cause is a forced GC", createLargeArray, "GC.start"},
			// GC.disable finishes the collection in progress.
			{"The cause is a major GC's final marking", "nil", "GC.start(immediate_mark: false, immediate_sweep: false); GC.disable"},
			{"The cause is compaction: GC.compact", "nil", "GC.compact"},
			{"GC.auto_compact = true makes", "GC.auto_compact = true", "GC.start"},
		}
		if !w.evalCode[bool]("GC.respond_to?(:auto_compact)") { // Ruby 2.7 compacts outside gc_enter.
			tests = tests[:2]
		}
		for _, test := range tests {
			if finding := findPauseFindings(t, w, test.setup, test.code)["long_pause"]; !strings.Contains(finding, test.expected) {
				t.Errorf("%s: the finding is %q, expected %q", test.code, finding, test.expected)
			}
		}
	})
}

func TestLongPauseFindingNamesUnprotectedObjects(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		// A StringScanner has no write barrier in these versions. Marking one takes 20 to 60 ns,
		// and a long pause is at least 20 ms.
		const setup = `require "strscan"; $scanners = Array.new(2_000_000) { StringScanner.new(-"") }; GC.enable; 3.times { GC.start(full_mark: false) }`
		finding := findPauseFindings(t, startFixture(t, ruby), setup, `gc = GC.count; $buffer = "x" * 1_000_000 while GC.count < gc + 2`)["long_pause"]
		if !strings.Contains(finding, "by WB-unprotected objects") {
			t.Errorf("the finding is %q", finding)
		}
	}, "2.7", "3.1", "3.2", "3.3", "3.4")
}

// pinToOneCPU restricts the main thread of pid, and the processes that it starts, to one CPU.
func pinToOneCPU(t *testing.T, pid int) {
	t.Helper()
	var allowed, selected unix.CPUSet
	if err := unix.SchedGetaffinity(pid, &allowed); err != nil {
		t.Fatal(err)
	}
	for cpu := 0; selected.Count() == 0; cpu++ {
		if allowed.IsSet(cpu) {
			selected.Set(cpu)
		}
	}
	if err := unix.SchedSetaffinity(pid, &selected); err != nil {
		t.Fatal(err)
	}
}

func TestPreemptedPauseIsNotAttributedToTheCollector(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		// The process is usually in a short pause when its child, which has a higher priority,
		// preempts it.
		const code = `pid = spawn("timeout", "0.4", "sh", "-c", "while :; do :; done"); ` +
			`Process.setpriority(Process::PRIO_PROCESS, 0, 15); GC.start until Process.wait(pid, Process::WNOHANG)`
		const maxAttempts = 20
		findings := map[string]string{}
		for attempt := 0; attempt < maxAttempts && findings["preempted_pause"] == ""; attempt++ {
			w := startFixture(t, ruby)
			pinToOneCPU(t, w.pid)
			findings = findPauseFindings(t, w, "nil", code)
		}
		if findings["preempted_pause"] == "" || findings["long_pause"] != "" {
			t.Errorf("findings = %q, expected preempted_pause and no long_pause", findings)
		}
	})
}
