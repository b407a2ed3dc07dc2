package object

import (
	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// maxNameLength is the length in bytes at which a name is truncated.
const maxNameLength = 4096

// maxTypeNameLength is the maximum length in bytes of a wrap_struct_name.
const maxTypeNameLength = 256

// A Buffer locates the contents of a String, Array or Struct. Length counts bytes
// or elements, and is not validated: it may be arbitrarily large.
type Buffer struct {
	Start  proc.Address
	Length uint64
}

// LocateString returns the bytes of the String o.
func (d *Decoder) LocateString(o Object) Buffer {
	switch embedded := d.Layout.EmbeddedString; {
	case o.Flags()&layout.EmbedFlag != 0:
		return Buffer{o.Pointer(layout.StringPointer), o.Uint64(layout.StringLength)}
	case embedded == layout.ObjectBody:
		return Buffer{o.Address.Add(embedded), o.Flags() >> 14 & 31}
	default:
		return Buffer{o.Address.Add(embedded), o.Uint64(layout.StringLength)}
	}
}

// LocateArray returns the elements of the Array o.
func (d *Decoder) LocateArray(o Object) Buffer {
	if o.Flags()&layout.EmbedFlag != 0 {
		return Buffer{o.Address.Add(layout.ObjectBody), o.Flags() >> 15 & d.Layout.ArrayLengthMask}
	}
	return Buffer{o.Pointer(layout.ArrayPointer), o.Uint64(layout.ArrayLength)}
}

// LocateStruct returns the members of the Struct o.
func (d *Decoder) LocateStruct(o Object) Buffer {
	if length := o.Flags() >> 13 & d.Layout.StructLengthMask; length != 0 {
		return Buffer{o.Address.Add(layout.ObjectBody), length}
	}
	return Buffer{o.Pointer(layout.StructPointer), o.Uint64(layout.StructLength)}
}

// LocateFields returns the address of the instance variables of the T_OBJECT o,
// which must not be too complex.
func (d *Decoder) LocateFields(o Object) proc.Address {
	if fields := &d.Layout.Fields; o.Flags()&fields.EmbedMask != fields.EmbedValue {
		return o.Pointer(fields.Pointer)
	}
	return o.Address.Add(layout.ObjectBody)
}

// IsTooComplex reports whether the T_OBJECT o stores its variables in a hash table.
func (d *Decoder) IsTooComplex(o Object) bool {
	fields := &d.Layout.Fields
	return fields.HasShapes && o.Uint32(4)&fields.ComplexMask == fields.ComplexValue
}

// LocateData returns the rb_data_type_t of the T_DATA o, or 0 if it is untyped,
// and its C struct.
func (d *Decoder) LocateData(o Object) (dataType, data proc.Address) {
	const typed, typedAndEmbedded = 1, 3
	isEmbedded := false
	switch word := o.Pointer(24); {
	case o.Flags()&d.Layout.TypedDataFlag != 0:
		dataType, isEmbedded = word&^1, word&1 != 0
	case d.Layout.TypedDataFlag == 0 && (word == typed || word == typedAndEmbedded):
		dataType, isEmbedded = o.Pointer(16), word == typedAndEmbedded
	}
	if isEmbedded {
		return dataType, o.Address.Add(layout.DataPointer)
	}
	return dataType, o.Pointer(layout.DataPointer)
}

// ReadDataTypeName returns wrap_struct_name of the rb_data_type_t at address, or "".
// A failure leaves Err unchanged.
func (d *Decoder) ReadDataTypeName(address proc.Address) string {
	name, ok := d.dataTypeNames[address]
	if !ok && address != 0 {
		d.TryReads(func() { name, _ = proc.ReadString(d.memory, d.ReadPointer(address), maxTypeNameLength) })
		if name != "" {
			d.dataTypeNames[address] = name
		}
	}
	return name
}

// ReadSetTable returns the set_table of o, or nil unless o is the T_DATA of a core Set (4.0).
func (d *Decoder) ReadSetTable(o Object) proc.Struct {
	if dataType, data := d.LocateData(o); d.Layout.HasCoreSet && data != 0 && d.ReadDataTypeName(dataType) == "set" {
		return d.ReadContents(o, data, layout.SetTableCount+8)
	}
	return nil
}

// GetImemoName returns the name of the imemo_type of the T_IMEMO o.
func (d *Decoder) GetImemoName(o Object) string {
	if names := d.Layout.ImemoNames; o.ImemoType() < len(names) {
		return names[o.ImemoType()]
	}
	return "unknown"
}

// IsOld reports whether the flags of o mark it as an old-generation object.
func (d *Decoder) IsOld(o Object) bool { return o.Flags()&d.Layout.OldFlags == d.Layout.OldFlags }

// ReadText returns the String at address, truncated to maxNameLength bytes.
func (d *Decoder) ReadText(address proc.Address) string {
	o := d.ReadObject(address)
	if !d.Expect(o.Type() == snapshot.TString) {
		return ""
	}
	buffer := d.LocateString(o)
	return string(d.ReadContents(o, buffer.Start, int(min(buffer.Length, maxNameLength))))
}

// ReadElement returns the element at index of the Array at address.
func (d *Decoder) ReadElement(address proc.Address, index uint64) proc.Address {
	o := d.ReadObject(address)
	buffer := d.LocateArray(o)
	d.Expect(o.Type() == snapshot.TArray && index < buffer.Length)
	return d.ReadContents(o, buffer.Start.Add(8*int(index)), 8).Pointer(0)
}

// ReadPath returns the path in the pathobj of an iseq: a String, or an Array of
// the path and the real path.
func (d *Decoder) ReadPath(address proc.Address) string {
	if d.ReadObject(address).Type() == snapshot.TArray {
		address = d.ReadElement(address, 0)
	}
	return d.ReadText(address)
}
