package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"gcview/engine/live"
	"gcview/engine/proc"
	"gcview/engine/profile"
	"gcview/engine/profile/options"
	"gcview/engine/profile/retained"
	"gcview/engine/profile/stacks"
	"gcview/engine/snapshot"
	"gcview/engine/target"
	"gcview/engine/units"
	"gcview/views/flame"
	"gcview/views/sanitize"
)

// defaultProfileDuration is the default sampling duration for a pid.
const defaultProfileDuration = time.Minute

// A profileCommand is the state of one invocation of gcview profile.
type profileCommand struct {
	options.Options
	cmd   *cobra.Command
	force *bool
	// startTime is the timestamp substituted into the output file name.
	startTime time.Time
	// hasOutputOptions is true if the output file or format was set explicitly.
	hasOutputOptions bool
}

func newProfileCommand() *cobra.Command {
	c := &profileCommand{Options: options.Default()}
	c.cmd = &cobra.Command{
		Use:   "profile [ACTION] (PID | DUMP | CORE | -- CMD...)",
		Short: "Find the code that allocates, causes collections or leaks native memory",
		Long: `A sampling profiler for an unmodified Ruby, with async-profiler's options.

ACTION is one of these, or a string such as start,event=alloc,file=%p.svg:

  collect   sample, then write the profile (the default)
  start     begin to sample PID in the background
  resume    the same, adding to the profile that was stopped
  stop      end the sampling, and write the profile
  dump      write the profile so far
  status    print whether PID is being sampled
  list      list the events, and whether they work on PID
  version   print the version`,
		Example: `  gcview profile -d 30 -f cpu.svg 1234
  gcview profile -e alloc -g -o flat=20 -- ruby job.rb
  gcview profile --workers -f cpu.svg -- puma -w 4
  gcview profile start -e gc 1234; sleep 600; gcview profile stop -f gc.html 1234
  sudo gcview profile -e malloc -d 30 -o flat=10 1234
  gcview profile -e retained -f retained.svg 1234`,
		RunE: func(_ *cobra.Command, args []string) error { return c.run(args) },
	}
	c.AddFlags(c.cmd.Flags())
	c.force = addForceFlag(c.cmd)
	c.cmd.ValidArgsFunction = func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveDefault
		}
		return toStrings(options.ListActions()), cobra.ShellCompDirectiveDefault
	}
	for flag, words := range map[string][]string{
		"event":  toStrings(stacks.ListEvents()),
		"output": {"summary", "traces", "flat", "collapsed", "svg", "tree", "jfr", "pprof"},
	} {
		cobra.CheckErr(c.cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
	}
	return c.cmd
}

func toStrings[T ~string](values []T) (words []string) {
	for _, value := range values {
		words = append(words, string(value))
	}
	return words
}

func (c *profileCommand) run(args []string) error {
	c.startTime = time.Now()
	words, command := splitCommand(c.cmd, args)
	arg, err := c.parseArgs(words, len(command) > 0)
	switch {
	case err != nil:
		return usageError{err}
	case c.Action == options.Version:
		_, err := fmt.Println("gcview version", c.cmd.Root().Version)
		return err
	case len(command) > 0 && c.Action == options.Collect:
		return c.collectCommand(command)
	case arg == "" && len(command) == 0 && c.Action == options.List:
		return listEvents(nil)
	case arg == "" && c.Action == options.Collect:
		return usageError{errors.New("name a pid, a heap dump, or a command after --")}
	case arg == "":
		return usageError{fmt.Errorf("%s needs the pid of a running Ruby", c.Action)}
	}
	t, err := target.Resolve(arg)
	if err != nil {
		return err
	}
	if t.Kind != snapshot.KindProcess {
		defer t.Input.Close() //nolint:errcheck // The input is read-only.
		return c.collectDump(t, arg)
	}
	if c.Action == options.Collect && c.Event.IsHeapSnapshot() {
		return c.collectHeap(t)
	}
	switch c.Action {
	case options.Collect:
		return c.collectProcess(t.PID)
	case options.List:
		eventSupport, err := profile.ProbeEvents(c.cmd.Context(), t.PID)
		if err != nil {
			return err
		}
		return listEvents(eventSupport)
	default:
		return c.runBackgroundAction(t.PID)
	}
}

// parseArgs parses the action and option strings in words, and returns the target
// argument.
func (c *profileCommand) parseArgs(words []string, hasCommand bool) (targetArg string, err error) {
	if last := len(words) - 1; last >= 0 && !hasCommand && !isOptionString(words[last]) {
		words, targetArg = words[:last], words[last]
	}
	for _, word := range words {
		if err := c.Parse(word); err != nil {
			if _, lookupErr := exec.LookPath(word); lookupErr == nil && !hasCommand {
				err = fmt.Errorf("%w; to profile a command, put -- before it", err)
			}
			return "", err
		}
	}
	c.hasOutputOptions = c.File != "" || c.Output != options.Default().Output
	if c.Format == 0 && !strings.HasSuffix(strings.ToLower(c.File), ".pb.gz") {
		if err := checkExtension(c.File, "txt", "text", "svg", "html", "collapsed", "folded", "jfr", "pprof", "pb.gz"); err != nil {
			return "", err
		}
	}
	return targetArg, c.Resolve()
}

// isOptionString reports whether word is an action or an option string, rather than
// a pid or a file.
func isOptionString(word string) bool {
	_, err := os.Stat(word)
	return slices.Contains(options.ListActions(), options.Action(word)) || err != nil && strings.ContainsAny(word, ",=")
}

