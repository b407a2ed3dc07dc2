// Package pause measures the GC pauses of a running CRuby from outside, without
// stopping it.
//
// A pause lasts while rb_objspace's during_gc flag is set. A perf watchpoint samples
// every write to the flags, and the writes are replayed on a shadow copy of objspace.
// The result depends only on the samples, so it is the same however late they are
// read. If perf events are unavailable, objspace is polled instead.
package pause

import (
	"context"
	"errors"
	"sync"

	"gcview/engine/cruby"
	"gcview/engine/cruby/gc"
	"gcview/engine/cruby/layout"
	"gcview/engine/cruby/vm"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// A Target is the process that a [Meter] measures.
type Target struct {
	*cruby.Ruby
	PID int
	// OpenVM returns a reader of stacks whose thread ids are in gcview's PID namespace.
	OpenVM func() (*vm.VM, error)
}

// A detector is one method of measurement.
type detector interface {
	// update adds the pauses that have ended to the log.
	update() error
	// wait blocks until the next update is due or ctx is done. It may run concurrently
	// with update.
	wait(ctx context.Context)
	// close ends the log's interval and releases the detector's resources.
	close()
}

// A session contains the state that the detectors of one [Meter] share.
type session struct {
	Target
	log    *Log
	stacks *stackReader
}

// A Meter measures the pauses of one process on its own goroutine, until it is stopped
// or the process exits or calls exec.
type Meter struct {
	session
	cancel     context.CancelFunc
	goroutines sync.WaitGroup

	mu sync.Mutex
	// detector is nil once the measurement has ended. err is the first error of its update.
	detector detector
	err      error
}

// StartMeter adds the pauses of target from now on to log, which must have no other
// running meter. The only error is [proc.ErrExited].
func StartMeter(target Target, log *Log) (*Meter, error) {
	m := &Meter{Target: target, log: log, stacks: newStackReader(target, log)}
	switch watcher, err := newWatcher(m.session); {
	case errors.Is(err, proc.ErrExited):
		return nil, err
	case err != nil:
		m.detector = newPoller(m.session, err)
	default:
		m.detector = watcher
	}
	m.Flush()
	ctx, cancel := context.WithCancel(context.Background())
	m.cancel = cancel
	m.goroutines.Go(func() { m.stacks.run(ctx) })
	m.goroutines.Go(func() { m.run(ctx) })
	return m, nil
}

func (m *Meter) run(ctx context.Context) {
	defer m.cancel()
	lockLowLatencyThread()
	for m.detector != nil { // Only this goroutine writes m.detector.
		m.detector.wait(ctx)
		isLastUpdate := ctx.Err() != nil
		m.Flush()
		m.replaceDetector(isLastUpdate)
	}
}

// replaceDetector closes the detector if it has failed or isLastUpdate is true. Polling
// replaces a watcher that failed in a running process.
func (m *Meter) replaceDetector(isLastUpdate bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.err == nil && !isLastUpdate {
		return
	}
	m.detector.close()
	if m.detector = nil; !isLastUpdate && !errors.Is(m.err, proc.ErrExited) {
		m.detector, m.err = newPoller(m.session, m.err), nil
	}
}

// Flush adds every pause that has ended to the log before it returns.
func (m *Meter) Flush() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.detector != nil && m.err == nil {
		m.err = m.detector.update()
	}
}

// Stop ends the measurement and removes the watchpoints. It must be called before
// the target's address space is closed.
func (m *Meter) Stop() {
	m.cancel()
	m.goroutines.Wait()
}

// readObjspace copies objspace in one read, into sample or else a new one. A fault means
// that an exiting Ruby has unmapped it, so the only error is [proc.ErrExited].
func (s *session) readObjspace(sample *gc.Sample) (*gc.Sample, error) {
	if sample == nil {
		sample = &gc.Sample{Layout: s.Layout, Raw: make(proc.Struct, s.Layout.Size)}
	}
	if s.Read(sample.Raw, s.Objspace) != nil {
		return nil, proc.ErrExited
	}
	return sample, nil
}

// isInPause reports whether the collector is between gc_enter and gc_exit. Ruby 3.2
// clears during_gc around each call to malloc while it moves objects.
func isInPause(flags layout.Flags) bool {
	return flags&layout.FlagDuringGC != 0 || isMovingObjects(flags)
}

// isMovingObjects reports whether Ruby 3.2 or later is compacting, which it does in one pause.
func isMovingObjects(flags layout.Flags) bool {
	return flags.Mode() == layout.ModeCompacting && flags&layout.FlagCompacting != 0
}

// isExiting reports whether flags are those with which an exiting Ruby enters the
// collector to free every object. That is not a pause of the program.
func isExiting(flags layout.Flags) bool {
	const mask = layout.FlagDisabled | layout.FlagNoIncremental
	return flags&(mask|layout.ModeMask) == mask
}

// getWork returns the operations of a collector that runs with flags. The mode remains
// ModeCompacting during the lazy sweep that follows a compaction.
func getWork(flags layout.Flags) snapshot.PauseWork {
	switch {
	case flags.Mode() == layout.ModeNone:
		return 0
	case flags.Mode() == layout.ModeMarking:
		return snapshot.PauseMark
	case flags&layout.FlagCompacting != 0:
		return snapshot.PauseSweep | snapshot.PauseCompact
	}
	return snapshot.PauseSweep
}

// readThreadStatus returns the status of thread tid, or nil if it has exited.
func readThreadStatus(tid int) proc.Status {
	status, _ := proc.ReadStatus(tid)
	return status
}

// isSuspended reports whether status is that of a thread that a signal or a tracer has
// stopped.
func isSuspended(status proc.Status) bool {
	state := status["State"]
	return state != "" && (state[0] == 'T' || state[0] == 't')
}
