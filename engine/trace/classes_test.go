package trace

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"gcview/engine/snapshot"
)

// generateClassTable returns rowCount rows whose names are numbered from firstIndex.
func generateClassTable(random *rand.Rand, firstIndex, rowCount int) *snapshot.ClassTable {
	rows, types := make([]snapshot.ClassRow, rowCount), make([]snapshot.Type, rowCount)
	for i := range rows {
		rows[i], types[i] = snapshot.ClassRow{
			Name: fmt.Sprintf("Class.%d\x1b\xff", firstIndex+i), Count: 1 + random.Int64N(1e6), SlotBytes: 1 + random.Int64N(1e9), PromotedCount: random.Int64N(1e6),
			RememberedCount: random.Int64N(3), UnprotectedCount: random.Int64N(3), Change: snapshot.Optional[int64]{Value: random.Int64N(9) - 4, Known: i%5 > 0},
		}, snapshot.Type(1+i%15)
	}
	table := &snapshot.ClassTable{ReadPageCount: 5, PageCount: 9, Age: 1.5, BaselineGC: snapshot.Known[int64](0), PromotionStartGC: snapshot.Known(int64(firstIndex))}
	table.SetRows(rows, types)
	return table
}

func TestClassTablesKeepTopRowsBeyondNameLimit(t *testing.T) {
	t.Parallel()
	random, encoder, decoder := rand.New(rand.NewPCG(1, 2)), newFrameEncoder(), frameDecoder{}
	// No key frame follows the first, and the stored names exceed maxNames.
	for frame := range 300 {
		var expected *snapshot.ClassTable
		if frame%50 != 7 {
			expected = generateClassTable(random, 60*frame, []int{0, 20, 150}[frame%3])
		}
		data, err := encoder.appendFrame(nil, &snapshot.Snapshot{Classes: expected})
		w := wireReader{data: data, err: err}
		decoder.readFrame(&w)
		requireNoError(t, w.err)
		got := decoder.buildSnapshot().Classes
		if frame%3 == 2 && expected != nil {
			topPromoted := snapshot.SelectPromotionRows(expected.Rows)[:20]
			if !slices.Equal(got.Rows[:50], expected.Rows[:50]) || !slices.Equal(snapshot.SelectPromotionRows(got.Rows)[:20], topPromoted) {
				t.Fatalf("frame %d lacks a top row: %v", frame, got.Rows)
			}
			got.Rows = expected.Rows
		}
		if diff := cmp.Diff(expected, got); diff != "" {
			t.Fatalf("frame %d (-expected +got):\n%s", frame, diff)
		}
	}
}

func FuzzClassRows(f *testing.F) {
	f.Add(new(classSeries).appendRows(nil, generateClassTable(rand.New(rand.NewPCG(1, 2)), 0, 4)))
	f.Fuzz(func(t *testing.T, data []byte) {
		var series classSeries
		w := wireReader{data: data}
		if series.readRows(&w); w.err != nil {
			return
		}
		if rows := series.classes.buildRows(); len(rows) > len(data) || !slices.IsSortedFunc(rows, snapshot.CompareBySlotBytes) {
			t.Errorf("%d bytes decode to %v", len(data), rows)
		}
	})
}
