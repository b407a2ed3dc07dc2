package views

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"gcview/engine/snapshot"
	"gcview/engine/units"
	"gcview/heapmap"
	"gcview/views/canvas"
)

// DrawSlotSummary draws the pane below the map: the slot at the cursor or, if the
// cursor is unset, the workload description or the pool statistics.
func DrawSlotSummary(c canvas.Canvas, f *Frame, v *heapmap.Viewport) {
	if v.Cursor == 0 {
		const selectionHint = "arrows or a click select a slot"
		if description := f.Snapshot.Source.Description; description != "" {
			c.DrawPane("What to watch for", selectionHint, false).DrawParagraph(0, canvas.Plain, description)
		} else if attributes := describePools(f); len(attributes) > 0 {
			c.DrawPane("Pools", selectionHint, false).DrawFlowLayout(3, attributes...)
		} else if !hasHeapLayout(f.Snapshot) || omitsPages(f.Snapshot) {
			c.DrawPane("Pools", "", false).DrawNotice("The pools are unknown.")
		} else {
			c.DrawPane("Pools", "", false).DrawNotice("No pool has a page.")
		}
		return
	}
	note := ""
	if span := v.CursorSpan(); span.PageCount > 1 {
		note = "the cell has " + units.FormatQuantity(span.PageCount, "page")
	} else if span.SlotCount > 1 {
		note = fmt.Sprintf("one of %d in the cell", span.SlotCount)
	}
	content := c.DrawPane(formatSlotTitle(v), note, false)
	page := v.CursorIndex.ResolvePage(f.Snapshot)
	content.SubCanvas(0, 0, content.W, 1).DrawFlowLayout(2, describeSlot(content, page, v.CursorIndex.Slot, f.InspectedObject(v.Cursor))...)
	content.DrawSpans(0, 1, formatRetentionPath(f, v, content.W)...)
	content.RowsFrom(2).DrawFlowLayout(2, describePage(page)...)
}

func describePools(f *Frame) []canvas.SpanGroup {
	var attributes []canvas.SpanGroup
	for i, pool := range f.Snapshot.Pools {
		if pages := len(pool.Pages); pages > 0 {
			attributes = append(attributes, formatLabelledValue(fmt.Sprintf("%d B slots:", pool.SlotSize),
				units.FormatBytes(pages*f.Snapshot.PageSize)+", "+units.FormatPercent(f.poolTotals[i].UsedFraction())+" used"))
		}
	}
	return attributes
}

func formatSlotTitle(v *heapmap.Viewport) string {
	return fmt.Sprintf("Slot %d:%d", v.CursorIndex.Page, v.CursorIndex.Slot)
}

// describeSlot returns the attributes of a slot. object may be nil.
func describeSlot(c canvas.Canvas, p *snapshot.Page, slot int, object *snapshot.Object) []canvas.SpanGroup {
	state := heapmap.StateSwatches[p.State(slot)]
	attributes := []canvas.SpanGroup{{canvas.Plain.NewSpan(p.Address(slot).String())}, newLegendEntry(c, state.Color, state.Glyph, state.Name)}
	if state == heapmap.FreeSwatch {
		return attributes
	}
	kind, age := formatLabelledValue("type", unknownPlaceholder), unknownPlaceholder
	if slot < len(p.Types) {
		kind = canvas.SpanGroup{canvas.Bold.NewSpan(p.Types[slot].String())}
	}
	if object != nil && object.Class != "" {
		kind = canvas.SpanGroup{canvas.Bold.NewSpan(canvas.ElideMiddle(object.Class, c.W/3))}
	}
	if n, known := p.Age(slot); known {
		age = units.FormatCount(n)
	}
	attributes = append(attributes, kind, formatLabelledValue("age", age))
	for _, flag := range []struct {
		plane snapshot.Plane
		label string
	}{{snapshot.PlaneRemembered, "remembered"}, {snapshot.PlaneWBUnprotected, "shady"}, {snapshot.PlanePinned, "pinned"}} {
		if p.HasBit(flag.plane, slot) {
			attributes = append(attributes, canvas.SpanGroup{canvas.Warning.NewSpan(flag.label)})
		}
	}
	return attributes
}

