package graph

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"gcview/engine/snapshot"
)

// A recordHeap describes a labelled heap, which it passes to a [Builder].
type recordHeap struct {
	records []*testRecord
	roots   map[string][]testEdge
	classes map[string]*testRecord
}

type testRecord struct {
	Record
	edges []testEdge
}

// A testEdge is a reference whose label is stored as text.
type testEdge struct {
	label string
	to    *testRecord
}

func (r *testRecord) addEdge(label string, to *testRecord) *testRecord {
	r.edges = append(r.edges, testEdge{label, to})
	return to
}

func newRecordHeap() *recordHeap {
	h := &recordHeap{roots: map[string][]testEdge{}, classes: map[string]*testRecord{}}
	for _, name := range []string{"Object", "Array", "Hash", "String", "Proc", "Thread", "Fiber", "Registry"} {
		h.classes[name] = h.addRecord(snapshot.TClass, "", "")
		h.classes[name].Name = name
		h.classes["Object"].addEdge("::"+name, h.classes[name])
	}
	h.addRoot(vmRoots, "", h.classes["Object"])
	return h
}

func (h *recordHeap) addRecord(t snapshot.Type, class, detail string) *testRecord {
	r := &testRecord{Address: snapshot.Address(0x7f0000010028 + 40*len(h.records)), Type: t, Detail: detail, Bytes: 40, SlotSize: 40}
	if class != "" {
		r.Class = h.classes[class].Address
	}
	h.records = append(h.records, r)
	return r
}

func (h *recordHeap) addRoot(group, label string, r *testRecord) *testRecord {
	h.roots[group] = append(h.roots[group], testEdge{label, r})
	return r
}

// addArray adds an Array of count strings of 1,000 bytes.
func (h *recordHeap) addArray(count int) *testRecord {
	array := h.addRecord(snapshot.TArray, "Array", "")
	array.Length = uint32(count)
	for i := range count {
		element := array.addEdge("", h.addRecord(snapshot.TString, "String", ""))
		element.Bytes, element.Value = 1000, fmt.Appendf(nil, "é%d", i)
	}
	return array
}

func (h *recordHeap) addProc(location string) (proc, env *testRecord) {
	proc = h.addRecord(snapshot.TData, "Proc", "proc")
	proc.Description = location
	return proc, proc.addEdge("", h.addRecord(snapshot.TImemo, "", "env"))
}

func (h *recordHeap) addThread(name string) (fiber *testRecord) {
	thread := h.addRoot(vmRoots, "", h.addRecord(snapshot.TData, "Thread", threadStruct))
	thread.Description = name
	fiber = thread.addEdge("", h.addRecord(snapshot.TData, "Fiber", fiberStruct))
	fiber.addEdge("", thread)
	return fiber
}

