package proctest

import "time"

// ReadPrivateBytes returns the minimum of several results of read, a measurement of an
// idle process's private memory. While the kernel's compaction migrates a shared page, it
// unmaps the page from one process at a time, so a single result can be too high.
func ReadPrivateBytes(read func() int64) int64 {
	minimum := read()
	for range 7 {
		time.Sleep(5 * time.Millisecond)
		minimum = min(minimum, read())
	}
	return minimum
}
