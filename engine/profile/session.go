// Package profile samples the stacks of an unmodified Ruby in another process.
//
// There are two kinds of sampler. The wall, itimer and lock samplers wake on a
// timer and read stacks while the process runs. The cpu, alloc, gc and malloc samplers use
// a perf event to stop the thread exactly at the event, through [tracer.Tracer],
// which guarantees that it is resumed.
//
// Package vm reads the Ruby stacks, package native unwinds the machine stacks, and
// package stacks stores the result.
package profile

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"gcview/engine/cruby"
	"gcview/engine/live"
	"gcview/engine/proc"
	"gcview/engine/proc/perf"
	"gcview/engine/proc/tracer"
	"gcview/engine/profile/options"
	"gcview/engine/profile/stacks"
	"gcview/engine/units"
)

// defaultInterval is the default sampling interval of time-based events.
const defaultInterval = 10 * time.Millisecond

// A Session is a profile in progress. Its methods may be called concurrently.
type Session struct {
	options options.Sampling
	stop    context.CancelFunc
	done    chan struct{}
	// err is the error that ended sampling. It is nil after cancellation or process
	// exit.
	err error

	// isDryRun is true if the session only checks that its event is supported.
	isDryRun bool
	// pacer is nil except for the alloc event.
	pacer *pacer
	// allocTotals scales the weights of the alloc event.
	allocTotals allocTotals
	gaps        gapDetector
	uncertainty uncertaintyStats

	// mu guards the following fields.
	mu      sync.Mutex
	builder *stacks.Builder
	pid     int
	// targetStart is the time at which sampling of the current target began, or zero.
	targetStart time.Time
	// workerCount is the number of workers sampled so far.
	workerCount int
	// mallocTrackers belong to the processes being sampled. mallocTotals and builder
	// contain the results of earlier processes.
	mallocTrackers []*mallocTracker
	mallocTotals   mallocTotals
}

// Start returns once sampling of the first Ruby returned by find has started.
// Sampling continues with each later Ruby that find returns, until ctx is done or
// the session is closed.
func Start(ctx context.Context, find live.FindFunc, o options.Sampling) (*Session, error) {
	return newSession(o).start(ctx, find)
}

func newSession(o options.Sampling) *Session {
	o.Event = cmp.Or(o.Event, stacks.CPU)
	if !o.Event.IsMeasuredInBytes() && o.Event != stacks.GC {
		o.Interval = cmp.Or(o.Interval, int64(defaultInterval))
	}
	return &Session{options: o, builder: stacks.NewBuilder(stacks.Info{Event: o.Event, Interval: o.Interval}, o.FrameBuffer), done: make(chan struct{})}
}

// Resume is like [Start], but appends to the profile previous and uses its event
// and interval.
func Resume(ctx context.Context, find live.FindFunc, o options.Sampling, previous *stacks.Profile) (*Session, error) {
	if previous.Event == stacks.Malloc {
		return nil, errors.New("a malloc profile cannot be resumed, because the frees since it stopped are unknown; use start")
	}
	o.Event, o.Interval = previous.Event, previous.Interval
	s := newSession(o)
	s.builder = stacks.NewBuilderFrom(previous, o.FrameBuffer)
	return s.start(ctx, find)
}

// start attaches to the first Ruby returned by find, and returns s unless that fails.
func (s *Session) start(ctx context.Context, find live.FindFunc) (*Session, error) {
	if err := ValidateOptions(s.options); err != nil {
		return nil, err
	}
	if s.options.Event == stacks.Alloc {
		s.pacer = &pacer{budget: defaultBudget, trapCost: perf.MeasureTrapCost()}
	}
	ctx, s.stop = context.WithCancel(ctx)
	t, err := s.attachNextTarget(ctx, find)
	if err != nil {
		s.stop()
		if errors.Is(err, io.EOF) {
			err = errors.New("the process ended before it could be sampled")
		}
		return nil, err
	}
	s.beginTarget(t)
	go s.run(ctx, t, find)
	return s, nil
}

func (s *Session) run(ctx context.Context, t *target, find live.FindFunc) {
	defer close(s.done)
	var detector sync.WaitGroup
	defer detector.Wait()
	defer s.stop()
	detector.Go(func() { s.gaps.run(ctx) })
	var err error
	for err == nil {
		err = t.sampleUntilExit(ctx)
		if s.endTarget(); isProcessExit(err) {
			if t, err = s.attachNextTarget(ctx, find); err == nil {
				s.beginTarget(t)
			}
		}
	}
	if ctx.Err() == nil && !errors.Is(err, io.EOF) {
		s.err = err
	}
}

// beginTarget records t's pid and starts counting its time toward the profile's
// duration.
func (s *Session) beginTarget(t *target) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pid, s.targetStart = t.ruby.PID, time.Now(); s.builder.Start.IsZero() {
		s.builder.Start = s.targetStart
	}
}

func (s *Session) endTarget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.builder.Duration += time.Since(s.targetStart)
	s.targetStart = time.Time{}
}

// isProcessExit reports whether err indicates that the process has exited or called
// exec.
func isProcessExit(err error) bool {
	return errors.Is(err, proc.ErrExited) || errors.Is(err, tracer.ErrExited) || errors.Is(err, tracer.ErrExec)
}

// attachNextTarget waits for the next Ruby from find and arms its sampler.
func (s *Session) attachNextTarget(ctx context.Context, find live.FindFunc) (t *target, err error) {
	err = live.RetryWhileStarting(ctx, func() error {
		ruby, err := find()
		if err == nil {
			t, err = s.attachTarget(ctx, ruby)
		}
		if isProcessExit(err) {
			return cruby.ErrStarting
		}
		return err
	})
	return t, err
}

// Done returns a channel that is closed when sampling has ended and the process is
// no longer traced.
func (s *Session) Done() <-chan struct{} { return s.done }

// Close stops sampling and returns the error that stopped it earlier, if any.
// Profile remains valid after Close.
func (s *Session) Close() error {
	s.stop()
	<-s.done
	return s.err
}

// PID returns the id of the process that was last sampled.
func (s *Session) PID() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pid
}

// Profile returns a snapshot of the samples collected so far.
func (s *Session) Profile() *stacks.Profile {
	s.mu.Lock()
	defer s.mu.Unlock()
	var p *stacks.Profile
	switch s.options.Event {
	case stacks.Alloc:
		p = s.allocTotals.buildProfile(s.builder)
	case stacks.Malloc:
		p = s.buildMallocProfile()
	default:
		p = s.builder.Profile()
	}
	p.Notes = append(p.Notes, s.gaps.formatNotes()...)
	p.Notes = append(p.Notes, s.uncertainty.formatNotes()...)
	if !s.targetStart.IsZero() {
		p.Duration += time.Since(s.targetStart)
	}
	if s.workerCount > 0 {
		p.Notes = append(p.Notes, "The profile includes "+units.FormatQuantity(s.workerCount, "worker")+".")
	}
	if s.pacer != nil {
		p.Notes = append(p.Notes, s.pacer.formatNotes()...)
	}
	return p
}

func (s *Session) addNote(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.builder.AddNote(text)
}

func (s *Session) countDroppedSamples(reason string, samples int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.builder.CountDroppedSamples(reason, samples)
}

func (s *Session) addSample(sample pendingSample, weight int64) { s.addToTrace(sample, weight) }

// addToTrace adds sample to the profile, and returns the index of its trace.
func (s *Session) addToTrace(sample pendingSample, weight int64) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.builder.Add(sample.timestamp, sample.thread, sample.stack, weight)
}
