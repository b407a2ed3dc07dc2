package heapwalk

import (
	"fmt"

	"gcview/engine/cruby/layout"
	"gcview/engine/cruby/object"
	"gcview/engine/graph"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// lastSingleByteTerminator is the encoding index of US-ASCII. Encodings up to this
// index terminate a String with one NUL byte.
const lastSingleByteTerminator = 2

// decodeObject fills in what the layout of o gives: references and other fields of w.record. It
// reports whether that includes every reference and the size.
func (w *worker) decodeObject(o object.Object) (isComplete bool) {
	w.record.Bytes = int64(len(o.Struct))
	switch o.Type() {
	case snapshot.TObject:
		return w.decodeInstance(o)
	case snapshot.TImemo:
		w.decodeImemo(o)
		return false
	case snapshot.TClass, snapshot.TModule, snapshot.TIclass:
		w.decodeClass(o)
		return false
	case snapshot.TString:
		isComplete = w.decodeString(o)
	case snapshot.TArray:
		isComplete = w.decodeArray(o)
	case snapshot.THash:
		isComplete = w.decodeHash(o)
	case snapshot.TStruct:
		isComplete = w.decodeStruct(o)
	case snapshot.TData:
		w.decodeData(o)
	}
	if o.Flags()&w.decoder.Layout.Fields.GenericMask != 0 {
		w.decodeVariables(o)
		return false
	}
	return isComplete
}

func (w *worker) decodeString(o object.Object) bool {
	flags := o.Flags()
	isExternal := flags&layout.EmbedFlag != 0
	if isExternal && flags&w.decoder.Layout.SharedFlag != 0 {
		w.record.Flags |= graph.SharesBuffer
		w.addDecodedReference(o.Pointer(layout.StringCapacity), graph.NoLabel)
		return true
	}
	buffer := w.decoder.LocateString(o)
	// A String longer than copySize consists mostly of non-resident pages, or is
	// corrupt.
	if w.record.Length = toLength(buffer.Length); buffer.Length <= uint64(w.copySize) {
		if value := w.decoder.ReadContents(o, buffer.Start, int(buffer.Length)); w.decoder.Err == nil {
			w.record.Value = value
		}
	}
	if !isExternal || flags&layout.StringNoFreeFlag != 0 {
		return true
	}
	w.record.Bytes += o.Int64(layout.StringCapacity) + 1
	return flags>>layout.StringEncodingShift&layout.StringEncodingMask <= lastSingleByteTerminator &&
		o.Uint64(layout.StringCapacity) < maxObjectSize
}

func (w *worker) decodeArray(o object.Object) bool {
	flags, l, buffer := o.Flags(), w.decoder.Layout, w.decoder.LocateArray(o)
	w.record.Length = toLength(buffer.Length)
	isExternal := flags&layout.EmbedFlag == 0
	if isExternal && flags&l.SharedFlag != 0 {
		w.record.Flags |= graph.SharesBuffer
		w.addDecodedReference(o.Pointer(layout.ArrayCapacity), graph.NoLabel)
		return true
	}
	w.reserveReferences(buffer.Length)
	for index, element := range w.decoder.Words(o, buffer) {
		w.addDecodedReference(element, graph.NewIndexLabel(index))
	}
	capacity := o.Uint64(layout.ArrayCapacity)
	switch {
	case !isExternal || flags&l.ArrayTransientFlag != 0:
		return true
	case flags&l.ArrayRootFlag != 0: // The capacity field is the number of Arrays that share the buffer.
		capacity = buffer.Length
	}
	w.record.Bytes += 8 * int64(capacity)
	return capacity < maxObjectSize/8
}

func (w *worker) decodeHash(o object.Object) bool {
	address, isTable := w.decoder.LocateHashTable(o)
	// The size depends only on which parts of the table are allocated, and on their
	// power-of-two capacities.
	layoutKey := min(uint64(address), 1)
	if isTable {
		table := w.decoder.ReadContents(o, address, layout.TableSize)
		layoutKey = uint64(table.Uint32(0))&0xffffff<<8 | min(table.Uint64(layout.TableBins), 1)<<2 | 2
		w.reserveReferences(2*table.Uint64(layout.TableCount) + 1)
	}
	for key, value := range w.decoder.HashEntries(o) {
		w.record.Length++
		w.addDecodedReference(key, graph.LabelHashKey)
		if object.IsHeapPointer(value) {
			w.addDecodedReference(value, w.getKeyLabel(key))
		}
	}
	w.addDecodedReference(o.Pointer(w.decoder.Layout.HashDefault), w.defaultLabel)
	return w.setSizeByLayoutKey(o, w.hashSizes, layoutKey)
}

func (w *worker) decodeStruct(o object.Object) bool {
	buffer, labels := w.decoder.LocateStruct(o), w.getMemberLabels(o.Pointer(layout.ObjectClass))
	for index, member := range w.decoder.Words(o, buffer) {
		if index < len(labels) {
			w.addDecodedReference(member, labels[index])
		} else {
			w.addDecodedReference(member, graph.NoLabel)
		}
	}
	// The flags contain the embedded length, and indicate whether the members are in
	// the transient heap.
	return w.setSizeByLayoutKey(o, w.structSizes, buffer.Length<<16|o.Flags()>>13&0xff)
}

// setSizeByLayoutKey sets w.record.Bytes to the size cached in sizes for layoutKey
// and the slot size of o, and measures o on a cache miss. It reports whether the
// size is known.
func (w *worker) setSizeByLayoutKey(o object.Object, sizes map[uint64]int64, layoutKey uint64) bool {
	if o.Flags()&w.decoder.Layout.Fields.GenericMask != 0 || w.decoder.Err != nil {
		return false
	}
	layoutKey = layoutKey<<16 | uint64(len(o.Struct))
	size, ok := sizes[layoutKey]
	if !ok {
		var err error
		if size, err = w.measureSize(o); err != nil || uint64(size) > maxObjectSize {
			return false
		}
		sizes[layoutKey] = size
	}
	w.record.Bytes = size
	return true
}

func (w *worker) decodeClass(o object.Object) {
	d := w.decoder
	w.record.Superclass = toAddress(d.ReadContents(o, o.Address.Add(d.Layout.Class.Superclass), 8).Pointer(0))
	if o.Type() == snapshot.TIclass {
		return
	}
	w.record.IsSingleton = d.IsSingleton(o)
	d.TryReads(func() { w.record.Name = d.ReadClassName(o.Address) })
	for serial, value := range d.Constants(o) {
		if object.IsHeapPointer(value) {
			w.addDecodedReference(value, w.getIDLabel(constantFormat, serial))
		}
	}
	w.decodeVariables(o)
}

func (w *worker) decodeImemo(o object.Object) {
	switch w.record.Detail = w.decoder.GetImemoName(o); w.record.Detail {
	case "env":
		values := object.Buffer{Start: o.Pointer(layout.EnvObjectValues), Length: uint64(o.Uint32(layout.EnvObjectCount))}
		w.decodeLocals(w.getLocalLabels(o.Pointer(layout.EnvObjectIseq)), values)
	case "fields":
		w.decodeVariables(o)
	}
}

// decodeLocals adds the first len(labels) words of values to w.decoded as local
// variables.
func (w *worker) decodeLocals(labels []graph.Label, values object.Buffer) {
	values.Length = min(values.Length, uint64(len(labels)))
	for index, value := range w.decoder.Words(object.Object{}, values) {
		w.addDecodedReference(value, labels[index])
	}
}

func (w *worker) decodeData(o object.Object) {
	dataType, data := w.decoder.LocateData(o)
	if w.record.Detail = w.decoder.ReadDataTypeName(dataType); data == 0 {
		return
	}
	switch w.record.Detail {
	case "proc", "binding":
		block := w.decoder.Read(data, layout.BlockType+4)
		if block.Uint32(layout.BlockType) == 0 {
			w.addDecodedReference(block.Pointer(layout.BlockSelf), w.selfLabel)
			w.record.Description = w.getSourceLocation(block.Pointer(layout.BlockCode))
		}
	case "set":
		if table := w.decoder.ReadSetTable(o); table != nil {
			w.record.Length = toLength(table.Uint64(layout.SetTableCount))
		}
	case "VM/thread":
		w.decodeThread(data)
	case "fiber":
		w.decodeFiber(data)
	}
}

// decodeVariables adds the instance variables of o, which may be of any type, to
// w.decoded.
func (w *worker) decodeVariables(o object.Object) {
	ids, values, _ := w.listVariables(o.Address) // After an error the remaining variables are unlabelled.
	for i, value := range values {
		if object.IsHeapPointer(value) {
			w.addDecodedReference(value, w.getIDLabel(variableFormat, w.decoder.GetSerial(uint64(ids[i]))))
		}
	}
}

// A shapeKey is equal for T_OBJECTs whose variables have the same names and indexes.
type shapeKey struct {
	// class is 0 in versions with shapes.
	class proc.Address
	// layoutBits packs the shape ID or the capacity, the embed flag and the slot size.
	layoutBits uint64
}

// A shape describes the T_OBJECTs of one [shapeKey].
type shape struct {
	// labels contains the name of each variable, by field index.
	labels []graph.Label
	size   int64
}

func (w *worker) decodeInstance(o object.Object) bool {
	d := w.decoder
	if d.IsTooComplex(o) {
		w.record.Flags |= graph.TooComplex
		w.decodeVariables(o)
		return false
	}
	fields := &d.Layout.Fields
	embedFlag := o.Flags() & fields.EmbedMask
	key := shapeKey{layoutBits: o.Flags()>>32<<32 | embedFlag | uint64(len(o.Struct))}
	if !fields.HasShapes {
		const embeddedCapacity = 3
		capacity := uint64(embeddedCapacity)
		if embedFlag != fields.EmbedValue {
			capacity = uint64(o.Uint32(layout.ObjectBody))
		}
		key = shapeKey{o.Pointer(layout.ObjectClass), capacity<<32 | embedFlag}
	}
	s, ok := w.shapes[key]
	if !ok {
		s, _ = w.probeShape(o, key) // The later emulation of o reports the error.
		w.shapes[key] = s
	}
	if s == nil {
		return false
	}
	w.record.Bytes = s.size
	for index, value := range d.Words(o, object.Buffer{Start: d.LocateFields(o), Length: uint64(len(s.labels))}) {
		w.addDecodedReference(value, s.labels[index])
	}
	return true
}

// probeShape finds the field index of each variable of o without decoding the shape
// tree or the class's index table: it writes each field's index to that field, and
// then emulates rb_ivar_foreach.
func (w *worker) probeShape(o object.Object, key shapeKey) (*shape, error) {
	const maxFieldCount = 1 << 16
	size, err := w.measureSize(o)
	if err != nil {
		return nil, err
	}
	fieldCount := int(key.layoutBits >> 32)
	if w.decoder.Layout.Fields.HasShapes {
		ids, _, err := w.listVariables(o.Address)
		if err != nil {
			return nil, err
		}
		fieldCount = len(ids) + 1 // From 4.0 an object ID also occupies a field.
	}
	if fieldCount > maxFieldCount || uint64(size) > maxObjectSize {
		return nil, fmt.Errorf("%w: %d fields in %d bytes", object.ErrInconsistent, fieldCount, size)
	}
	for index := range fieldCount {
		w.machine.Store(uint64(w.decoder.LocateFields(o).Add(8*index)), 8, uint64(index)<<1|1)
	}
	ids, values, err := w.listVariables(o.Address)
	s := &shape{size: size, labels: make([]graph.Label, fieldCount)}
	usedCount := 0
	for i, value := range values {
		index := int(value >> 1)
		if index >= fieldCount {
			return nil, fmt.Errorf("%w: field index %d of %d", object.ErrInconsistent, index, fieldCount)
		}
		s.labels[index], usedCount = w.getIDLabel(variableFormat, w.decoder.GetSerial(uint64(ids[i]))), max(usedCount, index+1)
	}
	// Without shapes every field is marked, and rb_ivar_foreach aborts at the first
	// field that has no name in the class.
	if w.decoder.Layout.Fields.HasShapes {
		if err != nil {
			return nil, err
		}
		s.labels = s.labels[:usedCount]
	}
	return s, nil
}
