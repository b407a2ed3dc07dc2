package heapwalk

import (
	"context"
	"slices"

	"gcview/engine/cruby/layout"
	"gcview/engine/cruby/object"
	"gcview/engine/graph"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// A markResult indicates whether an object pins any other object.
type markResult uint8

const (
	pinsUnknown markResult = iota
	pinsNone
	pinsSome
)

// A pinFinder passes the objects that can pin to a [marker].
type pinFinder struct {
	*Heap
	marker  *marker
	decoder *object.Decoder
	pins    graph.Pins[snapshot.Address]
	// nonPinningTypes is the set of st_hash_types for which a Hash does not pin its
	// keys.
	nonPinningTypes map[proc.Address]bool
	// embeddedRootResult is the markResult of a shared String whose root has embedded
	// contents.
	embeddedRootResult markResult
}

// FindPins returns the objects that GC.compact would not move. A referrer whose
// emulation fails is listed in Unknown. FindPins may run concurrently with
// [Heap.Walk].
func (h *Heap) FindPins(ctx context.Context) (*graph.Pins[snapshot.Address], error) {
	memory, err := h.newMarkerMemory()
	if err != nil {
		return nil, err
	}
	f := &pinFinder{Heap: h, marker: h.newMarker(ctx, memory), decoder: h.decoder.Clone(), nonPinningTypes: map[proc.Address]bool{}}
	for o := range h.objects() {
		f.addObject(o)
	}
	f.addRoots()
	f.pins.PageOrder = f.readPageOrder()
	return &f.pins, context.Cause(ctx)
}

func (f *pinFinder) addPins(referrer proc.Address, targets ...proc.Address) {
	for _, target := range targets {
		f.pins.Referrers, f.pins.Targets = append(f.pins.Referrers, toAddress(referrer)), append(f.pins.Targets, toAddress(target))
	}
}

// addRoots adds the objects that the GC roots pin. It relocates the marker's stack,
// so it must be called after the last addObject.
func (f *pinFinder) addRoots() {
	f.decoder.Reset()
	f.useMainStack(f.marker.machine, f.decoder)
	targets, err := f.marker.listPins("rb_objspace_reachable_objects_from_root", f.marker.onKeyAndTarget, 0)
	if err != nil {
		f.pins.UnknownReferrers = append(f.pins.UnknownReferrers, 0)
	}
	// The registers of other threads also pin objects, as do the finalizers that 3.4
	// omits from its root list.
	for _, group := range f.roots {
		if group.isUnlisted {
			targets = append(targets, group.objects...)
		}
	}
	slices.Sort(targets)
	f.addPins(0, slices.Compact(targets)...)
}

// markObject adds the objects that o pins, and returns pinsSome, pinsNone or, after
// an error, pinsUnknown.
func (f *pinFinder) markObject(o object.Object) markResult {
	targets, err := f.marker.listPins("rb_objspace_reachable_objects_from", uint64(o.Address), f.marker.onTarget, 0)
	if err != nil {
		f.pins.UnknownReferrers = append(f.pins.UnknownReferrers, toAddress(o.Address))
		return pinsUnknown
	}
	f.addPins(o.Address, targets...)
	if len(targets) == 0 {
		return pinsNone
	}
	return pinsSome
}

// addObject adds the pins of o, using the conditions of gc_is_moveable_obj and of
// the gc_mark_and_pin calls in gc_mark_children.
func (f *pinFinder) addObject(o object.Object) {
	flags, t := o.Flags(), o.Type()
	if flags&layout.FinalizeFlag != 0 || t == snapshot.TSymbol && o.Uint64(layout.DynamicSymbolID)&^layout.IDScopeMask != 0 {
		f.pins.Immovable = append(f.pins.Immovable, toAddress(o.Address))
	}
	switch {
	case t == snapshot.TObject || t == snapshot.TClass || t == snapshot.TModule || t == snapshot.TIclass:
	case t == snapshot.TImemo:
		if f.canImemoPin(o) {
			f.markObject(o)
		}
	case t == snapshot.TData || flags&f.decoder.Layout.Fields.GenericMask != 0:
		f.markObject(o)
	case t == snapshot.THash:
		f.addHash(o)
	case t == snapshot.TString && flags&layout.EmbedFlag != 0 && flags&f.decoder.Layout.SharedFlag != 0:
		f.addSharedString(o)
	}
}

func (f *pinFinder) canImemoPin(o object.Object) bool {
	switch f.decoder.GetImemoName(o) {
	case "cref", "callcache", "callinfo", "constcache", "fields":
		return false
	case "iseq":
		return o.Flags()&layout.IseqIncompleteFlags != 0
	case "ment": // A key of overloaded_cme_table pins itself.
		f.decoder.Reset()
		definition := o.Pointer(layout.MethodEntryDefinition)
		return definition != 0 && f.decoder.ReadPointer(definition)&layout.DefinitionOverloadFlag != 0
	default:
		return true
	}
}

// addHash adds the keys of o as pins if o is an identity Hash, whose st_table has a
// distinct st_hash_type.
func (f *pinFinder) addHash(o object.Object) {
	d := f.decoder
	d.Reset()
	table, isTable := d.LocateHashTable(o)
	if !isTable {
		return
	}
	tableType := d.ReadContents(o, table, layout.TableSize).Pointer(layout.TableType)
	if f.nonPinningTypes[tableType] || f.markObject(o) != pinsNone {
		return
	}
	for key := range d.HashEntries(o) {
		if object.IsHeapPointer(key) {
			f.nonPinningTypes[tableType] = true
			return
		}
	}
}

func (f *pinFinder) addSharedString(o object.Object) {
	if f.embeddedRootResult == pinsNone {
		return
	}
	root, ok := f.findObject(o.Pointer(layout.StringCapacity))
	switch {
	case !ok || root.Flags()&layout.EmbedFlag != 0: // The flag is STR_NOEMBED.
	case f.embeddedRootResult == pinsSome:
		f.addPins(o.Address, root.Address)
	default:
		f.embeddedRootResult = f.markObject(o)
	}
}

// readPageOrder returns [graph.Pins.PageOrder], or nil if a list is inconsistent.
func (f *pinFinder) readPageOrder() [][]snapshot.Address {
	l, d := f.ruby.Layout, f.decoder
	d.Reset()
	order := make([][]snapshot.Address, l.Pool.Count)
	for pool := range order {
		head := f.ruby.Objspace.Add(l.Pool.Offset(pool) + l.Pool.SweepCursor - layout.ListHeadSize)
		for node := d.ReadPointer(head); node != head; node = d.ReadPointer(node) {
			body := d.ReadPointer(node.Add(l.Page.Start - l.Page.Node)).Floor(f.pageSize)
			if f.pagesByBody[body] == nil || len(order[pool]) == len(f.pages) {
				return nil
			}
			order[pool] = append(order[pool], toAddress(body))
		}
	}
	return order
}
