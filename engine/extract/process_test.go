package extract_test

import (
	"bufio"
	"errors"
	"flag"
	"os"
	"testing"

	"gcview/engine/extract"
	"gcview/engine/graph"
	"gcview/engine/proc"
	"gcview/engine/rubytest"
)

var captureCount = flag.Int("captures", 3, "how often to capture each busy process")

func countReachable(g *graph.Graph, class string) (count int) {
	tree := g.ComputeDominators()
	for id := range g.All() {
		if g.Class(id) == class && tree.IsReachable(id) {
			count++
		}
	}
	return count
}

func checkBusyProcess(t *testing.T, ruby rubytest.Ruby, mode string) {
	t.Parallel()
	cmd := ruby.Command(t.Context(), "testdata/busy.rb", mode)
	cmd.Stderr = os.Stderr
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	if err := errors.Join(inputErr, outputErr, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		t.Fatal(err)
	}
	for range *captureCount {
		result, err := extract.FromProcess(t.Context(), cmd.Process.Pid, extract.Options{})
		if err != nil {
			t.Error(err)
		} else if count := countReachable(result.Heap.Graph, "Retained"); count != 3000 {
			t.Errorf("%d Retained objects are reachable, expected 3000; warnings: %v", count, result.Warnings)
		} else if len(result.Warnings) > 0 { // A thread was stopped while initializing an object.
			t.Log(result.Warnings)
		}
	}
	if err := errors.Join(input.Close(), cmd.Wait()); err != nil {
		t.Errorf("the process did not end normally: %v", err)
	}
}

func TestGraphOfBusyProcessIsExact(t *testing.T) {
	t.Parallel()
	rubytest.SkipIfShort(t, "the race detector slows the emulator tenfold")
	if err := proc.CheckPlatform(); err != nil {
		t.Skip(err)
	}
	for mode, versions := range map[string][]string{"threads": nil, "compact": {"3.3", "3.4", "4.0"}, "ractor": {"3.4", "4.0"}} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) { checkBusyProcess(t, ruby, mode) }, versions...)
		})
	}
}
