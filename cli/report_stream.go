package cli

import (
	"cmp"
	"context"
	"io"

	"github.com/spf13/cobra"

	"gcview/engine"
	"gcview/engine/snapshot"
	"gcview/engine/target"
)

func (f *reportFlags) writeStream(cmd *cobra.Command, s *target.Source) error {
	return closeAndWait(s, writeOutput(f.path, f.force, func(w io.Writer) error {
		ctx, cancel := context.WithCancel(cmd.Context())
		defer cancel()
		stream, hasPauses := f.getFormat().newStream(w), false
		warnings, err := visitFrames(ctx, s, engine.ClassSamplingOff, func(frame *snapshot.Snapshot) {
			if hasPauses = hasPauses || frame.Pauses != nil; stream.Add(frame) != nil {
				cancel() // Close returns the error.
			}
		})
		if printWarnings(cmd, warnings); !hasPauses && err == nil {
			cmd.PrintErrln("gcview: warning: the output has no pauses, because they were not measured; --pauses measures those of a process")
		}
		return cmp.Or(stream.Close(), err)
	}))
}
