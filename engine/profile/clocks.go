package profile

import (
	"bytes"
	"io"
	"os"
	"slices"
	"strconv"
	"time"

	"gcview/engine/proc"
)

// A thread's samples are weighted in batches of batchCPUTime of CPU time or
// batchWallTime of wall-clock time. The kernel updates CPU time every few
// milliseconds and whenever the thread reads it. Weighted individually, a sample
// just after such a read, as in the collector, would receive the time of earlier
// samples.
const (
	batchCPUTime  = 100 * time.Millisecond
	batchWallTime = time.Second
)

// threadClocks reads from /proc which threads are on a CPU and their CPU time. The
// files stay open, because opening one takes longer than the rest of a sample.
//
// A thread in the run queue must not be sampled. The kernel detects an expired time
// slice whenever a thread reads its CPU clock, as the collector does at each step,
// so most preemptions occur there. /proc reports state R for both running and
// runnable threads. However, it counts context switches in and out and records the
// time of the last switch out, which identifies a thread that the sampler itself
// has just preempted.
type threadClocks struct {
	pid int
	// interval is the weight of a sample whose CPU time is unknown.
	interval time.Duration
	// addSample receives each sample with its weight.
	addSample func(sample pendingSample, weight int64)
	clocks    map[int]*threadClock
	tickCount int
	buffer    [4096]byte
}

type threadClock struct {
	// A file is nil if the thread has exited or the kernel does not provide it. A nil
	// file reads as empty.
	schedstat, sched, stat *os.File
	// accountedTime is the CPU time already attributed to samples.
	accountedTime time.Duration
	batch         []pendingSample

	// These fields are from the last poll, at tick number lastTick.
	lastTick int
	// polledAt precedes the poll's reads, so that a gap during them also spans the next poll.
	polledAt       time.Time
	times          schedTimes
	switchOutCount int64
	onCPU          bool
	// switchCountSkew is switchOutCount minus switchInCount while the thread is off
	// CPU. The kernel does not count the switch-in of a thread that it preempted as it
	// was about to sleep.
	switchCountSkew int64
}

// isRunning reports whether thread tid was on a CPU when the tick was due.
func (c *threadClocks) isRunning(tid int, at tick) bool {
	clock, known := c.clocks[tid]
	if !known {
		clock = c.openClock(tid)
	}
	clock.lastTick = c.tickCount
	timesBefore, pollStart := clock.times, time.Now()
	running := c.pollSchedState(clock, at)
	if known && time.Since(clock.polledAt) >= 2*c.interval+minGap {
		// CPU time during a sampling gap is attributed to no sample.
		timesAfter := clock.times
		clock.times = timesBefore
		c.flushBatch(clock)
		clock.times, known = timesAfter, false
	}
	clock.polledAt = pollStart
	if !known {
		if clock.accountedTime = clock.times.runTime; running {
			clock.accountedTime -= c.interval
		}
	}
	return running
}

// hasStayedOnCPU reports whether running thread tid has not been switched out since
// the poll. If the thread was switched out, a stack read since the poll may be the
// stack at which it blocked.
func (c *threadClocks) hasStayedOnCPU(tid int) bool {
	clock := c.clocks[tid]
	if !clock.onCPU {
		return true
	}
	switchOutCount, _ := proc.ParseSched(c.readFile(clock.sched))
	return switchOutCount == clock.switchOutCount
}

// bufferSample appends sample to its thread's batch until the weight is known.
func (c *threadClocks) bufferSample(sample pendingSample) {
	sample.stack = slices.Clone(sample.stack)
	clock := c.clocks[sample.thread.ID]
	clock.batch = append(clock.batch, sample)
}

// flushBatch divides the thread's unaccounted CPU time evenly among its buffered
// samples and adds them.
func (c *threadClocks) flushBatch(clock *threadClock) {
	for i, sample := range clock.batch {
		weight := c.interval
		if clock.schedstat != nil {
			weight = max(0, clock.times.runTime-clock.accountedTime) / time.Duration(len(clock.batch)-i)
			clock.accountedTime += weight
		}
		c.addSample(sample, int64(weight))
	}
	clock.batch = clock.batch[:0]
}

func (c *threadClocks) openClock(tid int) *threadClock {
	openTaskFile := func(name string) *os.File {
		f, _ := os.Open(taskFilePath(c.pid, tid, name))
		return f
	}
	clock := &threadClock{schedstat: openTaskFile("schedstat"), sched: openTaskFile("sched"), stat: openTaskFile("stat")}
	c.clocks[tid] = clock
	return clock
}

