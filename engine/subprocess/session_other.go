//go:build !linux

package subprocess

import (
	"os"
	"os/exec"
	"syscall"

	"gcview/engine/proc"
)

func startSession(*exec.Cmd) error { return proc.ErrPlatform }

func hasControllingTerminal() bool { return false }

func (*Program) signalGroup(syscall.Signal) error { return proc.ErrPlatform }

func readMaxRSS(*os.ProcessState) int64 { return 0 }

// StartForwarding returns proc.ErrPlatform, because subprocesses are supported only
// on Linux.
func StartForwarding(*exec.Cmd) (*Program, error) { return nil, proc.ErrPlatform }
