//go:build !linux || !(amd64 || arm64)

package tracer

import (
	"errors"
	"os/exec"

	"gcview/engine/proc/reexec"
)

// ServerEntryPoint and AllowPtraceEntryPoint are not supported on this platform.
var ServerEntryPoint, AllowPtraceEntryPoint reexec.EntryPoint

func spawnTracer(int) (*Tracer, error) {
	return nil, errors.New("suspending a process needs Linux on x86-64 or arm64")
}

// AllowPtrace is a no-op on this platform.
func AllowPtrace(*exec.Cmd) {}

// IsHitThreadSuspended returns false, because this platform has no tracer.
func (*Tracer) IsHitThreadSuspended() bool { return false }
