package tui

import (
	"sync"
	"time"

	"github.com/charmbracelet/x/term"
)

// maxWriteDelay limits the delay that one blocked write can cause.
const maxWriteDelay = time.Second

// A throttledOutput measures backpressure on the terminal that Bubble Tea writes
// to.
//
// Bubble Tea's event loop blocks while its renderer writes. If the frame rate
// exceeded the bandwidth of a slow link, the terminal's buffer would stay full and
// each key press would block for one frame write.
type throttledOutput struct {
	// File exposes the file descriptor, from which Bubble Tea reads the window size.
	term.File

	// mu is held for the duration of a write.
	mu            sync.Mutex
	nextFrameTime time.Time
}

// Write writes p, and delays the next frame by twice the duration of the write, up
// to maxWriteDelay.
func (o *throttledOutput) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	start := time.Now()
	n, err := o.File.Write(p)
	o.nextFrameTime = time.Now().Add(min(2*time.Since(start), maxWriteDelay))
	return n, err
}

// getFrameDelay waits for any write in progress, and returns the time until
// nextFrameTime. The result is zero or negative if a frame is allowed now.
func (o *throttledOutput) getFrameDelay() time.Duration {
	o.mu.Lock()
	defer o.mu.Unlock()
	return time.Until(o.nextFrameTime)
}
