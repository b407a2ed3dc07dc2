package engine

import (
	"slices"
	"time"

	"gcview/engine/snapshot"
	"gcview/engine/task"
)

// slowStepThreshold is the step duration from which [Status.IsWaiting] is true.
const slowStepThreshold = time.Second / 4

// A Status is the state of a driver at one point in time.
type Status struct {
	Snapshot *snapshot.Snapshot
	Running  bool
	// Pending is the long-running command in progress, or nil.
	Pending *Pending
	// Ended is true if the source will produce no more states.
	Ended bool
	// Position is nil if the source stores no frames.
	Position *Position
	// SuspendedSince is the time at which the process was suspended, or zero while it
	// runs.
	SuspendedSince time.Time
	// SuspendDeadline is the time at which a suspended process is resumed, unless
	// [Driver.ResetIdleTimeout] extends it.
	SuspendDeadline time.Time
	// Inspected is the inspection result for [Subscription.Slot]. It may be older than
	// Snapshot.
	Inspected Inspected
	// Pauses is nil without [Subscription.Pauses] or a [PauseReader].
	Pauses   *PauseTimeline
	Warnings []task.Warning
	// Note is the latest message for the user.
	Note *Note

	canSuspend, canInspect bool
}

// IsAtLastFrame reports whether the displayed frame is the last stored frame.
func (s Status) IsAtLastFrame() bool { return s.Position == nil || s.Position.Frame == s.Position.Last }

// WouldStepSuspend reports whether a step from the current position would suspend a
// process.
func (s Status) WouldStepSuspend() bool { return s.canSuspend && !s.Ended && s.IsAtLastFrame() }

// IsInspecting reports whether the inspection result for slot is still pending.
func (s Status) IsInspecting(slot snapshot.Address) bool {
	return s.canInspect && s.Inspected.Slot != slot
}

// IsWaiting reports whether a step has been pending for at least slowStepThreshold;
// it may block indefinitely.
func (s Status) IsWaiting() bool {
	return s.Pending != nil && s.Pending.IsStep && time.Since(s.Pending.StartTime) >= slowStepThreshold
}

// Pending describes a command in progress.
type Pending struct {
	// Title describes the operation, such as "Starting a collection".
	Title     string
	StartTime time.Time
	// IsStep is true for a step command, which [Driver.Interrupt] cancels.
	IsStep bool
	// Cancel cancels the command. It is nil if the command is not cancellable.
	Cancel func()
}

// Inspected is the result of an [Inspector] for one slot.
type Inspected struct {
	Slot snapshot.Address
	// Object is nil if Slot is free or the source has no data for Slot.
	Object *snapshot.Object
}

// A Note is the result of a command: either Text or Err. Err is [io.EOF] at the end
// of the source.
type Note struct {
	Text string
	Err  error
}

func (s Status) equal(o Status) bool {
	return s.Snapshot == o.Snapshot && s.Running == o.Running && s.Pending == o.Pending && s.Ended == o.Ended &&
		s.Position == o.Position && s.SuspendedSince.Equal(o.SuspendedSince) && s.Inspected == o.Inspected &&
		slices.Equal(s.Warnings, o.Warnings) && s.Note == o.Note && s.Pauses == o.Pauses
}
