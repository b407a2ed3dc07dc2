//go:build !linux || !(amd64 || arm64)

package capture

import (
	"context"

	"gcview/engine/proc"
)

// Take returns [proc.ErrPlatform].
func Take(context.Context, int, Options) (*Capture, error) { return nil, proc.ErrPlatform }