func (c *profileCommand) collectProcess(pid int) error {
	if err := c.checkOutput(pid); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(c.cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	session, err := profile.Start(ctx, live.NewPIDFinder(pid), c.Sampling)
	if err != nil {
		return err
	}
	duration := cmp.Or(c.Duration, defaultProfileDuration)
	if isTerminal(os.Stderr) {
		fmt.Fprintf(os.Stderr, "Sampling %s in pid %d for %s; Ctrl-C ends it sooner.\n",
			session.Profile().Event, pid, units.FormatSeconds(duration.Seconds()))
		if c.Event == stacks.Malloc {
			fmt.Fprintln(os.Stderr, profile.MallocWarning)
		}
		if note := profile.FormatWorkersNote(pid, proc.ListWorkers(pid)); note != "" && !c.Workers {
			fmt.Fprintln(os.Stderr, note)
		}
	}
	defer time.AfterFunc(duration, stop).Stop()
	<-session.Done()
	stop()
	return errors.Join(c.writeProfile(pid, session.Profile()), session.Close())
}

func (c *profileCommand) collectCommand(command []string) error {
	if err := cmp.Or(profile.ValidateOptions(c.Sampling), c.checkOutput(0)); err != nil {
		return err
	}
	stdout := os.Stdout
	if isStdout(c.File) {
		stdout = os.Stderr
	}
	t, err := target.StartCommand(exec.Command(command[0], command[1:]...), stdout)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(c.cmd.Context())
	defer stop()
	session, err := profile.Start(ctx, t.Program.NewFinder(), c.Sampling)
	if err != nil {
		return waitForProgram(t.Program, err)
	}
	if c.Duration > 0 {
		defer time.AfterFunc(c.Duration, stop).Stop()
	}
	<-session.Done()
	return waitForProgram(t.Program, errors.Join(c.writeProfile(session.PID(), session.Profile()), session.Close()))
}

func (c *profileCommand) collectDump(t *target.Target, path string) error {
	switch {
	case c.Action != options.Collect:
		return usageError{fmt.Errorf("%s needs the pid of a running Ruby, not a file", c.Action)}
	case t.Kind == snapshot.KindTrace:
		return fmt.Errorf("%s is a trace, which contains no stacks; profile takes a pid, a heap dump or a command", t.Input.Name)
	case c.Event != "" && !c.Event.IsHeapSnapshot():
		return fmt.Errorf("the %s event needs a running Ruby; a heap dump has only retained and sites", c.Event)
	case c.NoPause || c.MaxPause > 0:
		return usageError{errors.New("--no-pause and --max-pause require a pid")}
	}
	return c.collectHeap(t, path)
}

// collectHeap writes the profile of the live objects of t. inputPaths contains the
// path of t, unless t is a process.
func (c *profileCommand) collectHeap(t *target.Target, inputPaths ...string) error {
	if err := c.checkOutput(t.PID, inputPaths...); err != nil {
		return err
	}
	d, err := readHeap(c.cmd, t, target.Options{MaxPause: c.MaxPause, NoPause: c.NoPause})
	if err != nil {
		return err
	}
	p, err := retained.BuildProfile(d, cmp.Or(c.Event, retained.ListEvents(d)[0]))
	if err != nil {
		return fmt.Errorf("%s: %w", t, err)
	}
	return c.writeProfile(t.PID, p)
}

// checkOutput returns an error if the profile cannot be written, so that the
// command fails before sampling.
func (c *profileCommand) checkOutput(pid int, inputs ...string) error {
	if c.Format.IsBinary() && isStdout(c.File) && isTerminal(os.Stdout) {
		return usageError{errors.New("this output is binary; name a file with -f, or redirect it")}
	}
	return checkOutputAgainstInputs(inputs, c.ExpandPath(pid, c.startTime), *c.force)
}

func (c *profileCommand) writeProfile(pid int, p *stacks.Profile) error {
	if len(p.Traces) == 0 && p.Duration > 0 && p.Event != stacks.Malloc {
		p.Notes = append(p.Notes, fmt.Sprintf("The %s event did not occur in %s; is the process busy?", p.Event, units.FormatSeconds(p.Duration.Seconds())))
	}
	path := c.ExpandPath(pid, c.startTime)
	err := writeOutput(path, *c.force, func(w io.Writer) error { return flame.Write(w, p, c.Output) })
	if err != nil || c.Format == options.Text && isStdout(path) {
		return err // The text summary already includes the warnings.
	}
	if !isStdout(path) {
		fmt.Fprintf(os.Stderr, "Wrote %s to %s.\n", describeProfile(p), sanitize.EscapeLine(path))
	}
	fmt.Fprint(os.Stderr, formatProfileWarnings(p))
	return nil
}

func describeProfile(p *stacks.Profile) string {
	samples, _ := p.Sum()
	return fmt.Sprintf("%s (%s)", units.FormatQuantity(samples, p.Event.SampleUnit()), p.Event)
}

// formatProfileWarnings returns one line for each note of p and each reason for
// dropped samples.
func formatProfileWarnings(p *stacks.Profile) string {
	var text strings.Builder
	for _, note := range p.Notes {
		fmt.Fprintln(&text, sanitize.EscapeLine(note))
	}
	for _, dropped := range p.Lost {
		if p.Event.IsHeapSnapshot() {
			fmt.Fprintf(&text, "Excluded %s: %s.\n", units.FormatQuantity(dropped.Samples, "object"), dropped.Reason)
			continue
		}
		fmt.Fprintf(&text, "Lost %s: %s.\n", units.FormatQuantity(dropped.Samples, "sample"), dropped.Reason)
	}
	return text.String()
}
