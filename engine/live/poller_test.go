package live

import (
	"testing"

	"gcview/engine/proc"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

func TestBootingRubyIsNotReportedAsGCDisabled(t *testing.T) {
	if err := proc.CheckPlatform(); err != nil {
		t.Skip(err)
	}
	for range 10 { // Not every attach happens during boot.
		ruby := rubytest.RequireNewest(t).Command(t.Context(), "-e", "sleep")
		if err := ruby.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = ruby.Wait() }) // Cancelling the test's context kills the process.
		if first := (&rubyFixture{tb: t, pid: ruby.Process.Pid}).attach().Snapshot(); first.Switches&snapshot.SwitchDisabled != 0 {
			t.Fatalf("SwitchDisabled is set in the first frame, at GC %d", first.Cycle)
		}
	}
}
