package dump

import (
	"fmt"
	"strings"
	"testing"

	"gcview/engine/graph"
)

func TestBooleanKeysSetFlags(t *testing.T) {
	t.Parallel()
	for member, expected := range map[string]graph.Flags{
		`"too_complex_shape":true`:      graph.TooComplex,
		`"complex_shape":true`:          graph.TooComplex,
		`"complex_shape":false`:         0,
		`"shared":true`:                 graph.SharesBuffer,
		`"flags":{"wb_protected":true}`: graph.WBProtected,
	} {
		g := readWithoutWarnings(t, []byte(`{"address":"0x7f0000010028", "type":"OBJECT", `+member+`, "memsize":40}`)).Graph
		if actual := g.Objects[1].Flags; actual != expected {
			t.Errorf("%s: flags = %b, expected %b", member, actual, expected)
		}
	}
}

func TestAdjacentSlotsOfAnySizeAreParsed(t *testing.T) {
	t.Parallel()
	const firstAddress, slotCount = 0x7f0000010008, 50
	for _, slotSize := range []int{32, 64, 96, 128, 256, 512, 768, 1024} {
		var text strings.Builder
		for i := range slotCount {
			fmt.Fprintf(&text, `{"address":"%#x", "type":"OBJECT", "slot_size":%d, "memsize":%[2]d}`+"\n", firstAddress+i*slotSize, slotSize)
		}
		g := readWithoutWarnings(t, []byte(text.String())).Graph
		if g.Len() != slotCount {
			t.Fatalf("slot size %d: read %d objects, expected %d", slotSize, g.Len(), slotCount)
		}
		for id, o := range g.All() {
			if int(o.SlotSize) != slotSize || int(g.Address(id)) != firstAddress+int(id-1)*slotSize {
				t.Errorf("slot size %d: object %d has slot size %d at %s", slotSize, id, o.SlotSize, g.Address(id))
			}
		}
	}
}
