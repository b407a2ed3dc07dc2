package live

import (
	"time"

	"gcview/engine/cruby/gc"
	"gcview/engine/proc"
)

// A sample is a copy of rb_objspace with the time at which it was read.
type sample struct {
	*gc.Sample
	timestamp time.Time
	// cpuClock is the CPU clock of the process just before the copy, or 0 if unknown.
	cpuClock time.Duration
}

func (r *Ruby) readSample() (*sample, error) {
	cpuClock, _ := proc.ReadCPUClock(r.PID) // The error is ignored because ReadObjspace detects process exit.
	s, err := r.ReadObjspace()
	return &sample{s, time.Now(), cpuClock}, err
}
