package collector

import (
	"slices"

	"gcview/engine/snapshot"
)

// Snapshot returns the current state of the heap; the caller sets Source. Unchanged
// pages are shared with the previous snapshot.
func (h *Heap) Snapshot() *snapshot.Snapshot {
	s := &snapshot.Snapshot{
		Time:               h.Totals().ElapsedTime,
		Cycle:              int64(h.gcCount),
		Reason:             h.reason,
		NeedMajor:          h.needMajor,
		Phase:              h.phase,
		Progress:           h.computeProgress(),
		InGC:               h.inGC,
		Work:               h.Meter.lastWork,
		Switches:           h.switches,
		PageSize:           h.policy.PageSize,
		MarkStack:          h.stack.buildSnapshot(),
		Step:               h.buildStepDetails(),
		Stat:               h.buildStat(),
		Counters:           h.buildDebugCounters(),
		ValuesAtCycleStart: h.profile.startValues,
		Profile:            h.buildProfileTotals(),
		Records:            h.profile.records,
		Pauses:             h.pauses.recorder.Log(),
	}
	for _, pl := range h.pools {
		view := snapshot.Pool{SlotSize: snapshot.BaseSlotSize << pl.shift, Stat: h.buildPoolStat(pl)}
		if !h.lifetimeMode {
			view.Pages = h.buildPageViews(pl)
		}
		if pl.isSweeping() {
			view.SweepCursor = pl.unsweptPages[0].start
		}
		if pl.compactCursor != nil {
			view.CompactCursor = pl.compactCursor.start
		}
		s.Pools = append(s.Pools, view)
	}
	s.Classes = h.buildClassTable(s)
	return s
}

// computeProgress returns the completed fraction of the currently known work of the
// phase.
func (h *Heap) computeProgress() snapshot.Optional[float64] {
	computeFraction := func(done, total int) snapshot.Optional[float64] {
		return snapshot.Known(float64(done) / float64(max(1, total)))
	}
	switch h.phase {
	case snapshot.PhaseMark:
		return computeFraction(h.scannedCount, h.scannedCount+h.stack.depth())
	case snapshot.PhaseSweep:
		return computeFraction(h.processedPageCount, h.totalPageCount)
	case snapshot.PhaseCompact:
		if h.Meter.lastWork.Kind == snapshot.WorkMove {
			return computeFraction(h.processedPageCount, h.totalPageCount)
		}
		return computeFraction(1, 1)
	default:
		return snapshot.Optional[float64]{}
	}
}

func (h *Heap) buildPageViews(pl *pool) []*snapshot.Page {
	views := slices.Grow([]*snapshot.Page(nil), pl.pageCount()+len(pl.tomb))
	for _, pages := range [][]*page{pl.sweptPages, pl.unsweptPages, pl.tomb} {
		for _, p := range pages {
			views = append(views, h.buildPageView(p))
		}
	}
	return views
}

func (h *Heap) buildPageView(p *page) *snapshot.Page {
	if !p.viewStale {
		return p.cachedView
	}
	view := &snapshot.Page{
		Start: p.start, SlotSize: uint16(p.slotSize()), SlotCount: uint16(p.slotCount), FreeCount: uint16(p.freeCount),
		Flags: p.flags, Types: make([]snapshot.Type, p.slotCount),
	}
	n := snapshot.BitmapWordCount(h.policy.PageSize)
	planes := make(snapshot.Bitmap, n*int(snapshot.NumPlanes))
	for plane := range view.Planes {
		view.Planes[plane] = planes[plane*n : (plane+1)*n : (plane+1)*n]
	}
	for i, w := range p.activeWords() {
		// CRuby sets the marking bit of grey objects only during incremental marking.
		if h.isIncremental {
			w[snapshot.PlaneMarking] = w[greyPlane]
		}
		if h.hasTrait(PromotesChildren) {
			w[snapshot.PlaneMarking] |= w[rememberedPlane]
		}
		for plane, set := range w {
			view.Planes[plane][i] = set
		}
	}
	for i, o := range p.objects[p.objectIndex(p.firstSlot):][:p.slotCount] {
		view.Types[i] = o.typ
	}
	p.cachedView, p.viewStale = view.Seal(), false
	h.populatePageClasses(p, view)
	return view
}
