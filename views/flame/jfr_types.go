package flame

import (
	"encoding/binary"
	"strconv"
)

// A JFR file is self-describing. This file contains the type metadata and the value
// encoding.

// jfrType is the id of a record or a type. The format defines jfrMetadata and
// jfrCheckpoint; the other ids are arbitrary.
type jfrType int64

const (
	jfrMetadata jfrType = iota
	jfrCheckpoint
	jfrLong
	jfrInt
	jfrBoolean
	jfrString
	jfrContentType
	jfrTimestamp
	jfrTimespan
	jfrDataAmount
	jfrThread
	jfrThreadState
	jfrSymbol
	jfrClass
	jfrMethod
	jfrFrameType
	jfrStackFrame
	jfrStackTrace
	jfrExecutionSample
	jfrAllocationSample
	jfrCollection
	jfrRetained
	jfrNote
	jfrLiveBlock
)

// A metadataElement is a node of the metadata tree.
type metadataElement struct {
	name       string
	attributes []string // alternating keys and values
	children   []metadataElement
}

func (e metadataElement) withAttributes(attributes ...string) metadataElement {
	e.attributes = append(e.attributes, attributes...)
	return e
}

// withUnit annotates a field with its unit.
func (e metadataElement) withUnit(annotation jfrType, unit string) metadataElement {
	e.children = []metadataElement{{name: "annotation", attributes: []string{"class", annotation.String(), "value", unit}}}
	return e
}

func (t jfrType) String() string { return strconv.Itoa(int(t)) }

// buildJFRSchema lists the fields of each type in the order that they are written.
func buildJFRSchema() metadataElement {
	class := func(id jfrType, name string, fields ...metadataElement) metadataElement {
		return metadataElement{"class", []string{"name", name, "id", id.String()}, fields}
	}
	field := func(name string, t jfrType) metadataElement {
		return metadataElement{name: "field", attributes: []string{"name", name, "class", t.String()}}
	}
	pooled := func(name string, t jfrType) metadataElement {
		return field(name, t).withAttributes("constantPool", "true")
	}
	wrapper := func(id jfrType, name, fieldName string) metadataElement {
		return class(id, name, field(fieldName, jfrString)).withAttributes("simpleType", "true")
	}
	annotation := func(id jfrType, name string, parts ...metadataElement) metadataElement {
		return class(id, name, parts...).withAttributes("superType", "java.lang.annotation.Annotation")
	}
	// JFR parsers format a field by its annotation only if the annotation is a content
	// type.
	contentType := func(id jfrType, name string) metadataElement {
		return annotation(id, name, field("value", jfrString), metadataElement{name: "annotation"}.withAttributes("class", jfrContentType.String()))
	}
	event := func(id jfrType, name string, fields ...metadataElement) metadataElement {
		fields = append([]metadataElement{field("startTime", jfrLong).withUnit(jfrTimestamp, "TICKS")}, fields...)
		return class(id, name, fields...).withAttributes("superType", "jdk.jfr.Event")
	}
	thread, stack := pooled("eventThread", jfrThread), pooled("stackTrace", jfrStackTrace)

	return metadataElement{name: "root", children: []metadataElement{
		{name: "metadata", children: []metadataElement{
			class(jfrLong, "long"), class(jfrInt, "int"), class(jfrBoolean, "boolean"), class(jfrString, "java.lang.String"),
			annotation(jfrContentType, "jdk.jfr.ContentType"),
			contentType(jfrTimestamp, "jdk.jfr.Timestamp"),
			contentType(jfrTimespan, "jdk.jfr.Timespan"),
			contentType(jfrDataAmount, "jdk.jfr.DataAmount"),
			class(jfrThread, "java.lang.Thread",
				field("osName", jfrString), field("osThreadId", jfrLong), field("javaName", jfrString), field("javaThreadId", jfrLong)),
			wrapper(jfrThreadState, "jdk.types.ThreadState", "name"),
			wrapper(jfrSymbol, "jdk.types.Symbol", "string"),
			// JFR parsers read the loader of every class. It is always null here, so any pooled
			// type is valid.
			class(jfrClass, "java.lang.Class", pooled("classLoader", jfrClass), pooled("name", jfrSymbol), field("modifiers", jfrInt)),
			class(jfrMethod, "jdk.types.Method", pooled("type", jfrClass), pooled("name", jfrSymbol),
				pooled("descriptor", jfrSymbol), field("modifiers", jfrInt), field("hidden", jfrBoolean)),
			wrapper(jfrFrameType, "jdk.types.FrameType", "description"),
			class(jfrStackFrame, "jdk.types.StackFrame",
				pooled("method", jfrMethod), field("lineNumber", jfrInt), field("bytecodeIndex", jfrInt), pooled("type", jfrFrameType)),
			class(jfrStackTrace, "jdk.types.StackTrace", field("truncated", jfrBoolean), field("frames", jfrStackFrame).withAttributes("dimension", "1")),
			event(jfrExecutionSample, "jdk.ExecutionSample", pooled("sampledThread", jfrThread), stack, pooled("state", jfrThreadState)),
			event(jfrAllocationSample, "jdk.ObjectAllocationSample",
				thread, stack, pooled("objectClass", jfrClass), field("weight", jfrLong).withUnit(jfrDataAmount, "BYTES")),
			event(jfrCollection, "gcview.Collection", thread, stack, field("gcTime", jfrLong).withUnit(jfrTimespan, "NANOSECONDS")),
			event(jfrRetained, "gcview.Retained",
				stack, field("objects", jfrLong), field("size", jfrLong).withUnit(jfrDataAmount, "BYTES")),
			event(jfrLiveBlock, "gcview.LiveBlock", thread, stack, field("weight", jfrLong).withUnit(jfrDataAmount, "BYTES")),
			event(jfrNote, "gcview.Note", field("text", jfrString)),
		}},
		{name: "region", attributes: []string{"locale", "en_US", "gmtOffset", "0"}},
	}}
}

