package heapwalk

import (
	"context"
	"errors"
	"fmt"

	"gcview/engine/cruby/layout"
	"gcview/engine/cruby/object"
	"gcview/engine/proc"
	"gcview/engine/proc/arch/emulator"
)

const (
	// A call may execute baseInstructionLimit instructions, plus instructionsPerSlot
	// for each slot of the heap, because one object can reference every other object.
	baseInstructionLimit = 200_000_000
	instructionsPerSlot  = 2000
	// maxTimeouts is the maximum number of calls per worker that may exceed
	// instructionLimit.
	maxTimeouts = 3
	// heldLockDepth is a recursion depth of the VM lock that no thread reaches, so that
	// no call releases the lock or ends a barrier.
	heldLockDepth = 1 << 20
)

// An interpreter calls the exported functions of CRuby in an emulator.
type interpreter struct {
	ctx              context.Context
	machine          *emulator.Machine
	instructionLimit int
	timeoutCount     int
	// functions caches the addresses of exported functions by name.
	functions map[string]proc.Address
	image     *proc.Image

	// The callbacks append their arguments to these slices.
	targets, keys            []proc.Address
	onTarget, onKeyAndTarget uint64
}

func (h *Heap) newInterpreter(ctx context.Context) *interpreter {
	return h.newCustomInterpreter(ctx, h.memory, emulator.LibraryFunctions)
}

// newCustomInterpreter returns an interpreter that reads memory, and replaces each
// import named in library with its host function.
func (h *Heap) newCustomInterpreter(ctx context.Context, memory proc.Memory, library map[string]emulator.HostFunction) *interpreter {
	in := &interpreter{
		ctx: ctx, instructionLimit: baseInstructionLimit + instructionsPerSlot*h.slotCount,
		functions: map[string]proc.Address{}, image: h.ruby.Image,
	}
	replacements := map[string]proc.Address{}
	in.machine = emulator.NewMachine(h.ruby.Architecture.InstructionSet, memory, func(slot proc.Address) proc.Address {
		name, target := h.linker.resolveImport(slot)
		if replacement, ok := replacements[name]; ok {
			return replacement
		}
		return target
	})
	for name, function := range library {
		replacements[name] = in.machine.DefineHostFunction(function)
	}
	replacements["rb_bug"] = in.machine.DefineHostFunction(emulator.NewFailingFunction("rb_bug"))
	if h.ruby.ABI.IsGlibc {
		replacements["__tls_get_addr"] = in.machine.DefineHostFunction(emulator.GetGlibcTLSAddress)
	}

	in.onTarget = uint64(in.machine.DefineHostFunction(func(m *emulator.Machine) uint64 {
		in.targets = append(in.targets, proc.Address(m.Argument(0)))
		return 0
	}))
	in.onKeyAndTarget = uint64(in.machine.DefineHostFunction(func(m *emulator.Machine) uint64 {
		in.keys, in.targets = append(in.keys, proc.Address(m.Argument(0))), append(in.targets, proc.Address(m.Argument(1)))
		return 0 // ST_CONTINUE
	}))

	in.cacheInstructionLookups()

	// The calls run as the main thread, outside the collector.
	in.machine.SetThreadPointer(h.threadPointer)
	flagsAddress := h.ruby.Objspace.Add(h.ruby.Layout.Flags)
	in.machine.Patch(flagsAddress, 4, in.machine.Load(uint64(flagsAddress), 4)&^uint64(layout.FlagDuringGC))
	if lockOwner := h.vm.Layout().LockOwner; lockOwner != 0 {
		// Acquiring the VM lock would block on a barrier for Ractors that never run, so the
		// main Ractor is set as the lock's owner.
		in.machine.Patch(h.ruby.VM.Add(lockOwner), 8, in.machine.Load(uint64(h.ruby.VM.Add(layout.VMMainRactor)), 8))
		in.machine.Patch(h.ruby.VM.Add(lockOwner+8), 4, heldLockDepth)
	}
	h.patchStackEnds(in.machine)
	return in
}

// cacheInstructionLookups caches the results of rb_st_lookup for keys in the
// interpreter's image. Through 3.1, marking an iseq looks up the address of each of
// its instructions, which is a third of all emulation on a Rails heap.
func (in *interpreter) cacheInstructionLookups() {
	function, err := in.image.LookupSymbol("rb_st_lookup")
	if err != nil {
		return
	}
	var cache [2039]struct{ table, key, value uint64 }
	m, extent := in.machine, in.image.Extent()
	m.WrapFunction(function.Start, func(runOriginal func() uint64) uint64 {
		table, key, output := m.Argument(0), m.Argument(1), m.Argument(2)
		if !extent.Contains(proc.Address(key)) || output == 0 {
			return runOriginal()
		}
		entry := &cache[key%uint64(len(cache))]
		if entry.table == table && entry.key == key {
			m.Store(output, 8, entry.value)
			return 1
		}
		isFound := runOriginal()
		if uint32(isFound) == 1 {
			entry.table, entry.key, entry.value = table, key, m.Load(output, 8)
		}
		return isFound
	})
}

// callFunction emulates the exported function name. Afterwards in.targets and
// in.keys contain the arguments that the function passed to the callbacks.
func (in *interpreter) callFunction(name string, arguments ...uint64) (uint64, error) {
	in.targets, in.keys = in.targets[:0], in.keys[:0]
	entry, ok := in.functions[name]
	if !ok {
		symbol, err := in.image.LookupSymbol(name)
		if err != nil {
			return 0, err
		}
		entry, in.functions[name] = symbol.Start, symbol.Start
	}
	if in.timeoutCount >= maxTimeouts {
		return 0, emulator.ErrInstructionLimit
	}
	result, err := in.machine.Call(in.ctx, entry, in.instructionLimit, arguments...)
	if errors.Is(err, emulator.ErrInstructionLimit) {
		in.timeoutCount++
	}
	if err != nil {
		return 0, fmt.Errorf("emulating %s: %w", name, err)
	}
	return result, nil
}

// listReferences returns the objects that o marks. After an error the list is
// partial. The result is valid until the next call.
func (in *interpreter) listReferences(o object.Object) ([]proc.Address, error) {
	_, err := in.callFunction("rb_objspace_reachable_objects_from", uint64(o.Address), in.onTarget, 0)
	return in.targets, err
}

// measureSize returns ObjectSpace.memsize_of(o).
func (in *interpreter) measureSize(o object.Object) (int64, error) {
	size, err := in.callFunction("rb_obj_memsize_of", uint64(o.Address))
	return int64(size), err
}

// listVariables returns the IDs and values of the instance variables of the object
// at address, including hidden variables. ids and values are valid until the next
// call.
func (in *interpreter) listVariables(address proc.Address) (ids, values []proc.Address, err error) {
	_, err = in.callFunction("rb_ivar_foreach", uint64(address), in.onKeyAndTarget, 0)
	return in.keys, in.targets, err
}

// listRoots returns the GC roots, and for each the C string that names its group.
func (in *interpreter) listRoots() (categories, roots []proc.Address, err error) {
	_, err = in.callFunction("rb_objspace_reachable_objects_from_root", in.onKeyAndTarget, 0)
	return in.keys, in.targets, err
}
