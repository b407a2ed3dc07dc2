package gc

import (
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// ReadPageAt returns the bitmaps of the page that contains address, in two reads and
// without the list of pages. It fails if address is not in a slot of a page.
func (c *Collector) ReadPageAt(address proc.Address, s *Sample) (*snapshot.Page, error) {
	header, err := proc.ReadPointer(c, address.Floor(c.Layout.Page.BodySize))
	if err != nil {
		return nil, err
	}
	raw, err := proc.ReadStruct(c, header, c.Layout.Page.Size)
	if err != nil {
		return nil, err
	}
	page, err := c.decodePage(raw, s.IsIncremental(), nil)
	if err != nil {
		return nil, err
	}
	if page != nil {
		if _, ok := page.SlotAt(snapshot.Address(address)); ok {
			return page, nil
		}
	}
	return nil, NewTornError("address %v is in no heap page", address)
}
