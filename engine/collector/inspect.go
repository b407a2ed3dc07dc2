package collector

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"gcview/engine/snapshot"
	"gcview/engine/units"
)

// pathEndLength is the number of entries kept at each end of a truncated retention
// path.
const pathEndLength = 6

// Inspect returns the object at address a.
func (h *Heap) Inspect(ctx context.Context, a snapshot.Address) (snapshot.Object, bool) {
	r := h.slotAt(a)
	if r == 0 || !h.hasBit(usedPlane, r) {
		return snapshot.Object{}, false
	}
	o := h.object(r)
	found := snapshot.Object{
		Address: a, Class: h.getClassName(r), Bytes: newKnownCount(h.page(r).slotSize() + int(o.mallocBytes)), ReferenceCount: newKnownCount(0),
	}
	if imageIndex, ok := h.imageIndex(r); ok {
		var original ImageObject
		h.image.Object(imageIndex, &original)
		found.OriginalAddress = original.Address
	}
	for _, child := range h.edges.references(o) {
		if child != 0 {
			if found.ReferenceCount.Value++; found.ReferenceCount.Value <= snapshot.MaxListedReferences {
				child = h.resolveForwarding(child)
				found.References = append(found.References, snapshot.Reference{Address: h.Address(child), Class: h.getClassName(child)})
			}
		}
	}
	if found.IsGarbage = !h.findPath(ctx, r); found.IsGarbage {
		return found, ctx.Err() == nil
	}

	var retainers []Ref
	for current := r; h.pathParent(current) != current; {
		current = h.pathParent(current)
		retainers = append(retainers, current)
	}
	slices.Reverse(retainers)
	found.RetentionPath = []string{h.paths.rootNames[append(retainers, r)[0]]}
	for i, retainer := range retainers {
		if omittedCount := len(retainers) - 2*pathEndLength; i < pathEndLength || i >= len(retainers)-pathEndLength {
			found.RetentionPath = append(found.RetentionPath, h.formatLabel(retainer))
		} else if i == pathEndLength {
			found.RetentionPath = append(found.RetentionPath, fmt.Sprintf("(%s more)", units.FormatCount(omittedCount)))
		}
	}
	return found, true
}

// imageIndex returns the index of r in the Image from which it was loaded.
func (h *Heap) imageIndex(r Ref) (int, bool) {
	p := h.page(r)
	if p.imageIndexes == nil {
		return 0, false
	}
	return int(p.imageIndexes[p.objectIndex(r)]), true
}

func (h *Heap) formatLabel(r Ref) string {
	if imageIndex, ok := h.imageIndex(r); ok {
		return h.image.Label(imageIndex)
	}
	return h.object(r).typ.String()
}

// getClassName returns the class of r in the Image. A simulated object has only a type,
// and the result is then "".
func (h *Heap) getClassName(r Ref) string {
	if imageIndex, ok := h.imageIndex(r); ok && h.image.Class != nil && h.hasBit(usedPlane, r) {
		return h.image.Class(imageIndex)
	}
	return ""
}

// buildStepDetails lists the top entries of the mark stack by class, or by type if
// they have no class.
func (h *Heap) buildStepDetails() (details snapshot.StepDetails) {
	depth := h.stack.depth()
	for i := depth - 1; i >= max(0, depth-snapshot.MaxStackTopEntries) && !h.lifetimeMode; i-- {
		chunk := h.stack.top
		if i/chunkSize < len(h.stack.fullChunks) {
			chunk = h.stack.fullChunks[i/chunkSize]
		}
		r := chunk[i%chunkSize]
		details.AppendStackEntry(cmp.Or(h.getClassName(r), h.object(r).typ.String()))
	}
	return details
}

// A pathCache is the state of a breadth-first search from the roots. The search
// advances on demand, and is invalidated by the heap's next unit of work.
type pathCache struct {
	// parents is indexed by page number, then by object index. An object referenced by
	// a root is its own parent.
	parents   [][]Ref
	rootNames map[Ref]string
	queue     []Ref
}

func (h *Heap) pathParent(r Ref) Ref {
	if parents := h.paths.parents[r>>bitsPerPage]; parents != nil {
		return parents[h.page(r).objectIndex(r)]
	}
	return 0
}

// visitObject records the parent of r and enqueues r, unless r is nil or already
// visited.
func (h *Heap) visitObject(r, parent Ref) {
	if r == 0 || h.pathParent(r) != 0 {
		return
	}
	p, parents := h.page(r), &h.paths.parents[r>>bitsPerPage]
	if *parents == nil {
		*parents = make([]Ref, len(p.objects))
	}
	(*parents)[p.objectIndex(r)] = parent
	h.paths.queue = append(h.paths.queue, r)
}

func (h *Heap) findPath(ctx context.Context, target Ref) bool {
	c := &h.paths
	if c.parents == nil {
		c.parents, c.rootNames = make([][]Ref, len(h.pages)), map[Ref]string{}
		stack := &rootGroup{machineContext, h.scanMachineStack(new(heapMetrics))}
		for _, group := range append(slices.Clip(h.roots), stack) {
			for _, r := range group.refs {
				if r = h.resolveForwarding(r); c.rootNames[r] == "" {
					c.rootNames[r] = group.name
					h.visitObject(r, r)
				}
			}
		}
	}
	for n := 1; len(c.queue) > 0 && h.pathParent(target) == 0 && (n%4096 != 0 || ctx.Err() == nil); n++ {
		r := c.queue[0]
		c.queue = c.queue[1:]
		for _, child := range h.edges.references(h.object(r)) {
			h.visitObject(h.resolveForwarding(child), r)
		}
	}
	return h.pathParent(target) != 0
}
