//go:build !linux

package profile

import (
	"context"
	"time"

	"gcview/engine/proc"
)

type preciseTimer struct{}

func newPreciseTimer(context.Context) (*preciseTimer, error) { return nil, proc.ErrPlatform }

func (*preciseTimer) sleepUntil(time.Time) (tick, error) { return tick{}, proc.ErrPlatform }

func (*preciseTimer) close() {}

func (*cpuSampler) armKernel() (sampler, error) { return nil, proc.ErrPlatform }
