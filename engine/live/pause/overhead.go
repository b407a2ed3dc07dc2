package pause

import (
	"errors"
	"sync"
	"time"

	"gcview/engine/proc"
	"gcview/engine/proc/arch"
	"gcview/engine/proc/arch/amd64"
	"gcview/engine/proc/perf"
)

const (
	// clockSamplePeriod is the CPU time between two samples of the instruction that a
	// thread executes.
	clockSamplePeriod = 10 * time.Millisecond
	// kernelBytesInterval is the minimum time between two reads of the kernel's counters.
	kernelBytesInterval = 100 * time.Millisecond
	// The watchpoints are removed if slow string stores take more than half of
	// copyCheckCPUTime of the target's CPU time.
	copyCheckCPUTime = 5 * time.Second
)

var errSlowCopies = errors.New("a watchpoint slows large memory copies on this CPU, which more than halved the speed of the process")

// unitCosts are the costs of a watchpoint on this machine.
type unitCosts struct {
	// trap is the cost of a write to it that is not sampled. That of a context switch,
	// which loads the debug registers, is similar.
	trap time.Duration
	// stringStoreFraction is the fraction of a string store's duration that it causes, and
	// nanosecondsPerByte the same cost for each byte.
	stringStoreFraction, nanosecondsPerByte float64
}

var getUnitCosts = sync.OnceValue(func() unitCosts {
	const size = 16 << 10
	destination, source := make([]byte, size), make([]byte, size)
	normal, watched := perf.MeasureSlowdown(func() { amd64.CopyWithStringStore(destination, source) })
	extra := float64(max(0, watched-normal))
	return unitCosts{perf.MeasureTrapCost(), extra / float64(max(watched, 1)), extra / size}
})

// overheadCosts contains the CPU time of the target under the watchpoints, and the
// estimated parts of it that they caused.
type overheadCosts struct {
	cpuTime, switches, copies time.Duration
	// minWrites assumes unitCosts.trap for each write, which holds only while the kernel's
	// handler is in the caches. sampledWrites is the result of clock samples.
	minWrites, sampledWrites time.Duration
}

func (c *overheadCosts) add(other overheadCosts) {
	c.cpuTime, c.switches, c.copies = c.cpuTime+other.cpuTime, c.switches+other.switches, c.copies+other.copies
	c.minWrites, c.sampledWrites = c.minWrites+other.minWrites, c.sampledWrites+other.sampledWrites
}

// computeFraction returns the fraction of cpuTime that the watchpoints caused.
func (c *overheadCosts) computeFraction() float64 {
	// priorCost keeps the cost of writes near minWrites while there are few samples.
	const priorCost = 3 * clockSamplePeriod
	writes := float64(c.minWrites) * max(1, float64(c.sampledWrites+priorCost)/float64(c.minWrites+priorCost))
	return min(1, (writes+float64(c.switches+c.copies))/float64(c.cpuTime))
}

// An overheadEstimator adds the CPU time of the target, and the part of it that the
// watchpoints cause, to the log.
type overheadEstimator struct {
	session
	// costs are those since the target's CPU clock was cpuClock.
	costs    overheadCosts
	cpuClock time.Duration
	// checkedCopyCost is the part of checkedCPUTime that slow string stores caused.
	checkedCopyCost, checkedCPUTime time.Duration
	// lastWritePC is the PC in the sample of the last write.
	lastWritePC proc.Address
	// kernelBytes is the result of [proc.EstimateKernelWriteBytes] at kernelBytesTime.
	kernelBytes     int64
	kernelBytesTime time.Duration
}

func newOverheadEstimator(s session) overheadEstimator {
	getUnitCosts()
	cpuClock, _ := proc.ReadCPUClock(s.PID) // The watcher detects an exit.
	return overheadEstimator{
		session: s, cpuClock: cpuClock,
		kernelBytes: proc.EstimateKernelWriteBytes(s.PID), kernelBytesTime: s.log.readClock(),
	}
}

func (e *overheadEstimator) addActivity(activity *perf.Activity) {
	pc := activity.GetPC()
	switch activity.Kind {
	case perf.ActivityWrite:
		e.costs.minWrites, e.lastWritePC = e.costs.minWrites+getUnitCosts().trap, pc
	case perf.ActivitySwitchIn:
		e.costs.switches += getUnitCosts().trap
	case perf.ActivityClockSample:
		// Interrupts are disabled during a trap, so a timer that expires in one samples the
		// instruction to which the trap returns. On arm64 it expires in the kernel, and is dropped.
		if pc == e.lastWritePC {
			e.costs.sampledWrites += clockSamplePeriod
		} else if arch.Host.IsStringStore(e, pc) {
			e.costs.copies += time.Duration(getUnitCosts().stringStoreFraction * float64(clockSamplePeriod))
		}
	default:
	}
}

// updateLog adds the costs up to now to the log. Its only error is errSlowCopies.
func (e *overheadEstimator) updateLog(now time.Duration) error {
	cpuClock, err := proc.ReadCPUClock(e.PID)
	// The CPU time of an activity is added in an earlier update than its cost, if it occurred
	// while that update read the ring buffers.
	if err != nil || cpuClock == e.cpuClock && e.costs == (overheadCosts{}) {
		return nil
	}
	// The kernel's string stores cannot be sampled without privileges.
	if now-e.kernelBytesTime >= kernelBytesInterval {
		kernelBytes := max(e.kernelBytes, proc.EstimateKernelWriteBytes(e.PID))
		e.costs.copies += time.Duration(float64(kernelBytes-e.kernelBytes) * getUnitCosts().nanosecondsPerByte)
		e.kernelBytes, e.kernelBytesTime = kernelBytes, now
	}
	costs := e.costs
	costs.cpuTime, e.costs, e.cpuClock = cpuClock-e.cpuClock, overheadCosts{}, cpuClock
	e.log.addCosts(costs)
	return e.checkCopyCost(costs.copies, costs.cpuTime)
}

func (e *overheadEstimator) checkCopyCost(copyCost, cpuTime time.Duration) error {
	e.checkedCopyCost, e.checkedCPUTime = e.checkedCopyCost+copyCost, e.checkedCPUTime+cpuTime
	if e.checkedCopyCost > max(e.checkedCPUTime, copyCheckCPUTime)/2 {
		return errSlowCopies
	}
	if e.checkedCPUTime >= copyCheckCPUTime {
		e.checkedCopyCost, e.checkedCPUTime = 0, 0
	}
	return nil
}
