// Package classname defines the name under which an object is counted, so that an
// object graph and a running process use the same names.
package classname

import (
	"strings"

	"gcview/engine/snapshot"
)

// maxAncestors limits the superclass traversal, because corrupt input may contain a
// cycle.
const maxAncestors = 256

// hiddenClassNames maps each type to the class that a hidden object of that type
// would have if it were visible to Ruby code.
var hiddenClassNames = map[snapshot.Type]string{
	snapshot.TString: "String", snapshot.TArray: "Array", snapshot.THash: "Hash",
}

// A Class is one element of a superclass chain, whose addresses have type A.
type Class[A any] struct {
	// Name is "" for an anonymous class.
	Name       string
	Superclass A
	// IsImplicit is true for a singleton class and an include class.
	IsImplicit bool
}

// IsAddressBased reports whether name is the "#<Class:0x...>" of an anonymous class.
func IsAddressBased(name string) bool {
	return strings.HasPrefix(name, "#<") && strings.HasSuffix(name, ">")
}

// Resolve returns the name for the instances of the class at address. It skips
// singleton and include classes, as Object#class does, and describes an anonymous
// class by its nearest named ancestor. findClass returns false at the end of the
// chain.
func Resolve[A any](address A, findClass func(A) (Class[A], bool)) string {
	isAnonymous := false
	for range maxAncestors {
		class, ok := findClass(address)
		if !ok || isAnonymous && class.Name == "Object" {
			break
		}
		if class.Name != "" && isAnonymous {
			return "(anonymous " + class.Name + ")"
		}
		if class.Name != "" {
			return class.Name
		}
		isAnonymous, address = isAnonymous || !class.IsImplicit, class.Superclass
	}
	return "(anonymous class)"
}

// GetByType returns the name for the objects of type t if it is independent of their
// class pointer, and otherwise "".
func GetByType(t snapshot.Type) string {
	switch t {
	case snapshot.TClass:
		return "Class"
	case snapshot.TModule:
		return "Module"
	case snapshot.TIclass:
		return "(iclass)"
	default:
		return ""
	}
}

// FormatInternal returns the name for an object without a class. detail is its
// imemo_type or wrap_struct_name, or "".
func FormatInternal(t snapshot.Type, detail string) string {
	switch {
	case detail != "":
		return "(" + detail + ")"
	case hiddenClassNames[t] != "":
		return "(hidden " + hiddenClassNames[t] + ")"
	default:
		return "(" + strings.ToLower(strings.TrimPrefix(t.String(), "T_")) + ")"
	}
}
