package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"gcview/engine"
	"gcview/engine/analysis"
	"gcview/engine/cluster"
	"gcview/engine/snapshot"
	"gcview/engine/target"
	"gcview/engine/task"
	"gcview/engine/trace"
	"gcview/engine/units"
	"gcview/views/report"
)

// reportFlags select the source, format and output path of a report.
type reportFlags struct {
	sourceFlags
	format, path   string
	force          bool
	includeObjects bool
	includeWorkers bool
	className      string
	capture        captureFlags
}

// getObjectsFlag returns the name of a set flag that requires the object graph, or
// "" if there is none. With such a flag, the process is stopped while its memory is
// copied.
func (f *reportFlags) getObjectsFlag() string {
	if f.className != "" {
		return "--class"
	}
	if f.format == heapSnapshotFormat {
		return "--format " + heapSnapshotFormat
	}
	if f.includeObjects {
		return "--objects"
	}
	return ""
}

func newReportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report [TARGET | -- CMD...]",
		Short: "Print GC statistics and findings, without a UI",
		Long: `Report on a pid, a command, a trace, a heap dump, a core file, or - for standard
input. With no target, report on 100 collections of the simulator. For the
directory of gcview monitor, say which process ended, how, and what it retained.
With --workers, or for the directory of record --workers, compare all processes.

Text and JSON give findings, GC overhead, percentiles, reasons, rates and Ruby's
own statistics; for a process also its RSS breakdown, and for a dump, a core
file or a pid with --objects its retainers. html is the text as one page,
with plots, the heap map and retainers that expand. csv lists the collections, profiler
is the table of GC::Profiler.report, and png the heap map. heapsnapshot is the
object graph for the Memory panel of Chrome DevTools, and implies --objects.
perfetto has pauses, collections and memory counters for ui.perfetto.dev, and
pauses-csv lists each pause.

A process is read once, unless --cycles or --duration is given, and is never
stopped without --objects or --class. On a dump, --cycles runs full collections.`,
		Example: `  gcview report --duration 30s 4242
  gcview report --workers --duration 1m 4242
  gcview report --objects 4242
  gcview report --class User 4242
  gcview report -- bundle exec rspec
  gcview report heap.json
  gcview report 4242 -o app.heapsnapshot
  gcview report app.trace -o app.json`,
	}
	var flags reportFlags
	format := addEnumFlag(cmd, "format", "output format; inferred from FILE's extension by default", listReportFormats()...)
	cmd.Flags().StringVarP(&flags.path, "output", "o", "", "write to `FILE` instead of standard output")
	cmd.Flags().BoolVar(&flags.keepValues, "values", false, "show the contents of strings and all hash keys, which may be secrets")
	cmd.Flags().BoolVar(&flags.includeObjects, "objects", false, "also read the objects of a pid, which stops it while its memory is copied")
	cmd.Flags().StringVar(&flags.className, "class", "", "report only the merged retention paths of the instances of class `NAME`")
	cmd.Flags().BoolVar(&flags.includeWorkers, workersFlag, false, "report on a pid or command with all its workers: totals, and each one's findings")
	flags.capture.register(cmd)
	force := addForceFlag(cmd)
	flags.register(cmd)
	addPausesFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		flags.format, flags.force = *format, *force
		return flags.run(cmd, args)
	}
	return cmd
}

// printReport prints the text report. UI commands call it when standard output is
// not a terminal.
func printReport(cmd *cobra.Command, args []string, flags sourceFlags) error {
	return (&reportFlags{sourceFlags: flags, format: "text"}).run(cmd, args)
}

func (f *reportFlags) run(cmd *cobra.Command, args []string) (err error) {
	positional, _ := splitCommand(cmd, args)
	if err := checkOutputAgainstInputs(positional, f.path, f.force); err != nil {
		return err
	}
	if f.format, err = inferFormat(cmd, f.format, f.path, listReportFormats()); err != nil {
		return err
	}
	if f.format == "png" && isStdout(f.path) && isTerminal(os.Stdout) {
		return usageError{errors.New("a PNG is binary, and standard output is a terminal; use -o FILE")}
	}
	f.keepStructure = f.format == "html"
	f.statsOnly = (f.format == "text" || f.format == "json") && f.cycleLimit == 0
	if f.includeWorkers || isDirectoryTarget(cmd, args) && cluster.IsTraceDirectory(args[0]) {
		return f.writeClusterReport(cmd, args)
	}
	if isDirectoryTarget(cmd, args) {
		return f.writeDirectoryReport(cmd, args[0])
	}
	t, err := f.resolveArgs(cmd, args)
	if err != nil {
		return err
	}
	if err := cmp.Or(f.checkObjectFlags(cmd, t), f.checkPausesFlag(cmd, t)); err != nil {
		return err
	}
	if cmd.Flags().Changed("class") {
		return f.writeClassPaths(cmd, t)
	}
	if f.format == heapSnapshotFormat {
		return f.writeHeapSnapshot(cmd, t)
	}
	s, err := f.openTarget(cmd, args, t, selectChildStdout(f.path))
	if err != nil {
		return err
	}
	if f.getFormat().newStream != nil {
		return f.writeStream(cmd, s)
	}
	return f.writeReport(cmd, s)
}

