package flame

import (
	"encoding/binary"
	"errors"
	"io"
	"regexp"
	"time"

	"gcview/engine/profile/stacks"
)

var errInvalidJFR = errors.New("the JFR file is truncated or corrupt, or gcview did not write it")

// A jfrDecoder reads the values of [jfrBytes]. After an error, every value is zero.
type jfrDecoder struct {
	data      []byte
	hasFailed bool
}

func (d *jfrDecoder) readBytes(count int64) []byte {
	if count < 0 || count > int64(len(d.data)) {
		d.data, d.hasFailed = nil, true
		return nil
	}
	result := d.data[:count]
	d.data = d.data[count:]
	return result
}

func (d *jfrDecoder) readInt() (value int64) {
	for i := range 9 {
		b := d.readBytes(1)
		if b == nil {
			return 0
		}
		if i == 8 || b[0] < 0x80 {
			return value | int64(b[0])<<(7*i)
		}
		value |= int64(b[0]&0x7f) << (7 * i)
	}
	return value
}

func (d *jfrDecoder) skipInts(count int) {
	for range count {
		d.readInt()
	}
}

// readCount reads the length of a list, each element of which takes at least one byte.
func (d *jfrDecoder) readCount() int64 {
	count := d.readInt()
	if count < 0 || count > int64(len(d.data)) {
		d.data, d.hasFailed = nil, true
		return 0
	}
	return count
}

func (d *jfrDecoder) readString() string {
	d.readInt() // the encoding, which is always UTF-8
	return string(d.readBytes(d.readInt()))
}

// readRecord returns the type and the fields of the next record.
func (d *jfrDecoder) readRecord() (jfrType, jfrDecoder) {
	lengthBefore, size := len(d.data), d.readInt()
	fields := jfrDecoder{data: d.readBytes(size - int64(lengthBefore-len(d.data)))}
	return jfrType(fields.readInt()), fields
}

// jfrConstants contains the constant pools that a stack refers to, by key.
type jfrConstants struct {
	symbols map[int64]string
	// classSymbols maps a class to its name in symbols.
	classSymbols map[int64]int64
	methods      map[int64]jfrMethodKeys
	// stackMethods lists the methods of each stack, leaf first.
	stackMethods map[int64][]int64
}

type jfrMethodKeys struct{ class, name, modifiers int64 }

// readConstants reads the fields of a checkpoint, in the order of [buildJFRSchema].
func (d *jfrDecoder) readConstants() *jfrConstants {
	c := &jfrConstants{map[int64]string{}, map[int64]int64{}, map[int64]jfrMethodKeys{}, map[int64][]int64{}}
	d.skipInts(4)
	for range d.readCount() {
		poolType := jfrType(d.readInt())
		for range d.readCount() {
			c.readValue(d, poolType, d.readInt())
		}
	}
	return c
}

func (c *jfrConstants) readValue(d *jfrDecoder, poolType jfrType, key int64) {
	switch poolType {
	case jfrThread:
		_, _, _, _ = d.readString(), d.readInt(), d.readString(), d.readInt()
	case jfrThreadState, jfrFrameType:
		d.readString()
	case jfrSymbol:
		c.symbols[key] = d.readString()
	case jfrClass:
		_, c.classSymbols[key], _ = d.readInt(), d.readInt(), d.readInt()
	case jfrMethod:
		var method jfrMethodKeys
		method.class, method.name, _, method.modifiers, _ = d.readInt(), d.readInt(), d.readInt(), d.readInt(), d.readInt()
		c.methods[key] = method
	case jfrStackTrace:
		d.readInt()
		methods := make([]int64, d.readCount())
		for i := range methods {
			methods[i] = d.readInt()
			d.skipInts(3)
		}
		c.stackMethods[key] = methods
	default:
		d.data, d.hasFailed = nil, true
	}
}