func (c *threadClocks) pollSchedState(clock *threadClock, at tick) bool {
	before := *clock
	alive := c.readTimes(clock)
	if clock.schedstat == nil || clock.sched == nil {
		return proc.StatState.Extract(c.readFile(clock.stat)) == "R"
	}
	if !alive || clock.times == before.times && !before.onCPU {
		return false
	}
	// switchInCount is read last, so that a context switch between the reads cannot
	// increase switchCountSkew.
	var switchedOutAt time.Duration
	clock.switchOutCount, switchedOutAt = proc.ParseSched(c.readFile(clock.sched))
	if !c.readTimes(clock) {
		return false
	}
	excess := clock.switchOutCount - clock.times.switchInCount
	if before.times.runTime != 0 && clock.switchOutCount == before.switchOutCount && clock.times.runTime > before.times.runTime {
		clock.switchCountSkew = excess + 1 // The thread has run since the last poll without being switched out.
	}
	clock.switchCountSkew = max(clock.switchCountSkew, excess)
	clock.onCPU = excess < clock.switchCountSkew
	return clock.onCPU || at.lowLatency && proc.StatProcessor.Extract(c.readFile(clock.stat)) == at.cpu && at.hasPreempted(switchedOutAt)
}

// readTimes updates clock.times. It returns false for a thread that has exited or
// not started.
func (c *threadClocks) readTimes(clock *threadClock) bool {
	times := parseSchedstat(c.readFile(clock.schedstat))
	if times.runTime != 0 {
		clock.times = times
	}
	return times.runTime != 0
}

// A tick is one sampling instant.
type tick struct {
	due time.Time
	// lowLatency is true if the sampler was scheduled immediately, so the time of the
	// tick was set by its timer and not by the end of another thread's time slice.
	lowLatency bool
	// cpu is the number of the sampler's CPU, formatted as in /proc.
	cpu string
}

// hasPreempted reports whether the sampler preempted a thread that was switched out
// of t.cpu at switchedOutAt. That time and the sampler's switch-in time are both on
// the CPU's scheduler clock.
func (t tick) hasPreempted(switchedOutAt time.Duration) bool {
	own, _ := os.ReadFile("/proc/thread-self/sched") // The file exists if the target thread's sched file exists.
	_, switchedInAt := proc.ParseSched(own)
	return switchedOutAt <= switchedInAt && switchedInAt-switchedOutAt <= time.Since(t.due)
}

// schedTimes contains a thread's CPU time, run queue time and switch-in count from
// schedstat.
type schedTimes struct {
	runTime, queueTime time.Duration
	switchInCount      int64
}

// parseSchedstat parses a schedstat file. It returns zeros for an exited thread.
func parseSchedstat(text []byte) schedTimes {
	var fields [3]int64
	for i := range fields {
		var digits []byte
		digits, text, _ = bytes.Cut(text, []byte(" "))
		fields[i], _ = strconv.ParseInt(string(bytes.TrimSpace(digits)), 10, 64)
	}
	return schedTimes{time.Duration(fields[0]), time.Duration(fields[1]), fields[2]}
}

func taskFilePath(pid, tid int, name string) string {
	return proc.Path(pid, "task/"+strconv.Itoa(tid)+"/"+name)
}

// readFile returns the start of f. ReadAt would read until the buffer is full,
// which makes the kernel generate the text twice.
func (c *threadClocks) readFile(f *os.File) []byte {
	if _, err := f.Seek(0, io.SeekStart); err != nil {
		return nil
	}
	n, _ := f.Read(c.buffer[:])
	return c.buffer[:n]
}

// endTick flushes the batches that are due, and removes the threads that were not
// polled since the previous call.
func (c *threadClocks) endTick() {
	for tid, clock := range c.clocks {
		exited := clock.lastTick != c.tickCount
		if exited || len(clock.batch) > 0 && (clock.times.runTime-clock.accountedTime >= batchCPUTime || time.Since(clock.batch[0].timestamp) >= batchWallTime) {
			c.flushBatch(clock)
		}
		if exited {
			clock.close()
			delete(c.clocks, tid)
		}
	}
	c.tickCount++
}

func (c *threadClocks) close() {
	c.tickCount++ // No thread is polled in this tick, so all are removed.
	c.endTick()
}

func (c *threadClock) close() {
	_, _, _ = c.schedstat.Close(), c.sched.Close(), c.stat.Close() // The files are read-only.
}
