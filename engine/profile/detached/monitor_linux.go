package detached

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"
	"time"

	"gcview/engine/proc"
	"gcview/engine/task"
)

const monitorInterval = 100 * time.Millisecond

// monitorSampler polls the state of the sampler process that is the peer of conn.
// It returns ErrSuspended if the sampler is stopped, or ctx.Err() when ctx is done.
// If sendContinue is true, a sampler stopped by job control is sent SIGCONT
// instead.
func monitorSampler(ctx context.Context, conn net.Conn, sendContinue bool) error {
	pid, err := getPeerPID(conn)
	for err == nil {
		status, _ := proc.ReadStatus(pid) // If the sampler has exited, the read from conn fails.
		switch state, _, _ := strings.Cut(status["State"], " "); {
		case state == "t":
			return fmt.Errorf("%w: a debugger has stopped pid %d", ErrSuspended, pid)
		case state == "T" && !sendContinue:
			return fmt.Errorf("%w: `kill -CONT %d` resumes it, and `gcview profile stop` ends it and keeps the profile", ErrSuspended, pid)
		case state == "T":
			_ = syscall.Kill(pid, syscall.SIGCONT) // If Kill fails, the request times out.
		}
		err = task.Sleep(ctx, monitorInterval)
	}
	return err
}

// getPeerPID returns the pid of the listener, even if it has not accepted conn.
func getPeerPID(conn net.Conn) (pid int, err error) {
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return 0, err
	}
	controlErr := raw.Control(func(fd uintptr) {
		var peer *syscall.Ucred
		if peer, err = syscall.GetsockoptUcred(int(fd), syscall.SOL_SOCKET, syscall.SO_PEERCRED); err == nil {
			pid = int(peer.Pid)
		}
	})
	return pid, errors.Join(controlErr, err)
}
