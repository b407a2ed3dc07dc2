// Package vm reads the threads and Ruby stacks of a CRuby in an address space, and
// labels the frames as that Ruby's backtraces do.
//
// It follows pointers from rb_vm_t through the Ractors to their threads, and from a
// thread's execution context to its control frames. A frame points to its
// instruction sequence, which contains the label, path and line table, and to its
// environment, which references the method entry and therefore the class. Decoded
// objects are cached until the collector may have freed or moved them.
//
// The process may be running, so every value is validated as it is read.
package vm

import (
	"errors"
	"fmt"

	"gcview/engine/cruby"
	"gcview/engine/cruby/layout"
	"gcview/engine/cruby/object"
	"gcview/engine/proc"
)

// ErrTorn indicates that the process modified a stack while it was being read.
var ErrTorn = errors.New("the stack changed while it was read")

// Options contains the operating system's thread id information for a running
// process.
type Options struct {
	// MainThreadID is the pid in the process's own PID namespace, or 0 if unknown.
	MainThreadID int
	// TranslateID, unless nil, maps a nonzero thread id in the process's PID namespace
	// to the value of [Identity.ID].
	TranslateID func(inner int) int
}

// A VM reads the threads of one interpreter. It is not safe for concurrent use.
type VM struct {
	decoder *object.Decoder
	ruby    *cruby.Ruby
	layout  *layout.VM
	options Options
	// mainRactor is the VM's own address in a release without Ractors.
	address, mainRactor proc.Address
	iseqs               cache[iseqInfo]
	methods             cache[methodEntry]

	// threadsByTID caches the rb_thread_t that last ran on each native thread.
	threadsByTID map[int]proc.Address
}

// Open selects the layout that matches the threads of ruby. If none matches, the
// error is [cruby.ErrUnsupported], which may be transient while Ruby starts.
func Open(ruby *cruby.Ruby) (*VM, error) { return OpenWithOptions(ruby, Options{}) }

// OpenWithOptions is like [Open], for a running process.
func OpenWithOptions(ruby *cruby.Ruby, options Options) (*VM, error) {
	vm := &VM{
		decoder: object.NewDecoder(ruby.AddressSpace, ruby.Layout.Object, ruby.VM),
		ruby:    ruby, options: options, address: ruby.VM, threadsByTID: map[int]proc.Address{},
	}
	for _, vm.layout = range ruby.Layout.VMCandidates {
		if vm.decoder.Reset(); vm.findMainThread() && vm.decoder.FindIDTable(ruby.Image) {
			vm.decoder = vm.decoder.Clone() // The search leaves a large read buffer.
			return vm, nil
		}
		if errors.Is(vm.decoder.Err, proc.ErrExited) {
			return nil, vm.decoder.Err
		}
	}
	return nil, fmt.Errorf("the threads of this build of Ruby %s are %w: their memory layout matches no supported release",
		ruby.Release, cruby.ErrUnsupported)
}

// Layout returns the layout that [Open] selected.
func (vm *VM) Layout() *layout.VM { return vm.layout }

// NewDecoder returns an independent decoder that can read the names of IDs.
func (vm *VM) NewDecoder() *object.Decoder { return vm.decoder.Clone() }

// findMainThread validates the layout by reading the first thread, whose id must
// equal MainThreadID. Ruby's copy of that id is stale after a fork in some releases
// and missing in others, so the C library's copy is used. If MainThreadID is 0, the
// back pointers of the thread's context and pthread are validated instead.
func (vm *VM) findMainThread() bool {
	vm.mainRactor = vm.address
	if node := vm.layout.RactorNode; node != 0 {
		vm.mainRactor = vm.decoder.ReadPointer(vm.address.Add(layout.VMMainRactor))
		vm.decoder.Expect(vm.decoder.ReadPointer(vm.address.Add(layout.VMRactors)) == vm.mainRactor.Add(node))
	}
	address := vm.decoder.ReadPointer(vm.mainRactor.Add(vm.layout.Threads))
	thread := vm.decoder.Read(address, vm.layout.Name+8)
	pthread := vm.readPthread(thread)
	if vm.options.MainThreadID != 0 {
		return vm.decoder.Expect(vm.readNativeID(pthread) == vm.options.MainThreadID)
	}
	contextThread, self := thread.Pointer(vm.layout.EC).Add(vm.ruby.Layout.Object.ContextFiber+8), pthread.Add(vm.ruby.ABI.ThreadSelf)
	return vm.decoder.Expect(thread.Pointer(layout.ThreadRactor) == vm.mainRactor && vm.decoder.ReadPointer(contextThread) == address &&
		vm.decoder.ReadPointer(self) == self)
}

// classifyError returns nil, [proc.ErrExited] or [ErrTorn].
func (vm *VM) classifyError() error {
	if err := vm.decoder.Err; err == nil || errors.Is(err, proc.ErrExited) {
		return err
	}
	return ErrTorn
}

// FindUsingPageAddresses returns, for each pool, the address of the variable that points to
// the heap_page from which the main Ractor allocates.
func (vm *VM) FindUsingPageAddresses() ([]proc.Address, error) {
	vm.decoder.Reset()
	l, cache := vm.layout.Cache, vm.ruby.Objspace
	if l.RactorOffset != 0 {
		cache = vm.mainRactor.Add(l.RactorOffset)
	}
	if l.IsIndirect {
		cache = vm.decoder.ReadPointer(cache)
	}
	variables := make([]proc.Address, vm.ruby.Layout.Pool.Count)
	for pool := range variables {
		variables[pool] = cache.Add(l.FirstOffset + pool*l.Stride)
	}
	return variables, vm.classifyError()
}
