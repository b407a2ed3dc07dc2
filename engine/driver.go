package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"gcview/engine/snapshot"
)

const (
	// tickInterval is the interval at which a running source advances, and the timeout
	// of each advance: a source that is too slow runs continuously but still handles
	// commands.
	tickInterval = time.Second / 30
	// pausedPollInterval is the interval at which a paused driver polls for external
	// state changes.
	pausedPollInterval = time.Second / 4
	// pendingAfter is how long a command may be queued or running before Status.Pending
	// is set. Including rendering, key latency stays within 50 ms.
	pendingAfter = 20 * time.Millisecond
	// recordInterval is the interval at which the live state is recorded while it is
	// not displayed. No record is lost if at most [snapshot.RecordWindow] collections
	// occur per interval.
	recordInterval = time.Second
	// inspectIntervalFactor limits inspection of a running heap to
	// 1/inspectIntervalFactor of the elapsed time, because finding a path from the
	// roots can traverse the whole heap.
	inspectIntervalFactor = 10
	// suspendTimeout is the maximum time that a process stays suspended without user
	// input, because the user's connection may have dropped undetected.
	suspendTimeout = 2 * time.Minute
)

// Subscription specifies the data that the UI displays, so that the source can skip
// reading other data.
type Subscription struct {
	Slot snapshot.Address
	// Pages lists the Start addresses of the visible pages.
	Pages   []snapshot.Address
	Memory  bool
	Classes ClassSampling
	Pauses  bool
	Sharing bool
}

// A Driver runs a source. Sending a command never blocks and only the latest status
// is buffered, so neither the driver nor the reader delays the other.
type Driver struct {
	source        Source
	capabilities  Capabilities
	wakeup        chan struct{}
	statusUpdates chan Status

	mu           sync.Mutex
	queue        []commandRequest
	subscription Subscription
	lastActivity time.Time
	// commandCtx is canceled by the next Interrupt.
	commandCtx    context.Context
	cancelCommand context.CancelFunc
	// cancelBackground cancels the work that the driver does between commands.
	cancelBackground context.CancelFunc
	// lastPublished is the last status sent to statusUpdates.
	lastPublished Status

	// The remaining fields are owned by the Run goroutine.
	runCtx context.Context
	status Status
	speed  float64
	// waitingAtEOF is true if playback reached io.EOF. Playback resumes if more frames
	// arrive, as in a file that is still being written.
	waitingAtEOF bool
	// savePaths lists the trace files that the source is appending to.
	savePaths []string
	// appliedSubscription is the subscription last passed to the source.
	appliedSubscription Subscription
	// inspectedSnapshot is the snapshot that status.Inspected describes.
	inspectedSnapshot               *snapshot.Snapshot
	nextInspectTime, nextRecordTime time.Time
}

type commandRequest struct {
	command    Command
	commandCtx context.Context
}

// NewDriver returns a driver with its initial status already published.
func NewDriver(source Source, running bool) *Driver {
	d := &Driver{
		source: source, capabilities: source.Capabilities(), speed: 1, cancelBackground: func() {},
		wakeup: make(chan struct{}, 1), statusUpdates: make(chan Status, 1),
	}
	d.commandCtx, d.cancelCommand = context.WithCancel(context.Background())
	d.status = Status{Running: running, canSuspend: d.capabilities.Suspender != nil, canInspect: d.capabilities.Inspector != nil}
	d.publishStatus()
	return d
}

// StatusUpdates returns the channel that delivers the latest unread status.
func (d *Driver) StatusUpdates() <-chan Status { return d.statusUpdates }

// Send queues a command.
func (d *Driver) Send(c Command) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.queue, d.lastActivity = append(d.queue, commandRequest{c, d.commandCtx}), time.Now()
	d.wakeLoop()
	time.AfterFunc(pendingAfter, d.publishPending)
}

// publishPending sets Status.Pending when a queued command has waited pendingAfter
// (20 ms) for non-cancellable work, such as reading or recording one frame of a
// very large heap.
func (d *Driver) publishPending() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if s := d.lastPublished; len(d.queue) > 0 && s.Pending == nil {
		s.Pending = &Pending{Title: "Finishing a frame", StartTime: time.Now()}
		d.sendStatusLocked(s)
	}
}

// ResetIdleTimeout sets lastActivity to the current time, which restarts
// suspendTimeout. Send also sets lastActivity.
func (d *Driver) ResetIdleTimeout() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lastActivity = time.Now()
}

// Interrupt cancels all step commands that have been sent and have not completed.
func (d *Driver) Interrupt() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cancelCommand()
	d.commandCtx, d.cancelCommand = context.WithCancel(context.Background())
}

