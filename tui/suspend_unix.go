//go:build unix

package tui

import (
	"os"
	"os/signal"
	"syscall"
	"time"
)

// Run stops the process group until the shell sends SIGCONT. Without a job control
// shell the kernel discards SIGTSTP, and [tea.Suspend] would block indefinitely.
func (suspendCommand) Run() error {
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	defer signal.Stop(continued)
	if err := syscall.Kill(0, syscall.SIGTSTP); err != nil {
		return err
	}
	// Use short sleeps, because a single timer would expire during the stop and race
	// with SIGCONT.
	for range 20 {
		select {
		case <-continued:
			return nil
		case <-time.After(10 * time.Millisecond):
		}
	}
	return errNoJobControl
}
