package pause

import (
	"cmp"
	"strings"
	"time"

	"gcview/engine/cruby/gc"
	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/proc/arch"
	"gcview/engine/proc/perf"
	"gcview/engine/proc/tracer"
	"gcview/engine/snapshot"
)

// maxUnexplainedBlockTime is the longest time for which the collector's thread may block
// without its state being read meanwhile. A longer block is excluded from the pause and
// counted as a lost record: it may have been a suspension by a tracer that has detached.
const maxUnexplainedBlockTime = 20 * time.Millisecond

// listWatchpoints returns the watchpoints on the first two bytes of the flags, which
// include during_minor_gc, and on latest_gc_info, which is written once per collection.
func (t Target) listWatchpoints() (flags, reason perf.Watchpoint) {
	flagsStart, reasonStart := t.Objspace.Add(t.Layout.Flags), t.Objspace.Add(t.Layout.Profile+layout.ProfileLatestInfo)
	return perf.Watchpoint{Start: flagsStart, End: flagsStart.Add(2)}, perf.Watchpoint{Start: reasonStart, End: reasonStart.Add(4), WakesReader: true}
}

// A replayer converts a complete sequence of activities to pauses.
type replayer struct {
	session
	// shadow is a copy of objspace in which only the watched bytes are current.
	shadow  *gc.Sample
	gcCount int64
	// stores caches the instruction of the write at each pc.
	stores map[proc.Address]arch.Store
	// pause is nil outside a pause, and in one that began before shadow was read.
	pause *openPause
}

// An openPause is a pause whose end has not been replayed.
type openPause struct {
	snapshot.Pause
	// offCPUTime includes suspendedTime, which is not part of the pause.
	offCPUTime, suspendedTime time.Duration
	// switchOut is nil while the thread is on a CPU.
	switchOut *switchOut
}

// A switchOut is the start of an interval in which the thread is not on a CPU.
type switchOut struct {
	time      time.Duration
	isBlocked bool
	// isSuspension is true if a signal or a tracer was seen to have stopped the thread.
	isSuspension bool
	// The cause of the block is unknown from unexplainedStart to unexplainedEnd, which is 0
	// until the thread is seen to be runnable.
	unexplainedStart, unexplainedEnd time.Duration
}

// replayWrite applies a write to the shadow, and opens, extends or closes the pause.
func (r *replayer) replayWrite(write *perf.Activity) error {
	watched, reason := r.listWatchpoints()
	if write.Address == reason.Start {
		watched = reason
	}
	registers, pc := write.Registers[:], write.GetPC()
	store, ok := r.stores[pc]
	if !ok {
		var err error
		if store, err = arch.Host.DecodeStore(r, registers, watched.Range); err != nil {
			return err
		}
		r.stores[pc] = store
	}
	before := r.shadow.Flags()
	store.Replay(registers, r.shadow.Raw[watched.Start-r.Objspace:watched.End-r.Objspace], watched.Start)
	r.applyTransition(before, r.shadow.Flags(), write)
	return nil
}

func (r *replayer) applyTransition(before, after layout.Flags, write *perf.Activity) {
	wasMarking, isMarking := before.Mode() == layout.ModeMarking, after.Mode() == layout.ModeMarking
	if isMarking && !wasMarking {
		r.gcCount++
	}
	if isInPause(after) && !isInPause(before) && !isExiting(after) {
		r.pause = &openPause{Start: write.Time, Thread: write.TID}
	}
	p := r.pause
	switch {
	case p == nil:
		return
	case !isInPause(after):
		r.closePause(write)
		return
	case isMarking && !wasMarking:
		p.Work |= snapshot.PauseStart
	case wasMarking && !isMarking:
		p.Work |= snapshot.PauseFinish
	}
	p.Work |= getWork(after)
}

func (r *replayer) closePause(exit *perf.Activity) {
	p := r.pause
	if r.pause = nil; exit.TID != p.Thread {
		r.log.addLostRecords(1)
		return
	}
	p.Duration, p.CPUTime = exit.Time-p.Start-p.suspendedTime, exit.Time-p.Start-p.offCPUTime
	// Each write is timestamped within its trap, so the two timestamps enclose one trap in total.
	// The limit keeps a short pause positive if the CPU was slower during the calibration.
	trapCost := min(getUnitCosts().trap, p.CPUTime/2)
	p.Duration, p.CPUTime = p.Duration-trapCost, p.CPUTime-trapCost
	p.GC, p.Reason = r.gcCount, r.shadow.Reason()
	r.log.appendPause(p.Pause, r.stacks.findReading(p.Start, exit.Time).frames)
}

// replaySwitch accounts for a context switch of the collector's thread. It ignores a
// duplicate.
func (r *replayer) replaySwitch(activity *perf.Activity) {
	p := r.pause
	if p == nil || activity.TID != p.Thread || (activity.Kind == perf.ActivitySwitchIn) == (p.switchOut == nil) {
		return
	}
	if p.switchOut == nil {
		p.switchOut = &switchOut{time: activity.Time, isBlocked: activity.Kind == perf.ActivityBlocked, unexplainedStart: activity.Time}
		return
	}
	out, duration := p.switchOut, activity.Time-p.switchOut.time
	p.switchOut, p.offCPUTime = nil, p.offCPUTime+duration
	switch unexplained := min(cmp.Or(out.unexplainedEnd, activity.Time), activity.Time) - out.unexplainedStart; {
	case !out.isBlocked:
	// A tracer's stop may be too short to be observed. Another process's tracer is known
	// only while it remains attached, as a profiler does.
	case out.isSuspension || tracer.WasAttached(r.PID, r.log.startTime.Add(out.time)) ||
		readThreadStatus(int(p.Thread)).Int("TracerPid") != 0:
		p.suspendedTime += duration
	case unexplained > maxUnexplainedBlockTime:
		p.suspendedTime += unexplained
		r.log.addLostRecords(1)
	}
}

// observeThread reads why the collector's thread is blocked at now, if it is. The context
// switch records do not distinguish a suspension from a page fault or a lock.
func (r *replayer) observeThread(now time.Duration) {
	if r.pause == nil || r.pause.switchOut == nil || !r.pause.switchOut.isBlocked {
		return
	}
	out, status := r.pause.switchOut, readThreadStatus(int(r.pause.Thread))
	switch {
	case isSuspended(status):
		out.isSuspension = true
	case strings.HasPrefix(status["State"], "R"):
		// The thread has been woken, and only waits for a CPU from now on.
		out.unexplainedEnd = cmp.Or(out.unexplainedEnd, now)
	default:
		out.unexplainedStart = now
	}
}
