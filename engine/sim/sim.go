// Package sim adapts the collector to a source of snapshots. The program and its
// collector run as a coroutine, which each step resumes with a work budget.
package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"gcview/engine"
	"gcview/engine/collector"
	"gcview/engine/snapshot"
	"gcview/engine/units"
	"gcview/engine/workload"
)

// DefaultRuby is the Ruby version that is simulated by default.
const DefaultRuby = "3.4"

// A Config configures a simulation. The zero value selects the defaults.
type Config struct {
	Ruby, Workload string
	Seed           uint64
	// Settings maps RUBY_GC_* variable names to values.
	Settings map[string]string
}

func (c Config) buildOptions() (collector.Options, error) {
	policy, err := collector.LookupPolicy(cmp.Or(c.Ruby, DefaultRuby))
	return collector.Options{Policy: policy, Settings: c.Settings, Seed: c.Seed}, err
}

// A Source is an [engine.Source] backed by a simulated heap.
type Source struct {
	heap           *collector.Heap
	sourceInfo     snapshot.Source
	cachedSnapshot *snapshot.Snapshot

	resume func() (struct{}, bool)
	stop   func()
	// mutatorStep runs one step of the program. It is nil for a loaded heap.
	mutatorStep func()
	// pendingReason is the reason of a requested collection, which starts when the
	// program's step ends.
	pendingReason *snapshot.Reason
	// collecting is true until a requested collection has run its finalizers.
	collecting bool
	// playbackDeficit is the remaining display time of the last unit of work in Play,
	// in nanoseconds.
	playbackDeficit int64
}

// New starts a workload. Its first snapshot is the state immediately after Ruby
// boots.
func New(c Config) (*Source, error) {
	w, err := workload.Lookup(cmp.Or(c.Workload, workload.Workloads[0].Name))
	if err != nil {
		return nil, err
	}
	options, err := c.buildOptions()
	if err != nil {
		return nil, err
	}
	heap, err := collector.New(options)
	if err != nil {
		return nil, err
	}
	return newSource(heap, w.Start(heap, c.Seed), snapshot.Source{
		Kind: snapshot.KindSimulator, Name: fmt.Sprintf("%s, seed %d", w.Name, c.Seed), Description: w.Description, Settings: c.Settings,
	}), nil
}

// Load returns a Source that simulates the collector on image. No program runs on
// the heap, so Next and Play return io.EOF except during a requested collection.
// Load sets sourceInfo.Simulated, and sourceInfo.Ruby if it is empty.
func Load(image collector.Image, c Config, sourceInfo snapshot.Source) (*Source, error) {
	options, err := c.buildOptions()
	if err != nil {
		return nil, err
	}
	heap, err := collector.Load(image, options)
	if err != nil {
		return nil, err
	}
	return newSource(heap, nil, sourceInfo), nil
}

// errClosed is the panic value that unwinds the coroutine during a collection.
var errClosed = errors.New("the source is closed")

func newSource(heap *collector.Heap, mutatorStep func(), sourceInfo snapshot.Source) *Source {
	sourceInfo.Ruby, sourceInfo.Simulated = cmp.Or(sourceInfo.Ruby, heap.Policy().RubyVersion), true
	s := &Source{heap: heap, mutatorStep: mutatorStep, sourceInfo: sourceInfo}
	s.resume, s.stop = iter.Pull(func(yield func(struct{}) bool) {
		closed := false
		defer func() {
			if closed {
				_ = recover()
			}
		}()
		heap.Meter.Pause = func() {
			if closed = !yield(struct{}{}); closed {
				panic(errClosed)
			}
		}
		for {
			s.runIteration()
		}
	})
	return s
}

// runIteration runs the pending collection or else one program step, or pauses if
// there is neither.
func (s *Source) runIteration() {
	switch {
	case s.pendingReason != nil:
		reason := *s.pendingReason
		s.pendingReason, s.collecting = nil, true
		s.heap.Collect(reason)
		s.collecting = false
	case s.mutatorStep != nil:
		s.mutatorStep()
	default:
		s.heap.Meter.Pause()
	}
}

// isIdle reports whether the heap is a loaded heap with no pending work.
func (s *Source) isIdle() bool {
	return s.mutatorStep == nil && s.pendingReason == nil && s.heap.Phase() == snapshot.PhaseMutator &&
		(!s.collecting || s.heap.Totals().FinalSlotCount == 0)
}

// runWithBudget resumes the coroutine until budget is exhausted or the phase
// changes, and returns the remaining budget.
func (s *Source) runWithBudget(budget int64, unitCosts [snapshot.NumWorkKinds]int64) (int64, error) {
	if s.isIdle() {
		return 0, io.EOF
	}
	if s.mutatorStep != nil && s.heap.Totals().SlotCount > collector.MaxSlots {
		return 0, fmt.Errorf("the heap exceeds the simulator's limit of %s slots", units.FormatCount(collector.MaxSlots))
	}
	s.heap.Meter.Budget, s.heap.Meter.UnitCosts, s.cachedSnapshot = budget, unitCosts, nil
	if _, ok := s.resume(); !ok {
		return 0, errClosed
	}
	return s.heap.Meter.Budget, nil
}

// Snapshot implements [engine.Source].
func (s *Source) Snapshot() *snapshot.Snapshot {
	if s.cachedSnapshot == nil {
		s.cachedSnapshot = s.heap.Snapshot()
		s.cachedSnapshot.Source = s.sourceInfo
	}
	return s.cachedSnapshot
}

// Capabilities implements [engine.Source].
func (s *Source) Capabilities() engine.Capabilities {
	return engine.Capabilities{Collector: s, Inspector: s, ClassSampler: s.getClassSampler()}
}

// Inspect implements [engine.Inspector].
func (s *Source) Inspect(ctx context.Context, a snapshot.Address) (snapshot.Object, bool) {
	return s.heap.Inspect(ctx, a)
}

// Toggle implements [engine.Collector].
func (s *Source) Toggle(switches snapshot.Switches) {
	s.heap.Toggle(switches)
	s.cachedSnapshot = nil
}

// ClearProfile implements [engine.Collector].
func (s *Source) ClearProfile() {
	s.heap.ClearProfile()
	s.cachedSnapshot = nil
}

// Close implements [engine.Source].
func (s *Source) Close() error {
	s.stop()
	return nil
}
