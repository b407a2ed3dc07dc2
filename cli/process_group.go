package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"gcview/engine/dumper"
	"gcview/engine/group"
	"gcview/engine/live"
	"gcview/engine/proc"
	"gcview/engine/task"
	"gcview/tui"
)

// A processGroup is the set of Ruby processes that the UI can switch between: the
// processes of program, or all Ruby processes on this host if program is nil.
type processGroup struct {
	// program is nil if gcview started no command.
	program *uiProcess
	// dumper is shared, so that each process keeps its baseline across switches.
	dumper *dumper.Dumper
	// measuresPauses is true with --pauses.
	measuresPauses bool
}

// newProcessGroup returns a group with the --max-pause of cmd. program may be nil.
func newProcessGroup(cmd *cobra.Command, program *uiProcess) processGroup {
	return processGroup{program, &dumper.Dumper{MaxPause: getUIMaxPause(cmd)}, isPausesFlagSet(cmd)}
}

// buildUIGroup returns p for the UI, without an attached process.
func (p processGroup) buildUIGroup() *tui.ProcessGroup {
	return &tui.ProcessGroup{Follow: p.startGroup, NewOpener: func(m *group.Member) tui.Opener { return withHistory(p.wrapAttach(m.Attach)) }}
}

// startGroup implements [tui.ProcessGroup.Follow].
func (p processGroup) startGroup(ctx context.Context) (func() []*group.Member, error) {
	options := group.Options{ListPIDs: proc.ListPIDs}
	if p.program != nil {
		options.ListPIDs = func() ([]int, error) { return p.program.ListProcesses(), nil }
	}
	g, err := group.Start(ctx, options)
	if err != nil {
		return nil, err
	}
	return waitForMembers(ctx, g)
}

// waitForMembers waits until g is sampled, and returns g.Members. If some members are
// ready after firstTableDelay, it does not wait for the others.
func waitForMembers(ctx context.Context, g *group.Group) (func() []*group.Member, error) {
	const firstTableDelay = 300 * time.Millisecond
	delayCtx, cancel := context.WithTimeout(ctx, firstTableDelay)
	defer cancel()
	if g.WaitUntilSampled(delayCtx) == nil || len(g.Members()) > 0 {
		return g.Members, nil
	}
	return g.Members, g.WaitUntilSampled(ctx)
}

// newOpener returns a function that attaches to pid, which the user selected.
func (p processGroup) newOpener(pid int) tui.Opener {
	return p.wrapAttach(func(ctx context.Context) (*live.Source, error) { return live.Attach(ctx, pid) })
}

// wrapAttach returns a function that opens the source of attach for the UI.
func (p processGroup) wrapAttach(attach func(context.Context) (*live.Source, error)) tui.Opener {
	return func(ctx context.Context, _ task.ProgressFunc) (tui.Target, error) {
		source, err := attach(ctx)
		if err != nil {
			return tui.Target{}, err
		}
		return p.newTarget(source), nil
	}
}

// newTarget returns the UI target for source, with its screens.
func (p processGroup) newTarget(source *live.Source) tui.Target {
	if p.measuresPauses {
		source.SetPauseMeasurement(true)
	}
	t := tui.Target{Source: source, ProcessGroup: p.buildUIGroup()}
	t.ProcessGroup.AttachedPID = source.PID
	t.EndMessage = "The process has exited. b goes back in its history, and a attaches to another."
	if p.program != nil {
		t.Program = p.program
	}
	d := &screenDumper{processGroup: p, source: source}
	t.Screens = []tui.Screen{tui.NewDumperScreen(d), tui.NewTuneScreen(nil), tui.NewProfileScreen(d.addHeapEvents(newProcessProfiler(source.PID)))}
	return t
}
