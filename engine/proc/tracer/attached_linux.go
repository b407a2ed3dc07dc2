//go:build amd64 || arm64

package tracer

import "golang.org/x/sys/unix"

// IsHitThreadSuspended reports whether the thread of the last hit is still
// suspended. It is false if gcview was stopped since the hit was sent.
// [Tracer.IsAttached] reflects that case only after a delay.
func (h *Tracer) IsHitThreadSuspended() bool {
	// The subprocess sends an unsolicited reply only when it exits, and its exit causes
	// POLLHUP.
	files := []unix.PollFd{{Fd: int32(h.repliesFD), Events: unix.POLLIN}}
	_, _ = unix.Poll(files, 0) // EINTR indicates that no descriptor was ready.
	return files[0].Revents == 0
}
