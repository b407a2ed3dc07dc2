package flame

import (
	"fmt"
	"hash/crc32"
	"slices"

	"gcview/engine/profile/stacks"
)

// fillColors are the box colours by frame kind, all light enough for black text.
// They follow the flame graph convention: green for managed code, red for native.
var fillColors = [...][3]uint8{
	stacks.Ruby:      {0x6f, 0xd0, 0x8c},
	stacks.CFunc:     {0xe8, 0xdc, 0x5a},
	stacks.Native:    {0xf0, 0x80, 0x70},
	stacks.Kernel:    {0xd0, 0x98, 0x50},
	stacks.Collector: {0x78, 0xa8, 0xf8},
	stacks.Gem:       {0xd0, 0x98, 0x50},
	stacks.File:      {0xe8, 0xdc, 0x5a},
	stacks.Site:      {0x6f, 0xd0, 0x8c},
	stacks.Class:     {0x80, 0xe0, 0xe0},
	stacks.Marker:    {0xcc, 0xcc, 0xcc},
	stacks.Root:      {0xd0, 0x98, 0x50},
	stacks.Reference: {0x6f, 0xd0, 0x8c},
}

// formatFillColor returns the hex colour of kind, darkened by 0 to 3 shades.
func formatFillColor(kind stacks.Kind, shades uint8) string {
	rgb, offset := fillColors[kind], 9*shades
	return fmt.Sprintf("#%02x%02x%02x", rgb[0]-offset, rgb[1]-offset, rgb[2]-offset)
}

// fillColor derives the shade from a hash of the node's name, so that equal names
// match and adjacent boxes usually differ.
func (n node) fillColor() string {
	if n.graph.differential != nil {
		return n.graph.differential.formatFillColor(n)
	}
	return formatFillColor(n.kind(), uint8(crc32.ChecksumIEEE([]byte(n.name()))%4))
}

// A legendEntry is a hex colour and its meaning.
type legendEntry struct{ color, label string }

// listLegend returns the entries for the colours of nodes.
func (g *Graph) listLegend(nodes []node) (entries []legendEntry) {
	if g.differential != nil {
		return g.differential.listLegend()
	}
	for _, kind := range listLegendKinds(nodes) {
		entries = append(entries, legendEntry{formatFillColor(kind, 0), kind.String()})
	}
	return entries
}

// listLegendKinds returns the kinds that occur among nodes.
func listLegendKinds(nodes []node) []stacks.Kind {
	var kinds []stacks.Kind
	for _, n := range nodes {
		if !slices.Contains(kinds, n.kind()) {
			kinds = append(kinds, n.kind())
		}
	}
	slices.Sort(kinds)
	return kinds
}
