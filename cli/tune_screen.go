package cli

import (
	"context"

	"gcview/engine/analysis"
	"gcview/engine/target"
	"gcview/engine/trace"
	"gcview/tui"
)

// newTraceTuneScreen returns a Tune screen that uses the entire trace file,
// regardless of the playback position. If in is a stream, which cannot be read
// twice, the screen uses the current snapshot's records, as for a process.
func newTraceTuneScreen(in *target.Input) tui.Screen {
	if in.File == nil {
		return tui.NewTuneScreen(nil)
	}
	return tui.NewTuneScreen(func(ctx context.Context) (*analysis.Run, error) {
		replay, err := trace.Open(in.File.Name())
		if err != nil {
			return nil, err
		}
		var run analysis.Run
		replay.ScanRecords(ctx, run.Add)
		return &run, replay.Close()
	})
}
