// Package detached runs background profiles that continue after the starting
// command exits.
//
// The sampler is the same executable in its own session. It serves requests on a
// Unix socket in a directory private to the user. When it is stopped or its target
// exits, it saves the profile in that directory and exits, so no idle process
// remains.
package detached

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"time"

	"gcview/engine/proc"
	"gcview/engine/profile/options"
	"gcview/engine/profile/stacks"
)

// requestTimeout is the timeout of one request to a sampler.
const requestTimeout = 30 * time.Second

// ErrNoProfile indicates that a process has no background profile.
var ErrNoProfile = errors.New("has no profile")

// ErrSuspended indicates that a sampler is stopped by a signal or a debugger, and
// cannot reply to requests.
var ErrSuspended = errors.New("has a suspended sampler")

// A State is the current state of a background profile.
type State struct {
	PID int
	// ProcessStartTime distinguishes the process from a later one that reuses the pid.
	ProcessStartTime string
	// Options are the options of the command that started the profile.
	Options options.Options
	Profile *stacks.Profile
	Running bool
	// Failure is the message of the error that ended sampling, or "".
	Failure string
}

// The request codes. The sampler replies to each with its State.
const (
	requestState = '?'
	requestStop  = '.'
)

// Start starts sampling process pid and discards its previous profile.
func Start(pid int, o options.Options) (*State, error) {
	return spawnSampler(&State{PID: pid, ProcessStartTime: proc.ReadStartTicks(pid), Options: o})
}

// Resume appends to the profile of process pid, or starts one if there is none. The
// previous options apply, except Duration.
func Resume(pid int, o options.Options) (*State, error) {
	previous, err := Fetch(pid)
	switch {
	case errors.Is(err, ErrNoProfile):
		return Start(pid, o)
	case err != nil:
		return nil, err
	case o.Event != "" && o.Event != previous.Profile.Event && o.Event != previous.Options.Event,
		o.Interval != 0 && o.Interval != previous.Profile.Interval:
		return nil, fmt.Errorf("the %s profile of pid %d cannot be resumed with another event or interval; start begins a new one",
			previous.Profile.Event, pid)
	}
	previous.Options.Duration, previous.Failure = o.Duration, ""
	return spawnSampler(previous)
}

// Fetch returns the profile of process pid without stopping its sampler.
func Fetch(pid int) (*State, error) { return queryState(pid, requestState) }

// Stop stops sampling process pid and returns its profile, which remains stored.
func Stop(pid int) (*State, error) { return queryState(pid, requestStop) }

func queryState(pid int, request byte) (*State, error) {
	store, err := openStore(pid)
	if err != nil {
		return nil, err
	}
	defer store.close()
	state, err := sendRequest(store.socketPath(), request)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, fmt.Errorf("the request to the sampler of pid %d timed out", pid)
	case errors.Is(err, ErrSuspended):
		return nil, fmt.Errorf("pid %d %w", pid, err)
	case err != nil: // The sampler has exited.
		state, err = store.loadState()
	}
	if now := proc.ReadStartTicks(pid); errors.Is(err, fs.ErrNotExist) || err == nil && now != "" && now != state.ProcessStartTime {
		return nil, fmt.Errorf("pid %d %w; `gcview profile start %[1]d` begins one", pid, ErrNoProfile)
	}
	return state, err
}

func sendRequest(socket string, request byte) (*State, error) {
	conn, err := net.DialTimeout("unix", socket, requestTimeout)
	if err != nil {
		return nil, err
	}
	defer conn.Close() //nolint:errcheck // A close error does not affect the reply.
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	go func() { cancel(monitorSampler(ctx, conn, request == requestStop)) }()
	context.AfterFunc(ctx, func() { _ = conn.Close() }) // Closing conn interrupts a blocked read.
	state, err := exchangeMessages(conn, request)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	return state, nil
}

func exchangeMessages(conn net.Conn, request byte) (*State, error) {
	if err := conn.SetDeadline(time.Now().Add(requestTimeout)); err != nil {
		return nil, err
	}
	if _, err := conn.Write([]byte{request}); err != nil {
		return nil, err
	}
	return decodeState(conn)
}

func decodeState(r io.Reader) (*State, error) {
	var state State
	return &state, gob.NewDecoder(r).Decode(&state)
}
