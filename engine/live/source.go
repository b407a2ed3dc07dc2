package live

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"gcview/engine"
	"gcview/engine/cruby"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
	"gcview/engine/task"
)

const (
	// Maximum bytes of page bodies read per frame for slot types. The first frame may
	// be the only one, as in a report.
	firstFrameBodyBytes = 256 << 20
	frameBodyBytes      = 16 << 20
	// maxFrameDelay limits the wait for pages, because records are delivered in frames.
	maxFrameDelay = 250 * time.Millisecond
	// maxIdleFrameDelay limits the frame interval of an idle process, so that the
	// displayed time and rates stay current.
	maxIdleFrameDelay = time.Second
)

// A Source is the [engine.Source] of a running Ruby.
type Source struct {
	find      FindFunc
	startTime time.Time
	limiter   rateLimiter
	// findErr is the error that ended the sequence of processes from find.
	findErr error
	pid     atomic.Int64
	// isProbe is true in the source of a [Probe], which reads no slot types.
	isProbe bool

	// These fields describe one Ruby process, and are replaced together after an exec.
	ruby   *Ruby
	poller *poller
	heap   *heapReader
	info   snapshot.Source

	rssSampler rssSampler
	pauses     pauseState

	classSampler   classSampler
	sharingSampler sharingSampler

	frame *snapshot.Snapshot
	// framePosition is the collector's position in frame.
	framePosition  gcPosition
	lastPublished  time.Time
	tornFrameCount int64
	// visiblePages lists the pages on screen, sorted by address. While it is nil, slot
	// types are read for all pages.
	visiblePages []snapshot.Address
	// hasMissingTypes is true if another frame would add slot types.
	hasMissingTypes bool
	stepper         stepper
	inspector       inspector
}

// switchToRuby makes ruby the monitored process, if a frame of it can be read.
func (s *Source) switchToRuby(ruby *Ruby) error {
	// The search for the allocator maps pages of libraries, so it precedes the first RSS sample.
	info := ruby.readSourceInfo()
	poller, err := startPoller(ruby, s.startTime)
	if err != nil {
		return err
	}
	next := &Source{
		startTime: s.startTime, ruby: ruby, poller: poller, info: info,
		heap: newHeapReader(ruby),
	}
	next.info.Process = ruby.readProcessInfo(s.startTime)
	if s.isProbe {
		next.visiblePages = s.visiblePages
	}
	if err := next.refreshWithLimit(firstFrameBodyBytes); err != nil {
		poller.stop()
		return err
	}
	if s.ruby != nil {
		s.rssSampler.reset(s.rssSampler.enabled)
		s.pauses.discardLog()
		s.sharingSampler = sharingSampler{enabled: s.sharingSampler.enabled}
		err = s.poller.close()
	}
	s.ruby, s.poller, s.heap, s.info = ruby, poller, next.heap, next.info
	s.pid.Store(int64(ruby.PID))
	s.frame, s.framePosition, s.hasMissingTypes = next.frame, next.framePosition, next.hasMissingTypes
	s.updatePauseMeter()
	return err
}

// readSourceInfo describes the process. Its arguments and other environment
// variables may contain secrets, and are excluded from traces.
func (r *Ruby) readSourceInfo() snapshot.Source {
	info := snapshot.Source{Kind: snapshot.KindProcess, Ruby: r.Layout.Version, Release: r.Release, Name: fmt.Sprint("pid ", r.PID)}
	if status, err := proc.ReadStatus(r.PID); err == nil {
		info.Name += " (" + status["Name"] + ")"
	}
	info.Allocator, _ = r.getAllocator()
	settings, err := r.readSettings()
	info.Settings, info.SettingsUnknown = settings, err != nil
	return info
}

// PID returns the pid of the monitored Ruby. It is safe for concurrent use.
func (s *Source) PID() int { return int(s.pid.Load()) }

// Snapshot returns the newest frame. It remains available after the process has
// exited.
func (s *Source) Snapshot() *snapshot.Snapshot { return s.frame }

// Capabilities implements [engine.Source].
func (s *Source) Capabilities() engine.Capabilities {
	return engine.Capabilities{
		VisiblePagesSetter: s, RSSSampler: s, ClassSampler: s, Suspender: meteredStepper{&s.stepper}, PauseMeter: s,
		ExitDetector: s, WarningReporter: s, Inspector: s, SharingSampler: s,
	}
}

// Warnings implements [engine.WarningReporter]. It reports child Rubies, which
// are not monitored.
func (s *Source) Warnings() []task.Warning {
	s.poller.mu.Lock()
	defer s.poller.mu.Unlock()
	message := cmp.Or(s.poller.workers.note, s.frame.FormatWorkersWarning())
	if message == "" {
		return s.listPauseWarnings()
	}
	return append(s.listPauseWarnings(), task.Warning{Message: message})
}

