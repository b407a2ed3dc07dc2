package cli_test

import (
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"gcview/engine/proc"
	"gcview/engine/rubytest"
	"gcview/tui/ptytest"
)

type sharingReport struct {
	Sharing struct {
		MasterState string `json:"master_state"`
		Causes      map[string]int64
		Workers     []struct{ PID int }
	}
}

func TestSharingOfWorkerAndMaster(t *testing.T) {
	t.Parallel()
	master := startIdleProcess(t, rubytest.RequireNewest(t))
	showLayer := func(args ...string) *ptytest.Terminal {
		term := ptytest.StartCommand(t, ptytest.Options{Width: 140, Height: 40}, exec.Command(ptytest.BuildBinary(t), args...))
		term.Expect(`1 Heap`)
		if term.SendKeys("V"); len(args) > 0 { // The class layer of a process is the last.
			term.SendKeys("V")
		}
		term.Expect(`1 Heap: sharing`)
		return term
	}
	showLayer().Expect(`This source has no sharing layer`)
	showLayer("attach", master.pid).Expect(`This process shares none of its`)

	master.evaluateCode(`$arrays = Array.new(200_000) { [1] }; GC.start; GC.disable; exit_reader, $exit_writer = IO.pipe; reader, writer = IO.pipe; ` +
		`fork { $exit_writer.close; 100_000.times { |i| $arrays[i][0] = 2 }; writer.close; exit_reader.read; exit! }; writer.close; reader.read`)
	masterPID, err := strconv.Atoi(master.pid)
	if err != nil {
		t.Fatal(err)
	}
	workerPID := proc.WaitForWorkers(t.Context(), masterPID)[0]
	worker := strconv.Itoa(workerPID)
	if sharing := runJSON[sharingReport](t, "report", worker).Sharing; sharing.MasterState != "idle" || sharing.Causes["changed"] < 3<<20 {
		t.Errorf("expected 3 MiB of changed objects, got %+v", sharing)
	}
	if workers := runJSON[sharingReport](t, "report", master.pid).Sharing.Workers; len(workers) != 1 || workers[0].PID != workerPID {
		t.Errorf("expected the worker %d, got %+v", workerPID, workers)
	}
	if text, _ := runGCView(t, 0, "report", worker); !strings.Contains(text, "object changed") {
		t.Errorf("the text report has no causes:\n%s", text)
	}
	term := showLayer("attach", worker)
	term.Expect(`MiB shared, read within \d+ s`)
	term.SendKeys("m")
	term.Expect(`Sharing over time`)
}