// checkObjectFlags returns a usage error if an object graph flag does not apply to
// t.
func (f *reportFlags) checkObjectFlags(cmd *cobra.Command, t *target.Target) error {
	flag, isDump := f.getObjectsFlag(), t.Kind == snapshot.KindDump
	switch {
	case flag != "" && t.PID == 0 && !isDump:
		return usageError{fmt.Errorf("%s requires a pid, a heap dump or a core file", flag)}
	case flag == "" && f.keepValues && !isDump:
		return usageError{errors.New("--values does not apply to a process without --objects")}
	case f.includeObjects && t.PID != 0 && documentFormats[f.format] == nil && f.format != heapSnapshotFormat:
		return usageError{fmt.Errorf("--objects does not apply to --format %s", f.format)}
	}
	return f.capture.validate(cmd, flag != "" && t.PID != 0, "a pid and --objects")
}

// addObjects sets r.Objects from the dump or core file of s, or from its process if
// a flag requires the object graph.
func (f *reportFlags) addObjects(ctx context.Context, r *report.Report, s *target.Source) (err error) {
	var objects *target.Objects
	switch {
	case s.Dump != nil:
		objects = s.Dump.Objects
	case f.getObjectsFlag() == "":
		return nil
	default:
		progress, done := showProgress()
		defer done()
		options := f.capture.buildOptions(f.keepValues, progress)
		options.KeepStructure = f.keepStructure
		if objects, err = s.Target.ReadObjects(ctx, options); err != nil {
			return err
		}
		r.DumpPause, r.Warnings = new(objects.Pause.Seconds()), append(r.Warnings, objects.Dump.Warnings...)
	}
	r.Objects = &report.Objects{Analysis: objects.Analysis, Dominators: objects.Structure.Dominators}
	return nil
}

func (f *reportFlags) writeReport(cmd *cobra.Command, s *target.Source) error {
	classes := engine.ClassSamplingBackground
	if f.getObjectsFlag() == "" && documentFormats[f.format] != nil {
		classes = engine.ClassSamplingReport
	}
	r, err := buildReport(cmd.Context(), s, classes)
	if err == nil {
		err = f.addObjects(cmd.Context(), r, s)
	}
	if err != nil {
		return closeAndWait(s, err)
	}
	if len(r.Records) == 0 && f.getFormat().listsCollections {
		cmd.PrintErrf("gcview: warning: --format %s lists collections, and none was seen; text and json have the rest\n", f.format)
	}
	f.printReportWarnings(cmd, r.Warnings)
	write := selectOutputWriter(f.keepValues)
	return closeAndWait(s, write(f.path, f.force, func(w io.Writer) error { return f.getFormat().write(r, w) }))
}

// printReportWarnings prints warnings, unless the text report lists them on the same terminal.
func (f *reportFlags) printReportWarnings(cmd *cobra.Command, warnings []task.Warning) {
	if f.format != "text" || !isStdout(f.path) || !isTerminal(os.Stdout) {
		printWarnings(cmd, warnings)
	}
}

// visitFrames reads s until the cycle or duration limit in s.Limits, and calls visit
// with each frame that a report needs. classes applies to the last one.
func visitFrames(ctx context.Context, s *target.Source, classes engine.ClassSampling, visit func(*snapshot.Snapshot)) (warnings []task.Warning, err error) {
	shouldFollow := s.Program != nil || s.Limits.IsSet()
	readReportDetails := func() {
		if s.SetClassSampling(classes); classes != engine.ClassSamplingOff {
			s.CompareWithForks()
		}
	}
	if !shouldFollow {
		s.Limits.CycleCount = snapshot.Known[int64](0)
		readReportDetails()
	}
	err = runWithLimits(ctx, s, engine.GranularityCycle, false, func(ctx context.Context, src engine.Source, o trace.Options) error {
		if s.Replay != nil {
			s.ScanRecords(ctx, visit)
			if position := s.Replay.Position(); ctx.Err() != nil && position.Frame < position.Last {
				warnings = []task.Warning{{Message: fmt.Sprintf("reading was interrupted, so the report ends at GC %d", s.Snapshot().Cycle)}}
			}
			return nil
		}
		return trace.Follow(ctx, src, o, func(s *snapshot.Snapshot) error { visit(s); return nil })
	})
	if shouldFollow {
		readReportDetails()
		visit(s.Snapshot())
	}
	return append(warnings, listWarnings(s)...), err
}

// buildReport returns the report of the frames of [visitFrames].
func buildReport(ctx context.Context, s *target.Source, classes engine.ClassSampling) (r *report.Report, err error) {
	r = &report.Report{}
	r.Warnings, err = visitFrames(ctx, s, classes, r.Add)
	if r.DroppedCount > 0 {
		r.Warnings = append(r.Warnings, task.Warning{Message: fmt.Sprintf("a report holds at most %s records, so the first %s are left out",
			units.FormatCount(analysis.MaxRecords), units.FormatCount(r.DroppedCount))})
	}
	return r, err
}
