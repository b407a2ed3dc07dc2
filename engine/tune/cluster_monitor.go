package tune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"gcview/engine/live"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
	"gcview/engine/subprocess"
)

// A clusterMonitor records each Ruby of a server from the start of the load to its end. It
// uses a complete source for each process, because the model requires generation statistics
// and the time of each collection.
type clusterMonitor struct {
	runner      *runner
	server      *subprocess.Session
	environment []string
	// isAttached contains the running processes that have a follower.
	isAttached map[proc.Identity]bool
	followers  sync.WaitGroup
	// followerCtx is canceled at the end of the load.
	followerCtx     context.Context
	cancelFollowers context.CancelFunc

	// mu guards the remaining fields, which accumulate the processes that have been recorded.
	mu              sync.Mutex
	total           measurement
	metrics         RunMetrics
	allocationCount int64
	pauses          pauseDistribution
	// busiest is the process with the most allocations.
	busiest *processRun
	// maxAllocationsByGCCount[n] is the most objects that a process with n collections allocated.
	maxAllocationsByGCCount [steadyStateGCCount]int64
	err                     error
}

func newClusterMonitor(r *runner, server *subprocess.Session, environment []string) *clusterMonitor {
	c := &clusterMonitor{runner: r, server: server, environment: environment, isAttached: map[proc.Identity]bool{}}
	c.metrics = RunMetrics{GCTime: new(0.0), CPUTime: new(0.0), LongestGC: new(0.0), RSS: new(int64(0))}
	c.followerCtx, c.cancelFollowers = context.WithCancel(context.Background())
	return c
}

// attachNewProcesses starts a follower for each Ruby of the server that has none.
func (c *clusterMonitor) attachNewProcesses(ctx context.Context) error {
	maps.DeleteFunc(c.isAttached, func(id proc.Identity, _ bool) bool { return !id.IsRunning() })
	for _, id := range c.server.ListMembers() {
		// Between fork and exec, any child of a Ruby is a Ruby.
		if c.isAttached[id] || proc.ReadAge(id.PID) < proc.MinWorkerAge || len(live.DescribeProcesses([]int{id.PID})) == 0 {
			continue
		}
		src, err := live.Attach(ctx, id.PID)
		switch {
		case err == nil:
			c.runner.prepareSource(src)
			c.isAttached[id] = true
			startCPUTime, _ := proc.ReadCPUClock(id.PID) // It is 0 if the process has exited.
			c.followers.Go(func() { c.recordProcess(id, src, startCPUTime) })
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case id.IsRunning() && len(live.DescribeProcesses([]int{id.PID})) > 0:
			return fmt.Errorf("cannot measure a process of %s: %w", c.runner.Command[0], err)
		}
	}
	return nil
}

// recordProcess follows src until it exits or the load ends, and adds it to the totals.
func (c *clusterMonitor) recordProcess(id proc.Identity, src *live.Source, startCPUTime time.Duration) {
	var peakRSS int64
	endCPUTime := startCPUTime
	readTotals := func(status proc.Status) {
		if clock, err := proc.ReadCPUClock(id.PID); err == nil && id.IsRunning() {
			endCPUTime, peakRSS = clock, max(peakRSS, status.Bytes("VmHWM"))
		}
	}
	run, err := followProcess(c.followerCtx, src, c.environment, readTotals)
	status, _ := proc.ReadStatus(id.PID) // The status of an exited process is empty.
	readTotals(status)
	err = errors.Join(err, src.Close(), c.runner.checkPauseLog(run.Last.Pauses))

	c.mu.Lock()
	defer c.mu.Unlock()
	c.err = cmp.Or(c.err, err)
	*c.metrics.RSS = max(*c.metrics.RSS, peakRSS, run.Last.Usage.PeakRSS.Value)
	*c.metrics.CPUTime += (endCPUTime - startCPUTime).Seconds()
	c.addGCMetrics(run)
}

// computeIncrease returns the change of the GC.stat value key during the run.
func (run *processRun) computeIncrease(key string) int64 {
	return run.Last.Stat.Get(key).Value - run.First.Stat.Get(key).Value
}

