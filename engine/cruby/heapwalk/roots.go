package heapwalk

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"gcview/engine/cruby/layout"
	"gcview/engine/cruby/object"
	"gcview/engine/graph"
	"gcview/engine/proc"
	"gcview/engine/proc/arch/emulator"
)

// globalRoots is CRuby's name for the group of global variables.
const globalRoots = "global_tbl"

// rootStackSize is the number of bytes below the main thread's stack that the
// emulator uses. A fiber's stack is not much larger.
const rootStackSize = 32 << 10

// minGlobalCount is a lower bound on the number of global variables that an
// interpreter defines at startup.
const minGlobalCount = 20

// A rootGroup is the GC roots of one category.
type rootGroup struct {
	name    string
	objects []proc.Address
	// isUnlisted is true if CRuby's listing of the roots omits some of the objects.
	isUnlisted bool
}

// useMainStack makes machine run below the main thread's frames, because CRuby scans
// the current thread's stack from its own stack pointer upwards.
func (h *Heap) useMainStack(machine *emulator.Machine, d *object.Decoder) {
	stack, _ := h.findMachineStack(d, h.threads[0].Context, h.threads[0].HoldsGVL())
	machine.SetStack(proc.Range{Start: stack.Start - rootStackSize, End: stack.Start})
}

// readRoots sets h.roots.
func (h *Heap) readRoots(ctx context.Context) error {
	in, d := h.newInterpreter(ctx), h.decoder.Clone()
	h.useMainStack(in.machine, d)
	categories, roots, err := in.listRoots()
	if err != nil {
		return err
	}
	var group *rootGroup
	for i, root := range roots {
		if i == 0 || categories[i] != categories[i-1] {
			name, err := proc.ReadString(h.memory, categories[i], maxTypeNameLength)
			if err != nil {
				return err
			}
			group = h.getRootGroup(name)
		}
		group.objects = append(group.objects, root)
	}

	// From 3.4 the finalizers are marked by a function that dump_all does not call.
	if group = h.getRootGroup(graph.FinalizerRoots); group.objects == nil {
		group.isUnlisted = true
		table := d.ReadPointer(h.ruby.Objspace.Add(h.ruby.Layout.Profile + layout.ProfileFinalizers))
		for _, blocks := range d.TableEntries(d.ReadTable(table)) {
			group.objects = append(group.objects, blocks)
		}
	}
	group = h.getRootGroup(graph.MachineRoots)
	group.objects, group.isUnlisted = append(group.objects, h.listRegisterRoots(d)...), true
	return d.Err
}

// getRootGroup returns the group called name, and creates it if necessary. The
// pointer is valid until the next call.
func (h *Heap) getRootGroup(name string) *rootGroup {
	index := slices.IndexFunc(h.roots, func(group rootGroup) bool { return group.name == name })
	if index < 0 {
		index, h.roots = len(h.roots), append(h.roots, rootGroup{name: name})
	}
	return &h.roots[index]
}

// listRegisterRoots returns the objects that the registers of running threads point to.
func (h *Heap) listRegisterRoots(d *object.Decoder) (roots []proc.Address) {
	for _, thread := range h.threads {
		if _, state := h.findMachineStack(d, thread.Context, thread.HoldsGVL()); state != nil {
			for _, value := range state.Registers {
				if o, ok := h.findObject(proc.Address(value)); ok {
					roots = append(roots, o.Address)
				}
			}
		}
	}
	return roots
}

// addRoots sends each group of GC roots to sink.
func (w *worker) addRoots(sink graph.Sink) error {
	for _, group := range w.roots {
		if w.record, w.decoded = (graph.Record{}), nil; group.name == globalRoots {
			w.decodeGlobals()
		}
		if w.addNamedReferences(group.objects); len(w.record.References) > 0 {
			if err := sink.AddRoots(group.name, w.record.References, w.record.Labels); err != nil {
				return err
			}
		}
	}
	return nil
}

// decodeGlobals adds the global variables to w.decoded. Aliases of one object are
// sorted by descending name length: $LOAD_PATH before $:.
func (w *worker) decodeGlobals() {
	d := w.decoder
	for serial, entry := range d.IDTableItems(w.findGlobalTable()) {
		d.TryReads(func() {
			// The data field is the value, or the address of a C variable that contains the
			// value.
			value := d.ReadPointer(d.ReadPointer(entry).Add(layout.GlobalData))
			if _, ok := w.findObject(value); !ok && object.IsHeapPointer(value) {
				value = d.ReadPointer(value)
			}
			w.addDecodedReference(value, w.getIDLabel(globalFormat, serial))
		})
	}
	w.takeDecodedReferences()
	slices.SortStableFunc(w.decoded, func(a, b reference) int {
		return cmp.Compare(len(w.labels.Format(b.label)), len(w.labels.Format(a.label)))
	})
}

// findGlobalTable returns rb_global_tbl, the ID table whose names begin with "$", or 0.
func (w *worker) findGlobalTable() proc.Address {
	d := w.decoder
	for _, address := range d.ScanVariables(w.ruby.Image, w.ruby.Image.ListWritableSegments()) {
		count := 0
		d.TryReads(func() {
			table := d.Read(address, layout.IDTableSize)
			capacity, size := table.Uint32(layout.IDTableCapacity), table.Uint32(layout.IDTableCount)
			d.Expect(capacity&(capacity-1) == 0 && minGlobalCount <= size && size <= capacity && int(capacity) < 8*w.slotCount)
			for serial := range d.IDTableItems(address) {
				if count == minGlobalCount || !strings.HasPrefix(d.ReadSerialName(serial), "$") {
					break
				}
				count++
			}
		})
		if count == minGlobalCount {
			return address
		}
	}
	return 0
}
