package cli

import (
	"context"
	"fmt"
	"os"
	"os/exec"

	"gcview/engine/group"
	"gcview/engine/proc"
	"gcview/engine/target"
)

// selectProcesses returns the options that follow the pids in args, or every Ruby if there
// are none.
func selectProcesses(args []string) (options group.Options, err error) {
	for _, arg := range args {
		if !target.IsPID(arg) {
			return options, usageError{fmt.Errorf("%q is not a pid", arg)}
		}
		t, err := target.Resolve(arg)
		if err != nil {
			return options, err
		}
		options.PIDs = append(options.PIDs, t.PID)
	}
	if len(args) == 0 {
		options.ListPIDs = proc.ListPIDs
	}
	return options, nil
}

// A followFunc observes processes until they have exited or ctx is canceled.
type followFunc func(ctx context.Context, processes group.Options) error

// followProcesses calls follow with processes, and with a context that a signal cancels. A
// command, unless empty, is started with stdout and replaces processes. It receives the
// signals while it runs, and determines the exit code.
func followProcesses(ctx context.Context, processes group.Options, command []string, stdout *os.File, follow followFunc) error {
	if len(command) == 0 {
		ctx, stop := cancelOnInterrupt(ctx)
		defer stop()
		return follow(ctx, processes)
	}
	t, err := target.StartCommand(exec.Command(command[0], command[1:]...), stdout)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		t.Program.WaitForState()
		signalCtx, _ := cancelOnInterrupt(ctx) // Descendants may outlive the command.
		context.AfterFunc(signalCtx, cancel)
	}()
	return waitForProgram(t.Program, follow(ctx, group.Options{PIDs: []int{t.Program.PID()}, WaitForStatus: t.Program.WaitForStatus}))
}
