//go:build amd64 || arm64

package tracertest

import (
	"os"
	"runtime"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"gcview/engine/proc/perf"
)

// DenyPerf makes perf_event_open fail, by seccomp as in Docker, for the calling
// goroutine and for every process that it starts. Subtests are not affected.
func DenyPerf(tb testing.TB) {
	tb.Helper()
	// The thread stays locked, so that it exits with the goroutine.
	runtime.LockOSThread()
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_PERF_EVENT_OPEN, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	requireNoError(tb, unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&program))); errno != 0 {
		tb.Skipf("needs seccomp: %v", errno)
	}
}

// RequireWatchpoints skips the test if hardware watchpoints are unavailable to this
// user.
func RequireWatchpoints(tb testing.TB) {
	tb.Helper()
	event, err := perf.Open(perf.NewWatchpointAttr(0x1000, 1), os.Getpid())
	if err != nil {
		tb.Skipf("needs watchpoints: %v", err)
	}
	requireNoError(tb, event.Close())
}

// ForEachMethod runs test as two subtests: with watchpoints, and with perf denied.
func ForEachMethod(t *testing.T, test func(t *testing.T, exact bool)) {
	t.Helper()
	t.Run("watch", func(t *testing.T) {
		RequireWatchpoints(t)
		test(t, true)
	})
	t.Run("poll", func(t *testing.T) {
		DenyPerf(t)
		test(t, false)
	})
}
