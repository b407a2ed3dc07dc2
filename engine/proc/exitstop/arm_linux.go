//go:build amd64 || arm64

package exitstop

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
	"gcview/engine/proc/perf"
	"gcview/engine/proc/reexec"
)

// SetBreakpoints sets a breakpoint on each of functions in the main thread of pid.
// exec removes the breakpoints, and forked children do not inherit them.
func SetBreakpoints(pid int, functions []proc.Address) (*Stop, error) {
	if err := checkParent(pid); err != nil {
		return nil, err
	}
	cmd := reexec.NewCommand(subprocessName, strconv.Itoa(pid), strconv.Itoa(len(functions)))
	cmd.Dir = "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	// Only the subprocess keeps the breakpoint descriptors open, so its exit removes
	// the breakpoints.
	defer func() {
		for _, file := range cmd.ExtraFiles {
			_ = file.Close()
		}
	}()
	for _, function := range functions {
		file, err := openBreakpoint(pid, function)
		if err != nil {
			return nil, err
		}
		cmd.ExtraFiles = append(cmd.ExtraFiles, file)
	}
	stop, err := startSubprocess(cmd, pid)
	if err != nil {
		return nil, fmt.Errorf("starting %s: %w", subprocessName, err)
	}
	for _, file := range cmd.ExtraFiles {
		if err := unix.IoctlSetInt(int(file.Fd()), unix.PERF_EVENT_IOC_ENABLE, 0); err != nil {
			stop.Release()
			return nil, err
		}
	}
	return stop, nil
}

// openBreakpoint returns a disabled breakpoint that sends SIGSTOP.
func openBreakpoint(pid int, function proc.Address) (*os.File, error) {
	attr := perf.NewExecuteAttr(function)
	attr.Bits, attr.Wakeup = attr.Bits|unix.PerfBitDisabled|perf.BitRemoveOnExec, 1
	event, err := perf.Open(attr, pid)
	if err != nil {
		return nil, err
	}
	if err := event.SetOverflowSignal(unix.SIGSTOP); err != nil {
		return nil, errors.Join(err, event.Close())
	}
	return os.NewFile(uintptr(event.FD()), "breakpoint"), nil
}

func startSubprocess(cmd *exec.Cmd, pid int) (*Stop, error) {
	releasePipe, inputErr := cmd.StdinPipe()
	hitPipe, outputErr := cmd.StdoutPipe()
	process, findErr := os.FindProcess(pid)
	if err := errors.Join(inputErr, outputErr, findErr); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	stop := &Stop{reached: make(chan struct{}), releasePipe: releasePipe}
	go func() {
		if n, _ := hitPipe.Read(make([]byte, 1)); n > 0 {
			close(stop.reached)
		}
		if cmd.Wait() != nil && stop.IsReached() {
			_ = process.Signal(unix.SIGCONT) // The subprocess was killed. Signal fails only if the process has exited.
		}
		_ = process.Release()
	}()
	return stop, nil
}

// stopIgnoringPrograms lists the programs that wait for their children without
// WUNTRACED; the shells do so only while job control is disabled. Other parents may
// react to a stop: su and nsenter suspend themselves, and a shell with job control
// runs its next command.
var stopIgnoringPrograms = []string{"sh", "dash", "bash", "time", "timeout", "make", "xargs", "flock"}

// checkParent fails unless a stop of pid is known to have no effect on its parent.
func checkParent(pid int) error {
	status, err := proc.ReadStatus(pid)
	parent := status.Int("PPid")
	if err != nil || parent == os.Getpid() {
		return err
	}
	parentStatus, _ := proc.ReadStatus(parent) // A parent that cannot be read is rejected below.
	executable, _ := os.Readlink(proc.Path(parent, "exe"))
	hasJobControl := parentStatus.Int("NSpgid") != status.Int("NSpgid")
	if hasJobControl || !slices.Contains(stopIgnoringPrograms, path.Base(executable)) {
		return fmt.Errorf("stopping it at exit could affect its parent, %s", parentStatus["Name"])
	}
	return nil
}
