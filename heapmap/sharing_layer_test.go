package heapmap

import (
	"strings"
	"testing"

	"gcview/engine/snapshot"
)

func TestSharingLayerPaintsTheSharedFraction(t *testing.T) {
	t.Parallel()
	var pages []*snapshot.Page
	for i := range 4 {
		pages = append(pages, &snapshot.Page{Start: snapshot.Address((i+1)*snapshot.LargePageSize + 40), SlotSize: 40, SlotCount: 1637})
	}
	s := &snapshot.Snapshot{Time: 7.5, PageSize: snapshot.LargePageSize, Pools: []snapshot.Pool{{Pages: pages}}, Sharing: &snapshot.Sharing{
		Time: 5, SharedBytes: 96 << 10, PrivateBytes: 96 << 10,
		Pages: []snapshot.PageSharing{
			{Start: pages[0].Start, SharedMask: 0xffff},
			{Start: pages[1].Start, SharedMask: 0xff00, PrivateMask: 0x00ff},
			{Start: pages[2].Start, PrivateMask: 0xffff},
		},
	}}
	layer := NewSharingLayer()
	if !layer.Prepare(s) || layer.Note != "96 KiB of 192 KiB shared, read within 3 s" {
		t.Fatalf("unexpected note %q", layer.Note)
	}
	for span, expected := range map[CellSpan]string{
		{Page: 0, PageCount: 1}:                           "shared",
		{Page: 1, PageCount: 1}:                           "50%",
		{Page: 2, PageCount: 1}:                           "private",
		{Page: 3, PageCount: 1}:                           "unknown",
		{Page: 0, PageCount: 2}:                           "75%",
		{Page: 1, PageCount: 1, SlotCount: 1}:             "private",
		{Page: 1, PageCount: 1, Slot: 1636, SlotCount: 1}: "shared",
		{Page: 1, PageCount: 1, Slot: 0, SlotCount: 1637}: "50%",
		{Page: 1, PageCount: 1, Slot: 800, SlotCount: 1}:  "private",
		{Page: 1, PageCount: 1, Slot: 820, SlotCount: 1}:  "shared",
	} {
		if swatch, _ := layer.PaintCell(s, span, false); swatch.Name != expected {
			t.Errorf("span %+v is %q, expected %q", span, swatch.Name, expected)
		}
	}
}

func TestSharingLayerExplainsMissingData(t *testing.T) {
	t.Parallel()
	for expected, s := range map[string]*snapshot.Snapshot{
		"no sharing layer":         {Source: snapshot.Source{Kind: snapshot.KindTrace}},
		"shares none of its 4.0 K": {Source: snapshot.Source{Kind: snapshot.KindProcess}, Sharing: &snapshot.Sharing{PrivateBytes: 4096}},
	} {
		if layer := NewSharingLayer(); layer.Prepare(s) || !strings.Contains(layer.Notice, expected) {
			t.Errorf("expected a notice with %q, got %q", expected, layer.Notice)
		}
	}
}
