package trace

import (
	"bufio"
	"testing"

	"gcview/engine"
	"gcview/engine/live"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

func TestRubyProcessSnapshotsRoundTrip(t *testing.T) {
	const script = `
		$stdout.sync = true; puts
		kept = []
		loop { 5000.times { kept[rand(20_000)] = "s" * rand(200) }; sleep 0.005 }`
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		cmd := ruby.Command(t.Context(), "-e", script)
		stdout, err := cmd.StdoutPipe()
		requireNoError(t, err)
		requireNoError(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() }) // Cancellation of the test's context has killed the process.
		bufio.NewScanner(stdout).Scan()

		src, err := live.Attach(t.Context(), cmd.Process.Pid)
		requireNoError(t, err)
		src.SetRSSSampling(true)
		var snapshots []*snapshot.Snapshot
		requireNoError(t, Follow(t.Context(), src, Options{Granularity: engine.GranularityStep, MaxCycleCount: 20},
			func(s *snapshot.Snapshot) error { snapshots = append(snapshots, s); return nil }))
		requireNoError(t, src.Close())

		if frames := readAllFrames(t, mustOpen(t, encodeTrace(t, snapshots, 3)), snapshots); len(frames) != len(snapshots) || len(snapshots) < 2 {
			t.Errorf("replayed %d frames of %d", len(frames), len(snapshots))
		}
	})
}
