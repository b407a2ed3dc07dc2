package collector

import "gcview/engine/snapshot"

// machineContext is CRuby's name for the machine stack and registers.
const machineContext = "machine_context"

type rootGroup struct {
	name string
	refs []Ref
}

// markRoots marks the objects that the roots reference [gc_mark_roots].
func (h *Heap) markRoots() {
	for _, group := range h.roots {
		h.markGroup(group.refs, false)
	}
	if len(h.machineStack) > 0 {
		h.markGroup(h.scanMachineStack(&h.metrics), true)
	}
	if h.lifetimeMode {
		h.survivorCursor = batchCursor{pages: append(h.survivorCursor.pages[:0], h.sortedPages...)}
	}
}

func (h *Heap) markGroup(refs []Ref, pin bool) {
	before := h.markedCount
	for _, r := range refs {
		if r != 0 {
			if pin {
				h.pin(r)
			}
			h.mark(r)
		}
	}
	h.metrics.markTime += costRoots + costEdge*len(refs)
	h.reportWork(snapshot.WorkRoots, 0, h.markedCount-before)
}

// scanMachineStack returns the objects that words on the machine stack may point to
// [is_pointer_to_heap], and counts each stage of that check in t.
func (h *Heap) scanMachineStack(t *heapMetrics) []Ref {
	var refs []Ref
	for _, a := range h.machineStack {
		t.counters[gcIsptrTrial]++
		if len(h.sortedPages) == 0 || a < h.sortedPages[0].body || a >= h.nextPageAddress {
			continue
		}
		t.counters[gcIsptrRange]++
		if a%snapshot.BaseSlotSize != 0 {
			continue
		}
		t.counters[gcIsptrAlign]++
		r := h.slotAt(a)
		if r == 0 {
			continue
		}
		t.counters[gcIsptrMaybe]++
		if typ := h.object(r).typ; typ != snapshot.TNone && typ != snapshot.TZombie {
			refs = append(refs, r)
		}
	}
	return refs
}