// ownerPattern matches the name of a class or module. The class of a frame without an
// owner is a file name, which has a dot, or the name of its kind.
var ownerPattern = regexp.MustCompile(`^[\p{Lu}#][^. ]*$`)

func (c *jfrConstants) buildFrame(methodKey int64) stacks.Frame {
	method := c.methods[methodKey]
	frame := stacks.Frame{Name: c.symbols[method.name], Singleton: method.modifiers != 0}
	if class := c.symbols[c.classSymbols[method.class]]; ownerPattern.MatchString(class) && class != stacks.Ruby.String() {
		frame.Owner = class
	}
	return frame
}

// readJFR reads the single chunk that [writeJFR] writes.
func (r *profileReader) readJFR(input io.Reader) error {
	data, err := io.ReadAll(input)
	if err != nil {
		return err
	}
	var header jfrHeader
	headerSize, err := binary.Decode(data, binary.BigEndian, &header)
	if err != nil || header.Size != int64(len(data)) || header.Checkpoint < int64(headerSize) || header.Checkpoint > header.Size {
		return errInvalidJFR
	}
	r.Duration = time.Duration(header.Duration)
	recordType, checkpoint := (&jfrDecoder{data: data[header.Checkpoint:]}).readRecord()
	constants := checkpoint.readConstants()
	if recordType != jfrCheckpoint || checkpoint.hasFailed {
		return errInvalidJFR
	}
	weights, keys, err := r.sumJFREvents(&jfrDecoder{data: data[headerSize:header.Checkpoint]})
	if err != nil {
		return err
	}
	idsByMethod := map[int64]stacks.FrameID{}
	for _, key := range keys {
		var stack []stacks.FrameID
		if key.class != 0 {
			stack = append(stack, r.InternFrame(stacks.Frame{Kind: stacks.Class, Name: constants.symbols[constants.classSymbols[key.class]]}))
		}
		for _, method := range constants.stackMethods[key.stack] {
			if _, isKnown := idsByMethod[method]; !isKnown {
				idsByMethod[method] = r.InternFrame(constants.buildFrame(method))
			}
			stack = append(stack, idsByMethod[method])
		}
		if err := r.addStack(stack, weights[key].SampleCount, weights[key].TotalValue); err != nil {
			return err
		}
	}
	return nil
}

// sumJFREvents returns the weight of each stack and class, and their keys in order of
// first occurrence.
func (r *profileReader) sumJFREvents(events *jfrDecoder) (weights map[jfrTrace]weight, keys []jfrTrace, err error) {
	weights = map[jfrTrace]weight{}
	for len(events.data) > 0 {
		recordType, fields := events.readRecord()
		key, eventWeight := jfrTrace{}, weight{1, 1}
		fields.readInt() // the start time
		switch recordType {
		case jfrNote:
			if r.Event == "" {
				err = r.setEvent(fields.readString())
				r.hasTotals = r.Event.IsMeasuredInBytes() || r.Event == stacks.GC
			}
		case jfrExecutionSample:
			_, key.stack = fields.readInt(), fields.readInt()
		case jfrAllocationSample:
			_, key.stack, key.class, eventWeight.TotalValue = fields.readInt(), fields.readInt(), fields.readInt(), fields.readInt()
		case jfrCollection, jfrLiveBlock:
			_, key.stack, eventWeight.TotalValue = fields.readInt(), fields.readInt(), fields.readInt()
		case jfrRetained:
			key.stack, eventWeight.SampleCount, eventWeight.TotalValue = fields.readInt(), fields.readInt(), fields.readInt()
		default:
			fields.hasFailed = true
		}
		if err != nil || events.hasFailed || fields.hasFailed {
			return nil, nil, errInvalidJFR
		}
		if recordType == jfrNote {
			continue
		}
		sum, isKnown := weights[key]
		if !isKnown {
			keys = append(keys, key)
		}
		sum.add(eventWeight)
		weights[key] = sum
	}
	if r.Event == "" {
		return nil, nil, errInvalidJFR
	}
	return weights, keys, nil
}
