package vm

import (
	"strings"

	"gcview/engine/classname"
	"gcview/engine/cruby"
	"gcview/engine/cruby/layout"
	"gcview/engine/cruby/object"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// A ClassResolver returns the class names of the objects of a running process, as
// package [classname] defines them. The names are untrusted text. It is not safe for
// concurrent use.
//
// Call [ClassResolver.Refresh], then read objects and resolve them. Unless the
// process is stopped, the names are valid only if [ClassResolver.IsCurrent] is then
// true. Do not resolve unswept garbage: its class may already have been freed.
type ClassResolver struct {
	ruby    *cruby.Ruby
	decoder *object.Decoder
	// namedClasses caches the classes with a constant's name, until their addresses may
	// have been reused.
	namedClasses cache[classname.Class[proc.Address]]
	// names caches the result for each class pointer until the next Refresh, because
	// assigning an anonymous class to a constant renames it.
	names map[proc.Address]string
}

// maxCachedNames bounds ClassResolver.names, because every object may have its own
// singleton class.
const maxCachedNames = 1 << 16

// NewClassResolver returns a resolver that is independent of vm.
func (vm *VM) NewClassResolver() *ClassResolver {
	r := &ClassResolver{
		ruby: vm.ruby, decoder: vm.NewDecoder(), names: map[proc.Address]string{},
	}
	r.namedClasses.advanceEpochs(epochs{})
	return r
}

// Refresh evicts the classes that the collector may have freed or moved since the
// previous call. It performs one read.
func (r *ClassResolver) Refresh() error {
	now, err := r.readEpochs()
	if err == nil {
		r.namedClasses.advanceEpochs(now)
		clear(r.names)
	}
	return err
}

// IsCurrent reports whether no class of a live object can have been freed or moved
// since the last Refresh. It performs one read.
func (r *ClassResolver) IsCurrent() bool {
	now, err := r.readEpochs()
	return err == nil && now == r.namedClasses.epochs
}

func (r *ClassResolver) readEpochs() (epochs, error) {
	state, err := r.ruby.ReadGCState()
	now := computeEpochs(state, r.ruby.Layout.Bits)
	// Until marking ends, garbage is indistinguishable from live objects, and the sweep
	// of the same cycle frees its classes.
	if state.IsMarkingOrStarting() {
		now.young.stage = 1
	}
	return now, err
}

// ResolveAddress reads the object at address and calls [ClassResolver.ResolveObject].
func (r *ClassResolver) ResolveAddress(address proc.Address) (name string, ok bool) {
	raw, err := proc.ReadStruct(r.ruby, address, layout.MinSlotSize)
	if err != nil {
		return "", false
	}
	return r.ResolveObject(object.Object{Address: address, Struct: raw})
}

// ResolveObject returns the name of the class of o, or a description such as "(iseq)"
// or "(hidden Array)". ok is false if o is not an object or its class is unreadable.
func (r *ClassResolver) ResolveObject(o object.Object) (name string, ok bool) {
	t := o.Type()
	switch name, class := classname.GetByType(t), o.Pointer(layout.ObjectClass); {
	case t == snapshot.TNone, t == snapshot.TZombie, t == snapshot.TMoved:
		return "", false
	case name != "":
		return name, true
	case t == snapshot.TImemo:
		return classname.FormatInternal(t, r.decoder.GetImemoName(o)), true
	case class != 0:
		return r.ResolveClass(class)
	case t == snapshot.TData:
		return classname.FormatInternal(t, r.getDataTypeName(o)), true
	default:
		return classname.FormatInternal(t, ""), true
	}
}

// ResolveClass returns the name for the instances of the class at address, which may
// be a singleton class. ok is false if address is not that of a class.
func (r *ClassResolver) ResolveClass(address proc.Address) (name string, ok bool) {
	if name, ok = r.names[address]; ok || !object.IsHeapPointer(address) {
		return name, ok
	}
	r.decoder.Reset()
	if name = classname.Resolve(address, r.readClass); r.decoder.Err != nil {
		return "", false
	}
	if len(r.names) == maxCachedNames {
		clear(r.names)
	}
	r.names[address] = name
	return name, true
}

func (r *ClassResolver) readClass(address proc.Address) (class classname.Class[proc.Address], ok bool) {
	if cached := r.namedClasses.get(address); cached != nil {
		return *cached, true
	}
	if address == 0 {
		return class, false
	}
	d := r.decoder
	o := d.ReadObject(address)
	d.Expect(o.Type() == snapshot.TClass || o.Type() == snapshot.TIclass)
	class.Superclass = o.Pointer(d.Layout.Class.Superclass)
	if class.IsImplicit = o.Type() == snapshot.TIclass || d.IsSingleton(o); class.IsImplicit {
		return class, d.Err == nil
	}
	if class.Name = d.ReadClassName(address); classname.IsAddressBased(class.Name) {
		class.Name = ""
	}
	if d.Err == nil && class.Name != "" && !strings.HasPrefix(class.Name, "#<") {
		r.namedClasses.put(address, new(class), d.IsOld(o))
	}
	return class, d.Err == nil
}

func (r *ClassResolver) getDataTypeName(o object.Object) string {
	dataType, _ := r.decoder.LocateData(o)
	r.decoder.Reset()
	return r.decoder.ReadDataTypeName(dataType)
}
