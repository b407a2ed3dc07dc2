package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"

	"github.com/spf13/cobra"

	"gcview/engine/agent"
	"gcview/engine/subprocess"
	"gcview/engine/task"
	"gcview/tui"
	"gcview/views/sanitize"
)

// tailLineCount is the number of output lines printed after the child process
// exits.
const tailLineCount = 20

func newRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run -- CMD...",
		Short: "Start a Ruby program and open the UI on it",
		Long: `Start a command, wait until it or one of its children is a Ruby, and watch that.
The command's output goes to a private file, which the UI follows. Quitting asks
whether to terminate the command or leave it running. In a forking server, the
key a switches to a worker. The key d takes a heap dump and compares it with the
last; with --dumps it also has the allocation site of each object.

When standard output is not a terminal, the command writes to standard error,
the text report is printed when it ends, and its exit code is propagated.`,
		Example: `  gcview run -- ruby app.rb
  gcview run -- bundle exec rails server
  gcview run --dumps -- ruby leaky.rb`,
		Args: wrapUsageErrors(func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("missing command to run: gcview run -- ruby app.rb")
			}
			return nil
		}),
	}
	cmd.Flags().SetInterspersed(false) // Flags after the command name are passed to the command.
	addUIFlags(cmd)
	addUIMaxPauseFlag(cmd)
	addPausesFlag(cmd)
	dumps := cmd.Flags().Bool("dumps", false, "trace allocations, so that heap dumps have allocation sites")

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		command := exec.Command(args[0], args[1:]...)
		var tracingAgent *agent.Agent
		if *dumps {
			if tracingAgent, err = agent.Preload(command); err != nil {
				return err
			}
			defer func() { err = cmp.Or(err, tracingAgent.Close()) }()
		}
		if supportsEscapes(os.Stdout) {
			return runInUI(cmd, command, tracingAgent)
		}
		s, err := openCommand(cmd.Context(), command, os.Stderr)
		if err != nil {
			return err
		}
		applyPausesFlag(cmd, s)
		return (&reportFlags{format: "text"}).writeReport(cmd, s)
	}
	return cmd
}

// A uiProcess is a child process that the UI displays and can terminate.
type uiProcess struct {
	*subprocess.CapturedProgram
	terminatedByUser bool
}

func (p *uiProcess) Terminate() error {
	p.terminatedByUser = p.IsRunning()
	return p.CapturedProgram.Terminate()
}

// runInUI starts command and opens the UI on it. tracingAgent is nil without --dumps.
func runInUI(cmd *cobra.Command, command *exec.Cmd, tracingAgent *agent.Agent) error {
	captured, err := subprocess.StartCaptured(command)
	if err != nil {
		return err
	}
	p := &uiProcess{CapturedProgram: captured}
	err = showUI(cmd, func(ctx context.Context, progress task.ProgressFunc) (tui.Target, error) {
		progress("waiting for Ruby to start", 0, 0)
		source, err := p.Watch(ctx)
		if err != nil {
			return tui.Target{}, err
		}
		return newProcessGroup(cmd, p).newTarget(source), nil
	})
	if tracingAgent != nil && p.IsRunning() {
		err = errors.Join(err, tracingAgent.Detach())
		cmd.PrintErrln("gcview: allocation tracing cannot be stopped from outside; it slows the program and uses memory until its next restart")
	}
	return p.reportExit(cmd, err)
}

// reportExit prints the state and last output of the process after the UI returned
// err.
func (p *uiProcess) reportExit(cmd *cobra.Command, err error) error {
	if p.IsRunning() {
		cmd.PrintErrf("gcview: the program is still running as pid %d; its output goes to %s\n", p.PID(), sanitize.EscapeLine(p.Path))
		return err
	}
	lines := p.ReadTail(tailLineCount + 1)
	for _, line := range lines[max(0, len(lines)-tailLineCount):] {
		cmd.PrintErrln(sanitize.EscapeLine(line))
	}
	if len(lines) > tailLineCount || p.ExceedsTail() {
		cmd.PrintErrf("gcview: all of its output is in %s\n", sanitize.EscapeLine(p.Path))
	} else {
		err = errors.Join(err, os.Remove(p.Path))
	}
	if p.terminatedByUser {
		return err
	}
	return waitForProgram(p.Program, err)
}
