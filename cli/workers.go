package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"gcview/engine/cluster"
	"gcview/engine/group"
	"gcview/engine/proc"
	"gcview/engine/target"
)

const workersFlag = "workers"

// resolveWorkersTarget returns the pid or command in args. otherFlags lists the flags of
// cmd that apply with --workers, besides the common ones.
func (f *sourceFlags) resolveWorkersTarget(cmd *cobra.Command, args []string, otherFlags ...string) (*target.Target, error) {
	if name := findSetFlagExcept(cmd, append(otherFlags, workersFlag, "duration", "output", "force")...); name != "" {
		return nil, usageError{fmt.Errorf("--%s does not apply with --workers", name)}
	}
	if positional, command := splitCommand(cmd, args); len(command) == 0 && (len(positional) == 0 || !target.IsPID(positional[0])) {
		return nil, usageError{errors.New("--workers requires a pid or -- CMD")}
	}
	t, err := f.resolveArgs(cmd, args)
	if err != nil {
		return nil, err
	}
	return t, proc.CheckPlatform()
}

// followWorkers is [followProcesses] for t, the pid or command in args.
func followWorkers(cmd *cobra.Command, args []string, t *target.Target, stdout *os.File, follow followFunc) error {
	_, command := splitCommand(cmd, args)
	return followProcesses(cmd.Context(), group.Options{PIDs: []int{t.PID}}, command, stdout, func(ctx context.Context, processes group.Options) error {
		if err := follow(ctx, processes); len(command) == 0 || !errors.Is(err, proc.ErrNoProcess) {
			return err
		}
		return cluster.ErrNoRuby // The command has already exited.
	})
}
