//go:build unix

package ptytest

import (
	"os"
	"os/exec"
	"syscall"
)

// setControllingTerminal makes tty the controlling terminal of cmd, even if its
// standard streams are redirected.
func setControllingTerminal(cmd *exec.Cmd, tty *os.File) {
	cmd.ExtraFiles = append(cmd.ExtraFiles, tty)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true, Ctty: 2 + len(cmd.ExtraFiles)}
}
