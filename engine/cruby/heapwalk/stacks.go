package heapwalk

import (
	"gcview/engine/cruby/layout"
	"gcview/engine/cruby/object"
	"gcview/engine/graph"
	"gcview/engine/proc"
	"gcview/engine/proc/arch/emulator"
)

const (
	// maxFiberScanBytes bounds the offset of the execution context in rb_fiber_t.
	maxFiberScanBytes = 256
	// maxStackSize is the maximum accepted size of a VM or machine stack, 1 GiB.
	maxStackSize = 1 << 30
)

// findMachineStack returns the part of the machine stack of the execution context
// at address that is in use, and the thread that runs on it if that is known.
// CRuby saves the stack's end only when it switches threads or fibers, so the end
// is stale for a running thread.
func (h *Heap) findMachineStack(d *object.Decoder, address proc.Address, isRunning bool) (proc.Range, *proc.ThreadState) {
	fields := d.Read(address.Add(d.Layout.ContextMachineStack), 24)
	stack, maxSize := proc.Range{Start: fields.Pointer(8), End: fields.Pointer(0)}, fields.Pointer(16)
	for i, thread := range h.threadStates {
		if isRunning && stack.End-thread.StackPointer <= maxSize {
			return proc.Range{Start: thread.StackPointer.Add(-h.ruby.Architecture.RedZoneSize).Floor(8), End: stack.End}, &h.threadStates[i]
		}
	}
	if stack.End-stack.Start > maxStackSize {
		return proc.Range{}, nil
	}
	return stack, nil
}

// patchStackEnds saves the stack pointer of each running thread, as CRuby does
// before it marks.
func (h *Heap) patchStackEnds(machine *emulator.Machine) {
	d := h.decoder.Clone()
	for _, thread := range h.threads {
		if stack, state := h.findMachineStack(d, thread.Context, thread.HoldsGVL()); state != nil {
			machine.Patch(thread.Context.Add(d.Layout.ContextMachineStack+8), 8, uint64(stack.Start))
		}
	}
}

func (w *worker) decodeThread(address proc.Address) {
	thread, d := w.vm.Layout(), w.decoder
	if name := d.ReadPointer(address.Add(thread.Name)); object.IsHeapPointer(name) {
		d.TryReads(func() { w.record.Description = d.ReadText(name) })
	}
	// A thread marks its execution context directly only until the context has a Fiber
	// object.
	if context := d.ReadPointer(address.Add(thread.EC)); context != 0 {
		w.decodeContext(context)
	}
}

// decodeFiber finds the context that is embedded in the rb_fiber_t at address by
// its pointer back to the fiber.
func (w *worker) decodeFiber(address proc.Address) {
	for index, word := range w.decoder.Words(object.Object{}, object.Buffer{Start: address, Length: maxFiberScanBytes / 8}) {
		if word == address {
			context := address.Add(8*index - w.decoder.Layout.ContextFiber)
			w.decodeContext(context)
			// Ruby 2.7 also marks the extent that the stack had at the last fiber switch.
			start := w.decoder.ReadPointer(context.Add(layout.FiberSavedStack))
			if wordCount := w.decoder.ReadPointer(context.Add(layout.FiberSavedStackSize)); start != 0 && wordCount <= maxStackSize/8 {
				w.decodeWords(proc.Range{Start: start, End: start + 8*wordCount}, graph.LabelMachineStack)
			}
			return
		}
	}
}

// decodeContext adds the fiber-local variables and the stacks of the execution
// context at address. Named references are added first, so that their labels take
// precedence.
func (w *worker) decodeContext(address proc.Address) {
	d := w.decoder
	if locals := d.ReadPointer(address.Add(d.Layout.ContextLocals)); d.Layout.HasHashedLocals {
		for id, value := range d.TableEntries(d.ReadTable(locals)) {
			w.addDecodedReference(value, w.getIDLabel(fiberLocalFormat, d.GetSerial(uint64(id))))
		}
	} else {
		for serial, value := range d.IDTableItems(locals) {
			w.addDecodedReference(value, w.getIDLabel(fiberLocalFormat, serial))
		}
	}

	context := d.Read(address, layout.ContextSize)
	values, top := context.Pointer(layout.ContextStack), context.Pointer(layout.ContextFrame)
	end := values.Add(8 * int(context.Uint64(layout.ContextStackSize)))
	if values != 0 && d.Expect(values < top && top <= end && end-values <= maxStackSize) && top < end {
		frameSize := w.vm.Layout().FrameSize
		for frames := d.Read(top, int(end-top)); len(frames) >= frameSize; frames = frames[frameSize:] {
			d.TryReads(func() { w.decodeFrame(frames) })
		}
		w.decodeWords(proc.Range{Start: values, End: min(top, d.ReadPointer(top.Add(layout.FrameSP)))}, graph.LabelVMStack)
	}

	isRunning := false
	for _, thread := range w.threads {
		isRunning = isRunning || thread.Context == address && thread.HoldsGVL()
	}
	stack, _ := w.findMachineStack(d, address, isRunning)
	w.decodeWords(stack, graph.LabelMachineStack)
	registers := address.Add(d.Layout.ContextMachineStack + layout.MachineRegisters)
	w.decodeWords(proc.Range{Start: registers, End: registers.Add(w.ruby.ABI.JumpBufferSize)}, graph.LabelMachineStack)
}

// decodeFrame adds the receiver of a control frame, and its local variables unless
// they have escaped to an environment object.
func (w *worker) decodeFrame(frame proc.Struct) {
	w.addDecodedReference(frame.Pointer(layout.FrameSelf), w.selfLabel)
	ep := frame.Pointer(layout.FrameEP)
	if frame.Pointer(layout.FramePC) != 0 && w.decoder.ReadPointer(ep)&layout.EnvEscapedFlag == 0 {
		labels := w.getLocalLabels(frame.Pointer(layout.FrameIseq))
		w.decodeLocals(labels, object.Buffer{Start: ep.Add(-layout.EnvFlags - 8*len(labels)), Length: uint64(len(labels))})
	}
}

func (w *worker) decodeWords(r proc.Range, label graph.Label) {
	for _, word := range w.decoder.Words(object.Object{}, object.Buffer{Start: r.Start, Length: uint64(r.Size() / 8)}) {
		if _, ok := w.findObject(word); ok {
			w.addDecodedReference(word, label)
		}
	}
}
