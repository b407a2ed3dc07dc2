package graph

import (
	"strings"

	"gcview/engine/classname"
	"gcview/engine/snapshot"
)

// tracerStruct is the DATA object that owns the allocation tracer's table.
const tracerStruct = "ObjectTracing/allocation_info_tracer"

// resolveNames sets the graph's Modules, Names and Kinds, and moves the size of the
// allocation tracer's table to TracerBytes.
func (b *Builder) resolveNames() {
	g := b.g
	classes := make(classTable, len(b.classes))
	g.Modules, g.isSingletonClass = map[ID]string{}, map[ID]bool{}
	for i := range b.classes {
		m := &b.classes[i]
		// Ruby 2.7 names an anonymous class by its address, and a singleton class
		// of a class or module "Class" or "Module".
		if classname.IsAddressBased(m.name) {
			m.name = ""
		}
		classes[m.address] = m
		if m.isSingleton && g.EdgeLabels != nil {
			g.isSingletonClass[b.index.find(m.address)] = true
		}
		if m.name != "" && m.name != "Class" && m.name != "Module" {
			g.Modules[b.index.find(m.address)] = m.name
		}
	}

	g.Names = map[ID]string{}
	for _, n := range b.names {
		if id := b.index.find(n.address); id != Root && g.Names[id] == "" {
			g.Names[id] = n.name
		}
	}

	g.Kinds = make([]Kind, len(b.tables.kinds.values))
	for i, key := range b.tables.kinds.values {
		t, detailIndex, class := key.unpack()
		detail := b.tables.typeDetails.values[detailIndex]
		g.Kinds[i] = Kind{Type: t, Class: classes.formatClassName(t, detail, class), Detail: detail}
		if detail == tracerStruct {
			separateTracerBytes(g, uint32(i))
		}
	}
}

func separateTracerBytes(g *Graph, kind uint32) {
	for _, o := range g.All() {
		if externalBytes := o.Bytes - int64(o.SlotSize); o.Kind == kind && externalBytes > 0 {
			g.TracerBytes += externalBytes
			o.Bytes -= externalBytes
		}
	}
}

// A classRecord describes a class, module or include class.
type classRecord struct {
	name                        string
	address, superclass         CompressedAddress
	isSingleton, isIncludeClass bool
	// index is the object's index in its batch.
	index int
}

// A classTable maps the address of each class, module and include class to its
// record.
type classTable map[CompressedAddress]*classRecord

// formatClassName returns the [Kind.Class] of an object.
func (c classTable) formatClassName(t snapshot.Type, detail string, class CompressedAddress) string {
	switch name := classname.GetByType(t); {
	case name != "":
		return name
	case c[class] != nil:
		return classname.Resolve(class, c.findClass)
	case detail == "" && class != invalidAddress: // A partial dump omits the older classes.
		return "(" + strings.TrimPrefix(t.String(), "T_") + " of unknown class)"
	default:
		return classname.FormatInternal(t, detail)
	}
}

func (c classTable) findClass(address CompressedAddress) (class classname.Class[CompressedAddress], ok bool) {
	if m := c[address]; m != nil {
		return classname.Class[CompressedAddress]{Name: m.name, Superclass: m.superclass, IsImplicit: m.isSingleton || m.isIncludeClass}, true
	}
	return class, false
}
