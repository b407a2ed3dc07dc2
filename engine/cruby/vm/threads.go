package vm

import (
	"errors"
	"slices"

	"gcview/engine/cruby/layout"
	"gcview/engine/cruby/object"
	"gcview/engine/proc"
)

// maxListLength limits the traversal of a concurrently modified list.
const maxListLength = 1 << 16

// ErrNoThread indicates that a native thread runs no Ruby thread.
var ErrNoThread = errors.New("not a Ruby thread")

// State is a thread's scheduling state in the interpreter.
type State uint8

// The values of State.
const (
	StateSleeping        State = iota // in sleep, or waiting for a Queue, a thread or a similar primitive
	StateOwnsGVL                      // the one thread of its Ractor that may run Ruby
	StateWithoutGVL                   // in a blocking call, or in C code that has released the GVL
	StateWaitingForGVL                // runnable
	StateWaitingForMutex              // waiting for a Mutex or a Monitor
)

// An Identity contains a thread's ID and name.
type Identity struct {
	// ID is the operating system's thread id, or 0 while there is no native thread.
	ID   int    `json:"id,omitzero"`
	Name string `json:"name,omitempty"`
}

// A Thread is a Ruby thread.
type Thread struct {
	Identity
	State State

	// Context is the rb_execution_context_t of the thread's current fiber.
	Context proc.Address
	// Pthread is the thread's pthread_t, or 0 while there is no native thread.
	Pthread proc.Address

	ractor proc.Address
}

// HoldsGVL reports whether t is the thread of its Ractor that may run Ruby code.
func (t Thread) HoldsGVL() bool { return t.State == StateOwnsGVL }

// ListThreads appends the threads of every Ractor to list, the main thread first.
func (vm *VM) ListThreads(list []Thread) ([]Thread, error) {
	vm.decoder.Reset()
	l, ractors := vm.layout, []proc.Address{vm.address}
	if l.RactorNode != 0 {
		ractors = vm.readListMembers(vm.address.Add(layout.VMRactors), l.RactorNode)
	}
	for _, ractor := range ractors {
		r := vm.decoder.Read(ractor, max(l.Threads, l.GVLQueue)+8)
		var waiters []proc.Address
		if queue := ractor.Add(l.GVLQueue); r.Pointer(l.GVLQueue) != queue {
			waiters = vm.readListMembers(queue, l.QueueNode)
			slices.Sort(waiters)
		}
		for threadAddress, n := r.Pointer(l.Threads), 0; threadAddress != ractor.Add(l.Threads) && vm.decoder.Expect(n < maxListLength); n++ {
			raw := vm.decoder.Read(threadAddress, l.Name+8)
			t := vm.decodeThread(threadAddress, raw)
			switch _, isWaiting := slices.BinarySearch(waiters, threadAddress); {
			case threadAddress == r.Pointer(l.GVLOwner):
				t.State = StateOwnsGVL
			case isWaiting:
				t.State = StateWaitingForGVL
			case raw.Pointer(l.LockingMutex) != 0:
				t.State = StateWaitingForMutex
			case raw.Pointer(l.BlockingRegion) != 0:
				t.State = StateWithoutGVL
			}
			vm.decoder.Expect(raw.Pointer(0) != threadAddress) // A node that points to itself was just unlinked.
			list, threadAddress = append(list, t), raw.Pointer(0)
		}
	}
	return list, vm.classifyError()
}

// HasOtherRactors reports whether a Ractor other than the main one exists. Unlike the
// other methods of VM, it is safe for concurrent use.
func (vm *VM) HasOtherRactors() bool {
	if vm.layout.RactorNode == 0 {
		return false
	}
	// The list starts with the main Ractor, unless an exiting Ruby has freed rb_vm_t.
	head, err := proc.ReadStruct(vm.ruby, vm.address.Add(layout.VMRactors), 16)
	mainNode := vm.mainRactor.Add(vm.layout.RactorNode)
	return err == nil && head.Pointer(0) == mainNode && head.Pointer(8) != mainNode
}

// readListMembers returns the struct addresses of the circular list at head; link
// is the offset of the list node in each struct. It stops early at a node that was
// just unlinked, which points to itself.
func (vm *VM) readListMembers(head proc.Address, link int) (structs []proc.Address) {
	for last, node := head, vm.decoder.ReadPointer(head); node != head && node != last && vm.decoder.Expect(len(structs) < maxListLength); {
		structs = append(structs, node.Add(-link))
		last, node = node, vm.decoder.ReadPointer(node)
	}
	return structs
}

// FindThread returns the Ruby thread that runs on native thread tid. The GVL owner
// has a fast path.
func (vm *VM) FindThread(tid int) (Thread, error) {
	if threadAddress := vm.threadsByTID[tid]; threadAddress != 0 {
		vm.decoder.Reset()
		raw := vm.decoder.Read(threadAddress, vm.layout.Name+8)
		// An exited thread is in no list, and its native thread is reused.
		listed := raw.Pointer(0) != threadAddress && vm.decoder.ReadPointer(raw.Pointer(8)) == threadAddress
		if t := vm.decodeThread(threadAddress, raw); listed && t.ID == tid && vm.decoder.ReadPointer(t.ractor.Add(vm.layout.GVLOwner)) == threadAddress {
			t.State = StateOwnsGVL
			return t, nil
		}
	}
	threads, err := vm.ListThreads(nil)
	if i := slices.IndexFunc(threads, func(t Thread) bool { return t.ID == tid }); i >= 0 {
		return threads[i], nil
	}
	if err == nil {
		err = ErrNoThread
	}
	return Thread{}, err
}

func (vm *VM) decodeThread(threadAddress proc.Address, raw proc.Struct) Thread {
	t := Thread{Context: raw.Pointer(vm.layout.EC), ractor: raw.Pointer(layout.ThreadRactor)}
	// A thread that is starting or exiting may have no id or name.
	vm.decoder.TryReads(func() {
		t.Pthread = vm.readPthread(raw)
		t.ID = vm.readNativeID(t.Pthread)
	})
	if t.ID != 0 && vm.options.TranslateID != nil {
		t.ID = vm.options.TranslateID(t.ID)
	}
	if name := raw.Pointer(vm.layout.Name); object.IsHeapPointer(name) {
		vm.decoder.TryReads(func() { t.Name = vm.decoder.ReadText(name) })
	}
	if len(vm.threadsByTID) >= maxListLength {
		clear(vm.threadsByTID)
	}
	vm.threadsByTID[t.ID] = threadAddress
	return t
}

func (vm *VM) readPthread(thread proc.Struct) proc.Address {
	if native := vm.layout.NativeThread; native != 0 {
		return vm.decoder.ReadPointer(thread.Pointer(native).Add(vm.layout.Pthread))
	}
	return thread.Pointer(vm.layout.Pthread)
}

func (vm *VM) readNativeID(pthread proc.Address) int {
	return int(vm.decoder.Read(pthread.Add(vm.ruby.ABI.ThreadID), 4).Uint32(0))
}
