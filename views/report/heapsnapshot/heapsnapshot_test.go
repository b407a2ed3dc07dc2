package heapsnapshot

import (
	"strings"
	"testing"

	"gcview/engine/graph"
	"gcview/engine/snapshot"
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func formatSnapshot(t *testing.T, g *graph.Graph) string {
	t.Helper()
	var text strings.Builder
	requireNoError(t, Write(&text, g))
	return text.String()
}

// buildGraph fills one batch for each object in fillOrder, as parallel parsers may, and
// flushes the batches in address order.
func buildGraph(t *testing.T, fillOrder []int) *graph.Graph {
	t.Helper()
	addresses := []snapshot.Address{0x10028, 0x20028, 0x30028}
	types := []snapshot.Type{snapshot.TArray, snapshot.THash, snapshot.TRegexp}
	builder, batches := graph.NewBuilder(graph.BuilderOptions{}), make([]graph.Batch, len(addresses))
	requireNoError(t, builder.AddRoots("vm", addresses, nil))
	for _, i := range fillOrder {
		batches[i] = builder.NewBatch()
		batches[i].Add(&graph.Record{Address: addresses[i], Type: types[i], Bytes: 40, SlotSize: 40, References: addresses})
	}
	for _, batch := range batches {
		requireNoError(t, batch.Flush())
	}
	g, err := builder.Finish(graph.Origin{PageSize: snapshot.LargePageSize})
	requireNoError(t, err)
	return g
}

func TestOutputIsIndependentOfParserScheduling(t *testing.T) {
	t.Parallel()
	expected := formatSnapshot(t, buildGraph(t, []int{0, 1, 2}))
	if actual := formatSnapshot(t, buildGraph(t, []int{2, 0, 1})); actual != expected {
		t.Errorf("the snapshot is\n%s\nexpected\n%s", actual, expected)
	}
}
