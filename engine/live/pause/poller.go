package pause

import (
	"bytes"
	"context"
	"time"

	"gcview/engine/cruby/gc"
	"gcview/engine/snapshot"
)

const (
	pollInterval = 400 * time.Microsecond
	// minListedPause is the shortest estimated duration that is listed. A shorter pause is
	// observed only by chance.
	minListedPause = time.Millisecond
	// The error bound of a listed duration is at most maxListedError, or that duration
	// divided by listedErrorDivisor.
	maxListedError     = time.Millisecond
	listedErrorDivisor = 5
	// maxPollGap is the longest time between two polls that is part of a measured interval.
	maxPollGap = 100 * time.Millisecond
)

// A poller is the detector that reads objspace periodically. It assumes that a pause
// starts and ends halfway between two polls.
type poller struct {
	session
	// last is the previous poll. Its Sample is nil before the first.
	last poll
	// spare is reused for the next poll, because Go's collector would delay the polls.
	spare *gc.Sample
	// pause is nil if last is outside a pause, or in one that began before the interval.
	pause *polledPause
}

// A poll is a copy of objspace that was read between start and end.
type poll struct {
	*gc.Sample
	start, end time.Duration
}

type polledPause struct {
	snapshot.Pause
	// firstSeen is the time of the first poll in the pause.
	firstSeen time.Duration
	// errorBound is the maximum error of the duration so far.
	errorBound    time.Duration
	suspendedTime time.Duration
	wasSuspended  bool
	// mayFlushCounts is true until the count of allocations changes after marking. Ruby 4.0
	// adds its Ractors' cached counts at the start of a sweep.
	mayFlushCounts bool
}

// newPoller returns a poller that replaces watchpoints, which failed with cause.
func newPoller(s session, cause error) *poller {
	s.log.update(func(r *snapshot.PauseRecorder) { r.SetPollingCause(cause.Error()) })
	return &poller{session: s}
}

func (*poller) wait(context.Context) { sleepPrecisely(pollInterval) }

func (p *poller) update() error {
	start := p.log.readClock()
	sample, err := p.readObjspace(p.spare)
	if err == nil {
		p.addPoll(poll{sample, start, p.log.readClock()})
	}
	return err
}

func (p *poller) addPoll(next poll) {
	defer func() { p.spare, p.last = p.last.Sample, next }()
	if p.last.Sample == nil || next.end-p.last.start > maxPollGap {
		// The process may have been suspended in the gap, so even the same pause is discarded.
		if p.pause != nil {
			p.log.addLostRecords(1)
		}
		p.close()
		p.log.startInterval(next.end, snapshot.PauseMethodPolling)
		return
	}
	halfGap := (next.end - p.last.start) / 2
	isSamePause := isInPause(p.last.Flags()) && isInPause(next.Flags()) && !p.hasMutatorRun(next)
	if !isSamePause {
		if p.pause != nil {
			p.closePause(next, halfGap)
		}
		if isInPause(next.Flags()) && !isExiting(next.Flags()) {
			p.openPause(next, halfGap)
		}
	}
	if p.pause != nil {
		p.extendPause(next, isSamePause)
	}
}

// hasMutatorRun reports whether p.last and next, which are both in a pause, are in
// different ones. The steps of a collection are separated by allocations.
func (p *poller) hasMutatorRun(next poll) bool {
	const key = "total_allocated_objects"
	switch {
	case next.GCCount() != p.last.GCCount():
		// A pause that starts a collection does no work until it has incremented the count.
		return p.pause == nil || p.pause.Work != 0 || next.GCCount() != p.last.GCCount()+1 || next.FieldValue(key) != p.last.FieldValue(key)
	case p.last.IsMarking() && next.IsMarking() && next.TimerStart() != p.last.TimerStart():
		return true // The first allocation after the start of a collection may begin a step.
	case next.FieldValue(key) == p.last.FieldValue(key):
		return false
	case isMovingObjects(p.last.Flags()) || isMovingObjects(next.Flags()):
		return false // From 3.4, moving an object to another pool counts as an allocation.
	case p.pause != nil && p.pause.mayFlushCounts && !next.IsMarking() && next.end-p.last.start <= maxListedError:
		p.pause.mayFlushCounts = false
		return false
	}
	return true
}

func (p *poller) openPause(first poll, halfGap time.Duration) {
	p.pause = &polledPause{
		Start: first.end - halfGap, CPUTime: snapshot.UnknownCPUTime, firstSeen: first.end, errorBound: halfGap,
	}
	if p.last.IsMarking() {
		p.pause.Work, p.pause.mayFlushCounts = snapshot.PauseMark, true
	}
}

func (p *poller) extendPause(next poll, isSamePause bool) {
	pause := p.pause
	if next.GCCount() != p.last.GCCount() {
		pause.Work, pause.mayFlushCounts = snapshot.PauseStart|snapshot.PauseMark, true
	}
	pause.GC, pause.Reason, pause.Work = next.GCCount(), next.Reason(), pause.Work|getWork(next.Flags())
	if !isSamePause {
		return
	}
	wasSuspended := pause.wasSuspended
	// Reading the status takes longer than a poll, and a running collector usually changes objspace.
	pause.wasSuspended = bytes.Equal(next.Raw, p.last.Raw) && isSuspended(readThreadStatus(p.PID))
	if wasSuspended || pause.wasSuspended {
		pause.suspendedTime += next.end - p.last.end
	}
	p.stacks.requestStack(0, pause.Start, next.end)
}

// closePause ends the pause between p.last and next.
func (p *poller) closePause(next poll, halfGap time.Duration) {
	pause := p.pause
	p.pause = nil
	pause.Duration = max(0, p.last.start+halfGap-pause.Start-pause.suspendedTime)
	if pause.wasSuspended {
		pause.Duration = max(0, pause.Duration-halfGap)
	}
	if pause.Work&snapshot.PauseMark != 0 && (!next.IsMarking() || next.GCCount() != pause.GC) {
		pause.Work |= snapshot.PauseFinish | snapshot.PauseSweep
	}
	isAccurate := pause.errorBound+halfGap <= max(maxListedError, pause.Duration/listedErrorDivisor)
	if pause.Duration >= minListedPause && isAccurate {
		reading := p.stacks.findReading(pause.firstSeen, p.last.start)
		pause.Thread = reading.tid
		p.log.appendPause(pause.Pause, reading.frames)
		return
	}
	p.log.update(func(r *snapshot.PauseRecorder) {
		if r.AddUnlistedTime(pause.Duration); !isAccurate && p.last.start-pause.firstSeen >= minListedPause {
			r.AddLostRecords(1)
		}
	})
}

func (p *poller) close() {
	if p.last.Sample == nil {
		return
	}
	end := p.last.end
	if p.pause != nil {
		end, p.pause = p.pause.Start, nil
	}
	p.log.endInterval(end)
}
