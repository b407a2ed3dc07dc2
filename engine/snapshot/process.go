package snapshot

import (
	"fmt"
	"strconv"
	"time"
)

// Process identifies the process that a source reads. Its fields are zero for the
// simulator, a heap dump and a trace that does not store them.
type Process struct {
	// Host is the name of the machine on which gcview read the process. It may contain
	// untrusted text.
	Host string `json:"host,omitempty"`
	// StartedAt is the clock time at which [Snapshot.Time] is 0.
	StartedAt time.Time `json:"started_at,omitzero"`
	PID       int       `json:"pid,omitzero"`
	// MasterPID is the pid of the parent if the process was forked without exec.
	MasterPID int `json:"master_pid,omitzero"`
	// ForkedAt is the clock time at which the process was created.
	ForkedAt time.Time `json:"process_started_at,omitzero"`
}

// ComputeClockTime converts seconds, on the scale of [Snapshot.Time], to a clock
// time. ok is false if StartedAt is unknown.
func (p *Process) ComputeClockTime(seconds float64) (clockTime time.Time, ok bool) {
	if p.StartedAt.IsZero() {
		return time.Time{}, false
	}
	return p.StartedAt.Add(time.Duration(seconds * float64(time.Second))).Round(time.Microsecond), true
}

// ComputeProcessAge returns the age of the process in seconds at [Snapshot.Time]
// seconds.
func (p *Process) ComputeProcessAge(seconds float64) Optional[float64] {
	if p.StartedAt.IsZero() || p.ForkedAt.IsZero() {
		return Optional[float64]{}
	}
	return Known(max(0, p.StartedAt.Sub(p.ForkedAt).Seconds()+seconds))
}

// Usage contains the kernel's memory totals for a process, in bytes. Unlike
// [Snapshot.Memory], it is current in every frame.
type Usage struct {
	// PeakRSS is the maximum RSS since the process was forked or called exec.
	RSS, PeakRSS Optional[int64]
	// CgroupLimit and CgroupUsage describe the cgroup of the process, or the ancestor,
	// that is nearest to its limit. The usage includes every process in that cgroup and
	// excludes inactive page cache. Both are unknown if there is no limit.
	CgroupLimit, CgroupUsage Optional[int64]
}

// ComputeMemoryAge returns the seconds from the measurement of s.Memory to s.Time.
func (s *Snapshot) ComputeMemoryAge() Optional[float64] {
	if len(s.Memory) == 0 || len(s.MemorySeries) == 0 {
		return Optional[float64]{}
	}
	return Known(max(0, s.Time-s.MemorySeries[len(s.MemorySeries)-1].Time))
}

// An Exit describes how a process terminated.
type Exit struct {
	// Time is when the exit was detected, on the scale of [Snapshot.Time].
	Time float64 `json:"time"`
	// At most one of Code and Signal is known. Signal is a Linux signal number.
	Code   Optional[int64] `json:"code,omitzero"`
	Signal Optional[int64] `json:"signal,omitzero"`
	// OOMKilled is 1 if the kernel's OOM killer terminated the process, and 0 if not.
	OOMKilled Optional[int64] `json:"oom_killed,omitzero"`
	// HasFinalTotals is true if the counters were read after the last Ruby code ran.
	// Otherwise they are lower bounds.
	HasFinalTotals bool `json:"totals_final"`
}

// minWorkerCPUFraction excludes a program that runs another Ruby only occasionally.
const minWorkerCPUFraction = 0.1

// ListTotalsWarnings returns each reason why the counters of s omit part of the program's work.
func (s *Snapshot) ListTotalsWarnings() (messages []string) {
	if s.HasCalledExec || s.Exit != nil && !s.Exit.HasFinalTotals {
		messages = append(messages, FormatLowerBoundWarning(s.Source.PID))
	}
	if message := s.FormatWorkersWarning(); message != "" {
		messages = append(messages, message)
	}
	return messages
}

// FormatWorkersWarning returns "" unless s.WorkerCPUFraction is significant.
func (s *Snapshot) FormatWorkersWarning() string {
	if s.WorkerCPUFraction.Value < minWorkerCPUFraction {
		return ""
	}
	return fmt.Sprintf("the totals omit the child or sibling Rubies of pid %d, which used %.0f%% of the CPU time; give gcview one of them, or add --workers for forks",
		s.Source.PID, 100*s.WorkerCPUFraction.Value)
}

// FormatLowerBoundWarning returns the warning for a Ruby in process pid that has ended after
// the last sample of its counters.
func FormatLowerBoundWarning(pid int) string {
	return "the totals are not final: pid " + strconv.Itoa(pid) + " ended after its last sample, so they are lower bounds"
}

var signalNames = [...]string{
	1: "SIGHUP", "SIGINT", "SIGQUIT", "SIGILL", "SIGTRAP", "SIGABRT", "SIGBUS", "SIGFPE", "SIGKILL", "SIGUSR1", "SIGSEGV",
	"SIGUSR2", "SIGPIPE", "SIGALRM", "SIGTERM", "SIGSTKFLT", "SIGCHLD", "SIGCONT", "SIGSTOP", "SIGTSTP", "SIGTTIN", "SIGTTOU",
	"SIGURG", "SIGXCPU", "SIGXFSZ", "SIGVTALRM", "SIGPROF", "SIGWINCH", "SIGIO", "SIGPWR", "SIGSYS",
}

// FormatSignal returns the Linux name of e.Signal, such as "SIGKILL", or "" if it is
// unknown. The names do not depend on the system that reads a trace.
func (e *Exit) FormatSignal() string {
	return e.Signal.FormatOr(func(number int64) string {
		if number > 0 && number < int64(len(signalNames)) {
			return signalNames[number]
		}
		return "signal " + strconv.FormatInt(number, 10)
	}, "")
}
