package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"gcview/engine/dump"
	"gcview/engine/extract"
	"gcview/engine/target"
	"gcview/engine/units"
	"gcview/views/report"
	"gcview/views/sanitize"
)

type dumpFlags struct {
	capture    captureFlags
	path       string
	keepValues bool
	force      *bool
}

func newDumpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dump (PID | CORE) -o FILE",
		Short: "Write a heap dump of a running Ruby or a core file",
		Long: `Write a heap dump from outside, with the name of each reference. The process
needs no preparation and runs none of gcview's code. It is stopped only while
its memory is copied.

The file has the format of ObjectSpace.dump_all, and only you can read it. A
name that ends in .gz or .zst is compressed.`,
		Example: `  gcview dump 4242 -o heap.json.zst
  gcview dump core.4242 -o heap.json
  ssh HOST gcview dump 4242 -o - | gcview report -`,
		Args: wrapUsageErrors(func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("expected one pid or core file; gcview attach lists the running Rubies")
			}
			return nil
		}),
	}
	var flags dumpFlags
	cmd.Flags().StringVarP(&flags.path, "output", "o", "", "write the dump to `FILE`, or with - to standard output")
	cmd.Flags().BoolVar(&flags.keepValues, "values", false, "include the contents of strings and all hash keys, which may be secrets")
	flags.force = addForceFlag(cmd)
	flags.capture.register(cmd)
	cmd.RunE = flags.run
	return cmd
}

func (f *dumpFlags) checkOutput(inputs []string) error {
	switch {
	case f.path == "":
		return usageError{errors.New("missing dump output path: -o FILE, or -o - for standard output")}
	case f.path == stdioPath && isTerminal(os.Stdout):
		return usageError{errors.New("a heap dump is large, and standard output is a terminal; with ssh or kubectl exec, leave out -t")}
	}
	if err := checkExtension(f.path, "json", "jsonl", "ndjson", "gz", "zst"); err != nil {
		return err
	}
	return checkOutputAgainstInputs(inputs, f.path, *f.force)
}

func (f *dumpFlags) run(cmd *cobra.Command, args []string) error {
	if err := f.checkOutput(args); err != nil {
		return err
	}
	t, err := target.Resolve(args[0])
	if err != nil {
		return err
	}
	if err := f.capture.validate(cmd, t.PID != 0, "a pid"); err != nil {
		return err
	}
	ctx := cmd.Context()
	if !isStdout(f.path) { // A signal must not leave a temporary file.
		var stop context.CancelFunc
		ctx, stop = cancelOnInterrupt(ctx)
		defer stop()
	}
	var result *extract.Result
	err = writePrivateOutput(f.path, *f.force, func(w io.Writer) error {
		progress, done := showProgress()
		defer done()
		return dump.CompressForPath(w, f.path, func(w io.Writer) (err error) {
			result, err = t.ExtractHeap(ctx, extract.Options{
				Dump: w, SkipGraph: true, KeepValues: f.keepValues, PrintsAllKeys: f.keepValues, MaxPause: f.capture.maxPause, NoPause: f.capture.noPause, Progress: progress,
			})
			return err
		})
	})
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("interrupted, so %s was not written", f.path)
	} else if err != nil {
		return err
	}
	printWarnings(cmd, result.Warnings)
	f.printSummary(cmd, t, result)
	return nil
}

func (f *dumpFlags) printSummary(cmd *cobra.Command, t *target.Target, result *extract.Result) {
	path, argument := sanitize.EscapeLine(f.path), sanitize.EscapeLine(units.QuotePath(f.path))
	destination := path
	info, err := os.Stat(f.path)
	isFile := !isStdout(f.path) && err == nil && info.Mode().IsRegular()
	if isFile {
		destination += " (" + units.FormatBytes(info.Size()) + ")"
	} else if isStdout(f.path) {
		destination = "standard output"
	}
	cmd.PrintErrf("gcview: wrote %s of %s (Ruby %s) to %s\n",
		units.FormatQuantity(result.ObjectCount, "object"), sanitize.EscapeLine(t.String()), sanitize.EscapeLine(result.Release), destination)
	if t.PID != 0 {
		cmd.PrintErrln("gcview:", report.FormatDumpPause(result.Pause.Seconds()))
		printWorkersNote(cmd, t.PID)
	}
	if result.IsApproximate {
		cmd.PrintErrln("gcview: warning: the dump is approximate, because the process ran while its memory was copied")
	}
	switch {
	case isFile && t.PID != 0:
		cmd.PrintErrf("gcview: next: gcview report %s, or later, to find a memory leak: gcview diff %[1]s %d\n", argument, t.PID)
	case isFile:
		cmd.PrintErrf("gcview: next: gcview report %s, or gcview attach %[1]s\n", argument)
	}
}
