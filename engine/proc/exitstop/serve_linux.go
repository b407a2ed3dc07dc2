//go:build amd64 || arm64

package exitstop

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
	"gcview/engine/proc/reexec"
)

const (
	subprocessName = "gcview-exit-stop"
	// suspendTimeout limits the duration of the stop if gcview does not call
	// [Stop.Release].
	suspendTimeout = time.Second
	// removeSignal makes the subprocess remove its breakpoints and exit.
	removeSignal = unix.SIGUSR1
	// firstBreakpointFD is the descriptor of the first element of exec.Cmd.ExtraFiles.
	firstBreakpointFD = 3
)

// EntryPoint is the subprocess of [SetBreakpoints]. Its arguments are the pid and the number
// of breakpoints.
var EntryPoint = reexec.EntryPoint{Name: subprocessName, Main: func(args []string) {
	pid, _ := strconv.Atoi(args[0])
	breakpointCount, _ := strconv.Atoi(args[1])
	monitorBreakpoints(pid, breakpointCount)
	unix.Exit(0)
}}

// monitorBreakpoints writes a byte to standard output when pid hits a breakpoint,
// and resumes pid after EOF on standard input, suspendTimeout or removeSignal.
func monitorBreakpoints(pid, breakpointCount int) {
	process, _ := os.FindProcess(pid) // FindProcess never fails on Unix.
	var breakpoints []int
	for i := range breakpointCount {
		breakpoints = append(breakpoints, firstBreakpointFD+i)
	}

	// A supervisor may signal every process of a service, and Ruby then exits too.
	signal.Ignore(unix.SIGPIPE, unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT)
	ctx, cancel := signal.NotifyContext(context.Background(), removeSignal)
	defer cancel()
	go func() {
		defer cancel()
		if waitForHit(breakpoints) {
			_, _ = unix.Write(unix.Stdout, []byte{0}) // If gcview has exited, the following wait returns immediately.
			waitUntilReadable(suspendTimeout, unix.Stdin)
		}
	}()
	<-ctx.Done()

	// A breakpoint may be hit until it is disabled, so the counts are read afterwards.
	for _, fd := range breakpoints {
		_ = unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_DISABLE, 0) // Read cannot fail on an open event.
	}
	if slices.ContainsFunc(breakpoints, wasHit) {
		_ = process.Signal(unix.SIGCONT) // SIGCONT also discards a pending SIGSTOP.
	}
}

// waitForHit waits until a breakpoint is hit, the process exits or calls exec, or
// standard input ends. It reports whether a breakpoint was hit.
func waitForHit(breakpoints []int) bool {
	for _, fd := range breakpoints {
		// An event wakes poll only if it has a ring buffer: a header page and a data page.
		if _, err := unix.Mmap(fd, 0, 2*proc.HostPageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err != nil {
			return false
		}
	}
	if !slices.ContainsFunc(breakpoints, wasHit) { // A hit before the mmap does not wake poll.
		waitUntilReadable(-time.Millisecond, append([]int{unix.Stdin}, breakpoints...)...)
	}
	return slices.ContainsFunc(breakpoints, wasHit)
}

// waitUntilReadable polls fds, and returns false on timeout. A negative timeout
// waits indefinitely.
func waitUntilReadable(timeout time.Duration, fds ...int) bool {
	var pollFDs []unix.PollFd
	for _, fd := range fds {
		pollFDs = append(pollFDs, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
	}
	for {
		if readyCount, err := unix.Poll(pollFDs, int(timeout.Milliseconds())); !errors.Is(err, unix.EINTR) {
			return readyCount > 0
		}
	}
}

func wasHit(breakpoint int) bool {
	var count [8]byte
	_, _ = unix.Read(breakpoint, count[:]) // Read cannot fail on an open event.
	return binary.NativeEndian.Uint64(count[:]) > 0
}
