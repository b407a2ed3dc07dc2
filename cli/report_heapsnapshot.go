package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"gcview/engine/target"
	"gcview/engine/task"
	"gcview/views/report/heapsnapshot"
)

// writeHeapSnapshot writes the objects of t, which is a pid, a dump or a core file.
func (f *reportFlags) writeHeapSnapshot(cmd *cobra.Command, t *target.Target) error {
	if name := findSetFlag(cmd, "cycles", "duration"); name != "" {
		return usageError{fmt.Errorf("--%s does not apply to --format %s", name, heapSnapshotFormat)}
	}
	h, err := f.readHeap(cmd, t)
	if err != nil {
		return err
	}
	if h.IsApproximate { // The heapsnapshot format has no field for IsApproximate.
		printWarnings(cmd, []task.Warning{{Message: "the snapshot is approximate, because the process ran while its memory was copied"}})
	}
	printWarnings(cmd, h.Warnings)
	return writePrivateOutput(f.path, f.force, func(w io.Writer) error { return heapsnapshot.Write(w, h.Graph) })
}
