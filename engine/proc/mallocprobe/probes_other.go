//go:build !linux || !(amd64 || arm64)

package mallocprobe

import (
	"time"

	"gcview/engine/proc"
)

// Probes is a stub on this platform.
type Probes struct{}

// Load returns [proc.ErrPlatform].
func Load(*proc.Process, *Allocator) (*Probes, error) { return nil, proc.ErrPlatform }

// Attach returns [proc.ErrPlatform].
func (*Probes) Attach() error { return proc.ErrPlatform }

// MeasureElapsedTime returns 0.
func (Call) MeasureElapsedTime() time.Duration { return 0 }

// SetInterval returns [proc.ErrPlatform].
func (*Probes) SetInterval(int64) error { return proc.ErrPlatform }

// ReadCall returns no call.
func (*Probes) ReadCall(int) (Call, bool) { return Call{}, false }

// Track returns [proc.ErrPlatform].
func (*Probes) Track(proc.Address) error { return proc.ErrPlatform }

// Untrack is a no-op.
func (*Probes) Untrack(proc.Address) {}

// PopFreedBlock returns no block.
func (*Probes) PopFreedBlock() (proc.Address, bool) { return 0, false }

// ReadStats returns [proc.ErrPlatform].
func (*Probes) ReadStats() (Stats, error) { return Stats{}, proc.ErrPlatform }

// Close is a no-op.
func (*Probes) Close() {}
