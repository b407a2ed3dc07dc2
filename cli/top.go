package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"gcview/engine/group"
	"gcview/engine/overview"
	"gcview/engine/task"
	"gcview/tui"
	"gcview/views/report"
)

// defaultTopDuration is the interval over which a printed table measures its rates.
const defaultTopDuration = 2 * time.Second

type topFlags struct {
	tui.TopOptions
	format   string
	duration time.Duration
}

func newTopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "top [PID...]",
		Short: "Show all Rubies, or a server with its workers, on one screen",
		Long: `Show every Ruby that is running, or the given processes with their workers: RSS,
PSS, private memory, growth, GC share, allocation rate and major collections. A
worker that differs from its siblings is marked. enter opens the inspector on a
process, and esc comes back. The table never stops a process.

With --format, or when standard output is not a terminal, measure for --duration
and print the table once.`,
		Example: `  gcview top
  gcview top --sort rss 4242
  gcview top --format json --duration 10s 4242`,
	}
	f := topFlags{duration: defaultTopDuration}
	var metricNames []string
	for _, metric := range overview.Metrics {
		metricNames = append(metricNames, string(metric))
	}
	format := addEnumFlag(cmd, "format", "print the table once in this format", "text", "json")
	sortMetric := addEnumFlag(cmd, "sort", "sort by this `COLUMN`: "+strings.Join(metricNames, ", "), metricNames...)
	cmd.Flags().StringVar(&f.Query.Filter, "filter", "", "list only the processes whose pid, version, user, command or status contains `TEXT`")
	cmd.Flags().BoolVar(&f.ShowsArguments, "arguments", false, "show complete command lines, which may contain secrets")
	cmd.Flags().Var((*positiveDuration)(&f.duration), "duration", "measure the rates of a printed table for this `time`")
	addUIFlags(cmd)
	addUIMaxPauseFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cmd.ArgsLenAtDash() >= 0 {
			return usageError{errors.New("top takes pids; to start a command, use gcview run -- CMD")}
		}
		if f.format = *format; cmd.Flags().Changed("sort") {
			f.Query.SortMetric = overview.Metric(*sortMetric)
		}
		return f.run(cmd, args)
	}
	return cmd
}

func (f *topFlags) run(cmd *cobra.Command, pids []string) error {
	isInteractive := supportsEscapes(os.Stdout) && !cmd.Flags().Changed("format")
	if isInteractive && cmd.Flags().Changed("duration") {
		return usageError{errors.New("--duration applies to a printed table; add --format text")}
	}
	options, err := selectProcesses(pids)
	if err != nil {
		return err
	}
	g, err := group.Start(cmd.Context(), options)
	if err != nil {
		return err
	}
	defer g.Close()
	if !isInteractive {
		return f.printTable(cmd.Context(), g)
	}
	processes := newProcessGroup(cmd, nil).buildUIGroup()
	processes.Follow = func(ctx context.Context) (func() []*group.Member, error) { return waitForMembers(ctx, g) }
	return tui.RunTop(cmd.Context(), processes, f.TopOptions, getBackground(cmd))
}

func (f *topFlags) printTable(ctx context.Context, g *group.Group) error {
	if err := g.WaitUntilSampled(ctx); err != nil {
		return err
	}
	if err := task.Sleep(ctx, f.duration); err != nil {
		return err
	}
	g.Refresh(ctx, false)
	table := overview.NewTable(g.Members(), time.Now(), f.duration).Select(f.Query)
	r := report.Cluster{Table: table, ShowsArguments: f.ShowsArguments}
	return writeOutput(stdioPath, false, func(w io.Writer) error { return documentFormats[f.format](&r, w) })
}
