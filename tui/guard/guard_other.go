//go:build !unix

package guard

import (
	"os"

	"gcview/engine/proc/reexec"
)

// EntryPoint is not supported on this platform.
var EntryPoint reexec.EntryPoint

// Start is a no-op on platforms where the shell resets the console after each
// program.
func Start() (stop func()) { return func() {} }

// IsForeground always returns true on platforms without job control.
func IsForeground(*os.File) bool { return true }
