// Package perf opens Linux perf events on the threads of another process.
//
// An event exists until its descriptor is closed. The kernel removes it on any exit
// of gcview and leaves the thread unchanged, unlike a watchpoint set in the debug
// registers through ptrace.
package perf

import "errors"

// ErrUnavailable indicates that the event is unsupported on this host or denied to
// this user.
var ErrUnavailable = errors.New("perf events are unavailable")
