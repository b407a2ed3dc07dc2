package dump

import (
	"gcview/engine/graph"
	"gcview/engine/snapshot"
)

// WritePins writes the last record of a dump: a ROOT without references, whose key
// "pins" contains the fields of pins. A truncated file therefore contains no pins.
func (w *Writer) WritePins(pins *graph.Pins[snapshot.Address]) error {
	b := w.newBatch()
	b.addAddresses(`{"type":"ROOT", "root":"gcview", "references":[], "pins":{"referrers":`, pins.Referrers)
	b.addAddresses(`, "targets":`, pins.Targets)
	b.addAddresses(`, "immovable":`, pins.Immovable)
	b.addAddresses(`, "unknown":`, pins.UnknownReferrers)
	b.addLiteral(`, "page_order":[`)
	for i, pages := range pins.PageOrder {
		b.addLiteralIf(i > 0, ", ")
		b.addAddresses("", pages)
	}
	b.addLiteral("]}}\n")
	return b.Flush()
}

// parsePins parses the value that [Writer.WritePins] writes.
func (p *parser) parsePins() *graph.Pins[snapshot.Address] {
	pins := new(graph.Pins[snapshot.Address])
	p.expect('{')
	for hasMore := !p.accept('}'); hasMore; hasMore = p.hasNextMember('}') {
		switch string(p.scanKey()) {
		case "referrers":
			pins.Referrers = p.appendAddresses(nil)
		case "targets":
			pins.Targets = p.appendAddresses(nil)
		case "immovable":
			pins.Immovable = p.appendAddresses(nil)
		case "unknown":
			pins.UnknownReferrers = p.appendAddresses(nil)
		case "page_order":
			p.expect('[')
			for hasPool := !p.accept(']'); hasPool; hasPool = p.hasNextMember(']') {
				pins.PageOrder = append(pins.PageOrder, p.appendAddresses(nil))
			}
		default:
			p.skipValue()
		}
	}
	if len(pins.Referrers) != len(pins.Targets) {
		p.fail()
	}
	return pins
}
