//go:build amd64 || arm64

package exitstop

import (
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
)

// RemoveBreakpoints removes the breakpoints that any gcview process has set in pid.
// A thread has four debug registers, and stepping or an allocation profile requires
// all four.
func RemoveBreakpoints(pid int) {
	// The gcview process that set the breakpoints started the command, so it is an
	// ancestor of pid.
	for status, _ := proc.ReadStatus(pid); status.Int("PPid") > 0; status, _ = proc.ReadStatus(status.Int("PPid")) {
		for _, child := range proc.ListChildren(status.Int("PPid")) {
			args, _ := proc.ReadStrings(child, "cmdline") // A process that has exited owns no breakpoint.
			if len(args) > 1 && args[0] == subprocessName && args[1] == strconv.Itoa(pid) {
				terminateSubprocess(child)
			}
		}
	}
}

// terminateSubprocess sends removeSignal to subprocess, and waits until its
// descriptors are closed or suspendTimeout expires.
func terminateSubprocess(subprocess int) {
	pidfd, err := unix.PidfdOpen(subprocess, 0)
	if err != nil {
		return
	}
	defer unix.Close(pidfd) //nolint:errcheck // A pidfd has nothing to flush.
	// Go ignores removeSignal until the subprocess has installed its handler, so the
	// signal is sent repeatedly.
	const retryInterval = 10 * time.Millisecond
	for deadline := time.Now().Add(suspendTimeout); time.Now().Before(deadline); {
		if unix.PidfdSendSignal(pidfd, removeSignal, nil, 0) != nil || waitUntilReadable(retryInterval, pidfd) {
			return
		}
	}
}
