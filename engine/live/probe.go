package live

import (
	"context"
	"errors"
	"slices"
	"time"

	"gcview/engine/live/pause"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

const (
	// probeRecordWindow is the minimum number of recent records that a frame of a [Probe]
	// retains.
	probeRecordWindow = 32
	// probeMemoryPoints limits its MemorySeries, whose points take about 3 KiB each.
	probeMemoryPoints = 24
)

// A Probe reads one Ruby heap only when it is called, so that the caller can share a
// CPU budget between many processes. Its frames are those of a [Source] without
// pages and generation statistics, so its memory usage is independent of the heap
// size. It is not safe for concurrent use.
type Probe struct {
	source       *Source
	pauseFailure string
	lastPollTime time.Time
}

// NewProbe validates the layout of ruby and publishes the first frame. It takes
// ownership of ruby, even if it fails.
func NewProbe(ctx context.Context, ruby *Ruby) (*Probe, error) {
	startTime := time.Now()
	s := &Source{
		find: func() (*Ruby, error) { return ruby, nil }, startTime: startTime, limiter: newRateLimiter(startTime),
		isProbe: true, visiblePages: []snapshot.Address{},
	}
	s.stepper.source = s
	if err := s.attachNextRuby(ctx); err != nil {
		return nil, err
	}
	s.poller.stopGoroutine()
	s.poller.history.generationStats = nil
	p := &Probe{source: s, lastPollTime: time.Now()}
	p.discardPages()
	return p, nil
}

// Ruby returns the process.
func (p *Probe) Ruby() *Ruby { return p.source.ruby }

// Poll samples objspace and the RSS in bytes. It returns [proc.ErrExited] after an exit or exec. Any
// other error is a torn read, which the next call normally does not repeat.
func (p *Probe) Poll() (gcCount, rss int64, err error) {
	s, err := p.source.poller.poll()
	if errors.Is(err, proc.ErrExited) {
		p.source.poller.finish()
	}
	if err != nil {
		return 0, 0, err
	}
	p.lastPollTime = s.timestamp
	return s.GCCount(), p.source.poller.usage.usage.RSS.Value, nil
}

// LastPollTime returns the time of the last successful Poll, or else of NewProbe.
func (p *Probe) LastPollTime() time.Time { return p.lastPollTime }

// PublishFrame returns a new frame with the counters of the last successful Poll.
// After the process has exited, it returns the final frame.
func (p *Probe) PublishFrame() *snapshot.Snapshot {
	s := p.source
	if s.HasExited() {
		s.publishFinalFrame()
		return s.frame
	}
	s.publishCounters()
	// Polling costs 5% of a core for each process, and yields no distribution. The log is
	// discarded, because a report would read its stopped counts as a process without pauses.
	if log := s.frame.Pauses; log != nil && log.PollingCause != "" {
		p.pauseFailure = log.PollingCause
		s.pauses.discardLog()
		s.SetPauseMeasurement(false)
	}
	// Records are dropped only after a frame has delivered them. The copy releases the
	// array of the dropped records.
	if h := s.poller.history; len(h.records) > 2*probeRecordWindow {
		h.records = slices.Clone(h.records[len(h.records)-probeRecordWindow:])
	}
	return s.frame
}

// MeasureRSSBreakdown updates the RSS breakdown of later frames. Its cost is
// proportional to the size of Ruby's and malloc's heaps.
func (p *Probe) MeasureRSSBreakdown() {
	if s := p.source; s.refreshWithLimit(0) == nil {
		s.rssSampler.startWalk(s.ruby, s.frame)
		s.storeRSSSample(<-s.rssSampler.result)
		if series, n := &s.rssSampler.series, len(s.rssSampler.series); n > probeMemoryPoints {
			*series = (*series)[:n-1].AppendPoint((*series)[n-1], probeMemoryPoints)
		}
	}
	p.discardPages()
}

// CompareWithMaster adds a worker's causes of copying to later frames, and takes about timeLimit
// at most.
func (p *Probe) CompareWithMaster(timeLimit time.Duration) {
	const stageCount = 3
	p.source.compareWithForks(timeLimit / stageCount)
	p.discardPages()
}

// MeasurePauses adds the pauses from now on to the frames, which retain only the most
// recent ones. Measurement ends if it falls back from watchpoints to polling.
func (p *Probe) MeasurePauses() {
	p.source.SetPauseLimits(pause.Limits{PauseCount: 4096, RingBytes: 256 << 10})
	p.source.SetPauseMeasurement(true)
}

// PauseFailure returns the reason why the measurement of pauses has ended, or "".
func (p *Probe) PauseFailure() string { return p.pauseFailure }

func (p *Probe) discardPages() {
	s := p.source
	pools := slices.Clone(s.frame.Pools)
	for i := range pools {
		pools[i] = snapshot.Pool{SlotSize: pools[i].SlotSize}
	}
	s.heap = newHeapReader(s.ruby)
	s.publishFrame(pools)
}

// Close releases the process, which continues to run.
func (p *Probe) Close() error { return p.source.Close() }
