package subprocess

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
)

// startSession starts cmd in a new session rather than only a new process group. A
// background group would be stopped as soon as it read from the terminal.
func startSession(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd.Start()
}

func (p *Program) signalGroup(sig syscall.Signal) error {
	if p.sharesProcessGroup {
		return p.signalJobMembers(sig)
	}
	return syscall.Kill(-p.PID(), sig)
}

func readMaxRSS(state *os.ProcessState) int64 {
	return int64(state.SysUsage().(*syscall.Rusage).Maxrss) << 10 //nolint:unconvert // It is narrower on 32-bit systems.
}

var forwardedSignals = []syscall.Signal{
	syscall.SIGINT, syscall.SIGQUIT, syscall.SIGHUP, syscall.SIGTERM, syscall.SIGWINCH, syscall.SIGUSR1, syscall.SIGUSR2,
}

// StartForwarding is like [Start], but forwards gcview's signals to the command
// until the command exits. The signal handlers are installed before the command
// starts, so no signal can terminate only gcview.
func StartForwarding(cmd *exec.Cmd) (*Program, error) {
	sharesJob, caught := hasControllingTerminal(), forwardedSignals
	var probe *groupProbe
	if sharesJob {
		probe, caught = &groupProbe{receivedSignals: map[syscall.Signal]bool{}}, jobSignals
		if err := probe.start(); err != nil {
			return nil, fmt.Errorf("cannot forward signals to %s: %w", cmd.Args[0], err)
		}
	}
	signals := make(chan os.Signal, 16)
	for _, sig := range caught {
		if !signal.Ignored(sig) { // SIGHUP is ignored under nohup.
			signal.Notify(signals, sig)
		}
	}
	p, err := startProcess(cmd, sharesJob)
	go func() {
		if err == nil {
			p.forwardSignals(signals, probe)
		}
		signal.Stop(signals)
		if sharesJob {
			probe.close()
		}
	}()
	return p, err
}

// forwardSignals forwards SIGUSR1 and SIGUSR2 to the command, and the signals that
// a terminal or supervisor sends to a whole job to the command's process group. It
// skips signals that the command has already received as a member of gcview's
// process group. probe is nil if the command is not in that group.
func (p *Program) forwardSignals(signals <-chan os.Signal, probe *groupProbe) {
	for {
		select {
		case <-p.done:
			return
		case received := <-signals:
			sig := received.(syscall.Signal)
			group, _ := syscall.Getpgid(p.PID())
			// These calls fail only if the command has just exited.
			switch isDelivered := probe != nil && probe.consumeSignal(sig) && group == syscall.Getpgrp(); {
			case sig == syscall.SIGTSTP && isDelivered:
				go p.suspendWithCommand()
			case sig == syscall.SIGTSTP:
				suspendSelf()
			case isDelivered:
			case sig == syscall.SIGUSR1 || sig == syscall.SIGUSR2:
				_ = p.cmd.Process.Signal(sig)
			default:
				_ = p.signalGroup(sig)
			}
		}
	}
}
