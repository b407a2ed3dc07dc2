package subprocess

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"gcview/engine/proc"
	"gcview/engine/task"
)

// statSession is the field of /proc/PID/stat that contains the session ID.
const statSession proc.StatField = 3

// A Session is a command in a new session, with all of its descendants. The terminal's
// signals do not reach it, so the caller decides when it stops.
type Session struct {
	*Program
	mu sync.Mutex
	// descendants contains the running processes from earlier calls of ListMembers.
	descendants map[proc.Identity]bool
}

// StartSession starts cmd, whose streams should be files or nil.
func StartSession(cmd *exec.Cmd) (*Session, error) {
	p, err := startProcess(cmd, false)
	if err != nil {
		return nil, err
	}
	return &Session{Program: p, descendants: map[proc.Identity]bool{}}, nil
}

// ListMembers returns the command and its descendants by ascending pid. A process from
// an earlier call is listed until it exits, even if it is orphaned or leaves the session.
func (s *Session) ListMembers() []proc.Identity { return s.addMembers(s.ListProcesses()) }

func (s *Session) addMembers(pids []int) []proc.Identity {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, pid := range pids {
		if stat, isRunning := proc.ReadStat(pid); isRunning {
			s.descendants[stat.Identity] = true
		}
	}
	maps.DeleteFunc(s.descendants, func(id proc.Identity, _ bool) bool { return !id.IsRunning() })
	return slices.SortedFunc(maps.Keys(s.descendants), func(a, b proc.Identity) int { return a.PID - b.PID })
}

// listRemainingProcesses is like ListMembers, but also finds the orphans in the session that no
// earlier call saw.
func (s *Session) listRemainingProcesses() []proc.Identity {
	var pids []int
	for _, member := range s.ListMembers() {
		pids = append(pids, proc.ListChildren(member.PID)...)
	}
	allPIDs, _ := proc.ListPIDs() // On error, only the known members are returned.
	for _, pid := range allPIDs {
		stat, _ := os.ReadFile(proc.Path(pid, "stat")) // A process that has exited has no session.
		if statSession.Extract(stat) == fmt.Sprint(s.PID()) {
			pids = append(pids, pid)
		}
	}
	return s.addMembers(pids)
}

// Stop sends SIGTERM to the command, so that a master can shut down its workers. The
// processes that remain then receive SIGTERM, and finally SIGKILL. Each stage lasts at
// most gracePeriod.
func (s *Session) Stop() error {
	s.listRemainingProcesses()
	_ = s.cmd.Process.Signal(syscall.SIGTERM) // It fails if the command has exited.
	select {
	case <-s.done:
	case <-time.After(gracePeriod):
	}
	var remaining []proc.Identity
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		isSignalled := map[proc.Identity]bool{}
		backoff := task.Backoff{Delay: 20 * time.Millisecond, Timeout: gracePeriod}
		_ = task.Retry(context.Background(), backoff, func() (bool, error) { // No attempt returns an error.
			remaining = s.listRemainingProcesses()
			for _, id := range remaining {
				if !isSignalled[id] {
					isSignalled[id] = true
					signalProcess(id, sig)
				}
			}
			return len(remaining) > 0, nil
		})
		if len(remaining) == 0 {
			<-s.done
			return nil
		}
	}
	return fmt.Errorf("cannot terminate %s: pid %d is still running after SIGKILL", s.name, remaining[0].PID)
}

// signalProcess checks the identity after it has opened a pidfd, so it never signals a
// process that reuses the pid.
func signalProcess(id proc.Identity, sig syscall.Signal) {
	process, err := os.FindProcess(id.PID)
	if err != nil {
		return
	}
	if id.IsRunning() {
		_ = process.Signal(sig) // Stop reports a process that does not exit.
	}
	_ = process.Release() // It only closes the pidfd.
}
