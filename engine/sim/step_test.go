package sim_test

import (
	"slices"
	"testing"

	"gcview/engine"
	"gcview/engine/collector"
	"gcview/engine/sim"
	"gcview/engine/snapshot"
)

func TestLoadedHeapShowsClasses(t *testing.T) {
	t.Parallel()
	// Object 0 references the others, which fill more than one chunk of the mark stack.
	const first, objectCount, commentCount = 0x7f0000010000 + 40 - 0x7f0000010000%40, 521, 30
	src, err := sim.Load(collector.Image{
		ObjectCount: objectCount,
		Object: func(i int, o *collector.ImageObject) {
			*o = collector.ImageObject{Address: snapshot.Address(first + 40*i), SlotSize: 40, Type: snapshot.TObject, MallocBytes: 8}
		},
		AppendReferences: func(dst []uint32, i int) []uint32 {
			for child := uint32(1); i == 0 && child < objectCount; child++ {
				dst = append(dst, child)
			}
			return dst
		},
		Roots: []collector.ImageRoots{{Name: "vm", Objects: []uint32{0}}},
		Label: func(int) string { return "#<Post>" },
		Class: func(i int) string {
			if i >= objectCount-commentCount {
				return "Comment"
			}
			return "Post"
		},
	}, sim.Config{}, snapshot.Source{Kind: snapshot.KindDump})
	requireNoError(t, err)
	o, _ := src.Inspect(t.Context(), first)
	if o.Class != "Post" || o.Bytes.Value != 48 || o.ReferenceCount.Value != objectCount-1 || o.References[0] != (snapshot.Reference{Address: first + 40, Class: "Post"}) {
		t.Errorf("object 0 is %+v", o)
	}
	requireNoError(t, src.Collect(t.Context(), engine.CollectMajor))
	for src.Snapshot().Work.Kind != snapshot.WorkScan {
		requireNoError(t, src.Next(t.Context(), engine.GranularityStep))
	}
	expected := snapshot.Values{{Name: "Comment", Count: commentCount}, {Name: "Post", Count: snapshot.MaxStackTopEntries - commentCount}}
	if got := src.Snapshot().Step.StackTop; !slices.Equal(got, expected) {
		t.Errorf("StackTop = %v, expected %v", got, expected)
	}
}
