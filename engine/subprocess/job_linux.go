package subprocess

import (
	"errors"
	"io"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
)

const (
	// suspendTimeout is the maximum wait for a command that handles SIGTSTP to stop
	// itself.
	suspendTimeout      = 2 * time.Second
	suspendPollInterval = 25 * time.Millisecond
)

// jobSignals are the signals that gcview catches when the command is in gcview's
// process group.
var jobSignals = slices.Concat(forwardedSignals, []syscall.Signal{syscall.SIGTSTP})

// hasControllingTerminal reports whether gcview can open /dev/tty.
func hasControllingTerminal() bool {
	fd, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	return err == nil && unix.Close(fd) == nil
}

// signalJobMembers sends sig to the command and to its descendants in gcview's
// process group. The group also contains gcview and the other processes of its
// pipeline.
func (p *Program) signalJobMembers(sig syscall.Signal) error {
	var err error = syscall.ESRCH
	for _, pid := range p.listJobMembers() {
		group, _ := syscall.Getpgid(pid) // Getpgid fails for a process that has exited.
		if group == syscall.Getpgrp() || group == p.PID() {
			if killErr := syscall.Kill(pid, sig); err != nil {
				err = killErr
			}
		}
	}
	return err
}

// listJobMembers returns the pids of the command and its descendants, including
// processes from earlier calls that a signal has since orphaned.
func (p *Program) listJobMembers() []int {
	p.jobMutex.Lock()
	defer p.jobMutex.Unlock()
	for _, pid := range p.ListProcesses() {
		p.jobStartTicks[pid] = proc.ReadStartTicks(pid)
	}
	maps.DeleteFunc(p.jobStartTicks, func(pid int, ticks string) bool { return proc.ReadStartTicks(pid) != ticks })
	return slices.Sorted(maps.Keys(p.jobStartTicks))
}

// suspendWithCommand stops gcview once the command has stopped, so that the shell
// reports the job as suspended. If the command handles SIGTSTP and continues to
// run, gcview also continues.
func (p *Program) suspendWithCommand() {
	// IsExiting identifies a stop at exit only after up to one poll interval, so
	// isStopped must be true in two consecutive polls.
	wasStopped := false
	for deadline := time.Now().Add(suspendTimeout); p.IsRunning() && time.Now().Before(deadline); time.Sleep(suspendPollInterval) {
		var info unix.Siginfo
		err := unix.Waitid(unix.P_PID, p.PID(), &info, unix.WSTOPPED|unix.WNOHANG|unix.WNOWAIT, nil)
		source := p.exitSource.Load()
		isStopped := err == nil && info.Signo != 0 && (source == nil || !source.IsExiting())
		if isStopped && wasStopped {
			suspendSelf()
			return
		}
		wasStopped = isStopped
	}
}

// suspendSelf uses SIGSTOP because Go never restores SIGTSTP's default action.
func suspendSelf() { _ = syscall.Kill(os.Getpid(), syscall.SIGSTOP) }

// A groupProbe distinguishes a signal sent to gcview's process group, as by the
// terminal, from a signal sent only to gcview. siginfo does not indicate the
// target.
//
// The probe is a cat process in that group with every signal blocked, so that /proc
// lists the signals sent to it as pending. Linux signals the newest member of a
// group first, so the probe receives a signal before gcview does.
type groupProbe struct {
	cmd   *exec.Cmd
	input io.Closer
	// receivedSignals holds the unconsumed signals of earlier probe processes.
	receivedSignals map[syscall.Signal]bool
}

// start starts a new probe process, which exits when gcview exits.
func (g *groupProbe) start() error {
	cmd := exec.Command("cat")
	cmd.Dir = "/"
	input, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	// A child inherits the signal mask of the thread that forks it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var blocked, previous unix.Sigset_t
	for i := range blocked.Val {
		blocked.Val[i] = ^blocked.Val[i]
	}
	if err := unix.PthreadSigmask(unix.SIG_BLOCK, &blocked, &previous); err != nil {
		return err
	}
	if err := errors.Join(cmd.Start(), unix.PthreadSigmask(unix.SIG_SETMASK, &previous, nil)); err != nil {
		return err
	}
	g.cmd, g.input = cmd, input
	return nil
}

// consumeSignal reports whether the process group was sent sig since the last call
// with sig.
func (g *groupProbe) consumeSignal(sig syscall.Signal) bool {
	// Another process cannot clear a pending signal, so the probe process is replaced.
	// The new process starts first, so that no signal is lost.
	previous := *g
	if g.start() == nil {
		defer previous.close()
	}
	status, _ := proc.ReadStatus(previous.cmd.Process.Pid) // If the probe process was killed, status contains no pending signals.
	for _, candidate := range jobSignals {
		g.receivedSignals[candidate] = g.receivedSignals[candidate] || status.HasBit("ShdPnd", int(candidate)-1)
	}
	defer delete(g.receivedSignals, sig)
	return g.receivedSignals[sig]
}

func (g *groupProbe) close() {
	_ = g.input.Close()
	go g.cmd.Wait() //nolint:errcheck // It only reaps the process.
}
