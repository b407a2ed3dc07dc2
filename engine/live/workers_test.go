package live

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"gcview/engine/proc"
	"gcview/engine/rubytest"
)

func TestListWorkersReturnsOnlyLiveForks(t *testing.T) {
	t.Parallel()
	w := startFixture(t, rubytest.RequireNewest(t))
	w.evalCode[bool](`$r, $w = IO.pipe; spawn("cat", in: $r); zombie = fork { exit! }
		sleep 0.01 until File.read("/proc/#{zombie}/stat").include?(") Z "); true`)
	time.Sleep(2 * proc.MinWorkerAge)
	if note := formatWorkersNote(w.pid, proc.ListWorkers(w.pid)); note != "" {
		t.Errorf("with a spawned child and a zombie, the note is %q", note)
	}

	expected := w.evalCode[[]int](`Array.new(5) { fork { $w.close; $0 = "worker"; $r.read; exit! } }.sort`)
	time.Sleep(2 * proc.MinWorkerAge)
	if got := proc.ListWorkers(w.pid); !slices.Equal(got, expected) {
		t.Errorf("the workers are %v, expected %v", got, expected)
	}
	if note := formatWorkersNote(w.pid, proc.ListWorkers(w.pid)); !strings.Contains(note, fmt.Sprintf("forked 5 workers (%d, %d, %d, %d, ...)", expected[0], expected[1], expected[2], expected[3])) {
		t.Errorf("the note is %q", note)
	}
}

func TestSourceReportsWorkersForkedAfterAttach(t *testing.T) {
	t.Parallel()
	w := startFixture(t, rubytest.RequireNewest(t))
	source := w.attach()
	if warnings := source.Warnings(); warnings != nil {
		t.Fatalf("before a fork, the problems are %v", warnings)
	}
	worker := w.evalCode[int](`r, $w = IO.pipe; fork { $w.close; r.read; exit! }`)
	for deadline := time.Now().Add(time.Minute); source.Warnings() == nil && time.Now().Before(deadline); {
		time.Sleep(proc.MinWorkerAge)
	}
	if warnings := source.Warnings(); len(warnings) != 1 || !strings.Contains(warnings[0].Message, fmt.Sprintf("(%d)", worker)) {
		t.Errorf("the problems are %v, and should name worker %d", warnings, worker)
	}
}

func TestBusyChildRubyMakesTotalsIncomplete(t *testing.T) {
	t.Parallel()
	// The child uses as much CPU time as its parent has, and then blocks.
	const setupCode = `r, $w = IO.pipe
		loop_code = "nil while Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID) < #{Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID)}"
		command = [File.readlink("/proc/self/exe"), "--disable-gems", "-e", loop_code + "; STDIN.read"]
		`
	for name, startCode := range map[string]string{
		"fork":  `fork { $w.close; eval(loop_code); r.read; exit! }`,
		"spawn": `spawn(*command, in: r)`,
		"shell": `spawn("sh", "-c", '"$@"; exit', "sh", *command, in: r)`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := startFixture(t, rubytest.RequireNewest(t))
			source := w.attach()
			if warnings := source.Snapshot().ListTotalsWarnings(); warnings != nil {
				t.Fatalf("without a child, the warnings are %q", warnings)
			}
			w.evalCode[int](setupCode + startCode)
			for deadline := time.Now().Add(time.Minute); source.Snapshot().ListTotalsWarnings() == nil && time.Now().Before(deadline); source.publishCounters() {
				time.Sleep(20 * time.Millisecond)
			}
			if warnings := source.Snapshot().ListTotalsWarnings(); len(warnings) != 1 || !strings.Contains(warnings[0], "omit the child or sibling Rubies") || len(source.Warnings()) != 1 {
				t.Errorf("the warnings of the frame are %q, and those of the source %v", warnings, source.Warnings())
			}
		})
	}
}
