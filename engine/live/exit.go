package live

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"gcview/engine"
	"gcview/engine/proc/exitstop"
	"gcview/engine/snapshot"
	"gcview/engine/task"
)

// An ExitSource is a [Source] that tracks whether the final counters of an exited
// Ruby were read, and reports a warning if they were not.
type ExitSource struct {
	*Source
	// exit is the exitState of the most recently opened Ruby. It is nil in a source
	// created by [AttachUntilExit].
	exit atomic.Pointer[exitState]
	// exitEvents receives the exitState of each Ruby that is suspended at exit.
	exitEvents chan *exitState
}

type exitState struct {
	ruby *Ruby
	// stop is nil if armErr is non-nil.
	stop   *exitstop.Stop
	armErr error
	// cancel terminates the goroutine that waits on stop.Reached.
	cancel  context.CancelFunc
	isFinal atomic.Bool
}

// AttachUntilExit is like [Attach], but returns an ExitSource for a recording.
// Process pid is never suspended, so its final counters are not read.
func AttachUntilExit(ctx context.Context, pid int) (*ExitSource, error) {
	source, err := Attach(ctx, pid)
	if err != nil {
		return nil, err
	}
	return &ExitSource{Source: source}, nil
}

// WatchUntilExit is like [Watch], for a command that gcview has started. Each Ruby
// process is suspended after it executes its last Ruby code, until Next has read
// its final counters.
func WatchUntilExit(ctx context.Context, find FindFunc) (_ *ExitSource, err error) {
	s := &ExitSource{exitEvents: make(chan *exitState)}
	s.Source, err = Watch(ctx, func() (*Ruby, error) {
		ruby, err := find()
		if err == nil {
			s.armExitStop(ruby)
		}
		return ruby, err
	})
	if err != nil {
		s.disarmExitStop()
		return nil, err
	}
	return s, nil
}

func (s *ExitSource) armExitStop(ruby *Ruby) {
	s.disarmExitStop()
	ctx, cancel := context.WithCancel(context.Background())
	exit := &exitState{ruby: ruby, cancel: cancel}
	functions, err := ruby.FindExitFunctions()
	if err == nil {
		exit.stop, err = exitstop.SetBreakpoints(ruby.PID, functions)
	}
	exit.armErr = err
	s.exit.Store(exit)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, exit.stop.Release)
	go func() {
		select {
		case <-exit.stop.Reached():
		case <-ctx.Done():
			return
		}
		select {
		case s.exitEvents <- exit:
		case <-ctx.Done():
		}
	}()
}

func (s *ExitSource) disarmExitStop() {
	if exit := s.exit.Load(); exit != nil {
		exit.cancel()
	}
}

// IsExiting reports whether the Ruby process is suspended at exit. It is safe for
// concurrent use.
func (s *ExitSource) IsExiting() bool {
	exit := s.exit.Load()
	return exit != nil && exit.stop != nil && exit.stop.IsReached()
}

// Next is like [Source.Next], but also returns after it publishes the final
// counters of an exiting Ruby.
func (s *ExitSource) Next(ctx context.Context, granularity engine.Granularity) error {
	if s.exitEvents == nil {
		return s.Source.Next(ctx, granularity)
	}
	nextCtx, cancel := context.WithCancel(ctx)
	result := make(chan *exitState)
	go func() {
		var exit *exitState
		select {
		case exit = <-s.exitEvents:
			cancel()
		case <-nextCtx.Done():
		}
		result <- exit
	}()
	err := s.Source.Next(nextCtx, granularity)
	cancel()
	exit := <-result
	if exit == nil {
		return err
	}
	if exit.ruby == s.ruby {
		exit.isFinal.Store(s.poller.pollFinalTotals())
		s.sampleFinalPromotions()
		s.publishCounters()
	}
	exit.cancel()
	if errors.Is(err, context.Canceled) {
		return ctx.Err()
	}
	return err
}

// Capabilities implements [engine.Source].
func (s *ExitSource) Capabilities() engine.Capabilities {
	capabilities := s.Source.Capabilities()
	capabilities.WarningReporter = s
	return capabilities
}

// Warnings implements [engine.WarningReporter].
func (s *ExitSource) Warnings() []task.Warning {
	warnings, exit := s.Source.Warnings(), s.exit.Load()
	if !s.HasExited() || exit != nil && exit.isFinal.Load() {
		return warnings
	}
	message := snapshot.FormatLowerBoundWarning(s.PID())
	if exit != nil && exit.armErr != nil {
		message += fmt.Sprintf(" (%v)", exit.armErr)
	}
	return append(warnings, task.Warning{Message: message})
}

// Close stops monitoring. The process continues to run, and is not suspended at
// exit.
func (s *ExitSource) Close() error {
	s.disarmExitStop()
	return s.Source.Close()
}
