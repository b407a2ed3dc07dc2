package heap

import (
	"fmt"

	"gcview/engine/units"
)

const approximateCaveat = "The results are approximate: the process ran while its memory was copied."

// ListCaveats returns one sentence for each reason why paths in h may be incomplete.
func (h *Heap) ListCaveats() (caveats []string) {
	if h.IsApproximate {
		caveats = append(caveats, approximateCaveat)
	}
	if h.Graph.Partial {
		caveats = append(caveats, "The dump has no GC roots, so paths start at unreferenced objects, and garbage is included.")
	}
	if count := len(h.Warnings); count > 0 {
		caveats = append(caveats, fmt.Sprintf("The dump has %s, and objects may be missing. The first: %s",
			units.FormatQuantity(count, "problem"), h.Warnings[0].Message))
	}
	return caveats
}
