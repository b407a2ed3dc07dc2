package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"gcview/engine/subprocess"
	"gcview/engine/target"
	"gcview/views/sanitize"
)

// openCommand starts command and attaches to its Ruby process. If that fails, it
// waits for the command to exit.
func openCommand(ctx context.Context, command *exec.Cmd, stdout *os.File) (*target.Source, error) {
	t, err := target.StartCommand(command, stdout)
	if err != nil {
		return nil, err
	}
	s, err := t.Open(ctx, target.Options{})
	if err != nil {
		return nil, waitForProgram(t.Program, err)
	}
	return s, nil
}

// waitForProgram prints a non-nil err immediately, and waits for program to exit.
// It returns an exitStatusError with the program's exit code if nonzero, or else
// with exitFailed if err is not nil.
func waitForProgram(program *subprocess.Program, err error) error {
	failureCode := 0
	if err != nil {
		failureCode = exitFailed
		if !errors.Is(err, context.Canceled) {
			fmt.Fprintln(os.Stderr, "gcview:", sanitize.EscapeLine(err.Error()))
		}
	}
	if code := cmp.Or(program.Wait(), failureCode); code != 0 {
		return exitStatusError(code)
	}
	return nil
}