// Subscribe sets the data that the UI displays. The driver retains sub.Pages.
func (d *Driver) Subscribe(sub Subscription) {
	d.mu.Lock()
	defer d.mu.Unlock()
	// A change to Pages alone is deferred to the next tick; otherwise a growing heap
	// would determine the update rate.
	urgent := sub.Slot != d.subscription.Slot || sub.Memory != d.subscription.Memory || sub.Classes != d.subscription.Classes || sub.Pauses != d.subscription.Pauses ||
		sub.Sharing != d.subscription.Sharing
	if d.subscription = sub; urgent {
		d.wakeLoop()
	}
}

func (d *Driver) wakeLoop() {
	d.cancelBackground()
	select {
	case d.wakeup <- struct{}{}:
	default:
	}
}

// Run drives the source until ctx is canceled. It does not close the source.
func (d *Driver) Run(ctx context.Context) {
	d.runCtx = ctx
	defer context.AfterFunc(ctx, d.Interrupt)()
	lastPlayTime := time.Now()
	for ctx.Err() == nil {
		backgroundCtx, next, subscription := d.dequeueRequest(ctx)
		d.applySubscription(subscription)
		if next.command != nil {
			d.waitingAtEOF = false
			d.reportError(next.command(next.commandCtx, d))
			d.publishStatus()
			continue
		}

		if elapsed := time.Since(lastPlayTime); elapsed >= tickInterval && (d.status.Running || d.waitingAtEOF) {
			lastPlayTime = time.Now()
			d.advanceSource(backgroundCtx, min(elapsed, 2*tickInterval))
		}
		d.checkSuspension(backgroundCtx)
		d.recordInBackground(backgroundCtx)
		hasUnreadPauses := d.refreshPauses(backgroundCtx)
		d.publishStatus()
		if d.refreshInspection(backgroundCtx, subscription.Slot) {
			d.publishStatus()
		}

		delay := pausedPollInterval
		if hasUnreadPauses {
			delay = 0
		} else if d.status.Running {
			delay = tickInterval - time.Since(lastPlayTime)
		}
		select {
		case <-ctx.Done():
		case <-d.wakeup:
		case <-time.After(delay):
		}
	}
}

// dequeueRequest removes the first queued request, if any, and returns it with a
// background context that the next request cancels.
func (d *Driver) dequeueRequest(ctx context.Context) (backgroundCtx context.Context, next commandRequest, subscription Subscription) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.status.SuspendDeadline = d.lastActivity.Add(suspendTimeout)
	d.cancelBackground()
	backgroundCtx, d.cancelBackground = context.WithCancel(ctx)
	if len(d.queue) > 0 {
		next, d.queue = d.queue[0], d.queue[1:]
	}
	return backgroundCtx, next, d.subscription
}

func (d *Driver) applySubscription(sub Subscription) {
	if setter := d.capabilities.VisiblePagesSetter; setter != nil && !slices.Equal(sub.Pages, d.appliedSubscription.Pages) {
		setter.SetVisiblePages(sub.Pages)
	}
	if sampler := d.capabilities.RSSSampler; sampler != nil && sub.Memory != d.appliedSubscription.Memory {
		sampler.SetRSSSampling(sub.Memory)
	}
	if sampler := d.capabilities.ClassSampler; sampler != nil && sub.Classes != d.appliedSubscription.Classes {
		sampler.SetClassSampling(sub.Classes)
	}
	if sampler := d.capabilities.SharingSampler; sampler != nil && sub.Sharing != d.appliedSubscription.Sharing {
		sampler.SetSharingSampling(sub.Sharing)
	}
	d.appliedSubscription = sub
}

func (d *Driver) advanceSource(ctx context.Context, elapsed time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, tickInterval)
	defer cancel()
	err := d.updateEndStatus(d.source.Play(ctx, time.Duration(float64(elapsed)*d.speed)))
	if d.waitingAtEOF && d.source.Snapshot() == d.status.Snapshot {
		d.status.Ended = true
		return
	}
	d.status.Running, d.waitingAtEOF = err == nil, errors.Is(err, io.EOF)
	d.reportError(err)
}

