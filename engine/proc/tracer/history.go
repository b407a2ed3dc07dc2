package tracer

import (
	"slices"
	"sync"
	"time"
)

// maxAttachmentCount bounds the attachments that [WasAttached] knows.
const maxAttachmentCount = 256

// An attachment is the lifetime of one tracer subprocess. end is zero until it exits.
type attachment struct {
	pid        int
	start, end time.Time
}

// history contains the most recent attachments of this process, oldest first.
var history struct {
	sync.Mutex
	attachments []*attachment
}

// recordAttachment records that pid is traced from now until recordEnd is called.
func recordAttachment(pid int) (recordEnd func()) {
	history.Lock()
	defer history.Unlock()
	a := &attachment{pid: pid, start: time.Now()}
	history.attachments = append(history.attachments[max(0, len(history.attachments)+1-maxAttachmentCount):], a)
	return func() {
		history.Lock()
		defer history.Unlock()
		a.end = time.Now()
	}
}

// WasAttached reports whether a Tracer of this process was attached to pid at instant.
// Unlike TracerPid in /proc, the result does not change when the Tracer detaches.
func WasAttached(pid int, instant time.Time) bool {
	history.Lock()
	defer history.Unlock()
	return slices.ContainsFunc(history.attachments, func(a *attachment) bool {
		return a.pid == pid && !instant.Before(a.start) && (a.end.IsZero() || !instant.After(a.end))
	})
}
