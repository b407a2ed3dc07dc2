package live

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"gcview/engine/cruby"
	"gcview/engine/cruby/gc"
	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
	"gcview/engine/task"
)

// Polling rate. More samples per cycle merge fewer records and locate the end of a
// sweep more precisely, at the cost of one wakeup each.
const (
	samplesPerCycle = 8
	minPollInterval = time.Millisecond
	maxPollInterval = 40 * time.Millisecond
)

// minDisabledTime distinguishes GC.disable from the short periods in which Ruby
// disables GC internally: during boot, and for every traced allocation.
const minDisabledTime = 250 * time.Millisecond

// A poller samples objspace on its own goroutine, at a rate proportional to the GC
// rate, so that records are collected even if no frames are read.
type poller struct {
	ruby  *Ruby
	debug *cruby.DebugCounters // nil without USE_DEBUG_COUNTER
	// done is closed by finish, when the process has exited or the poller is closed.
	// stopTime is valid from then on.
	done      chan struct{}
	stopTime  time.Time
	finish    func()
	cancel    context.CancelFunc
	goroutine sync.WaitGroup

	mu      sync.Mutex
	history *history
	stack   gc.MarkStackSampler
	usage   *usageSampler
	// waiter is the pending request of the latest notifyOnAdvance call, or nil.
	waiter *advanceWaiter
	// cycleDuration tracks the shortest recent interval between cycles.
	cycleDuration time.Duration
	lastCycleTime time.Time
	// disabledSince is the time of the first of the consecutive samples with GC
	// disabled.
	disabledSince time.Time
	workers       workerTracker
}

// startPoller takes the first sample, and fails if it is torn.
func startPoller(ruby *Ruby, startTime time.Time) (*poller, error) {
	p := &poller{ruby: ruby, debug: cruby.FindDebugCounters(ruby.Ruby), done: make(chan struct{})}
	first, err := p.readSample()
	if err != nil {
		return nil, err
	}
	// The first frame may be the only one, so its GC.disable state must be definite. A
	// recently started Ruby with no collections is probably booting, and may exit soon.
	isBooting := first.GCCount() == 0 && proc.ReadAge(ruby.PID) < startupTimeout
	for !isBooting && !p.disabledSince.IsZero() && !first.Disabled {
		time.Sleep(minPollInterval)
		// A heap that grows without collections causes torn samples.
		if next, err := p.readSample(); err == nil {
			first = next
		} else if errors.Is(err, proc.ErrExited) || time.Since(first.timestamp) > startupTimeout {
			break
		}
	}
	if p.usage, err = newUsageSampler(ruby, startTime); err != nil {
		return nil, err
	}
	p.usage.addSample(first)
	p.workers.note = formatWorkersNote(ruby.PID, proc.ListWorkers(ruby.PID))
	p.history, p.lastCycleTime = newHistory(ruby, startTime, first), first.timestamp
	p.stack.Add(ruby, first.Sample)

	ctx, cancel := context.WithCancel(context.Background())
	p.cancel = cancel
	p.finish = sync.OnceFunc(func() {
		p.stopUsageSampler()
		p.stopTime = time.Now()
		close(p.done)
	})
	p.goroutine.Go(func() { p.run(ctx) })
	return p, nil
}

func (p *poller) run(ctx context.Context) {
	for startTime, lastScanTime := time.Now(), time.Now(); task.Sleep(ctx, p.computeInterval()) == nil; {
		if _, err := p.poll(); errors.Is(err, proc.ErrExited) {
			p.finish()
			return
		}
		if time.Since(lastScanTime) > computeWorkerScanInterval(time.Since(startTime)) {
			lastScanTime = time.Now()
			p.scanWorkers()
		}
	}
}

func (p *poller) computeInterval() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	// An idle period increases the polling interval only gradually, because a burst of
	// collections may follow.
	length := max(p.cycleDuration, time.Since(p.lastCycleTime)/4)
	return min(max(length/samplesPerCycle, minPollInterval), maxPollInterval)
}

func (p *poller) readSample() (*sample, error) {
	s, err := p.ruby.readSample()
	if err == nil {
		err = s.Validate()
	}
	if err != nil {
		return nil, err
	}
	switch s.Flags() & (layout.FlagDisabled | layout.FlagNoIncremental) {
	case layout.FlagDisabled:
		p.disabledSince = cmp.Or(p.disabledSince, s.timestamp)
		s.Disabled = s.timestamp.Sub(p.disabledSince) > minDisabledTime
	case layout.FlagDisabled | layout.FlagNoIncremental:
		// An exiting Ruby sets both flags, so they do not indicate whether GC.disable was
		// called.
		s.Disabled = p.history != nil && p.history.lastSample.Disabled
		p.disabledSince = time.Time{}
	default:
		p.disabledSince = time.Time{}
	}
	if p.debug != nil {
		s.DebugValues, err = p.debug.Read(p.ruby)
	}
	return s, err
}

// poll takes a sample immediately and adds it to the history.
func (p *poller) poll() (*sample, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s, err := p.readSample()
	if err != nil {
		p.usage.hasRubyEnded = errors.Is(err, proc.ErrExited)
		return nil, err
	}
	p.usage.addSample(s)
	prev := p.history.lastSample
	if cycles := s.GCCount() - prev.GCCount(); cycles > 0 {
		length := s.timestamp.Sub(p.lastCycleTime) / time.Duration(cycles)
		p.cycleDuration, p.lastCycleTime = min(length, p.cycleDuration+length/8), s.timestamp
	}
	if s.Equal(prev.Sample) {
		p.history.timing.addSample(s)
	} else {
		p.history.addSample(s)
		p.stack.Add(p.ruby, s.Sample)
		p.notifyWaiter()
	}
	return s, nil
}

// now returns the current time, or stopTime if the poller has stopped.
func (p *poller) now() time.Time {
	if task.IsClosed(p.done) {
		return p.stopTime
	}
	return time.Now()
}

// populateFrame sets all fields of frame that are not derived from pages.
func (p *poller) populateFrame(frame *snapshot.Snapshot) gcPosition {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.usage.populateFrame(frame)
	frame.WorkerCPUFraction = p.workers.cpuFraction
	h, s := p.history, p.history.lastSample
	frame.Cycle, frame.Phase, frame.Reason = s.GCCount(), h.phase(), s.Reason()
	frame.NeedMajor = s.NeedMajor()
	frame.InGC, frame.Switches = s.Flags()&layout.FlagDuringGC != 0, s.Switches()
	frame.Stat, frame.Counters, frame.ValuesAtCycleStart = s.BuildStats(), h.buildCounters(s), h.valuesAtCycleStart
	frame.Records, frame.MarkStack = h.records, p.stack.MarkStack
	if total := s.GCTime(); total.Known && !h.timing.lastUntimedGC.Known {
		frame.Profile = snapshot.Values{{Name: "total_time", Count: total.Value / 1e3}}
	}
	for i := range frame.Pools {
		frame.Pools[i].Stat = s.BuildPoolStats(i)
	}
	return h.position()
}

// stopGoroutine ends periodic sampling. poll may still be called.
func (p *poller) stopGoroutine() {
	p.cancel()
	p.goroutine.Wait()
}

func (p *poller) stop() {
	p.stopGoroutine()
	p.finish()
}

func (p *poller) close() error {
	p.stop()
	return p.ruby.Close()
}
