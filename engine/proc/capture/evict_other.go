//go:build !linux || !(amd64 || arm64)

package capture

import (
	"context"

	"gcview/engine/proc"
)

// MoveToDisk returns [proc.ErrPlatform].
func (*Capture) MoveToDisk(context.Context) error { return proc.ErrPlatform }