// jfrBytes is a sequence of encoded values.
type jfrBytes []byte

// appendInts appends values in LEB128 encoding. A ninth byte uses all eight bits.
func (b jfrBytes) appendInts(values ...int64) jfrBytes {
	for _, value := range values {
		v := uint64(value)
		for i := 0; i < 8 && v >= 0x80; i++ {
			b, v = append(b, byte(v)|0x80), v>>7
		}
		b = append(b, byte(v))
	}
	return b
}

func (b jfrBytes) appendString(s string) jfrBytes {
	const utf8Encoding = 3
	return append(b.appendInts(utf8Encoding, int64(len(s))), s...)
}

// appendRecord appends fields as a record of type t. The record size includes the
// size field.
func (b jfrBytes) appendRecord(t jfrType, fields jfrBytes) jfrBytes {
	var scratch [binary.MaxVarintLen64]byte
	body := int64(1 + len(fields)) // every type id fits one byte
	size := body + 1
	for size < body+int64(len(jfrBytes(scratch[:0]).appendInts(size))) {
		size++
	}
	return append(b.appendInts(size, int64(t)), fields...)
}

// A jfrPool is a constant pool. It numbers distinct encoded values from 1, since 0
// is null.
type jfrPool struct {
	keys   map[string]int64
	values []string
}

func (p *jfrPool) intern(value jfrBytes) int64 {
	key, ok := p.keys[string(value)]
	if !ok {
		if p.keys == nil {
			p.keys = map[string]int64{}
		}
		p.values = append(p.values, string(value))
		key = int64(len(p.values))
		p.keys[p.values[key-1]] = key
	}
	return key
}

// encodeMetadata returns the fields of the metadata record: a string table, and the
// tree encoded as indexes into it.
func (e metadataElement) encodeMetadata() jfrBytes {
	var table jfrPool
	tree := e.encode(nil, func(s string) int64 { return table.intern(jfrBytes{}.appendString(s)) - 1 })
	fields := jfrBytes{}.appendInts(0, 0, 1, int64(len(table.values))) // start, duration, id, strings
	for _, s := range table.values {
		fields = append(fields, s...)
	}
	return append(fields, tree...)
}

func (e metadataElement) encode(b jfrBytes, index func(string) int64) jfrBytes {
	b = b.appendInts(index(e.name), int64(len(e.attributes)/2))
	for _, s := range e.attributes {
		b = b.appendInts(index(s))
	}
	b = b.appendInts(int64(len(e.children)))
	for _, child := range e.children {
		b = child.encode(b, index)
	}
	return b
}
