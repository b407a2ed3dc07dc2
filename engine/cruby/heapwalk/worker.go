package heapwalk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"gcview/engine/cruby/layout"
	"gcview/engine/cruby/object"
	"gcview/engine/graph"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// A worker checks a decoder against emulation on the first initialCheckCount
// objects of each layout, and then on one in every checkInterval objects.
const (
	initialCheckCount = 16
	checkInterval     = 1024
)

// scannedStructSize is the number of bytes of a C struct that are scanned
// conservatively if its mark function cannot be emulated. A larger range would
// overlap other malloc chunks.
const scannedStructSize = 128

// maxObjectSize is the largest plausible memsize, as in a dump file.
const maxObjectSize = 1 << 44

// A worker converts objects to records on one goroutine.
type worker struct {
	*walk
	*interpreter
	decoder *object.Decoder
	result  Result

	record graph.Record
	// decoded holds the references that were read by layout, while an object is emulated.
	decoded []reference
	// countsByLayout counts the decoded objects by the flags that select their layout.
	countsByLayout [1 << 12]int
	// hasDecoderMismatch is true for each type whose decoder's result has differed from
	// emulation.
	hasDecoderMismatch [snapshot.NumTypes]bool

	nameCaches
	shapes      map[shapeKey]*shape
	structSizes map[uint64]int64
	hashSizes   map[uint64]int64
	siteCache   map[siteKey]*graph.Site
}

func (w *walk) newWorker(ctx context.Context) *worker {
	return &worker{
		walk: w, interpreter: w.newInterpreter(ctx), decoder: w.decoder.Clone(), nameCaches: newNameCaches(w.labels),
		shapes: map[shapeKey]*shape{}, structSizes: map[uint64]int64{}, hashSizes: map[uint64]int64{},
		siteCache: map[siteKey]*graph.Site{},
	}
}

func (w *worker) addPage(p *page, batch graph.Batch) {
	for slot := range int(p.SlotCount) {
		o, ok := w.getObject(p, slot)
		if !ok {
			continue
		}
		w.beginRecord(o)
		w.record.Flags = w.getFlags(p, slot, o)
		if err := w.populateRecord(o); err != nil {
			w.countFailure(o, err)
		}
		if p.allocations != nil {
			w.setSite(o, p.allocations[slot])
		}
		w.result.ObjectCount++
		batch.Add(&w.record)
	}
}

// beginRecord resets w.record to the address, type and class of o.
func (w *worker) beginRecord(o object.Object) {
	w.decoder.Reset()
	w.record = graph.Record{
		Address: toAddress(o.Address), Type: o.Type(), SlotSize: uint16(len(o.Struct)),
		References: w.record.References[:0], Labels: w.record.Labels[:0],
	}
	if o.Type() != snapshot.TImemo || w.decoder.GetImemoName(o) == "fields" {
		w.record.Class = toAddress(o.Pointer(layout.ObjectClass))
	}
}

func (w *worker) countFailure(o object.Object, err error) {
	if w.result.IncompleteCount++; o.Type() != snapshot.TData {
		w.result.builtinFailureCount++
	}
	if w.result.FirstFailure == nil {
		w.result.FirstFailure = fmt.Errorf("%s at %v: %w", cmp.Or(w.record.Detail, o.Type().String()), o.Address, err)
	}
}

func (w *worker) getFlags(p *page, slot int, o object.Object) graph.Flags {
	bit := p.BitIndex(slot)
	flags := graph.Flags(o.Flags()>>layout.AgeShift) & graph.AgeMask
	if low := p.Planes[snapshot.PlaneAgeLow]; low != nil {
		flags = selectFlag(low.Has(bit), 1) | selectFlag(p.Planes[snapshot.PlaneAgeHigh].Has(bit), 2)
	}
	return flags | selectFlag(!p.Planes[snapshot.PlaneWBUnprotected].Has(bit), graph.WBProtected) |
		selectFlag(p.Planes[snapshot.PlaneUncollectible].Has(bit), graph.Uncollectible) |
		selectFlag(o.Flags()&layout.FrozenFlag != 0, graph.Frozen)
}

func selectFlag(isSet bool, flag graph.Flags) graph.Flags {
	if isSet {
		return flag
	}
	return 0
}

