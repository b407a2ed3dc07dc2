package trace

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"slices"

	"gcview/engine/snapshot"
)

// numPlanes is the number of planes in format version 1. Planes added later require
// a separate section.
const numPlanes = 10

// Bit flags for the page fields that changed. The bits from changedPlane upward
// correspond to the planes.
const (
	changedFree = 1 << iota
	changedFlags
	changedKnown // the result of computeKnownMask changed
	changedTypes
	changedPlane
)

// knownTypesBit is the bit that follows the plane bits in the result of
// [computeKnownMask].
const knownTypesBit = 1 << numPlanes

func computeKnownMask(p *snapshot.Page) int {
	known := boolToInt(p.Types != nil) * knownTypesBit
	for k := range numPlanes {
		known |= boolToInt(p.Planes[k] != nil) << k
	}
	return known
}

// A plane is encoded as its XOR with a prediction. Planes are correlated: a sweep
// copies uncollectible to mark, and age depends on marking. The encoder selects the
// predictor with the smallest residual.
const (
	predictorPlane = 0             // plus k: the current value of plane k, already updated if it precedes this plane
	predictorEmpty = numPlanes     // all zeros
	predictorDelta = numPlanes + 1 // plus k: the previous value of this plane, XORed with the delta of plane k
	numPredictors  = predictorDelta + numPlanes
)

// planeDeltas contains a page's planes and their deltas while one frame updates
// them in order.
type planeDeltas struct {
	planes  *[snapshot.NumPlanes]snapshot.Bitmap
	changes [numPlanes]bitmapArray
}

func (e *planeDeltas) predictPlane(predictor, plane int) bitmapArray {
	switch {
	case predictor < predictorEmpty:
		return newBitmapArray(e.planes[predictor-predictorPlane])
	case predictor == predictorEmpty:
		return bitmapArray{}
	}
	w := newBitmapArray(e.planes[plane])
	w.xor(&e.changes[predictor-predictorDelta])
	return w
}

// selectPredictor returns the predictor that minimizes the run count of the
// residual against target. changed has a bit set for each earlier plane that
// changed.
func (e *planeDeltas) selectPredictor(g slotLayout, plane int, target *bitmapArray, changed int) int {
	previous := e.predictPlane(plane, plane)
	best, minRunCount := plane, g.estimateRunCount(&previous, target)
	for predictor := 0; predictor < numPredictors && minRunCount > 1; predictor++ {
		if predictor >= predictorDelta && changed&(1<<(predictor-predictorDelta)) == 0 {
			continue
		}
		w := e.predictPlane(predictor, plane)
		if runs := g.estimateRunCount(&w, target); runs < minRunCount {
			best, minRunCount = predictor, runs
		}
	}
	return best
}

func areSlicesEqual[T comparable](a, b []T) bool {
	return len(a) == len(b) && commonPrefixLength(a, b) == len(a)
}

// appendPage appends the delta from last to p, which must have the same slot
// layout.
func appendPage(b []byte, g slotLayout, last, p *snapshot.Page) []byte {
	changed := boolToInt(p.FreeCount != last.FreeCount)*changedFree | boolToInt(p.Flags != last.Flags)*changedFlags |
		boolToInt(computeKnownMask(p) != computeKnownMask(last))*changedKnown | boolToInt(p.Types != nil && !areSlicesEqual(p.Types, last.Types))*changedTypes
	for k := range numPlanes {
		if !areSlicesEqual(p.Planes[k], last.Planes[k]) && newBitmapArray(p.Planes[k]) != newBitmapArray(last.Planes[k]) && p.Planes[k] != nil {
			changed |= changedPlane << k
		}
	}

	b = appendCount(b, changed)
	if changed&changedFree != 0 {
		b = appendCount(b, int(p.FreeCount))
	}
	if changed&changedFlags != 0 {
		b = appendCount(b, int(p.Flags))
	}
	if changed&changedKnown != 0 {
		b = appendCount(b, computeKnownMask(p))
	}
	if changed < changedTypes {
		return b
	}

	planes := last.Planes
	for k := range numPlanes {
		if p.Planes[k] == nil {
			planes[k] = nil
		}
	}
	edit := planeDeltas{planes: &planes}
	for remainingPlanes := changed / changedPlane; remainingPlanes != 0; remainingPlanes &= remainingPlanes - 1 {
		k := bits.TrailingZeros(uint(remainingPlanes))
		target := newBitmapArray(p.Planes[k])
		predictor := edit.selectPredictor(g, k, &target, changed/changedPlane&^remainingPlanes)
		residual := edit.predictPlane(predictor, k)
		residual.xor(&target)
		b = g.appendBits(appendCount(b, predictor), &residual)

		edit.changes[k] = newBitmapArray(planes[k])
		edit.changes[k].xor(&target)
		planes[k] = p.Planes[k]
	}
	if changed&changedTypes != 0 {
		b = appendTypes(b, g, last, p, edit.changes[snapshot.PlaneUsed])
	}
	return b
}

