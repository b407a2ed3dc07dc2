package heapwalk

import (
	"context"
	"errors"
	"slices"

	"gcview/engine/cruby"
	"gcview/engine/cruby/gc"
	"gcview/engine/cruby/object"
	"gcview/engine/cruby/vm"
	"gcview/engine/graph"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// An ObjectReader reads single objects of a process with the decoders and the
// emulator of [Heap.Walk]. It copies only the memory that they access. It is not safe
// for concurrent use.
type ObjectReader struct {
	memory *pageCache
	ruby   *cruby.Ruby
	vm     *vm.VM
	// linker is nil after a failed emulation, whose cause may be a newly loaded library.
	linker *linker
}

// NewObjectReader returns a reader of the objects of ruby.
func NewObjectReader(ruby *cruby.Ruby) (*ObjectReader, error) {
	r := &ObjectReader{memory: &pageCache{AddressSpace: ruby.AddressSpace}, ruby: new(*ruby)}
	r.ruby.AddressSpace = r.memory
	var err error
	r.vm, err = vm.Open(r.ruby)
	return r, err
}

// ReadObject returns the size and the references of o, which must not be unswept
// garbage, without class names. state is the collector's state. What cannot be read
// completely is unknown. If the process is running, the result may be torn.
//
// A Hash value is named only if its key is a static Symbol: telling the literals of
// the program from user data requires the whole heap.
func (r *ObjectReader) ReadObject(ctx context.Context, o object.Object, state *gc.Sample) (snapshot.Object, error) {
	defer r.memory.stop()
	heap, err := r.openHeap(ctx, state)
	if err != nil {
		return snapshot.Object{}, err
	}
	shared := &walk{Heap: heap, labels: graph.NewLabelTable(), getLiterals: func() map[string]bool { return nil }}
	w := shared.newWorker(ctx)
	result := snapshot.Object{Address: toAddress(o.Address)}
	// The size is measured first, because the references may exhaust the read limit.
	if size, err := w.measureSize(o); err == nil && isPlausibleSize(o, size) {
		result.Bytes = snapshot.Known(size)
	}
	w.beginRecord(o)
	if err = w.populateRecord(o); err == nil {
		result.ReferenceCount = snapshot.Known(int64(len(w.record.References)))
	} else if !errors.Is(err, errReadLimit) {
		r.linker = nil
	}
	// After an error, the unnamed references include the guesses of a conservative scan.
	result.References = w.formatReferences(err == nil)
	return result, ctx.Err()
}

// openHeap starts r.memory, and returns a Heap whose pages are read on demand.
func (r *ObjectReader) openHeap(ctx context.Context, state *gc.Sample) (_ *Heap, err error) {
	if r.linker == nil {
		if r.linker, err = newLinker(r.memory.AddressSpace, r.ruby.Image); err != nil {
			r.linker = nil
			return nil, err
		}
	}
	h := &Heap{
		memory: r.memory, ruby: r.ruby, vm: r.vm, decoder: r.vm.NewDecoder(), linker: r.linker,
		pagesByBody: map[proc.Address]*page{}, pageSize: r.ruby.Layout.Page.BodySize, isSweeping: state.IsSweeping(),
	}
	h.loadPage = func(address proc.Address) *page {
		bitmaps, err := r.ruby.ReadPageAt(address, state)
		if err != nil {
			return nil
		}
		p, _ := h.addPageBody(bitmaps) // p is nil after an error.
		return p
	}
	if err := h.readThreads(ctx); err != nil {
		return nil, err
	}
	r.memory.start(ctx)
	return h, nil
}

// formatReferences returns at most [snapshot.MaxListedReferences] references of
// w.record, the named ones first. Unless includesUnnamed is set, it omits the others.
func (w *worker) formatReferences(includesUnnamed bool) []snapshot.Reference {
	var named, unnamed []snapshot.Reference
	for i, target := range w.record.References {
		if label := w.record.Labels[i]; label != graph.NoLabel {
			named = append(named, snapshot.Reference{Address: target, Name: w.labels.Format(label)})
		} else if includesUnnamed && len(unnamed) < snapshot.MaxListedReferences {
			unnamed = append(unnamed, snapshot.Reference{Address: target})
		}
		if len(named) == snapshot.MaxListedReferences {
			break
		}
	}
	return slices.Concat(named, unnamed[:min(len(unnamed), snapshot.MaxListedReferences-len(named))])
}
