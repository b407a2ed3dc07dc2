package live

import (
	"errors"
	"slices"
	"time"

	"gcview/engine"
	"gcview/engine/cruby/gc"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// maxFrameAttempts is the maximum number of attempts to read one frame.
const maxFrameAttempts = 3

// refreshWithBudget reads a frame and charges its CPU cost to b.
func (s *Source) refreshWithBudget(b *tokenBucket, maxBodyBytes int) error {
	before := s.heap.estimateCPUTime()
	err := s.refreshWithLimit(maxBodyBytes)
	b.consume(time.Now(), s.heap.estimateCPUTime()-before)
	return err
}

// refreshFrame reads a complete frame immediately and publishes it.
func (s *Source) refreshFrame() error { return s.refreshWithLimit(frameBodyBytes) }

// refreshWithLimit is like refreshFrame, but reads at most maxBodyBytes of page
// bodies.
func (s *Source) refreshWithLimit(maxBodyBytes int) (err error) {
	for attempt := 1; attempt <= maxFrameAttempts; attempt++ {
		if err = s.readFrame(maxBodyBytes, attempt == maxFrameAttempts); err == nil || errors.Is(err, proc.ErrExited) {
			return err
		}
		s.tornFrameCount++
	}
	return err
}

// readFrame fails if the GC phase changes during the read. On a large heap that may
// happen on every attempt, so with isLastAttempt it accepts an otherwise consistent
// frame and sets its InGC field.
func (s *Source) readFrame(maxBodyBytes int, isLastAttempt bool) error {
	before, err := s.poller.poll()
	if err != nil {
		return err
	}
	if s.hasMissingTypes && maxBodyBytes > 0 && s.heap.HasBitmapsFor(before.Sample) {
		// Only slot types are missing, so the budget for reading bitmaps is added to
		// maxBodyBytes.
		maxBodyBytes += int(float64(before.PageCount) * costPerPage / costPerBodyByte)
	} else if err := s.heap.updateBitmaps(before); err != nil {
		return err
	}
	after, err := s.poller.poll()
	if err != nil {
		return err
	}
	if err := s.heap.OrderPages(before.Sample, after.Sample); err != nil {
		return err
	}
	var greys map[proc.Address][]proc.Address
	if before.IsMarking() && !before.IsIncremental() {
		greys = gc.ReadGreyObjects(s.ruby, before.Sample)
	}
	incomplete, bodyErr := s.heap.ReadBodies(before.Sample, s.isPageVisible, maxBodyBytes)
	if after, err = s.poller.poll(); err != nil {
		return err
	}
	phaseChanged := after.GCCount() != before.GCCount() || after.Flags().Mode() != before.Flags().Mode()
	if phaseChanged && !isLastAttempt {
		return gc.NewTornError("the phase changed")
	}
	if !phaseChanged && bodyErr != nil {
		return bodyErr
	}

	if !phaseChanged {
		s.heap.updateUnprotectedStats(before)
	}
	pools, sweptFraction := s.heap.BuildPools(after.Sample, greys)
	s.hasMissingTypes = incomplete
	s.publishFrame(pools)
	s.frame.InGC = s.frame.InGC || phaseChanged
	if s.frame.Phase == snapshot.PhaseSweep && !after.IsMarking() {
		s.frame.Progress = snapshot.Known(sweptFraction)
	}
	return nil
}

// publishPendingChanges publishes any changes since the last frame, ignoring the
// rate limit, and reports whether there were any. It is called when monitoring
// ends, so that the last records are not lost.
func (s *Source) publishPendingChanges() bool {
	if !s.poller.position().hasAdvanced(s.framePosition, engine.GranularityStep) {
		return false
	}
	if s.refreshFrame() != nil {
		s.publishCounters()
	}
	return true
}

// publishFinalFrame publishes the state at the end of monitoring, even if only the
// time has changed, because rates must include trailing idle time. It reports
// whether there is a new frame.
func (s *Source) publishFinalFrame() bool {
	s.classSampler.expireTable()
	if s.publishPendingChanges() {
		return true
	}
	hasTimeAdvanced := s.poller.now().After(s.lastPublished)
	if hasTimeAdvanced {
		s.publishCounters()
	}
	return hasTimeAdvanced
}

// publishCounters publishes the newest counters and records with the pages of the
// previous frame.
func (s *Source) publishCounters() { s.publishFrame(slices.Clone(s.frame.Pools)) }

func (s *Source) publishFrame(pools []snapshot.Pool) {
	s.sampleClasses()
	pauses := s.loadPauses() // Loaded first, so that no pause ends after the frame's time.
	s.lastPublished = s.poller.now()
	s.frame = &snapshot.Snapshot{
		Source: s.info, Time: s.lastPublished.Sub(s.startTime).Seconds(), TornFrameCount: s.tornFrameCount,
		PageSize: s.ruby.Layout.Page.BodySize, Pools: pools, Pauses: pauses,
	}
	s.rssSampler.populateFrame(s.frame)
	s.framePosition = s.poller.populateFrame(s.frame)
	s.frame.Step = s.stepper.getDetails()
	s.populateClasses()
	s.populateSharing()
	s.frame.Profile = s.heap.unprotected.appendValues(s.frame.Profile)
}
