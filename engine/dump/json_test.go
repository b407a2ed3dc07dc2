package dump

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"gcview/engine/collector"
	"gcview/engine/graph"
	"gcview/engine/heap"
	"gcview/engine/snapshot"
)

// jsonRecord is a record as decoded by encoding/json.
type jsonRecord struct {
	Address, Type, Class, Value, File, Method, Struct string
	ImemoType                                         string `json:"imemo_type"`
	References                                        []string
	Line, Memsize                                     int64
	Generation, Length, Size, Bytesize                uint32
}

var strongClassImemoTypes = []string{"ment", "cref", "env", "svar", "constcache", "fields"}

func getPolicy(t *testing.T, a *heap.Analysis) collector.Policy {
	t.Helper()
	policy, err := collector.LookupPolicy(a.RulesVersion)
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

// readWithJSONDecoder is the reference reader for a dump that is valid JSON.
func readWithJSONDecoder(text []byte) ([]objectView, error) {
	var records []jsonRecord
	known := map[string]bool{}
	for line := range bytes.Lines(text) {
		var r jsonRecord
		if err := json.Unmarshal(line, &r); err != nil {
			return nil, fmt.Errorf("%.200s: %w", line, err)
		}
		if r.Type != "ROOT" && r.Type != "SHAPE" && r.Type != "NONE" {
			records, known[r.Address] = append(records, r), true
		}
	}
	address := func(hex string) snapshot.Address {
		a, _ := strconv.ParseUint(hex, 0, 64)
		return snapshot.Address(a)
	}

	var list []objectView
	for _, r := range records {
		o := objectView{
			Address: address(r.Address), Type: typesByName[r.Type], Site: graph.Site{File: r.File, Line: r.Line, Method: r.Method},
			Generation: r.Generation, Length: r.Length + r.Size + r.Bytesize, Bytes: r.Memsize,
		}
		if r.Type == "STRING" {
			o.Value = r.Value[:min(len(r.Value), graph.PreviewBytes)]
		}
		if r.Struct == "ObjectTracing/allocation_info_tracer" {
			o.Bytes = 0
		}
		if r.Type != "ZOMBIE" && (r.Type != "IMEMO" || slices.Contains(strongClassImemoTypes, r.ImemoType)) {
			r.References = append(r.References, r.Class)
		}
		for _, to := range r.References {
			if known[to] {
				o.References = append(o.References, address(to))
			}
		}
		list = append(list, o)
	}
	return list, nil
}

// diffAgainstJSON returns the differences between g and the reference reader's
// result for text.
func diffAgainstJSON(text []byte, g *graph.Graph) string {
	expected, err := readWithJSONDecoder(text)
	if err != nil {
		return err.Error()
	}
	got := listObjects(g)
	if len(got) != len(expected) {
		return fmt.Sprintf("%d objects, expected %d", len(got), len(expected))
	}
	for i := range got {
		got[i].Class, got[i].Flags = "", 0
		if expected[i].Bytes == 0 {
			got[i].Bytes = 0
		}
		if fmt.Sprint(got[i]) != fmt.Sprint(expected[i]) {
			return cmp.Diff(expected[i], got[i], cmpopts.EquateEmpty())
		}
	}
	return ""
}

func TestParserMatchesJSONForAnyKeyOrder(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(rt *rapid.T) {
		n := rapid.IntRange(1, 20).Draw(rt, "objects")
		address := func(i int) string { return fmt.Sprintf("%#x", 0x7f0000000028+i*4000) }
		addresses := rapid.Map(rapid.IntRange(0, n), address)
		text := []byte(`{"type":"ROOT", "root":"vm", "references":[]}` + "\n")
		for i := range n {
			var members []string
			for key, value := range map[string]any{
				"address":    address(i),
				"type":       rapid.SampledFrom([]string{"STRING", "ARRAY", "CLASS", "IMEMO"}).Draw(rt, "type"),
				"class":      addresses.Draw(rt, "class"),
				"references": rapid.SliceOfN(addresses, 0, 4).Draw(rt, "references"),
				"value":      rapid.String().Draw(rt, "value"),
				"file":       rapid.StringMatching(`[a-z/ ,:{}é]+`).Draw(rt, "file"),
				"line":       rapid.Int32().Draw(rt, "line"),
				"method":     rapid.String().Draw(rt, "method"),
				"generation": rapid.Uint32().Draw(rt, "generation"),
				"memsize":    rapid.Int64Range(1, 1<<40).Draw(rt, "memsize"),
				"unknown":    rapid.MapOf(rapid.String(), rapid.SliceOf(rapid.String())).Draw(rt, "unknown"),
			} {
				encoded, _ := json.Marshal(value)
				members = append(members, fmt.Sprintf("%q:%s", key, encoded))
			}
			slices.Sort(members)
			separator := rapid.SampledFrom([]string{",", ", "}).Draw(rt, "separator")
			text = fmt.Appendf(text, "{%s}\n", strings.Join(rapid.Permutation(members).Draw(rt, "order"), separator))
		}

		d, err := readChunks(t.Context(), bytes.NewReader(text), Options{KeepValues: true}, rapid.IntRange(1, 2000).Draw(rt, "chunk"))
		if err != nil {
			rt.Fatal(err)
		}
		if diff := diffAgainstJSON(text, d.Graph); diff != "" {
			rt.Fatalf("%s\n%s", text, diff)
		}
	})
}

// FuzzRead checks that every dump that parses can be analysed, compared and loaded
// into the collector.
func FuzzRead(f *testing.F) {
	f.Add(sampleDump, uint8(50))
	f.Add(strings.Replace(sampleDump, "a.rb", "a\"\n.rb", 1), uint8(3))
	f.Add(strings.ReplaceAll(sampleDump, `"memsize"`, `"slot_size":80, "memsize"`)+`{"type":"NAME", "name":"A::B", "object":"0x7f0000010050"}`, uint8(200))
	f.Add(sampleDump[strings.Index(sampleDump, "\n")+1:]+`{"address":"0x7f0000020028", "type":"NONE"}`, uint8(9))
	f.Add(strings.ReplaceAll(sampleDump, "\n", "\r")+sampleDump[70:120], uint8(20))
	f.Fuzz(func(t *testing.T, text string, chunk uint8) {
		d, err := readChunks(t.Context(), strings.NewReader(text), Options{KeepValues: true}, 1+int(chunk))
		if err != nil {
			return
		}
		a := mustAnalyze(t, d)
		if a.Garbage.Count < 0 || a.Garbage.Bytes < 0 {
			t.Errorf("the garbage is %+v", a.Garbage)
		}
		if _, err := collector.Load(a.Image, collector.Options{Policy: getPolicy(t, a)}); err != nil {
			t.Error(err)
		}
		if diff := graph.Compare(d.Graph, d.Graph); diff.Count != 0 || diff.Bytes != 0 {
			t.Errorf("a dump differs from itself: %+v", diff)
		}
	})
}
