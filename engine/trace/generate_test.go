package trace

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"gcview/engine/snapshot"
)

// A snapshotGenerator generates snapshots with every kind of change that the data
// model allows, including changes that the simulator never produces: values that
// become unknown, merged and revised records, reordered pages, and a new heap after
// an exec.
type snapshotGenerator struct {
	*rand.Rand
	current         snapshot.Snapshot
	nextPageAddress snapshot.Address
	// appendOnly disables heap resets and the clearing or revising of records.
	appendOnly bool
}

func newSnapshotGenerator(seed uint64, appendOnly bool) *snapshotGenerator {
	w := &snapshotGenerator{Rand: rand.New(rand.NewPCG(seed, 0)), appendOnly: appendOnly}
	w.resetHeap()
	return w
}

func generateSnapshots(seed uint64, frameCount int, appendOnly bool) []*snapshot.Snapshot {
	w := newSnapshotGenerator(seed, appendOnly)
	snapshots := make([]*snapshot.Snapshot, frameCount)
	for i := range snapshots {
		w.mutateSnapshot()
		s := w.current
		snapshots[i] = &s
	}
	return snapshots
}

func (w *snapshotGenerator) sampleOneIn(n int) bool { return w.IntN(n) == 0 }

func (w *snapshotGenerator) resetHeap() {
	w.current = snapshot.Snapshot{
		Source: snapshot.Source{
			Kind: snapshot.KindTrace, Ruby: fmt.Sprint("3.", w.Uint32()), Name: "pid \x1b[2J größe", Simulated: w.sampleOneIn(2),
			Release: []string{"", "3.4.8"}[w.IntN(2)], SettingsUnknown: w.sampleOneIn(2),
			RubyInferred: w.sampleOneIn(2), Settings: map[string]string{"RUBY_GC_HEAP_FREE_SLOTS": "1k"},
		},
		Time:     w.current.Time,
		Cycle:    w.Int64N(5),
		PageSize: []int{snapshot.SmallPageSize, snapshot.LargePageSize}[w.IntN(2)],
	}
	for i := range 1 + w.IntN(3) {
		// 100 bytes is not a slot size of any Ruby, and is not aligned to bitmap bits.
		w.current.Pools = append(w.current.Pools, snapshot.Pool{SlotSize: []int{40, 160, 100}[i]})
	}
}

func (w *snapshotGenerator) mutateSnapshot() {
	if !w.appendOnly && w.sampleOneIn(150) {
		w.resetHeap()
	}
	s := &w.current
	s.Time += w.Float64() / 10
	s.Work = snapshot.Work{Kind: snapshot.WorkKind(w.IntN(int(snapshot.NumWorkKinds))), Address: snapshot.Address(w.Uint64()), Count: w.Int64() - 1<<62}
	s.InGC, s.Switches, s.Progress = w.sampleOneIn(2), snapshot.Switches(w.IntN(8)), w.generateFraction()
	s.MarkStack = snapshot.MarkStack{Depth: w.generateCount(), Peak: w.generateCount(), Chunks: w.generateCount(), Depths: s.MarkStack.Depths}
	if w.sampleOneIn(2) {
		classes := snapshot.Values{{Name: "Post", Count: w.Int64()}, {Name: "", Count: 1}}[:w.IntN(3)]
		s.Step = snapshot.StepDetails{}
		if len(classes) > 0 {
			s.Step = snapshot.StepDetails{
				StackTop: classes, Marked: snapshot.ObjectCounts{Total: w.Int64()},
				Freed: snapshot.ObjectCounts{Total: w.Int64(), ReadCount: w.Int64(), Classes: classes[:1]},
			}
		}
	}
	if depths := s.MarkStack.Depths; w.sampleOneIn(2) {
		s.MarkStack.Depths = append(slices.Clip(depths[:w.IntN(min(len(depths)+1, snapshot.DepthSamples))]), w.Uint32())
	}
	for _, values := range getValueLists(s) {
		*values = w.mutateValues(*values)
	}
	if w.sampleOneIn(3) {
		w.advancePhase()
	}
	s.Pools = slices.Clone(s.Pools)
	for i := range s.Pools {
		if w.sampleOneIn(2) {
			w.mutatePool(&s.Pools[i])
		}
	}
}

