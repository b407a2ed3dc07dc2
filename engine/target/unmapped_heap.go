package target

import (
	"context"
	"fmt"
	"io"
	"time"

	"gcview/engine"
	"gcview/engine/snapshot"
)

// unmappedHeap is the source for a dump whose heap layout the simulator cannot
// represent. Its only snapshot has no pools and no statistics.
type unmappedHeap struct {
	current     *snapshot.Snapshot
	layoutError error
}

func newUnmappedHeap(source snapshot.Source, pageSize int, layoutError error) *unmappedHeap {
	return &unmappedHeap{&snapshot.Snapshot{Source: source, PageSize: pageSize}, layoutError}
}

func (h *unmappedHeap) Snapshot() *snapshot.Snapshot                 { return h.current }
func (*unmappedHeap) Next(context.Context, engine.Granularity) error { return io.EOF }
func (*unmappedHeap) Play(context.Context, time.Duration) error      { return io.EOF }
func (*unmappedHeap) Close() error                                   { return nil }

// Capabilities includes Collector, as for every dump, so that a collection request
// returns an error with layoutError.
func (h *unmappedHeap) Capabilities() engine.Capabilities { return engine.Capabilities{Collector: h} }

func (h *unmappedHeap) Collect(context.Context, engine.CollectionKind) error {
	return fmt.Errorf("cannot simulate a collection: %w", h.layoutError)
}

func (*unmappedHeap) Toggle(snapshot.Switches) {}
func (*unmappedHeap) ClearProfile()            {}