// checkSuspension handles a suspended process that was resumed externally or has
// timed out, and a process that exited during a pause.
func (d *Driver) checkSuspension(ctx context.Context) {
	switch s, suspended := &d.status, !d.status.SuspendedSince.IsZero(); {
	case suspended && !d.capabilities.Suspender.IsSuspended():
		s.Note = &Note{Text: "The process was resumed: it got a signal, or gcview was stopped."}
	case suspended && time.Now().After(s.SuspendDeadline):
		s.Running, s.Note = true, &Note{Text: fmt.Sprintf("The process was resumed: no key was pressed for %.0f minutes.", suspendTimeout.Minutes())}
		d.reportError(d.capabilities.Suspender.Resume())
	case !s.Running && !s.Ended && s.IsAtLastFrame() && d.capabilities.ExitDetector != nil && d.capabilities.ExitDetector.HasExited():
		d.reportError(d.updateEndStatus(d.source.Play(ctx, 0)))
	}
}

// recordInBackground records the live state while the view is paused or displays an
// earlier frame.
func (d *Driver) recordInBackground(ctx context.Context) {
	offscreen := !d.status.Running || !d.status.IsAtLastFrame()
	if recorder := d.capabilities.Recorder; recorder != nil && offscreen && !time.Now().Before(d.nextRecordTime) {
		d.nextRecordTime = time.Now().Add(recordInterval)
		recorder.RecordCurrentFrame(ctx)
	}
}

// updateEndStatus sets status.Ended according to whether err, the result of advancing
// the source, is io.EOF. It returns err.
func (d *Driver) updateEndStatus(err error) error {
	// Replaying a stored frame does not indicate whether the source has ended.
	if d.status.IsAtLastFrame() || err != nil {
		d.status.Ended = errors.Is(err, io.EOF)
	}
	return err
}

func (d *Driver) reportError(err error) {
	if err != nil && !errors.Is(err, context.Canceled) {
		d.status.Note = &Note{Err: err}
	}
}

// refreshInspection updates status.Inspected for slot unless it is current or
// rate-limited, and reports whether it was updated.
func (d *Driver) refreshInspection(ctx context.Context, slot snapshot.Address) bool {
	startTime := time.Now()
	if d.capabilities.Inspector == nil || slot == 0 {
		return false
	}
	upToDate := d.inspectedSnapshot == d.status.Snapshot && d.status.Inspected.Slot == slot
	if upToDate || d.status.Running && startTime.Before(d.nextInspectTime) {
		return false
	}
	object, ok := d.capabilities.Inspector.Inspect(ctx, slot)
	d.nextInspectTime = startTime.Add(inspectIntervalFactor * time.Since(startTime))
	if ctx.Err() != nil {
		return false
	}
	d.status.Inspected, d.inspectedSnapshot = Inspected{Slot: slot}, d.status.Snapshot
	if ok {
		d.status.Inspected.Object = &object
	}
	return true
}

// publishStatus refreshes the status and sends it if it changed. While the process
// is suspended it always sends, so that the displayed suspension time advances.
func (d *Driver) publishStatus() {
	s := &d.status
	s.Snapshot = d.source.Snapshot()
	if seeker := d.capabilities.Seeker; seeker != nil {
		if position := seeker.Position(); s.Position == nil || position != *s.Position {
			s.Position = &position
		}
	}
	if !s.IsAtLastFrame() && s.Snapshot != d.inspectedSnapshot {
		s.Inspected.Object, d.inspectedSnapshot = nil, nil // The object is not that of the stored frame.
	}
	if reporter := d.capabilities.WarningReporter; reporter != nil {
		s.Warnings = reporter.Warnings()
	}
	if !s.canSuspend || !d.capabilities.Suspender.IsSuspended() {
		s.SuspendedSince = time.Time{}
	} else if s.SuspendedSince.IsZero() {
		s.SuspendedSince = time.Now()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if !s.equal(d.lastPublished) || !s.SuspendedSince.IsZero() {
		d.sendStatusLocked(*s)
	}
}

// sendStatusLocked replaces any unread status with s. The caller must hold d.mu.
func (d *Driver) sendStatusLocked(s Status) {
	d.lastPublished = s
	select {
	case <-d.statusUpdates:
	default:
	}
	d.statusUpdates <- s
}

// runWithPendingStatus calls work, and publishes p as Status.Pending if work takes
// longer than pendingAfter.
func (d *Driver) runWithPendingStatus(p Pending, work func() error) error {
	p.StartTime = time.Now()
	pendingStatus, published := d.status, make(chan struct{})
	pendingStatus.Pending = &p
	timer := time.AfterFunc(pendingAfter, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.sendStatusLocked(pendingStatus)
		close(published)
	})
	err := work()
	d.source.Snapshot() // Building the snapshot may dominate the run time.
	if !timer.Stop() {
		<-published
	}
	if pendingStatus.IsWaiting() {
		d.status.SuspendedSince = time.Time{}
	}
	return err
}