func describePage(p *snapshot.Page) []canvas.SpanGroup {
	attributes := []canvas.SpanGroup{formatLabelledValue("page", fmt.Sprintf("%s of %d B", units.FormatQuantity(int(p.SlotCount), "slot"), p.SlotSize))}
	for _, state := range []snapshot.MarkState{
		snapshot.StateFree, snapshot.StateOld, snapshot.StateMarked, snapshot.StateUnmarked, snapshot.StateGrey,
	} {
		if n := int(p.StateCounts[state]); n > 0 {
			attributes = append(attributes, formatLabelledValue(heapmap.StateSwatches[state].Name, units.FormatCount(n)))
		}
	}
	for _, flagged := range pageMarkers {
		if p.Flags&flagged.flag != 0 {
			attributes = append(attributes, canvas.SpanGroup{canvas.Warning.NewSpan(flagged.label)})
		}
	}
	return attributes
}

// InspectedObject returns the inspection result for address a, or nil.
func (f *Frame) InspectedObject(a snapshot.Address) *snapshot.Object {
	if f.Inspected.Slot != a {
		return nil
	}
	return f.Inspected.Object
}

// formatRetentionPath formats the path from a GC root to the object at the cursor,
// in about width cells.
func formatRetentionPath(f *Frame, v *heapmap.Viewport, width int) canvas.SpanGroup {
	const label, arrow = "retained by", " › "
	object := f.InspectedObject(v.Cursor)
	switch {
	case v.CursorIndex.ResolvePage(f.Snapshot).State(v.CursorIndex.Slot) == snapshot.StateFree:
		return canvas.SpanGroup{canvas.Dim.NewSpan("The slot is free.")}
	case f.IsInspecting(v.Cursor):
		return canvas.SpanGroup{canvas.Dim.NewSpan(label + " (loading)")}
	case object == nil:
		return append(formatLabelledValue(label, unknownPlaceholder), canvas.Dim.NewSpan("  ("+explainMissingObject(f)+")"))
	case object.IsGarbage:
		return formatLabelledValue(label, "nothing: it is garbage")
	case object.RetentionPath == nil:
		return append(formatLabelledValue(label, unknownPlaceholder), canvas.Dim.NewSpan("  (needs a heap dump: d, then enter here)"))
	}
	// Elide the middle of the path, since the root and the nearest retainers are the
	// most informative.
	path := strings.Join(object.RetentionPath, arrow)
	for rest := object.RetentionPath[max(1, len(object.RetentionPath)-width):]; len(rest) > 1 && canvas.MeasureText(path) >= width-len(label); {
		rest = rest[1:]
		path = object.RetentionPath[0] + arrow + "…" + arrow + strings.Join(rest, arrow)
	}
	return formatLabelledValue(label, path)
}

// explainMissingObject says why the source has no object for a used slot.
func explainMissingObject(f *Frame) string {
	switch hasInspector := f.Inspected.Slot != 0; {
	case hasInspector && !f.IsAtLastFrame():
		return "past frames store no objects"
	case !hasInspector || !f.Snapshot.Source.Traits().IsRealTime:
		return "references unknown"
	case f.Ended:
		return "the process has exited"
	case !f.Running && f.SuspendedSince.IsZero():
		return "the process has run since this frame"
	default:
		return "the slot is changing"
	}
}