// HasExited implements [engine.ExitDetector].
func (s *Source) HasExited() bool { return task.IsClosed(s.poller.done) }

// Close stops monitoring. The process continues to run.
func (s *Source) Close() error {
	s.rssSampler.reset(false)
	s.pauses.stopMeter()
	return errors.Join(s.stepper.Resume(), s.poller.close())
}

// SetVisiblePages implements [engine.VisiblePagesSetter].
func (s *Source) SetVisiblePages(pages []snapshot.Address) {
	visiblePages := append([]snapshot.Address{}, pages...)
	slices.Sort(visiblePages)
	s.hasMissingTypes = s.hasMissingTypes || !slices.Equal(visiblePages, s.visiblePages)
	s.visiblePages = visiblePages
	if s.hasMissingTypes && s.stepper.IsSuspended() {
		_ = s.refreshFrame() // Otherwise no frame is read until the next step. On failure the types remain unknown.
	}
}

func (s *Source) isPageVisible(page snapshot.Address) bool {
	_, found := slices.BinarySearch(s.visiblePages, page)
	return found || s.visiblePages == nil
}

// Next waits until the collector has advanced by granularity, and reads a frame.
// The recording rate limit applies: the collector may have advanced further by
// then, and the pages may be those of the previous frame. With RSS sampling, Next also
// returns when the memory of an otherwise idle process has changed. If ctx is done, it
// publishes the current counters.
func (s *Source) Next(ctx context.Context, granularity engine.Granularity) error {
	var due <-chan time.Time
	idleCheck := s.rssSampler.notifyOnIdleCheck()
	for advanced := s.poller.notifyOnAdvance(s.framePosition, granularity); ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-s.poller.done:
			if s.publishFinalFrame() {
				return nil
			}
			return s.waitForRuby(ctx)
		case <-advanced:
			due, advanced = time.After(min(s.limiter.pageReadDelay(time.Now()), s.getPromotionDelay(), maxFrameDelay-time.Since(s.lastPublished))), nil
		case <-idleCheck:
			if idleCheck = s.rssSampler.notifyOnIdleCheck(); due == nil && s.hasMemoryChanged() {
				s.recordFrame()
				return nil
			}
		case <-due:
			s.recordFrame()
			return nil
		}
	}
	// The last periodic sample may be old on a loaded machine.
	if !s.HasExited() {
		_, _ = s.poller.poll() // After a torn read or an exit, the previous sample is published.
	}
	s.publishFinalFrame()
	return ctx.Err()
}

// recordFrame publishes as much of a frame as the recording rate limits allow.
func (s *Source) recordFrame() {
	prev, now, maxBodyBytes := s.frame, time.Now(), 0
	s.pollRSSSampler(recordingDelayFactor)
	if s.limiter.bodyBytes.waitDuration(now) == 0 {
		maxBodyBytes = frameBodyBytes
	}
	bytesBefore := s.heap.BodyBytes
	if s.limiter.pageReadDelay(now) == 0 && s.refreshWithBudget(&s.limiter.recordingBudget, maxBodyBytes) == nil {
		s.limiter.lastPageRead = now
	} else {
		s.publishCounters()
	}
	s.limiter.bodyBytes.consume(now, float64(s.heap.BodyBytes-bytesBefore))
	s.limiter.traceBytes.consume(now, float64(estimateTraceBytes(prev, s.frame)))
}

// Play reads a frame if the GC state has changed. The duration is ignored, because
// a process runs in real time.
func (s *Source) Play(ctx context.Context, _ time.Duration) error {
	select {
	case <-s.poller.done:
		if s.publishFinalFrame() {
			return nil
		}
		if err := s.attachNextRuby(ctx); !errors.Is(err, cruby.ErrStarting) && ctx.Err() == nil {
			return err
		}
	default:
		if s.pollRSSSampler(interactiveDelayFactor) {
			s.publishRSSBreakdown()
		}
		stale := s.hasMissingTypes || s.poller.position().hasAdvanced(s.framePosition, engine.GranularityStep)
		if stale && s.limiter.displayBudget.waitDuration(time.Now()) == 0 && s.refreshWithBudget(&s.limiter.displayBudget, frameBodyBytes) == nil {
			return nil
		}
		if age := time.Since(s.lastPublished); stale && age > maxFrameDelay || age > maxIdleFrameDelay || s.hasClassesToDisplay() {
			s.publishCounters()
		}
	}
	return nil
}
