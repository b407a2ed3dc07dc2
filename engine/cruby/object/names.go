package object

import (
	"iter"

	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// maxClassVariables bounds the search for a hidden instance variable of a class.
const maxClassVariables = 1024

// GetSerial returns the serial number of id.
func (d *Decoder) GetSerial(id uint64) uint64 {
	if id > d.Layout.LastOperatorID {
		return id >> 4
	}
	return id
}

// GetStaticSymbolID returns the ID of value. ok is true if value is a static
// Symbol.
func GetStaticSymbolID(value proc.Address) (id uint64, ok bool) {
	return uint64(value >> 8), value&0xff == 0x0c
}

// ReadIDName returns the name of id.
func (d *Decoder) ReadIDName(id uint64) string { return d.ReadSerialName(d.GetSerial(id)) }

// ReadSerialName returns the name of the ID with a serial number. The table is an
// Array of Arrays, each with the String and the Symbol of 512 IDs.
func (d *Decoder) ReadSerialName(serial uint64) string {
	return d.ReadText(d.ReadElement(d.ReadElement(d.ReadPointer(d.idNames), serial/512), serial%512*2))
}

// ScanVariables yields the address and value of each word in ranges, the data
// segments of image, that may point to the heap. No build exports its tables, so
// they are identified by their contents.
func (d *Decoder) ScanVariables(image *proc.Image, ranges []proc.Range) iter.Seq2[proc.Address, proc.Address] {
	return func(yield func(address, value proc.Address) bool) {
		extent := image.Extent()
		for _, r := range ranges {
			for index, value := range d.Words(Object{}, Buffer{r.Start, uint64(r.Size() / 8)}) {
				if IsHeapPointer(value) && !extent.Contains(value) && !yield(r.Start.Add(8*index), value) {
					return
				}
			}
		}
	}
}

// FindIDTable locates ruby_global_symbols.ids in image, and reports whether it was
// found. A candidate is validated by looking up "+", because the ID of an operator
// is its character code.
func (d *Decoder) FindIDTable(image *proc.Image) bool {
	for d.idNames = range d.ScanVariables(image, image.ListWritableSegments()) {
		if d.TryReads(func() { d.Expect(d.ReadIDName('+') == "+") }) {
			return true
		}
	}
	return false
}

// IsSingleton reports whether the class o is a singleton class.
func (d *Decoder) IsSingleton(o Object) bool {
	return o.Type() == snapshot.TClass && o.Flags()&d.Layout.Class.SingletonFlag != 0
}

// ReadClassName returns the name of the class or module at address, or "" if it
// has none. A temporary name begins with "#<".
func (d *Decoder) ReadClassName(address proc.Address) string {
	if path := d.readClassField(address, d.Layout.Class.Path, "__classpath__"); IsHeapPointer(path) {
		return d.ReadText(path)
	}
	return ""
}

// ReadAttachedObject returns the object whose singleton class is at address.
func (d *Decoder) ReadAttachedObject(address proc.Address) proc.Address {
	return d.readClassField(address, d.Layout.Class.Attached, "__attached__")
}

// Constants yields the serials of the names and the values of the constants of the
// class or module o.
func (d *Decoder) Constants(o Object) iter.Seq2[uint64, proc.Address] {
	return func(yield func(serial uint64, value proc.Address) bool) {
		extension := o.Address
		if d.Layout.Class.HasExternalExtension {
			extension = o.Pointer(layout.ClassExtension)
		}
		for serial, entry := range d.IDTableItems(d.ReadPointer(extension.Add(d.Layout.Class.Constants))) {
			if !yield(serial, d.ReadPointer(entry.Add(layout.ConstantValue))) {
				return
			}
		}
	}
}

// readClassField returns the word at offset of a class or module or, if offset is
// 0 in this version, its hidden instance variable.
func (d *Decoder) readClassField(address proc.Address, offset int, variable string) proc.Address {
	class := d.ReadObject(address)
	switch {
	case !d.Expect(class.Type() == snapshot.TClass || class.Type() == snapshot.TModule):
		return 0
	case offset != 0:
		return d.ReadPointer(address.Add(offset))
	case d.Layout.Class.VMShapes != 0:
		return d.findVariableByShape(class, variable)
	}
	count := 0
	for id, value := range d.TableEntries(d.ReadTable(d.ReadPointer(class.Pointer(layout.ClassExtension).Add(layout.ExtensionVariables)))) {
		if d.IsID(uint64(id), variable) {
			return value
		}
		if count++; count == maxClassVariables {
			break
		}
	}
	return 0
}

// findVariableByShape returns the value of the variable name of class, by
// traversing the parent shapes up to the shape that added name.
func (d *Decoder) findVariableByShape(class Object, name string) proc.Address {
	shapes, index := d.ReadPointer(d.vm.Add(d.Layout.Class.VMShapes)), class.Uint32(4)
	for range maxClassVariables {
		shape := d.Read(shapes.Add(int(index)*layout.ShapeSize), layout.ShapeSize)
		count := int(shape.Uint32(layout.ShapeNextIndex))
		if count == 0 {
			break
		}
		if d.IsID(shape.Uint64(layout.ShapeName), name) {
			return d.ReadPointer(class.Pointer(layout.ClassVariables).Add(8 * (count - 1)))
		}
		index = shape.Uint32(layout.ShapeParent)
	}
	return 0
}

// IsID reports whether id is the ID of name. name must have an ID that CRuby never
// frees.
func (d *Decoder) IsID(id uint64, name string) bool {
	if known, ok := d.knownIDs[name]; ok {
		return id == known
	}
	ok := d.TryReads(func() { d.Expect(d.ReadIDName(id) == name) })
	if ok {
		d.knownIDs[name] = id
	}
	return ok
}
