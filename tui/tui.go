// Package tui is the Bubble Tea program. It routes keys to screens and commands to
// the driver, stores the cursors, and assigns screen regions to views.
//
// It draws only on a key press or a driver status update, so its idle CPU usage is
// negligible.
package tui

import (
	"context"
	"errors"
	"runtime"
	"runtime/debug"
	"time"

	"gcview/engine/overview"
	"gcview/engine/task"
)

// uiStartDelay is the maximum wait for a target to open before the UI starts, so
// that an early error causes no screen flicker.
const uiStartDelay = 20 * time.Millisecond

// disableGCDuringStartup disables Go's garbage collector for startupDuration. The
// cell buffers of the first frame would otherwise trigger three GC cycles on a heap
// with almost no garbage.
func disableGCDuringStartup() {
	const startupDuration = 100 * time.Millisecond
	percent := debug.SetGCPercent(-1)
	time.AfterFunc(startupDuration, func() { debug.SetGCPercent(percent) })
}

// Run opens a target and shows it until the user quits.
func Run(ctx context.Context, open Opener, background Background) error {
	return runSession(ctx, background, func(s *session) error {
		select {
		case <-s.addInspector(open).openJob.finished:
			return s.getLastInspector().openJob.err
		case <-time.After(uiStartDelay):
			return nil
		}
	})
}

// TopOptions is the initial state of the table of processes.
type TopOptions struct {
	Query          overview.Query
	ShowsArguments bool
}

// RunTop shows the table of processes until the user quits.
func RunTop(ctx context.Context, processes *ProcessGroup, options TopOptions, background Background) error {
	return runSession(ctx, background, func(s *session) error {
		s.processes, s.showsTable, s.table.view.ShowsArguments = processes, true, options.ShowsArguments
		s.table.view.SetQuery(options.Query)
		return nil
	})
}

func runSession(ctx context.Context, background Background, initialize func(*session) error) error {
	runtime.GOMAXPROCS(task.Parallelism + 1)
	disableGCDuringStartup()
	var s session
	err := runWithTaskGroup(ctx, func(tasks *taskGroup) error {
		s.tasks = tasks
		if err := initialize(&s); err != nil {
			return err
		}
		return runApp(tasks, &s, background)
	})
	return errors.Join(err, s.closeTargets())
}
