package vm

import (
	"gcview/engine/cruby/gc"
	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
)

// An epoch is a span of time in which the collector neither frees nor moves an
// object that was on a stack during it.
type epoch struct {
	cycleCount int64
	// stage subdivides a major cycle. An object may become unreachable during marking,
	// and may move until compaction has finished.
	stage uint8
}

// epochs are the current epoch of each generation.
type epochs struct{ young, old epoch }

func computeEpochs(p gc.State, bits layout.FlagBits) epochs {
	var stage uint8
	switch {
	case p.Flags.Mode() == layout.ModeMarking && p.Flags&bits.Minor == 0:
		stage = 1
	case p.Flags&layout.FlagCompacting != 0:
		stage = 2
	}
	return epochs{young: epoch{p.GCCount, stage}, old: epoch{p.MajorCount, stage}}
}

// A cache stores values decoded from objects until their addresses may have been
// reused. Code objects are soon promoted to the old generation, so frequent minor
// collections do not invalidate them.
type cache[T any] struct {
	young, old map[proc.Address]*T
	epochs     epochs
}

func (c *cache[T]) advanceEpochs(now epochs) {
	if c.young == nil {
		c.young, c.old = map[proc.Address]*T{}, map[proc.Address]*T{}
	}
	if now.young != c.epochs.young {
		clear(c.young)
	}
	if now.old != c.epochs.old {
		clear(c.old)
	}
	c.epochs = now
}

func (c *cache[T]) get(object proc.Address) *T {
	if v := c.old[object]; v != nil {
		return v
	}
	return c.young[object]
}

func (c *cache[T]) put(object proc.Address, v *T, old bool) {
	if old {
		c.old[object] = v
	} else {
		c.young[object] = v
	}
}