func (w *snapshotGenerator) generateCount() snapshot.Optional[int64] {
	if w.sampleOneIn(4) {
		return snapshot.Optional[int64]{}
	}
	return snapshot.Known(w.Int64N(1000))
}

func (w *snapshotGenerator) generateFraction() snapshot.Optional[float64] {
	if w.sampleOneIn(4) {
		return snapshot.Optional[float64]{}
	}
	return snapshot.Known(w.Float64())
}

func (w *snapshotGenerator) mutateValues(values snapshot.Values) snapshot.Values {
	values = slices.Clone(values)
	switch i := w.IntN(len(values) + 1); {
	case i == len(values) || w.sampleOneIn(8):
		if name := fmt.Sprint("counter_", w.IntN(30)); !values.Get(name).Known {
			return slices.Insert(values, i, snapshot.Value{Name: name, Count: w.Int64N(9)})
		}
		return values
	case w.sampleOneIn(5):
		return slices.Delete(values, i, i+1)
	default:
		values[i].Count += w.Int64N(3) << w.IntN(64)
		return values
	}
}

func (w *snapshotGenerator) advancePhase() {
	s := &w.current
	before := s.CompletedGCCount()
	if s.Phase == snapshot.PhaseMutator {
		s.Cycle += 1 + int64(boolToInt(w.sampleOneIn(5)))
		s.Reason = snapshot.ByNewobj | snapshot.MajorByOldgen*snapshot.Reason(boolToInt(w.sampleOneIn(4)))
	}
	s.Phase = (s.Phase + 1) % snapshot.NumPhases
	if s.CompletedGCCount() > before && s.Phase == snapshot.PhaseMutator {
		r := snapshot.Record{GC: s.Cycle, CycleCount: 1 + w.Int64N(2), MajorCount: int64(boolToInt(s.Reason.IsMajor())), Reason: s.Reason}
		for _, field := range snapshot.RecordTimeFields {
			*field.Pointer(&r) = w.generateFraction()
		}
		for _, field := range snapshot.RecordCountFields {
			*field.Pointer(&r) = w.generateCount()
		}
		s.Records = snapshot.AppendRecord(s.Records, r)
	}
	switch {
	case w.appendOnly || len(s.Records) == 0:
	case w.sampleOneIn(30):
		s.Records = nil
	case w.sampleOneIn(10):
		s.Records = slices.Clone(s.Records[w.IntN(2)%len(s.Records):])
		s.Records[len(s.Records)-1].MarkedSlots = w.generateCount()
	}
}

func (w *snapshotGenerator) mutatePool(pool *snapshot.Pool) {
	pool.Stat, pool.SweepCursor = w.mutateValues(pool.Stat), snapshot.Address(w.Uint64N(2)<<40)
	pages := slices.Clone(pool.Pages)
	switch i := w.IntN(len(pages) + 1); {
	case i == len(pages) || w.sampleOneIn(10):
		w.nextPageAddress += snapshot.LargePageSize
		page := &snapshot.Page{Start: w.nextPageAddress + 8 + snapshot.Address(w.IntN(40)), SlotSize: uint16(pool.SlotSize)}
		page.SlotCount = uint16((w.current.PageSize - 48) / pool.SlotSize)
		pages = slices.Insert(pages, i, w.mutatePage(page))
	case w.sampleOneIn(6):
		pages = slices.Delete(pages, i, i+1)
	case w.sampleOneIn(5):
		w.Shuffle(len(pages), func(a, b int) { pages[a], pages[b] = pages[b], pages[a] })
	default:
		for ; i < len(pages) && !w.sampleOneIn(4); i++ {
			pages[i] = w.mutatePage(pages[i])
		}
	}
	pool.Pages = pages
}

