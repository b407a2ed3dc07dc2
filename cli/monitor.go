package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/spf13/cobra"

	"gcview/engine/group"
	"gcview/engine/monitor"
	"gcview/engine/proc"
	"gcview/engine/proc/capture"
	"gcview/engine/units"
	"gcview/views/sanitize"
)

type monitorFlags struct {
	options                     monitor.Options
	address, maxSize, threshold string
}

func newMonitorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "monitor [PID... | -- CMD...]",
		Short: "Export metrics to Prometheus, and keep a flight recording",
		Long: `Follow the given processes or a command, with all their workers, until they have
exited. With no arguments, follow every Ruby that you may read. No terminal is
needed, and all processes share one CPU budget.

--listen serves /metrics, on loopback unless the address has a host. --dir keeps
each process's recent trace, last stacks and exit, for gcview report DIR. Only
--dump-at-rss ever stops a process, while its memory is copied.`,
		Example: `  gcview monitor --listen 9394
  gcview monitor --dir /var/lib/gcview --dump-at-rss 70% 4242
  gcview monitor --listen 0.0.0.0:9394 -- bundle exec puma`,
	}
	var f monitorFlags
	flags := cmd.Flags()
	flags.StringVar(&f.address, "listen", "", "serve /metrics at `ADDR`: a port on loopback, or HOST:PORT")
	flags.StringVar(&f.options.Directory, "dir", "", "keep the flight recording in `DIR`")
	flags.StringVar(&f.maxSize, "max-size", units.FormatBytes(monitor.DefaultMaxSize), "delete the oldest files of the recording above this `SIZE`")
	flags.StringVar(&f.threshold, "dump-at-rss", "", "take a heap dump above `SIZE|PERCENT`: an RSS, or the part of a cgroup's limit that its processes use")
	flags.DurationVar(&f.options.DumpCooldown, "dump-cooldown", monitor.DefaultDumpCooldown, "wait this `time` between two dumps of one process")
	flags.DurationVar(&f.options.MaxPause, "max-pause", capture.DefaultMaxPause, "refuse to stop a process for longer than this `time`")
	addPausesFlag(cmd)
	cmd.RunE = f.run
	return cmd
}

// parseOptions validates the flags, and completes f.options.
func (f *monitorFlags) parseOptions(cmd *cobra.Command) (err error) {
	o, isSet := &f.options, cmd.Flags().Changed
	for _, dependency := range [][2]string{{"max-size", "dir"}, {"dump-at-rss", "dir"}, {"dump-cooldown", "dump-at-rss"}, {"max-pause", "dump-at-rss"}} {
		if isSet(dependency[0]) && !isSet(dependency[1]) {
			return fmt.Errorf("--%s requires --%s", dependency[0], dependency[1])
		}
	}
	switch {
	case !isSet("listen") && !isSet("dir"):
		return errors.New("give --listen ADDR for metrics, --dir DIR for a flight recording, or both")
	case isSet("dir") && o.Directory == "":
		return errors.New("--dir cannot be empty")
	case o.DumpCooldown <= 0 || o.MaxPause <= 0:
		return errors.New("--dump-cooldown and --max-pause must be positive")
	}
	if isSet("listen") {
		if o.Address, err = monitor.ParseAddress(f.address); err != nil {
			return fmt.Errorf("--listen: %w", err)
		}
	}
	if isSet("dump-at-rss") {
		if o.DumpThreshold, err = monitor.ParseThreshold(f.threshold); err != nil {
			return fmt.Errorf("--dump-at-rss: %w", err)
		}
	}
	if o.MaxSize, err = units.ParseBytes(f.maxSize); err != nil {
		return fmt.Errorf("--max-size: %w", err)
	} else if o.MaxSize < monitor.MinMaxSize {
		return fmt.Errorf("--max-size must be at least %s", units.FormatBytes(monitor.MinMaxSize))
	}
	return nil
}

func (f *monitorFlags) run(cmd *cobra.Command, args []string) error {
	pids, command := splitCommand(cmd, args)
	switch err := f.parseOptions(cmd); {
	case err != nil:
		return usageError{err}
	case len(pids) > 0 && len(command) > 0:
		return usageError{errors.New("give pids or a command, not both")}
	case len(command) == 0 && cmd.ArgsLenAtDash() >= 0:
		return usageError{errors.New("a command must follow --")}
	}
	processes, err := selectProcesses(pids)
	if err != nil {
		return err
	}
	if err := proc.CheckPlatform(); err != nil {
		return err
	}
	handleBrokenPipe() // The monitor outlives the reader of its log.
	var logMutex sync.Mutex
	f.options.Log = func(message string) {
		logMutex.Lock()
		defer logMutex.Unlock()
		cmd.PrintErrln("gcview:", sanitize.EscapeLine(message))
	}
	m, err := monitor.Open(f.options)
	if err != nil {
		return err
	}
	defer m.Close() //nolint:errcheck // Every file has been closed, and its error logged.
	return followProcesses(cmd.Context(), processes, command, os.Stdout, func(ctx context.Context, processes group.Options) error {
		processes.MeasuresPauses = isPausesFlagSet(cmd)
		if err := m.Run(ctx, processes); len(command) == 0 || !errors.Is(err, proc.ErrNoProcess) {
			return err
		}
		return nil // The command has already exited.
	})
}
