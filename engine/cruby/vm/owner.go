package vm

import (
	"strings"

	"gcview/engine/proc"
)

// A methodOwnerInfo describes the class or module that defines a method. name is
// empty for an anonymous one and for the singleton class of an ordinary object.
type methodOwnerInfo struct {
	name      string
	singleton bool
}

func (vm *VM) readOwner(class proc.Address) (owner methodOwnerInfo) {
	d := vm.decoder
	isNamed := d.TryReads(func() {
		if owner.singleton = d.IsSingleton(d.ReadObject(class)); owner.singleton {
			class = d.ReadAttachedObject(class)
		}
		owner.name = d.ReadClassName(class)
	})
	if !isNamed || owner.name == "" || strings.HasPrefix(owner.name, "#<") {
		return methodOwnerInfo{}
	}
	return owner
}
