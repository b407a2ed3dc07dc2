package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"gcview/engine/heap"
	"gcview/engine/target"
	"gcview/views/report"
)

// writeClassPaths writes the merged retention paths of the instances of f.className
// in t.
func (f *reportFlags) writeClassPaths(cmd *cobra.Command, t *target.Target) error {
	switch {
	case f.className == "":
		return usageError{errors.New("--class requires a class name")}
	case f.format != "text" && f.format != "json":
		return usageError{fmt.Errorf("--class writes text or json, not %s", f.format)}
	}
	if name := findSetFlag(cmd, "cycles", "duration", "seed", "set", "ruby"); name != "" {
		return usageError{fmt.Errorf("--%s does not apply with --class, which reads the heap once", name)}
	}
	h, err := f.readHeap(cmd, t)
	if err != nil {
		return err
	}
	f.printReportWarnings(cmd, h.Warnings)
	instances, err := h.Graph.SelectInstances(f.className)
	if err != nil {
		return err
	}
	paths := &report.ClassPaths{Class: f.className, Heap: h, MergedPaths: h.Graph.ComputeStructure().MergePaths(instances)}
	format, write := paths.WriteText, selectOutputWriter(f.keepValues)
	if f.format == "json" {
		format = paths.WriteJSON
	}
	return write(f.path, f.force, format)
}

func (f *reportFlags) readHeap(cmd *cobra.Command, t *target.Target) (*heap.Heap, error) {
	return readHeap(cmd, t, f.capture.buildOptions(f.keepValues, nil))
}

// readHeap reads the objects of a dump, core file or process, and shows the progress.
func readHeap(cmd *cobra.Command, t *target.Target, options target.Options) (*heap.Heap, error) {
	if t.PID != 0 {
		printWorkersNote(cmd, t.PID)
	}
	progress, done := showProgress()
	defer done()
	options.Progress = progress
	h, _, err := t.ReadHeap(cmd.Context(), options)
	return h, err
}