// appendTypes appends a bitmap of the slots whose type changed, followed by the new
// types. The bitmap is XORed with usedChange, the slots that were allocated or
// freed.
func appendTypes(b []byte, g slotLayout, last, p *snapshot.Page, usedChange bitmapArray) []byte {
	var retyped bitmapArray
	types := make([]byte, 0, len(p.Types))
	for slot, t := range p.Types {
		if last.Types == nil && t != snapshot.TNone || last.Types != nil && t != last.Types[slot] {
			snapshot.Bitmap(retyped[:]).Set(p.BitIndex(slot))
			types = append(types, byte(t))
		}
	}
	retyped.xor(&usedChange)
	b = g.appendBits(b, &retyped)
	if len(types) > 0 && bytes.Count(types, types[:1]) == len(types) {
		return binary.AppendUvarint(b, uint64(types[0])+1)
	}
	return append(append(b, 0), types...)
}

// readPage applies a delta encoded by appendPage to p, which must own its bitmaps
// and types.
func readPage(w *wireReader, g slotLayout, p *snapshot.Page) {
	changed := w.readCount("the parts of a page", changedPlane<<numPlanes-1)
	if changed&changedFree != 0 {
		p.FreeCount = uint16(w.readCount("the number of free slots", g.slotCount))
	}
	if changed&changedFlags != 0 {
		p.Flags = snapshot.PageFlags(w.readCount("a page's flags", 0xff))
	}
	if changed&changedKnown != 0 {
		applyKnownMask(p, g, w.readCount("the planes of a page", knownTypesBit<<1-1))
	}
	if changed < changedTypes {
		return
	}

	edit := planeDeltas{planes: &p.Planes}
	for remainingPlanes := changed / changedPlane; remainingPlanes != 0; remainingPlanes &= remainingPlanes - 1 {
		k := bits.TrailingZeros(uint(remainingPlanes))
		plane := edit.predictPlane(w.readCount("a plane's guess", numPredictors-1), k)
		g.flipBits(w, &plane)
		edit.changes[k] = newBitmapArray(p.Planes[k])
		edit.changes[k].xor(&plane)
		copy(p.Planes[k], plane[:])
	}
	if changed&changedTypes != 0 {
		readTypes(w, g, p, &edit.changes[snapshot.PlaneUsed])
	}
}

// applyKnownMask sets the planes and types that are absent from known to nil, and
// zero-initializes those that have become known.
func applyKnownMask(p *snapshot.Page, g slotLayout, known int) {
	for k := range numPlanes {
		if known&(1<<k) == 0 {
			p.Planes[k] = nil
		} else if p.Planes[k] == nil {
			p.Planes[k] = make(snapshot.Bitmap, g.wordCount)
		}
	}
	if known&knownTypesBit == 0 {
		p.Types = nil
	} else if p.Types == nil {
		p.Types = make([]snapshot.Type, g.slotCount)
	}
}

func readTypes(w *wireReader, g slotLayout, p *snapshot.Page, retyped *bitmapArray) {
	g.flipBits(w, retyped)
	n := 0
	for _, word := range retyped[:g.wordCount] {
		n += bits.OnesCount64(word)
	}
	// The encoding is either one type for all changed slots or one type per slot.
	var types []byte
	step := 0
	if uniformType := w.readCount("a type", snapshot.NumTypes); uniformType > 0 {
		types = []byte{byte(uniformType - 1)}
	} else {
		types, step = w.readBytes(n), 1
	}
	if w.err != nil {
		return
	}
	next, pageOffset := 0, uint32(p.Start%snapshot.SmallPageSize)
	for i, word := range retyped[:g.wordCount] {
		for ; word != 0; word &= word - 1 {
			bitIndex := i*64 + bits.TrailingZeros64(word)
			slot := uint32(bitIndex - g.firstBit)
			if g.stride != 1 {
				// Find the slot that starts within the 40 bytes that this bit represents.
				slot = (uint32(bitIndex+1)*snapshot.BaseSlotSize - 1 - pageOffset) / uint32(p.SlotSize)
			}
			if slot >= uint32(len(p.Types)) || types[next] >= snapshot.NumTypes {
				w.setError("a type is out of range, or is no slot's")
				return
			}
			p.Types[slot] = snapshot.Type(types[next])
			next += step
		}
	}
}

// clonePage returns an unsealed deep copy of p.
func clonePage(p *snapshot.Page, g slotLayout) *snapshot.Page {
	clone := &snapshot.Page{Start: p.Start, SlotSize: p.SlotSize, SlotCount: p.SlotCount, FreeCount: p.FreeCount, Flags: p.Flags, Types: slices.Clone(p.Types)}
	backing := make([]uint64, 0, bits.OnesCount(uint(computeKnownMask(p)&^knownTypesBit))*g.wordCount)
	for k, plane := range p.Planes {
		if plane != nil {
			backing = append(backing, plane...)
			clone.Planes[k] = slices.Clip(backing[len(backing)-len(plane):])
		}
	}
	return clone
}