func (w *snapshotGenerator) mutatePage(old *snapshot.Page) *snapshot.Page {
	p := *old
	p.FreeCount, p.Flags = uint16(w.IntN(int(p.SlotCount)+1)), snapshot.PageFlags(w.IntN(16))
	for range w.IntN(5) {
		k := w.IntN(len(p.Planes))
		if w.sampleOneIn(8) {
			p.Planes[k] = nil
			continue
		}
		plane := make(snapshot.Bitmap, snapshot.BitmapWordCount(w.current.PageSize))
		copy(plane, p.Planes[[]int{k, w.IntN(len(p.Planes))}[w.IntN(2)]])
		for range w.IntN(1 << w.IntN(10)) {
			for slot := w.IntN(int(p.SlotCount)); slot < int(p.SlotCount); slot++ {
				if plane[p.BitIndex(slot)/64] ^= 1 << (p.BitIndex(slot) % 64); w.sampleOneIn(2) {
					break
				}
			}
		}
		if w.sampleOneIn(10) {
			plane.Set(w.IntN(len(plane) * 64))
		}
		p.Planes[k] = plane
	}
	if w.sampleOneIn(10) {
		p.Types = nil
	} else if w.sampleOneIn(2) {
		p.Types = make([]snapshot.Type, p.SlotCount)
		copy(p.Types, old.Types)
		for range w.IntN(1 << w.IntN(10)) {
			p.Types[w.IntN(len(p.Types))] = snapshot.Type(w.IntN(snapshot.NumTypes))
		}
	}
	return p.Seal()
}

// encodeTrace encodes snapshots as a trace. If framesPerBlock is positive, each
// block contains that many frames and every fourth block starts with a key frame,
// as in a longer recording.
func encodeTrace(tb testing.TB, snapshots []*snapshot.Snapshot, framesPerBlock int) []byte {
	tb.Helper()
	file := bytes.NewBuffer(slices.Clone(preamble))
	w := newWriter(func(_ *blockHeader, block []byte) error { _, err := file.Write(block); return err })
	for i, s := range snapshots {
		if framesPerBlock > 0 && i%framesPerBlock == 0 {
			w.flush()
			if i%(framesPerBlock*4) == 0 {
				w.encoder = nil
			}
		}
		if err := w.Write(s); err != nil {
			tb.Fatal(err)
		}
	}
	if err := w.Close(); err != nil {
		tb.Fatal(err)
	}
	return file.Bytes()
}

func openBytes(tb testing.TB, file []byte) (*Replay, error) {
	return openInput(tb.Context(), fixedInput{io.NewSectionReader(bytes.NewReader(file), 0, int64(len(file)))})
}

func mustOpen(tb testing.TB, file []byte) *Replay {
	tb.Helper()
	r, err := openBytes(tb, file)
	if err != nil {
		tb.Fatal(err)
	}
	return r
}

// diffSnapshots returns a diff of expected and got, ignoring Source.Kind. Pages and
// records are compared as whole slices, for speed.
func diffSnapshots(expected, got *snapshot.Snapshot) string {
	equalPages := func(a, b *snapshot.Page) bool {
		for k := range a.Planes {
			if !slices.Equal(a.Planes[k], b.Planes[k]) {
				return false
			}
		}
		return a.Start == b.Start && a.SlotSize == b.SlotSize && a.SlotCount == b.SlotCount && a.FreeCount == b.FreeCount && a.Flags == b.Flags &&
			slices.Equal(a.Types, b.Types) && a.BitCounts == b.BitCounts && a.StateCounts == b.StateCounts && a.DominantType == b.DominantType
	}
	options := cmp.Options{
		cmp.Comparer(func(a, b []*snapshot.Page) bool { return slices.EqualFunc(a, b, equalPages) }),
		cmp.Comparer(func(a, b []snapshot.Record) bool { return slices.Equal(a, b) || reflect.DeepEqual(a, b) }),
		cmp.Comparer(slices.Equal[snapshot.Values]),
		cmp.Comparer(slices.Equal[[]uint32]),
		cmp.FilterValues(func(_, _ map[string]string) bool { return true }, cmpopts.EquateEmpty()),
		cmpopts.IgnoreFields(snapshot.Source{}, "Kind"),
		cmpopts.IgnoreFields(snapshot.Snapshot{}, "Pauses"), // A seek does not set it; see requireEqualPauses.
	}
	if cmp.Equal(expected, got, options) {
		return ""
	}
	return cmp.Diff(expected, got, options)
}
