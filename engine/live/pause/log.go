package pause

import (
	"math"
	"strings"
	"sync"
	"time"

	"gcview/engine/snapshot"
)

const (
	// defaultRingBytes holds 12,000 writes: 80 ms of the fastest possible writer.
	defaultRingBytes = 2 << 20
	// maxStackCount is the number of distinct stacks after which only a pause that
	// enters [snapshot.PauseLog.Longest] adds another.
	maxStackCount = 4096
	// minOverheadCPUTime is the CPU time of the target from which the overhead is known.
	minOverheadCPUTime = 10 * clockSamplePeriod
)

// Limits bounds the memory of a measurement. A field that is 0 has its default.
type Limits struct {
	// PauseCount is [snapshot.PauseRecorder.Limit].
	PauseCount int
	// RingBytes is the maximum size of each CPU's ring buffer, a power of two. It is
	// locked memory, which Linux limits for each user.
	RingBytes int
}

// A Log accumulates the pauses of successive meters. It is safe for concurrent use.
type Log struct {
	startTime time.Time
	limits    Limits

	mu       sync.Mutex
	recorder snapshot.PauseRecorder
	// stacks is keyed by the joined frames.
	stacks map[string]*snapshot.PauseStack
	costs  overheadCosts
}

// NewLog returns an empty log whose times are relative to startTime.
func NewLog(startTime time.Time, limits Limits) *Log {
	return &Log{
		startTime: startTime, limits: limits,
		recorder: snapshot.PauseRecorder{Limit: limits.PauseCount}, stacks: map[string]*snapshot.PauseStack{},
	}
}

// Load returns the pauses so far, or nil if no measurement has started.
func (l *Log) Load() *snapshot.PauseLog {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.recorder.Log()
}

func (l *Log) readClock() time.Duration { return time.Since(l.startTime) }

func (l *Log) update(change func(*snapshot.PauseRecorder)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.recorder)
}

func (l *Log) startInterval(start time.Duration, method snapshot.PauseMethod) {
	l.update(func(r *snapshot.PauseRecorder) { r.StartInterval(start, method) })
}

func (l *Log) endInterval(end time.Duration) {
	l.update(func(r *snapshot.PauseRecorder) { r.EndInterval(end) })
}

func (l *Log) addLostRecords(count int64) {
	l.update(func(r *snapshot.PauseRecorder) { r.AddLostRecords(count) })
}

// appendPause adds p with the stack that frames form, if any.
func (l *Log) appendPause(p snapshot.Pause, frames []string) {
	l.update(func(r *snapshot.PauseRecorder) {
		if len(frames) > 0 {
			p.Stack = l.internStack(frames, p.Duration)
		}
		r.AppendMeasuredPause(p)
	})
}

func (l *Log) internStack(frames []string, duration time.Duration) *snapshot.PauseStack {
	key := strings.Join(frames, "\x00")
	if stack := l.stacks[key]; stack != nil {
		return stack
	}
	// The frames are substrings of key, so that the text is stored once.
	stack, rest := &snapshot.PauseStack{Frames: make([]string, len(frames))}, key
	for i, frame := range frames {
		stack.Frames[i], rest = rest[:len(frame)], rest[min(len(frame)+1, len(rest)):]
	}
	if len(l.stacks) < maxStackCount {
		l.stacks[key] = stack
	} else if longest := l.recorder.Log().Longest; duration <= longest[len(longest)-1].Duration {
		return nil
	}
	return stack
}

// addCosts adds costs to the overhead.
func (l *Log) addCosts(costs overheadCosts) {
	l.update(func(r *snapshot.PauseRecorder) {
		if l.costs.add(costs); l.costs.cpuTime >= minOverheadCPUTime {
			// Rounding keeps an insignificant change from publishing a new log.
			r.SetOverhead(math.Round(1e4*l.costs.computeFraction()) / 1e4)
		}
	})
}
