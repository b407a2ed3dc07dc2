//go:build amd64 || arm64

package capture

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"gcview/engine/proc"
	"gcview/engine/proc/tracer"
)

// A blockedThread is off the CPU, but is not stopped by the tracer.
type blockedThread struct {
	tid         int
	switchCount int
	// syscallNumber is the first field of /proc/TID/syscall.
	syscallNumber string
}

func readSwitchCount(tid int) int {
	status, _ := proc.ReadStatus(tid) // The count is 0 for a thread that has exited.
	return status.Int("voluntary_ctxt_switches") + status.Int("nonvoluntary_ctxt_switches")
}

// readSyscall parses /proc/TID/syscall: "NUMBER [ARGUMENTS] SP PC", or "running".
func readSyscall(tid int) (number string, stackPointer proc.Address, isBlocked bool) {
	text, _ := os.ReadFile(proc.Path(tid, "syscall")) // A thread that has exited is not blocked.
	fields := strings.Fields(string(text))
	if len(fields) < 3 {
		return "", 0, false
	}
	value, err := strconv.ParseUint(fields[len(fields)-2], 0, 64)
	return fields[0], proc.Address(value), err == nil
}

// readBlockedThreads returns the state of the threads that are not running.
func readBlockedThreads(pid int) (threads []proc.ThreadState) {
	tids, _ := proc.ListThreads(pid) // A process that has exited has no threads.
	for _, tid := range tids {
		if _, stackPointer, isBlocked := readSyscall(tid); isBlocked {
			threads = append(threads, proc.ThreadState{StackPointer: stackPointer})
		}
	}
	return threads
}

// stopThreads returns the state of every thread, and the blocked threads, which are
// not stopped and may still wake.
func stopThreads(t *tracer.Tracer, pid int) (threads []proc.ThreadState, blockedThreads []blockedThread, err error) {
	stoppedThreads, err := t.SuspendForCopy()
	if err != nil {
		return nil, nil, err
	}
	tids, err := proc.ListThreads(pid)
	for _, tid := range tids {
		if state, isStopped := stoppedThreads[tid]; isStopped {
			threads = append(threads, state)
			continue
		}
		switchCount := readSwitchCount(tid)
		number, stackPointer, isBlocked := readSyscall(tid)
		if !isBlocked {
			return nil, nil, fmt.Errorf("%w (thread %d)", ErrThreadRan, tid)
		}
		threads = append(threads, proc.ThreadState{StackPointer: stackPointer})
		blockedThreads = append(blockedThreads, blockedThread{tid, switchCount, number})
	}
	return threads, blockedThreads, err
}

// checkStillBlocked returns [ErrThreadRan] if one of threads has run. A thread
// that ran is either still running or has made another context switch.
func checkStillBlocked(threads []blockedThread) error {
	for _, thread := range threads {
		if _, _, isBlocked := readSyscall(thread.tid); !isBlocked || readSwitchCount(thread.tid) != thread.switchCount {
			return fmt.Errorf("%w (thread %d, in system call %s)", ErrThreadRan, thread.tid, thread.syscallNumber)
		}
	}
	return nil
}
