package pause

import (
	"context"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"gcview/engine/cruby/layout"
	"gcview/engine/cruby/vm"
	"gcview/engine/profile/stacks"
	"gcview/engine/snapshot"
)

const (
	// minStackPause is the age of a pause at which its stack is read.
	minStackPause = time.Millisecond
	// stackDelayFactor times the duration of one read must pass before the next, unless
	// the pause has lasted urgentStackPause.
	stackDelayFactor = 20
	urgentStackPause = 8 * time.Millisecond
	// maxStackDelay limits that delay, because the read may have been preempted.
	maxStackDelay = 100 * time.Millisecond
)

// A stackReader reads the stack of the thread that runs the collector. It has its own
// goroutine, so that it does not delay a detector.
type stackReader struct {
	target Target
	log    *Log
	// requests receives a thread id, or 0 if the detector does not know the thread.
	requests chan int
	latest   atomic.Pointer[stackReading]
	// requestedPauseStart identifies the pause of the last request.
	requestedPauseStart time.Duration
	machine             *vm.VM
}

// A stackReading is the result of a read from start to end. frames is nil if it failed.
type stackReading struct {
	start, end time.Duration
	tid        int32
	frames     []string
}

func newStackReader(target Target, log *Log) *stackReader {
	return &stackReader{target: target, log: log, requests: make(chan int, 1), requestedPauseStart: -1}
}

// requestStack starts a read, if one is due, for the pause that has lasted from start
// until now on thread tid.
func (r *stackReader) requestStack(tid int32, start, now time.Duration) {
	if now-start < minStackPause || start == r.requestedPauseStart {
		return
	}
	if last := r.latest.Load(); last != nil && now-start < urgentStackPause &&
		now < last.end+min(stackDelayFactor*(last.end-last.start), maxStackDelay) {
		return
	}
	select {
	case r.requests <- int(tid):
		r.requestedPauseStart = start
	default:
	}
}

// findReading returns the latest reading if all of it was made between start and end,
// or else the zero value. A thread's stack does not change during its pause, so such
// a reading cannot be torn or belong to other code.
func (r *stackReader) findReading(start, end time.Duration) stackReading {
	if reading := r.latest.Load(); reading != nil && start <= reading.start && reading.end <= end {
		return *reading
	}
	return stackReading{}
}

func (r *stackReader) run(ctx context.Context) {
	lockLowLatencyThread()
	r.openVM()
	for {
		select {
		case <-ctx.Done():
			return
		case tid := <-r.requests:
			reading := &stackReading{start: r.log.readClock()}
			if r.openVM() {
				reading.tid, reading.frames = r.readCollectorStack(tid)
			}
			reading.end = r.log.readClock()
			r.latest.Store(reading)
		}
	}
}

// openVM reports whether r.machine is open. A failure is transient while Ruby starts.
func (r *stackReader) openVM() bool {
	if r.machine == nil {
		r.machine, _ = r.target.OpenVM()
	}
	return r.machine != nil
}

func (r *stackReader) readCollectorStack(tid int) (collectorTID int32, frames []string) {
	// After an error, the candidates are empty or incomplete, and each is validated below.
	var candidates []vm.Thread
	if tid == 0 {
		candidates, _ = r.machine.ListThreads(nil)
	} else if thread, err := r.machine.FindThread(tid); err == nil {
		candidates = []vm.Thread{thread}
	}
	for _, thread := range slices.DeleteFunc(candidates, func(t vm.Thread) bool { return !t.HoldsGVL() }) {
		var stack vm.Stack
		if r.machine.WalkStack(thread, snapshot.MaxPauseStackDepth, &stack) != nil || !stack.Collecting {
			continue
		}
		// Once a compacting collection has finished marking, the stack may refer to moved objects.
		after, err := r.target.ReadGCState()
		if err != nil || (stack.Collector.Flags|after.Flags)&layout.FlagCompacting != 0 && after.Flags.Mode() != layout.ModeMarking {
			return int32(thread.ID), nil
		}
		return int32(thread.ID), formatFrames(stack.Frames)
	}
	return 0, nil
}

func formatFrames(backtrace []vm.Frame) (labels []string) {
	for _, frame := range stacks.AppendRubyFrames(nil, backtrace) {
		label := frame.Label(0)
		if frame.Path != "" {
			label += " " + frame.Path
			if frame.Line != 0 {
				label += ":" + strconv.Itoa(frame.Line)
			}
		}
		labels = append(labels, label)
	}
	return labels
}
