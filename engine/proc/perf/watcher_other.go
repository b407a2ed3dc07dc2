//go:build !linux

package perf

import "time"

// A ProcessWatcher cannot be created on this platform.
type ProcessWatcher struct{}

// WatchProcess returns [ErrUnavailable].
func WatchProcess(int, WatchOptions) (*ProcessWatcher, error) { return nil, ErrUnavailable }

// Drain does nothing.
func (*ProcessWatcher) Drain(time.Duration, func(*Activity)) (lostCount int64) { return 0 }

// Wait does nothing.
func (*ProcessWatcher) Wait(time.Duration) {}

// Interrupt does nothing.
func (*ProcessWatcher) Interrupt() {}

// Close does nothing.
func (*ProcessWatcher) Close() {}
