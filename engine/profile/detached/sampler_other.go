//go:build !linux

package detached

import (
	"context"
	"io/fs"
	"net"

	"gcview/engine/proc"
	"gcview/engine/proc/reexec"
)

// EntryPoint is not supported on this platform.
var EntryPoint reexec.EntryPoint

func isOwnedByCurrentUser(fs.FileInfo) bool { return false }

func spawnSampler(*State) (*State, error) { return nil, proc.ErrPlatform }

func monitorSampler(context.Context, net.Conn, bool) error { return proc.ErrPlatform }
