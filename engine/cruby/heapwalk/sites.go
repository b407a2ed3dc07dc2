package heapwalk

import (
	"path"

	"gcview/engine/cruby/layout"
	"gcview/engine/cruby/object"
	"gcview/engine/graph"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// findAllocationRecords sets page.allocations from the table of
// ObjectSpace.trace_object_allocations, if the program has one.
func (h *Heap) findAllocationRecords() {
	d := h.decoder.Clone()
	for address, allocation := range d.TableEntries(d.ReadTable(h.findTracerTable(d))) {
		if p, slot := h.findSlot(address); p != nil {
			if p.allocations == nil {
				p.allocations = make([]proc.Address, p.SlotCount)
			}
			p.allocations[slot] = allocation
		}
	}
}

// findTracerTable returns the tracer's st_table of objects, or 0. A variable of
// objspace.so points to the tracer, which contains two TracePoints.
func (h *Heap) findTracerTable(d *object.Decoder) proc.Address {
	isTracePoint := func(address proc.Address) bool {
		o, ok := h.findObject(address)
		if !ok || o.Type() != snapshot.TData {
			return false
		}
		dataType, _ := d.LocateData(o)
		name, _ := proc.ReadString(h.memory, d.ReadPointer(dataType), maxTypeNameLength)
		return name == "tracepoint"
	}
	for _, library := range h.linker.libraries {
		// In a static build, the extensions are linked into the interpreter's image.
		if _, err := library.LookupSymbol("Init_objspace"); err != nil && path.Base(library.Mapping.Path) != "objspace.so" {
			continue
		}
		for _, address := range d.ScanVariables(library.Image, library.ListWritableSegments()) {
			var tracer proc.Struct
			if d.TryReads(func() {
				tracer = d.Read(address, layout.TracerSize)
				d.Expect(isTracePoint(tracer.Pointer(layout.TracerNewObjectHook)) && isTracePoint(tracer.Pointer(layout.TracerFreeHook)))
			}) {
				return tracer.Pointer(layout.TracerObjects)
			}
		}
	}
	return 0
}

// A siteKey contains the fields of an allocation_info that identify the allocation
// site.
type siteKey struct{ path, line, method proc.Address }

// setSite sets the site and generation of o from the allocation_info at address,
// unless address is 0 or the entry describes an earlier object in the same slot.
// Stale entries remain in the table after tracing stops, and before 3.4 after a
// compaction.
func (w *worker) setSite(o object.Object, address proc.Address) {
	if address == 0 {
		return
	}
	d := w.decoder
	d.Reset()
	allocation := d.Read(address, layout.AllocationSize)
	if d.Err != nil || snapshot.Type(allocation.Uint64(layout.AllocationFlags)&layout.TypeMask) != o.Type() {
		return
	}
	key := siteKey{allocation.Pointer(layout.AllocationPath), allocation.Pointer(layout.AllocationLine), allocation.Pointer(layout.AllocationMethod)}
	site, ok := w.siteCache[key]
	if !ok {
		site = w.readSite(key)
		w.siteCache[key] = site
	}
	w.record.Site, w.record.Generation = site, toLength(allocation.Uint64(layout.AllocationGeneration))
}

// readSite returns nil for an allocation outside Ruby code.
func (w *worker) readSite(key siteKey) *graph.Site {
	file, err := proc.ReadString(w.memory, key.path, maxPathLength)
	if err != nil {
		return nil
	}
	site := &graph.Site{File: file, Line: int64(key.line)}
	if id, ok := object.GetStaticSymbolID(key.method); ok {
		site.Method = w.decoder.ReadIDName(id)
	} else if name, _, ok := w.readKey(w.decoder, key.method); ok {
		site.Method = string(name)
	}
	return site
}
