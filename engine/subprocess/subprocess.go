// Package subprocess starts a user's command and finds the Ruby process in its
// process tree.
//
// The command keeps running if gcview exits, and does not depend on gcview to read
// its output. If gcview has a controlling terminal that the UI does not use, the
// command stays in gcview's process group, so that /dev/tty and job control work as
// without gcview. Otherwise the command runs in a new session.
package subprocess

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"gcview/engine/live"
	"gcview/engine/proc"
	"gcview/engine/proc/tracer"
	"gcview/engine/task"
)

// gracePeriod is the timeout between SIGTERM and SIGKILL.
const gracePeriod = 5 * time.Second

// A Program is a command that has been started.
type Program struct {
	name string
	cmd  *exec.Cmd
	// done is closed when cmd has been waited for.
	done chan struct{}
	// rubyPID is the pid of the most recently found Ruby.
	rubyPID atomic.Int64
	// exitSource is set by WatchUntilExit.
	exitSource atomic.Pointer[live.ExitSource]

	// sharesProcessGroup is true if the command is in gcview's process group.
	sharesProcessGroup bool
	// jobStartTicks maps the pid of each signalled descendant in gcview's process group
	// to its start time.
	jobStartTicks map[int]string
	jobMutex      sync.Mutex
}

// Start starts cmd, whose streams should be files or nil.
func Start(cmd *exec.Cmd) (*Program, error) { return startProcess(cmd, hasControllingTerminal()) }

func startProcess(cmd *exec.Cmd, sharesJob bool) (*Program, error) {
	if err := proc.CheckPlatform(); err != nil {
		return nil, err
	}
	p := &Program{name: cmd.Args[0], cmd: cmd, done: make(chan struct{}), sharesProcessGroup: sharesJob, jobStartTicks: map[int]string{}}
	tracer.AllowPtrace(cmd)
	startCommand := startSession
	if sharesJob {
		startCommand = (*exec.Cmd).Start
	}
	if err := startCommand(cmd); err != nil {
		return nil, fmt.Errorf("cannot run %s: %w", p.name, errors.Unwrap(err))
	}
	go func() {
		_ = cmd.Wait() // The exit status is read from ProcessState.
		close(p.done)
	}()
	return p, nil
}

// PID returns the pid of the command.
func (p *Program) PID() int { return p.cmd.Process.Pid }

// IsRunning reports whether the command has not exited yet.
func (p *Program) IsRunning() bool { return !task.IsClosed(p.done) }

// WaitForState waits for the command to exit, and returns its exit state.
func (p *Program) WaitForState() *os.ProcessState {
	<-p.done
	return p.cmd.ProcessState
}

// WaitForStatus waits for the command to exit, and returns its wait status.
func (p *Program) WaitForStatus() proc.WaitStatus {
	if status, ok := p.WaitForState().Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return proc.WaitStatus(status.Signal())
	}
	return proc.WaitStatus(p.WaitForState().ExitCode() << 8)
}

// Wait waits for the command to exit, and returns its exit code. As in a shell, the
// code is 128 plus the signal number if a signal terminated it.
func (p *Program) Wait() int {
	status := p.WaitForStatus()
	if status.GetSignal() != 0 {
		return 128 + status.GetSignal()
	}
	return status.GetCode()
}

// Terminate sends SIGTERM to the command's process group, and SIGKILL to any
// processes that remain after gracePeriod.
func (p *Program) Terminate() error {
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		if err := p.signalGroup(sig); errors.Is(err, syscall.ESRCH) {
			break
		} else if err != nil {
			return fmt.Errorf("cannot terminate %s: %w", p.name, err)
		}
		// Poll, because SIGKILL is asynchronous and wait does not apply to a Ruby that is
		// not a child of gcview.
		backoff := task.Backoff{Delay: 10 * time.Millisecond, Timeout: gracePeriod}
		_ = task.Retry(context.Background(), backoff, func() (bool, error) { return p.hasRunningProcess(), nil }) // No attempt returns an error.
	}
	<-p.done
	return nil
}

// findRootPID returns the pid of the command or, if a wrapper has exited first, of
// the Ruby that remains in its process group. It returns 0 if neither is running.
func (p *Program) findRootPID() int {
	if p.IsRunning() {
		return p.PID()
	}
	pid := int(p.rubyPID.Load())
	if status, _ := proc.ReadStatus(pid); status.HasMemory() && status.Int("NSpgid") == p.getProcessGroup() {
		return pid
	}
	return 0
}

func (p *Program) getProcessGroup() int {
	if !p.sharesProcessGroup {
		return p.PID()
	}
	self, _ := proc.ReadStatus(os.Getpid())
	return self.Int("NSpgid")
}

func (p *Program) hasRunningProcess() bool { return p.findRootPID() != 0 }

// ListProcesses returns the pids of the command and its descendants, nearest first.
func (p *Program) ListProcesses() []int {
	if root := p.findRootPID(); root != 0 {
		return proc.ListProcessTree(root)
	}
	return nil
}

// TrackPeakRSS returns a function that waits for the command to exit, and returns
// the peak RSS of its Ruby in bytes.
//
// A child's ru_maxrss starts at its parent's RSS, and two readings of that RSS may
// differ. ru_maxrss is therefore used only if it is over twice gcview's peak RSS.
// Otherwise the polled value is used, which misses the program's last few
// milliseconds.
func (p *Program) TrackPeakRSS() func() int64 {
	self, _ := proc.ReadStatus(os.Getpid())
	result := make(chan int64, 1)
	go func() {
		var peak int64
		for ; p.IsRunning(); time.Sleep(5 * time.Millisecond) {
			status, _ := proc.ReadStatus(int(p.rubyPID.Load())) // No Ruby may be running at this point.
			peak = max(peak, status.Bytes("VmHWM"))
		}
		if exact := readMaxRSS(p.WaitForState()); exact > 2*self.Bytes("VmHWM") {
			peak = exact
		}
		result <- peak
	}()
	return sync.OnceValue(func() int64 { return <-result })
}
