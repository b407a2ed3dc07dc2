package ptrace_test

import (
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"gcview/engine/proc/ptrace"
)

func TestSeizeRefusesOldKernel(t *testing.T) {
	const uname26 = 0x20000 // the personality flag with which uname reports Linux 2.6
	s := startTracee(t)
	runtime.LockOSThread() // The personality ends with the thread.
	if _, _, errno := unix.RawSyscall(unix.SYS_PERSONALITY, uname26, 0, 0); errno != 0 {
		t.Skip("personality: ", errno)
	}
	if _, err := ptrace.Seize(s.Pid); err == nil || !strings.Contains(err.Error(), "needs Linux 5.3") {
		t.Errorf("Seize returned %v", err)
	}
}