// buildGraph returns the graph of h. If isDumpAll is true, it omits labels, values,
// descriptions and [FinalizerRoots], as dump_all does.
func (h *recordHeap) buildGraph(t *testing.T, isDumpAll bool) *Graph {
	t.Helper()
	builder := NewBuilder(BuilderOptions{})
	convert := func(edges []testEdge) (references []snapshot.Address, labels []Label) {
		for _, edge := range edges {
			if references = append(references, edge.to.Address); !isDumpAll {
				label, index := builder.Labels().Intern(edge.label), 0
				if _, err := fmt.Sscanf(edge.label, "[%d]", &index); err == nil {
					label = NewIndexLabel(index)
				}
				labels = append(labels, label)
			}
		}
		return references, labels
	}
	for _, name := range []string{vmRoots, globalRoots, FinalizerRoots} {
		if references, labels := convert(h.roots[name]); name != FinalizerRoots || !isDumpAll {
			if err := builder.AddRoots(name, references, labels); err != nil {
				t.Fatal(err)
			}
		}
	}
	batch := builder.NewBatch()
	for _, r := range h.records {
		record := r.Record
		if record.References, record.Labels = convert(r.edges); isDumpAll {
			record.Value, record.Description = nil, ""
		}
		batch.Add(&record)
	}
	if err := batch.Flush(); err != nil {
		t.Fatal(err)
	}
	g, err := builder.Finish(Origin{PageSize: RegionSize, IsDumpAll: isDumpAll})
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func TestPathsUseEdgeLabels(t *testing.T) {
	t.Parallel()
	for expected, attach := range map[string]func(h *recordHeap, leak *testRecord){
		"Registry::TRAIL": func(h *recordHeap, leak *testRecord) { h.classes["Registry"].addEdge("::TRAIL", leak) },
		"TRAIL":           func(h *recordHeap, leak *testRecord) { h.classes["Object"].addEdge("::TRAIL", leak) },
		"$queue[3]": func(h *recordHeap, leak *testRecord) {
			h.addRoot(globalRoots, "$queue", h.addArray(1)).addEdge("[3]", leak)
		},
		"Registry.@entries[:tenant]": func(h *recordHeap, leak *testRecord) {
			fields := h.classes["Registry"].addEdge("", h.addRecord(snapshot.TImemo, "", "fields"))
			fields.addEdge(".@entries", h.addRecord(snapshot.THash, "Hash", "")).addEdge("[:tenant]", leak)
			h.classes["Hash"].addEdge("", h.addRecord(snapshot.TImemo, "", "constcache")).addEdge("", leak)
		},
		"Registry::CALLBACKS[0].{local buffer} (in #<Proc app.rb:12>)": func(h *recordHeap, leak *testRecord) {
			proc, env := h.addProc("app.rb:12")
			h.classes["Registry"].addEdge("::CALLBACKS", h.addArray(0)).addEdge("[0]", proc)
			env.addEdge(".{local buffer}", leak)
		},
		"#<Thread worker>.{thread-local :context}": func(h *recordHeap, leak *testRecord) {
			h.addThread("other").addEdge(".{machine stack}", leak.edges[0].to)
			h.addThread("worker").addEdge(".{thread-local :context}", leak)
		},
		"#<Thread worker>.{local rows}": func(h *recordHeap, leak *testRecord) {
			staleCopy := h.addThread("other").addEdge(".{VM stack}", h.addArray(0))
			staleCopy.edges = leak.edges
			h.addThread("worker").addEdge(".{local rows}", leak)
		},
		"#<Thread worker>.{machine stack}": func(h *recordHeap, leak *testRecord) { h.addThread("worker").addEdge(".{machine stack}", leak) },
	} {
		h := newRecordHeap()
		attach(h, h.addArray(200))
		summary, _ := h.buildGraph(t, false).Summarize(SummaryTasks{})
		if first := summary.Retainers[0]; first.Path != expected || first.RetainedBytes != 200_040 || summary.Garbage.Count != 0 {
			t.Errorf("%s retains %d bytes beside %d garbage objects, expected %s with 200040", first.Path, first.RetainedBytes, summary.Garbage.Count, expected)
		}
	}
}

func TestUnlabelledGraphStoresNoLabels(t *testing.T) {
	t.Parallel()
	if g := newRecordHeap().buildGraph(t, true); g.EdgeLabels != nil || g.Roots[0].Labels != nil {
		t.Errorf("EdgeLabels = %v, expected nil", g.EdgeLabels)
	}
}

func TestDiffMatchesByLabel(t *testing.T) {
	t.Parallel()
	// The arrays in @cache and @leak have identical addresses and contents.
	build := func(label string) *Graph {
		h := newRecordHeap()
		h.classes["Registry"].addEdge(label, h.addArray(200))
		return h.buildGraph(t, false)
	}
	diff := Compare(build(".@cache"), build(".@leak"))
	if len(diff.Retainers) != 1 || diff.Retainers[0].Path != "Registry.@leak" || len(diff.Released) != 1 || diff.Released[0].Path != "Registry.@cache" {
		t.Errorf("grown %+v and released %+v, expected @leak and @cache", diff.Retainers, diff.Released)
	}
}

func TestDiffReportsSourceLocationOfNewProcs(t *testing.T) {
	t.Parallel()
	build := func(count int) *Graph {
		h := newRecordHeap()
		listeners := h.classes["Registry"].addEdge(".@listeners", h.addArray(0))
		for range count {
			proc, _ := h.addProc("app.rb:12")
			listeners.addEdge("", proc)
		}
		return h.buildGraph(t, false)
	}
	grown := Compare(build(10), build(310)).Retainers[0]
	if lines := grown.FormatLines(true); grown.Path != "Registry.@listeners" || !slices.Contains(lines, "300 new Procs defined at app.rb:12.") {
		t.Errorf("%s grew with details %q", grown.Path, lines)
	}
}

func TestDiffOfSameHeapAcrossSourcesIsEmpty(t *testing.T) {
	t.Parallel()
	h := newRecordHeap()
	table := h.classes["Registry"].addEdge("::TABLE", h.addRecord(snapshot.THash, "Hash", ""))
	table.addEdge(`["secret"]`, h.addArray(200))
	h.addThread("worker").addEdge(".{VM stack}", h.addArray(200))
	// An object with a call method is a finalizer that dump_all does not identify.
	finalizers := h.addRoot(FinalizerRoots, "", h.addRecord(snapshot.TArray, "", ""))
	finalizers.addEdge("", h.addArray(200))
	weakClass := h.addRecord(snapshot.TClass, "", "")
	weakClass.addEdge("", h.addArray(200))
	cache := h.classes["Hash"].addEdge("", h.addRecord(snapshot.TImemo, "", "callcache"))
	cache.Class = weakClass.Address
	graphs := map[string]*Graph{"dump_all": h.buildGraph(t, true)}
	cache.addEdge("", weakClass)
	graphs["all keys"] = h.buildGraph(t, false)
	table.edges[0].label = "[…]"
	for i, r := range h.records {
		r.Value, r.ValueHash = nil, uint64(i+1)
	}
	graphs["keyed hashes"] = h.buildGraph(t, false)
	for beforeName, before := range graphs {
		for afterName, after := range graphs {
			if diff := Compare(before, after); diff.Count != 0 || len(diff.Retainers)+len(diff.Released) > 0 {
				t.Errorf("from %s to %s: %s", beforeName, afterName, strings.Join(append(listPaths(diff.Retainers), listPaths(diff.Released)...), ", "))
			}
		}
	}
}

func listPaths(changes []Growth) (paths []string) {
	for _, change := range changes {
		paths = append(paths, fmt.Sprintf("%s %+d", change.Path, change.Bytes))
	}
	return paths
}