func (c *clusterMonitor) addGCMetrics(run *processRun) {
	first, last := run.First, run.Last
	records := (&snapshot.Snapshot{Records: selectLastHeapRecords(run.Records)}).RecordsAfter(first.CompletedGCCount())
	_, metrics := computeMetricsAfter(first.Cycle, records, last)
	metrics.MajorCount = run.computeIncrease("major_gc_count")
	switch {
	case first.HasGCTime() && last.HasGCTime():
		metrics.GCTime = new(float64(last.Profile.Get("total_time").Value-first.Profile.Get("total_time").Value) / 1e6)
	case metrics.GCCount > 0 && last.Switches&snapshot.SwitchProfiler == 0:
		metrics.GCTime = nil
	case metrics.GCTime == nil && metrics.GCCount <= 1: // GC::Profiler has no time for an unfinished collection.
		metrics.GCTime = new(0.0)
	}

	total := &c.metrics
	total.GCCount, total.MajorCount = total.GCCount+metrics.GCCount, total.MajorCount+metrics.MajorCount
	total.PeakPages = max(total.PeakPages, metrics.PeakPages)
	if metrics.GCTime == nil {
		total.GCTime, total.LongestGC = nil, nil
	} else if total.GCTime != nil {
		*total.GCTime += *metrics.GCTime
		if longest := findLongestGC(records, last); longest != nil && metrics.GCCount > 0 {
			*total.LongestGC = max(*total.LongestGC, *longest)
		}
	}
	if last.Pauses != nil {
		c.pauses.addLog(last.Pauses)
	}
	c.total.work = c.total.work.addScaledCounts(measureWork(records, metrics, run.computeIncrease("total_freed_objects")), 1)
	c.total.hasExtraArenas = c.total.hasExtraArenas || run.hasExtraArenas
	allocationCount := run.computeIncrease("total_allocated_objects")
	if c.allocationCount += allocationCount; c.busiest == nil || allocationCount > c.busiest.computeIncrease("total_allocated_objects") {
		c.busiest = run
	}
	if n := max(0, metrics.GCCount); n < steadyStateGCCount {
		c.maxAllocationsByGCCount[n] = max(c.maxAllocationsByGCCount[n], allocationCount)
	}
}

// hasBusyWorkerBelow reports whether a process with fewer than gcCount collections allocated at
// least half as much as the busiest, which excludes an idle master.
func (c *clusterMonitor) hasBusyWorkerBelow(gcCount int) bool {
	return 2*slices.Max(c.maxAllocationsByGCCount[:gcCount]) >= c.busiest.computeIncrease("total_allocated_objects")
}

func (c *clusterMonitor) stopFollowers() {
	c.cancelFollowers()
	c.followers.Wait()
}

// finishMeasurement stops the followers, and returns the totals of all processes and the
// number of objects that they allocated.
func (c *clusterMonitor) finishMeasurement() (_ *measurement, allocationCount int64, err error) {
	c.stopFollowers()
	if c.err != nil {
		return nil, 0, c.err
	}
	if c.total.Recording, err = newRecording(&c.busiest.Run, false); err != nil {
		return nil, 0, err
	}
	c.total.hasUnfilledHeap, c.total.hasFewCollections = c.hasBusyWorkerBelow(1), c.hasBusyWorkerBelow(steadyStateGCCount)
	c.metrics.PauseP99, c.metrics.PauseMax = c.pauses.summarize()
	c.metrics.PSS = sumPSS(c.server.ListMembers())
	c.total.RunMetrics, c.total.rssAtEnd = c.metrics, true
	return new(c.total), c.allocationCount, nil
}

// sumPSS returns the total PSS of processes in bytes, or nil if that of a running process
// cannot be read.
func sumPSS(processes []proc.Identity) *int64 {
	var total int64
	for _, id := range processes {
		totals, err := proc.ReadMemoryTotals(id.PID)
		if err != nil && id.IsRunning() {
			return nil
		}
		total += totals.Bytes("Pss")
	}
	return &total
}
