//go:build !linux || !(amd64 || arm64)

package exitstop

import (
	"gcview/engine/proc"
	"gcview/engine/proc/reexec"
)

// EntryPoint is not supported on this platform.
var EntryPoint reexec.EntryPoint

// SetBreakpoints returns [proc.ErrPlatform].
func SetBreakpoints(int, []proc.Address) (*Stop, error) { return nil, proc.ErrPlatform }

// RemoveBreakpoints is a no-op on this platform.
func RemoveBreakpoints(int) {}
