package agent

import (
	"strings"

	"gcview/engine/graph"
	"gcview/engine/snapshot"
)

// statePrefix is the prefix of a string that the script keeps in the heap. The
// suffix is the reason why the script stopped tracing, or is empty.
const statePrefix = "gcview-tracing:"

// ExplainMissingSites returns why g, which must have string values, has no allocation
// sites. It returns "" if the process has not loaded the agent.
func ExplainMissingSites(g *graph.Graph) (message string) {
	const prefix = "Allocation tracing was turned off because the program "
	for id, o := range g.All() {
		if o.Type != snapshot.TString {
			continue
		}
		value, _ := g.LookupValue(id) // A string without a value is not the state.
		switch reason, isState := strings.CutPrefix(value, statePrefix); {
		case !isState:
		case reason == "auto_compact":
			return prefix + "set GC.auto_compact, which crashes Ruby's tracer before 3.4."
		case reason == "ractor":
			return prefix + "started a Ractor, which can crash Ruby's tracer."
		case reason == "":
			message = "Allocation tracing was turned off by the program."
		}
	}
	return message
}
