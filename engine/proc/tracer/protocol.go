package tracer

import (
	"errors"
	"slices"
	"time"

	"gcview/engine/proc"
)

// A request is a message to the subprocess. The subprocess replies once after
// attaching to the process, once to each request, and once more when it exits.
type request struct {
	Op       opcode
	Triggers []Trigger
	TID      int
	// UpdatesTriggers is true if Triggers must be applied to thread TID before waiting for the
	// next hit.
	UpdatesTriggers bool
	// Timeout is the timeout of the wait for a hit, or 0 for no timeout.
	Timeout time.Duration
}

type opcode uint8

const (
	opWatch opcode = iota
	opPoll
	opNext
	opInterrupt
	opSuspendAll
	opResume
	opSuspendForCopy
)

type reply struct {
	IsSuspended bool
	Hit         Hit
	Failure     *remoteError
	Threads     map[int]proc.ThreadState
}

var sentinelErrors = []error{ErrExited, ErrExec, ErrNoWatchpoints, ErrDetached}

// A remoteError is the serialised message and sentinel identity of an error.
type remoteError struct {
	Text string
	// SentinelIndex is an index into sentinelErrors, or -1.
	SentinelIndex int
}

func encodeError(err error) *remoteError {
	if err == nil {
		return nil
	}
	return &remoteError{err.Error(), slices.IndexFunc(sentinelErrors, func(known error) bool { return errors.Is(err, known) })}
}

func (e *remoteError) toError() error {
	if e == nil {
		return nil
	}
	return e
}

func (e *remoteError) Error() string { return e.Text }

func (e *remoteError) Is(target error) bool {
	return e.SentinelIndex >= 0 && sentinelErrors[e.SentinelIndex] == target
}
