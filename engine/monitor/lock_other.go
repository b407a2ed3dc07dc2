//go:build !linux

package monitor

import (
	"os"

	"gcview/engine/proc"
)

func lockWritableDirectory(*os.File) error { return proc.ErrPlatform }

func unlockDirectory(*os.File) error { return proc.ErrPlatform }