// DrawSlotDetails draws all attributes of the slot at the cursor at the bottom of
// c, with a list of the objects that it references.
func DrawSlotDetails(c canvas.Canvas, f *Frame, v *heapmap.Viewport, children *canvas.ListState) {
	// The bitmap flags need a second row if the content is narrower than bitsWidth.
	const bitsWidth = 76
	attributeRowCount, maxChildRows := 5, c.H/4
	if c.W-4 < bitsWidth {
		attributeRowCount++
	}
	page, object := v.CursorIndex.ResolvePage(f.Snapshot), f.InspectedObject(v.Cursor)
	height, note := attributeRowCount, "esc closes"
	if object != nil && len(object.References) > 0 {
		height, note = attributeRowCount+1+min(len(object.References), maxChildRows), "enter follows a reference, "+note
	} else if object != nil && object.UnknownCause != "" {
		height++
	}
	content := c.RowsFrom(c.H-height-2).DrawDialog(formatSlotTitle(v), note, c.W, height)
	content.DrawFlowLayout(2, describeSlot(content, page, v.CursorIndex.Slot, object)...)
	content.DrawSpans(0, 1, formatRetentionPath(f, v, content.W)...)
	content.SubCanvas(0, 2, content.W, 1).DrawFlowLayout(2, describePage(page)...)

	var bits []canvas.SpanGroup
	for plane := range snapshot.PlaneGrey {
		bit := "0"
		if page.Planes[plane] == nil {
			bit = unknownPlaceholder
		} else if page.HasBit(plane, v.CursorIndex.Slot) {
			bit = "1"
		}
		bits = append(bits, formatLabelledValue(plane.String(), bit))
	}
	content.RowsFrom(3).DrawFlowLayout(2, bits...)
	object = cmp.Or(object, &snapshot.Object{})
	content.SubCanvas(0, attributeRowCount-1, content.W, 1).DrawFlowLayout(2, describeObject(object, page, v.CursorIndex.Slot)...)
	if object.UnknownCause != "" {
		content.DrawText(0, attributeRowCount, canvas.Dim, "Unknown: "+object.UnknownCause+".")
	}
	content.RowsFrom(attributeRowCount+1).DrawTable(newReferenceTable(f.Snapshot, object.References, v.CursorIndex, content.W), children, true)
}

// describeObject returns the sizes and the reference count of the object in a slot.
func describeObject(object *snapshot.Object, p *snapshot.Page, slot int) []canvas.SpanGroup {
	mallocBytes := object.Bytes
	mallocBytes.Value -= int64(p.SlotSize)
	references := formatOptionalCount(object.ReferenceCount)
	if n := len(object.References); n > 0 && int64(n) != object.ReferenceCount.Value {
		references += ", " + units.FormatCount(n) + " listed"
	}
	attributes := []canvas.SpanGroup{
		formatLabelledValue("size", formatOptional(object.Bytes, units.FormatBytes)),
		formatLabelledValue("malloc", formatOptional(mallocBytes, units.FormatBytes)),
		formatLabelledValue("references", references),
	}
	if object.Class != "" && slot < len(p.Types) { // describeSlot shows the class instead of the type.
		attributes = append(attributes, formatLabelledValue("type", p.Types[slot].String()))
	}
	return attributes
}

// newReferenceTable returns the table of references for a canvas of width cells. It has
// a column of names if the source provides them.
func newReferenceTable(s *snapshot.Snapshot, references []snapshot.Reference, searchHint heapmap.SlotIndex, width int) canvas.Table {
	firstColumn := 1
	if slices.ContainsFunc(references, func(r snapshot.Reference) bool { return r.Name != "" }) {
		firstColumn = 0
	}
	// The address and the state take fixedWidth cells, including the gaps.
	const fixedWidth = 28
	textWidth := max(8, (width-fixedWidth)/2)
	buildRow := func(i int) []canvas.Span {
		reference, kind, state := references[i], unknownPlaceholder, unknownPlaceholder
		if slotIndex, ok := heapmap.FindSlot(s, reference.Address, searchHint); ok {
			page := slotIndex.ResolvePage(s)
			state = heapmap.StateSwatches[page.State(slotIndex.Slot)].Name
			if slotIndex.Slot < len(page.Types) {
				kind = page.Types[slotIndex.Slot].String()
			}
		}
		return []canvas.Span{
			canvas.Plain.NewSpan(canvas.ElideMiddle(reference.Name, textWidth)), canvas.Plain.NewSpan(reference.Address.String()),
			canvas.Plain.NewSpan(canvas.ElideMiddle(cmp.Or(reference.Class, kind), textWidth)), canvas.Dim.NewSpan(state),
		}[firstColumn:]
	}
	return canvas.Table{Columns: []canvas.Column{{}, {}, {}, {IsFlexible: true}}[firstColumn:], RowCount: len(references), BuildRow: buildRow}
}
