package dump

import (
	"bytes"
	"encoding/json/jsontext"
	"fmt"
	"math/rand/v2"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"gcview/engine/graph"
	"gcview/engine/heap"
	"gcview/engine/snapshot"
)

var textFragments = []string{
	"a", "Object", `"`, `\`, "\n", "\r", "\x00", "\x7f", "\xff", "\xc3", "é", "\ufffd", "\U0010ff80", `\udbff\udf80`, `", `, `", "line":1`,
	`{"address":"0x28"`, "}", " ", "\x1b[2J",
}

func generateText(random *rand.Rand) string {
	var text strings.Builder
	for range random.IntN(4) {
		text.WriteString(textFragments[random.IntN(len(textFragments))])
	}
	return text.String()
}

// generateRecords writes to sink a random heap that depends only on seed.
func generateRecords(t *testing.T, sink graph.Sink, seed uint64) {
	const objectCount = 60
	random := rand.New(rand.NewPCG(seed, 0))
	getAddress := func(index int) snapshot.Address { return snapshot.Address(0x7f0000010028 + 4000*index) }
	generateReferences := func() (references []snapshot.Address, labels []graph.Label) {
		for range random.IntN(5) {
			references = append(references, getAddress(random.IntN(objectCount+2)))
			choices := []graph.Label{graph.Label(random.IntN(5)), graph.NewIndexLabel(random.IntN(9)), sink.Labels().Intern("::" + generateText(random))}
			labels = append(labels, choices[random.IntN(len(choices))])
		}
		return references, labels[:len(labels)*min(1, random.IntN(3))]
	}
	for _, name := range []string{"vm", "global_tbl", generateText(random)} {
		references, labels := generateReferences()
		if err := sink.AddRoots(name, references, labels); err != nil {
			t.Fatal(err)
		}
	}
	types := []snapshot.Type{
		snapshot.TString, snapshot.TString, snapshot.TArray, snapshot.THash, snapshot.TClass, snapshot.TModule, snapshot.TData, snapshot.TImemo, snapshot.TStruct,
	}
	batches := []graph.Batch{sink.NewBatch(), sink.NewBatch()}
	for i := range objectCount {
		r := graph.Record{
			Address: getAddress(i), Class: getAddress(random.IntN(objectCount)), Type: types[random.IntN(len(types))], Flags: graph.Flags(random.IntN(128)),
			Detail: generateText(random), Description: generateText(random), Name: generateText(random), Superclass: getAddress(random.IntN(objectCount)),
			IsSingleton: random.IntN(2) == 0, Bytes: 40 + random.Int64N(1e5), SlotSize: 40, Length: random.Uint32N(9), Value: append([]byte{}, generateText(random)...),
		}
		r.References, r.Labels = generateReferences()
		if random.IntN(2) == 0 {
			r.Generation, r.Site = random.Uint32N(9), &graph.Site{File: generateText(random), Line: random.Int64N(9) - 2, Method: generateText(random)}
		}
		batch := batches[i/10%2]
		if batch.Add(&r); i%10 == 9 {
			if err := batch.Flush(); err != nil {
				t.Fatal(err)
			}
		}
	}
}

// buildAndWrite returns the heap that a Builder builds from the generated records,
// and the dump that a Writer writes for the same records.
func buildAndWrite(t *testing.T, seed uint64, values bool) (*heap.Heap, []byte) {
	var file bytes.Buffer
	metadata := heap.Metadata{Release: "3.4.8", PageSize: snapshot.LargePageSize, IsApproximate: seed%3 == 0}
	writer, err := NewWriter(&file, WriterOptions{Metadata: metadata, Values: values})
	if err != nil {
		t.Fatal(err)
	}
	builder := graph.NewBuilder(graph.BuilderOptions{KeepValues: values})
	generateRecords(t, graph.NewTee(builder, writer), seed)
	built, err := heap.Build(builder, metadata)
	if err != nil {
		t.Fatal(err)
	}
	return built, file.Bytes()
}

// formatResults returns every name and result of h, independent of the order in which
// its tables were interned.
func formatResults(t *testing.T, h *heap.Heap) []string {
	a, structure, err := h.Analyze(t.Context(), "")
	if err != nil {
		t.Fatal(err)
	}
	lines := []string{fmt.Sprint(h.Ruby, h.Release, a.IsApproximate, a.Origin, a.FormatOverview(), a.FormatFragmentation(), a.Retainers, a.DuplicateBytes)}
	for id := range h.Graph.All() {
		lines = append(lines, a.FormatLabel(id), a.GetDescription(id), structure.Owners.Describe(id))
		for i := range a.References(id) {
			lines = append(lines, a.Labels.Format(a.GetLabel(id, i)))
		}
	}
	for _, duplicate := range a.Duplicates {
		lines = append(lines, fmt.Sprint(duplicate.Site, a.FindCopies(duplicate)))
	}
	return lines
}

func TestWriterRoundTripMatchesBuilder(t *testing.T) {
	t.Parallel()
	for seed := range uint64(40) {
		values := seed%2 == 0
		built, file := buildAndWrite(t, seed, values)
		for line := range bytes.Lines(file) {
			if !jsontext.Value(line).IsValid() {
				t.Fatalf("seed %d: invalid JSON: %s", seed, line)
			}
		}
		read := readWithoutWarnings(t, file)
		if expected, actual := listObjects(built.Graph), listObjects(read.Graph); !reflect.DeepEqual(expected, actual) {
			t.Fatalf("seed %d: objects (-built +read):\n%s", seed, cmp.Diff(expected, actual))
		}
		if diff := cmp.Diff(formatResults(t, built), formatResults(t, read)); diff != "" {
			t.Fatalf("seed %d: results (-built +read):\n%s", seed, diff)
		}
		// Modules with the same name cannot be matched, so even the diff of a graph with
		// itself may be non-empty.
		if expected, actual := graph.Compare(built.Graph, built.Graph), graph.Compare(built.Graph, read.Graph); !reflect.DeepEqual(expected, actual) {
			t.Fatalf("seed %d: the diff with the file is %+v, expected %+v", seed, actual, expected)
		}
	}
}

func TestFilesWithoutValuesShareNoHash(t *testing.T) {
	t.Parallel()
	_, first := buildAndWrite(t, 1, false)
	_, second := buildAndWrite(t, 1, false)
	members := regexp.MustCompile(`"value\w*":"\w*`).FindAll(first, -1)
	if len(members) == 0 {
		t.Fatal("no string has a hash")
	}
	for _, member := range members {
		if !bytes.HasPrefix(member, []byte(`"value_hash"`)) || bytes.Contains(second, member) {
			t.Errorf("%s is a value, or occurs in both files", member)
		}
	}
}

func TestNameRecordsLabelObjects(t *testing.T) {
	t.Parallel()
	text, _ := unzipFixture(t, "3.4")
	plain := mustAnalyze(t, readWithoutWarnings(t, text))
	index := slices.IndexFunc(plain.Retainers, func(r graph.Retainer) bool { return r.Path == "Audit > #<Array>" })
	retainer := plain.Retainers[index]
	named := mustAnalyze(t, readWithoutWarnings(t, fmt.Appendf(text, `{"type":"NAME", "name":"Audit::TRAIL", "object":"%s"}`+"\n", plain.Address(retainer.Objects[0]))))
	if actual := named.Retainers[index]; named.Len() != plain.Len() || actual.Path != "Audit::TRAIL" || actual.RetainedBytes != retainer.RetainedBytes {
		t.Errorf("%d objects and retainer %+v, expected %d and %+v by name", named.Len(), actual, plain.Len(), retainer)
	}
}
