//go:build amd64 || arm64

package ptrace

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
)

// The elapsed time of a call that is interrupted before a scan has recorded it is
// measured from the interruption, so the scan interval bounds the delay of its
// timeout.
const (
	minScanInterval = 10 * time.Millisecond
	maxScanInterval = 250 * time.Millisecond
	// scanDutyCycle is the inverse of the fraction of a core that scans may use.
	scanDutyCycle = 100
)

// A blockedCall records a thread that was observed sleeping in one of
// retryableSyscalls. The kernel does not record the start time of a call, and a
// wakeup overwrites the start time of the sleep.
type blockedCall struct {
	call systemCall
	// switchCount is voluntary_ctxt_switches, which distinguishes consecutive sleeps.
	switchCount     int
	firstObservedAt time.Time
	// lastRunTime is the time at which the thread was descheduled from core, on that
	// core's scheduler clock, or 0.
	lastRunTime time.Duration
	core        int
}

func (t *Tracer) readSwitchCount(tid int) int {
	return t.readThreadStatus(tid).Int("voluntary_ctxt_switches")
}

// scanBlockedCalls updates each thread's blockedCall, unless the current time is
// before t.nextScan.
func (t *Tracer) scanBlockedCalls() {
	if time.Now().Before(t.nextScan) {
		return
	}
	startCPUTime := proc.ReadThreadCPUClock()
	for _, th := range t.threads {
		if th.state == threadActive && th.restarted == nil {
			t.scanThread(th)
		}
	}
	t.nextScan = time.Now().Add(min(max(scanDutyCycle*(proc.ReadThreadCPUClock()-startCPUTime), minScanInterval), maxScanInterval))
}

// scanThread updates th.blocked. The record is left unchanged if th is running or
// stopped, because a signal may just have woken th from the recorded call.
func (t *Tracer) scanThread(th *thread) {
	call, _ := readCurrentCall(th.tid)
	if _, isRetryable := retryableSyscalls[call.number]; !isRetryable {
		return
	}
	status := t.readThreadStatus(th.tid)
	switchCount := status.Int("voluntary_ctxt_switches")
	if !strings.HasPrefix(status["State"], "S") || th.blocked.call == call && th.blocked.switchCount == switchCount {
		return
	}
	blocked := blockedCall{call: call, switchCount: switchCount, firstObservedAt: time.Now()}
	sched, _ := os.ReadFile(proc.Path(th.tid, "sched")) // If sched is unreadable, firstObservedAt is used as the start time.
	stat, _ := os.ReadFile(proc.Path(th.tid, fmt.Sprintf("task/%d/stat", th.tid)))
	_, lastRan := proc.ParseSched(sched)
	core, err := strconv.Atoi(proc.StatProcessor.Extract(stat))
	if currentCall, _ := readCurrentCall(th.tid); err == nil && currentCall == call && t.readSwitchCount(th.tid) == switchCount {
		blocked.lastRunTime, blocked.core = lastRan, core
	}
	th.blocked = blocked
}

// isBlockedSinceScan reports whether call, which was interrupted to stop th, is the one in
// th.blocked.
func (t *Tracer) isBlockedSinceScan(th *thread, call systemCall) bool {
	// The ptrace stop adds one voluntary context switch.
	return call == th.blocked.call && t.readSwitchCount(th.tid) == th.blocked.switchCount+1
}

// measureBlockedTime returns the time that the stopped thread th slept in call,
// which was interrupted. The result is a lower bound, so that no timeout expires early.
func (t *Tracer) measureBlockedTime(th *thread, call systemCall) time.Duration {
	if !th.enteredAt.IsZero() {
		return time.Since(th.enteredAt)
	}
	if !t.isBlockedSinceScan(th, call) {
		return 0
	}
	blocked := th.blocked
	var elapsed time.Duration
	if blocked.lastRunTime != 0 {
		elapsed = readSchedulerClock(blocked.core) - blocked.lastRunTime
	}
	return max(elapsed, time.Since(blocked.firstObservedAt))
}

// readSchedulerClock returns the scheduler clock of core, or 0 if the calling
// thread may not run on core. The clocks of cores differ by their interrupt and
// steal time since boot.
func readSchedulerClock(core int) time.Duration {
	var allowed, pinned unix.CPUSet
	pinned.Set(core)
	if unix.SchedGetaffinity(0, &allowed) != nil || unix.SchedSetaffinity(0, &pinned) != nil {
		return 0
	}
	defer unix.SchedSetaffinity(0, &allowed) //nolint:errcheck // The mask comes from SchedGetaffinity, so it is valid.
	proc.ReadThreadCPUClock()                // Reading the CPU clock updates the thread's scheduler accounting.
	sched, _ := os.ReadFile("/proc/thread-self/sched")
	_, now := proc.ParseSched(sched)
	return now
}
