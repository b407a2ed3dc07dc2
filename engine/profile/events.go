package profile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"gcview/engine/live"
	"gcview/engine/proc/mallocprobe"
	"gcview/engine/profile/options"
	"gcview/engine/profile/stacks"
	"gcview/engine/units"
)

// minInterval is the minimum sampling interval, which lets a thread run between two
// stops.
const minInterval = 100 * time.Microsecond

// A sampler takes samples until ctx is done or an error occurs. It never returns
// nil.
type sampler func(ctx context.Context) error

// ValidateOptions returns an error if o is invalid for every process.
func ValidateOptions(o options.Sampling) error {
	switch {
	case o.Event.IsHeapSnapshot():
		return fmt.Errorf("the %s event takes one heap snapshot: collect it from a pid, a heap dump or a core file", o.Event)
	case o.Event == stacks.Malloc && o.Interval > mallocprobe.MaxInterval:
		return fmt.Errorf("an interval of %s is too long: the maximum is %s", units.FormatBytes(o.Interval), units.FormatBytes(mallocprobe.MaxInterval))
	case !o.Event.IsMeasuredInBytes() && o.Interval != 0 && o.Interval < int64(minInterval):
		return fmt.Errorf("an interval of %v is too short: the minimum is %v, and a bare number is nanoseconds",
			time.Duration(o.Interval), minInterval)
	}
	return nil
}

// armSampler sets t.sample to the sampler of the session's event. It returns an
// [UnsupportedEventError] if the event cannot be sampled.
func (t *target) armSampler() (err error) {
	event := t.options.Event
	switch event {
	case stacks.CPU:
		t.sample, err = t.armCPU()
	case stacks.Alloc:
		t.sample, err = t.armAlloc()
	case stacks.GC:
		t.sample, err = t.armGC()
	case stacks.Malloc:
		t.sample, err = t.armMalloc()
	default:
		t.sample, err = t.armTimer(event)
	}
	if err != nil && !isProcessExit(err) {
		return cmp.Or[error](t.detectExit(), &UnsupportedEventError{event, err})
	}
	return err
}

// An UnsupportedEventError reports that an event cannot be sampled in a process.
type UnsupportedEventError struct {
	Event  stacks.Event
	Reason error
}

func (e *UnsupportedEventError) Error() string {
	return fmt.Sprintf("the %s event cannot work on this process: %v", e.Event, e.Reason)
}

// Unwrap returns e.Reason.
func (e *UnsupportedEventError) Unwrap() error { return e.Reason }

// An EventSupport describes whether an event can be sampled in a process.
type EventSupport struct {
	Event stacks.Event
	// Err is nil if the event is supported.
	Err error
	// Notes are the initial notes of a profile of this event.
	Notes []string
}

// ProbeEvents briefly starts each sampling event on process pid and returns the results.
func ProbeEvents(ctx context.Context, pid int) (results []EventSupport, err error) {
	for _, event := range stacks.ListEvents() {
		if event.IsHeapSnapshot() {
			continue
		}
		o := options.Default().Sampling
		o.Event = event
		v := EventSupport{Event: event}
		s := newSession(o)
		s.isDryRun = true
		_, err := s.start(ctx, live.NewPIDFinder(pid))
		switch unsupported, ok := errors.AsType[*UnsupportedEventError](err); {
		case ok:
			v.Err = unsupported.Reason
		case err != nil:
			return nil, err
		default:
			v.Err = s.Close()
			if v.Notes = s.builder.Notes; event == stacks.Malloc {
				v.Notes = append(v.Notes, MallocWarning)
			}
		}
		results = append(results, v)
	}
	return results, nil
}
