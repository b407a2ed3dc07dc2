package heapmap

import "gcview/engine/snapshot"

// A Viewport is the visible region of the map, with a cursor. The cursor stays on
// the same slot when the zoom, the window size or other pages change.
type Viewport struct {
	Layout
	// TopRow is the first row in the window.
	TopRow int
	// Cursor is the address of the selected slot, or 0 if there is none.
	Cursor snapshot.Address
	// CursorIndex is the index of the slot at Cursor, if Cursor is not 0.
	CursorIndex SlotIndex

	zoom   Zoom
	height int
}

// Update computes the layout of s for a window of width by height cells, and
// scrolls to the cursor.
func (v *Viewport) Update(s *snapshot.Snapshot, width, height int) {
	v.Layout, v.height = NewLayout(s, v.zoom, width, height), height
	if v.Cursor != 0 {
		v.relocateCursor()
	}
	if v.Cursor != 0 {
		// One row of context keeps the pool's heading visible.
		_, y := v.LocateCell(v.CursorIndex)
		v.TopRow = max(min(v.TopRow, y-1), y-height+1)
	}
	v.TopRow = max(0, min(v.TopRow, v.RowCount-height))
}

// Refresh calls Update with the current window size if s is a different snapshot.
func (v *Viewport) Refresh(s *snapshot.Snapshot) {
	if s != v.heap {
		v.Update(s, v.width, v.height)
	}
}

// relocateCursor updates CursorIndex, or selects a neighboring page if the cursor's
// page was released.
func (v *Viewport) relocateCursor() {
	if v.SelectAddress(v.Cursor) {
		return
	}
	v.Cursor = 0
	if pool := v.CursorIndex.Pool; pool < len(v.heap.Pools) && len(v.heap.Pools[pool].Pages) > 0 {
		v.setCursor(SlotIndex{Pool: pool, Page: min(v.CursorIndex.Page, len(v.heap.Pools[pool].Pages)-1)}, true)
	}
}

func (v *Viewport) setCursor(p SlotIndex, ok bool) bool {
	if ok {
		v.CursorIndex, v.Cursor = p, p.ResolvePage(v.heap).Address(p.Slot)
	}
	return ok
}

// SelectAddress moves the cursor to address a, and reports whether a is in the
// heap.
func (v *Viewport) SelectAddress(a snapshot.Address) bool {
	return v.setCursor(FindSlot(v.heap, a, v.CursorIndex))
}

// SelectCell moves the cursor to the slot nearest to cell (x, y) of the window.
func (v *Viewport) SelectCell(x, y int) bool { return v.setCursor(v.FindNearestSlot(x, v.TopRow+y, 1)) }

// MoveCursor moves the cursor by dx cells or dy rows. If the cursor is unset, it
// selects the first visible slot instead.
func (v *Viewport) MoveCursor(dx, dy int) {
	switch {
	case v.Cursor == 0:
		v.SelectCell(0, 0)
	case dx != 0:
		v.setCursor(v.FindAdjacentSlot(v.CursorIndex, dx))
	case dy != 0:
		x, y := v.LocateCell(v.CursorIndex)
		v.setCursor(v.FindNearestSlot(x, y+dy, max(-1, min(dy, 1))))
	}
}

// VisibleRowCount returns the number of rows in the window.
func (v *Viewport) VisibleRowCount() int { return v.height }

// SetZoom changes the zoom, and centers the window on the cursor.
func (v *Viewport) SetZoom(zoom Zoom) {
	v.zoom = zoom
	v.Update(v.heap, v.width, v.height)
	if v.Cursor != 0 {
		_, y := v.LocateCell(v.CursorIndex)
		v.TopRow = y - v.height/2
		v.Update(v.heap, v.width, v.height)
	}
}

// CursorSpan returns the span of the cursor's cell. Cursor must not be 0.
func (v *Viewport) CursorSpan() CellSpan {
	x, y := v.LocateCell(v.CursorIndex)
	span, _ := v.SpanAt(v.RowAt(y), x)
	return span
}
