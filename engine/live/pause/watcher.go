package pause

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"gcview/engine/cruby/gc"
	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/proc/arch"
	"gcview/engine/proc/perf"
	"gcview/engine/snapshot"
)

// The intervals between updates determine only how soon a long pause is noticed, and so
// whether its stack and its thread's state are read. The start of a collection wakes the watcher immediately.
const (
	pauseUpdateInterval = time.Millisecond
	// Final marking is the longest pause that does not start a collection.
	markingUpdateInterval = 2 * time.Millisecond
	activeUpdateInterval  = 10 * time.Millisecond
	idleUpdateInterval    = 100 * time.Millisecond
	// idleTimeout is the time without a write after which the process is idle.
	idleTimeout = time.Second
)

const (
	// mismatchTimeout is how long the flags may differ from their shadow. A write is
	// visible in memory before its sample is recorded, or on arm64 after it.
	mismatchTimeout = 200 * time.Millisecond
	// maxUnsupportedStoreCount is the number of such writes that ends the watcher.
	maxUnsupportedStoreCount = 3
)

// A watcher is the detector that uses watchpoints. It feeds a replayer, and
// resynchronizes it with the process's memory if activities are missing.
type watcher struct {
	// replayer.shadow is nil while it is not synchronized.
	replayer
	process        *perf.ProcessWatcher
	overhead       overheadEstimator
	updateInterval atomic.Int64
	lastWriteTime  time.Duration
	// mismatchSince is the start of a mismatch between the flags and their shadow, or 0.
	mismatchSince time.Duration
	// hasOverflowed is true if the current update has visited an overflow.
	hasOverflowed bool

	// discardedCount counts the records since synchronization was lost, or is 0 before the
	// first synchronization. hasMissedPause is true if they are not just those of an exit.
	discardedCount        int64
	hasMissedPause        bool
	unsupportedStoreCount int
	err                   error
}

func newWatcher(s session) (*watcher, error) {
	overhead := newOverheadEstimator(s) // Its first call takes milliseconds, in which no ring buffer would be read.
	flags, reason := s.listWatchpoints()
	process, err := perf.WatchProcess(s.PID, perf.WatchOptions{
		Watchpoints: []perf.Watchpoint{flags, reason}, ClockPeriod: clockSamplePeriod,
		MaxRingBytes: cmp.Or(s.log.limits.RingBytes, defaultRingBytes), StartTime: s.log.startTime,
	})
	if err != nil {
		return nil, err
	}
	return &watcher{session: s, stores: map[proc.Address]arch.Store{}, process: process, overhead: overhead}, nil
}

func (w *watcher) wait(ctx context.Context) {
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		w.process.Interrupt()
		close(interrupted)
	})
	w.process.Wait(time.Duration(w.updateInterval.Load()))
	if !stop() {
		<-interrupted // Interrupt must not run after close.
	}
}

func (w *watcher) update() error {
	readStart := w.log.readClock()
	current, err := w.readObjspace(nil)
	readEnd := w.log.readClock()
	w.hasOverflowed = false
	w.log.addLostRecords(w.process.Drain(readEnd, w.visitActivity))
	if err = cmp.Or(err, w.err); err != nil {
		return err
	}
	// Without a write during the read, current is the state after the last visited activity.
	if w.lastWriteTime < readStart && !w.hasOverflowed {
		w.synchronize(current, readStart)
	}
	if w.observeThread(readEnd); w.pause != nil {
		w.stacks.requestStack(w.pause.Thread, w.pause.Start, readEnd)
	}
	w.updateInterval.Store(int64(w.selectUpdateInterval(readEnd)))
	return w.overhead.updateLog(readEnd)
}

func (w *watcher) visitActivity(activity *perf.Activity) {
	w.overhead.addActivity(activity)
	switch activity.Kind {
	case perf.ActivityOverflow:
		w.hasOverflowed, w.hasMissedPause = true, true
		w.discardShadow(activity.Time)
	case perf.ActivityWrite:
		w.lastWriteTime = activity.Time
		w.visitWrite(activity)
	case perf.ActivitySwitchIn, perf.ActivityPreempted, perf.ActivityBlocked:
		w.replaySwitch(activity)
	default:
	}
}

func (w *watcher) visitWrite(write *perf.Activity) {
	if w.shadow == nil {
		if _, reason := w.listWatchpoints(); w.discardedCount > 0 {
			w.discardedCount++
			w.hasMissedPause = w.hasMissedPause || write.Address == reason.Start
		}
		return
	}
	err := w.replayWrite(write)
	if err == nil {
		return
	}
	if isExiting(w.shadow.Flags()) || errors.Is(err, proc.ErrExited) { // free writes to objspace with vector instructions.
		w.err = proc.ErrExited
	} else if w.unsupportedStoreCount++; w.unsupportedStoreCount == maxUnsupportedStoreCount {
		w.err, w.hasMissedPause = err, true
	}
	w.discardShadow(write.Time)
}

// discardShadow ends the log's interval at the time from which activities are missing,
// or at the start of the pause that was open then.
func (w *watcher) discardShadow(end time.Duration) {
	if w.shadow == nil {
		return
	}
	if w.pause != nil {
		end = w.pause.Start
	}
	w.log.endInterval(end)
	w.shadow, w.pause, w.discardedCount, w.mismatchSince = nil, nil, 1, 0
}

// synchronize compares the shadow with current, the state at now, and replaces a shadow
// that is missing or wrong. One is wrong if the process ran on a CPU that was added later.
func (w *watcher) synchronize(current *gc.Sample, now time.Duration) {
	if mayBeStarting(current.Flags()) {
		return
	}
	if w.shadow != nil {
		if mayBeStarting(w.shadow.Flags()) {
			return
		}
		const comparedFlags = layout.ModeMask | layout.FlagDuringGC
		if w.mismatchSince = cmp.Or(w.mismatchSince, now); (w.shadow.Flags()^current.Flags())&comparedFlags == 0 {
			w.mismatchSince = 0
		}
		if w.gcCount == current.GCCount() && now-cmp.Or(w.mismatchSince, now) < mismatchTimeout || isExiting(w.shadow.Flags()) {
			return
		}
		w.discardShadow(w.lastWriteTime)
	}
	w.log.addLostRecords(w.discardedCount)
	w.shadow, w.gcCount, w.discardedCount, w.hasMissedPause = current, current.GCCount(), 0, false
	w.log.startInterval(now, snapshot.PauseMethodWatchpoint)
}

// mayBeStarting reports whether GC.count may already include a collection whose mode is
// not yet ModeMarking.
func mayBeStarting(flags layout.Flags) bool {
	return isInPause(flags) && flags.Mode() == layout.ModeNone
}

func (w *watcher) selectUpdateInterval(now time.Duration) time.Duration {
	switch {
	case w.shadow == nil || w.pause != nil:
		return pauseUpdateInterval
	case now-w.lastWriteTime > idleTimeout:
		return idleUpdateInterval
	case w.shadow.IsMarking():
		return markingUpdateInterval
	}
	return activeUpdateInterval
}

func (w *watcher) close() {
	w.discardShadow(w.log.readClock())
	if w.hasMissedPause {
		w.log.addLostRecords(w.discardedCount)
	}
	w.process.Close()
}
