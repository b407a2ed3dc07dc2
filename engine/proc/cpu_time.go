package proc

import (
	"os"
	"time"
)

// MeasureProcessCPUTime returns the CPU time that all threads of this program use during
// run. Unlike elapsed time, it excludes scheduling delays and blocked reads.
func MeasureProcessCPUTime(run func()) time.Duration {
	before, _ := ReadCPUClock(os.Getpid()) // A process can always read its own clock.
	run()
	after, _ := ReadCPUClock(os.Getpid())
	return after - before
}
