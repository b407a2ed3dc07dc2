//go:build amd64 || arm64

package capture

import (
	"runtime"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// maxWorkerCount bounds the scratch memory. More threads would only contend for
// memory bandwidth and the target's mmap_lock.
const maxWorkerCount = 16

func getWorkerCount() int { return min(runtime.GOMAXPROCS(0), maxWorkerCount) }

// A workerPool describes how [runParallel] runs its tasks.
type workerPool struct {
	// checkCanceled is called before each task.
	checkCanceled func() error
	// isTargetStopped raises the scheduling priority of the workers if true.
	isTargetStopped bool
}

// raisePriority lowers the nice value of the calling goroutine's thread, if
// permitted. On a busy host the pause otherwise consists mostly of run queue
// latency.
func raisePriority() (restore func()) {
	// A lower value could starve the heartbeat. getpriority returns niceBias minus the value.
	const raisedNice, niceBias = -10, 20
	runtime.LockOSThread()
	priority, err := unix.Getpriority(unix.PRIO_PROCESS, 0)
	if err != nil || unix.Setpriority(unix.PRIO_PROCESS, 0, min(raisedNice, niceBias-priority)) != nil {
		return runtime.UnlockOSThread
	}
	return func() {
		_ = unix.Setpriority(unix.PRIO_PROCESS, 0, niceBias-priority) // Raising the nice value is always permitted.
		runtime.UnlockOSThread()
	}
}

// runParallel calls task for each index below taskCount, on every core, until a
// call fails or pool is canceled. Each worker has a separate Scratch value.
func runParallel[Scratch any](pool workerPool, taskCount int, task func(scratch *Scratch, index int) error) error {
	var group errgroup.Group
	var nextIndex atomic.Int64
	for range min(getWorkerCount(), taskCount) {
		group.Go(func() error {
			defer nextIndex.Store(int64(taskCount)) // A failure stops the other workers.
			if pool.isTargetStopped {
				defer raisePriority()()
			}
			var scratch Scratch
			for index := int(nextIndex.Add(1)) - 1; index < taskCount; index = int(nextIndex.Add(1)) - 1 {
				if err := pool.checkCanceled(); err != nil {
					return err
				}
				if err := task(&scratch, index); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}