// populateRecord sets the size and references of o in w.record. After an error,
// w.record contains the references found so far.
func (w *worker) populateRecord(o object.Object) error {
	isComplete := w.decodeObject(o) && w.decoder.Err == nil
	if isComplete && !w.hasDecoderMismatch[o.Type()] && !w.isDueForCheck(o) {
		return nil
	}
	if errors.Is(w.decoder.Err, errReadLimit) { // Emulation would read the same memory.
		return errReadLimit
	}
	w.takeDecodedReferences()
	decodedSize := w.record.Bytes
	size, sizeErr := w.measureSize(o)
	if w.record.Bytes = size; !isPlausibleSize(o, size) {
		w.record.Bytes = int64(len(o.Struct))
	}
	targets, err := w.listReferences(o)
	unnamedCount := w.addNamedReferences(targets)
	if err != nil {
		// Approximate the missing references with w.decoded and the pointers in the C
		// struct.
		if _, data := w.decoder.LocateData(o); o.Type() == snapshot.TData && data != 0 {
			w.decodeWords(proc.Range{Start: data, End: data.Add(scannedStructSize)}, graph.NoLabel)
		}
		for _, r := range w.decoded {
			if _, ok := w.findObject(r.target); ok && !r.isMatched {
				w.addReference(r)
			}
		}
		return err
	}
	if isComplete && sizeErr == nil && (size != decodedSize || unnamedCount > 0 || w.hasUnusedReference()) {
		w.hasDecoderMismatch[o.Type()] = true
	}
	return sizeErr
}

func isPlausibleSize(o object.Object, size int64) bool {
	return int64(len(o.Struct)) <= size && size <= maxObjectSize
}

// isDueForCheck increments the count for the type and low user flags of o, and
// reports whether o must be checked against emulation.
func (w *worker) isDueForCheck(o object.Object) bool {
	count := &w.countsByLayout[uint64(o.Type())|o.Flags()>>12&0x7f<<5]
	*count++
	// Emulating a large container would take longer than decoding all other objects.
	return (*count <= initialCheckCount || *count%checkInterval == 0) && w.record.Length <= checkInterval
}

func (w *worker) addReference(r reference) {
	if toAddress(r.target) != w.record.Class {
		w.record.References = append(w.record.References, toAddress(r.target))
		w.record.Labels = append(w.record.Labels, r.label)
	}
}

// addNamedReferences adds targets to w.record, each with the label of its first
// unused reference in w.decoded. It returns the number of targets without a decoded
// reference.
func (w *worker) addNamedReferences(targets []proc.Address) (unnamedCount int) {
	slices.SortStableFunc(w.decoded, func(a, b reference) int { return cmp.Compare(a.target, b.target) })
	for _, target := range targets {
		// The used references to a target precede the unused ones.
		index, _ := slices.BinarySearchFunc(w.decoded, target, func(r reference, target proc.Address) int {
			if r.target < target || r.target == target && r.isMatched {
				return -1
			}
			return 1
		})
		if index < len(w.decoded) && w.decoded[index].target == target {
			w.addReference(w.decoded[index])
			w.decoded[index].isMatched = true
		} else if toAddress(target) != w.record.Class {
			w.addReference(reference{target: target})
			unnamedCount++
		}
	}
	return unnamedCount
}

func (w *worker) hasUnusedReference() bool {
	return slices.ContainsFunc(w.decoded, func(r reference) bool {
		_, isLive := w.findObject(r.target)
		return !r.isMatched && isLive
	})
}

// addDecodedReference adds a reference that was read by layout to w.record, unless target is
// an immediate value.
func (w *worker) addDecodedReference(target proc.Address, label graph.Label) {
	if object.IsHeapPointer(target) {
		w.addReference(reference{target: target, label: label})
	}
}

// takeDecodedReferences moves the references of w.record to w.decoded, where they supply the
// labels for the references that emulation finds.
func (w *worker) takeDecodedReferences() {
	w.decoded = slices.Grow(w.decoded[:0], len(w.record.References))
	for i, target := range w.record.References {
		w.decoded = append(w.decoded, reference{target: proc.Address(target), label: w.record.Labels[i]})
	}
	w.record.References, w.record.Labels = w.record.References[:0], w.record.Labels[:0]
}

// reserveReferences allocates room for count references at once. Growing by append
// would allocate five times the size of a large container. count is bounded by the
// size of the copy, because it may be corrupt.
func (w *worker) reserveReferences(count uint64) {
	capacity := int(min(count, uint64(w.copySize/8)))
	w.record.References, w.record.Labels = slices.Grow(w.record.References, capacity), slices.Grow(w.record.Labels, capacity)
}

func toLength(length uint64) uint32 { return uint32(min(length, math.MaxUint32)) }
