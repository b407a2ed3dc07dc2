package dump

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"gcview/engine/graph"
	"gcview/engine/heap"
	"gcview/engine/snapshot"
	"gcview/engine/task"
)

// sampleDump is a heap of five objects as Ruby 3.1 writes it.
const sampleDump = `{"type":"ROOT", "root":"vm", "references":["0x7f0000010028"]}
{"address":"0x7f0000010028", "type":"MODULE", "name":"Audit", "references":["0x7f0000010050"], "memsize":500, "flags":{"wb_protected":true, "old":true, "uncollectible":true, "marked":true}}
{"address":"0x7f0000010050", "type":"ARRAY", "class":"0x7f00000100a0", "length":1, "references":["0x7f0000010078"], "file":"a.rb", "line":3, "method":"new", "generation":9, "memsize":200, "flags":{"wb_protected":true}}
{"address":"0x7f0000010078", "type":"STRING", "bytesize":6, "value":"secret", "encoding":"UTF-8", "memsize":40}
{"address":"0x7f00000100a0", "type":"CLASS", "superclass":"0x7f0000010028", "name":"Array", "memsize":300}
{"address":"0x7f00000100c8", "type":"IMEMO", "class":"0x8", "imemo_type":"cref", "memsize":40}
`

func mustRead(tb testing.TB, text string) *heap.Heap {
	tb.Helper()
	d, err := Read(tb.Context(), strings.NewReader(text), Options{KeepValues: true})
	if err != nil {
		tb.Fatal(err)
	}
	return d
}

// An objectView holds the fields of an object that the tests compare, independent
// of the graph's IDs.
type objectView struct {
	Address            snapshot.Address
	Type               snapshot.Type
	Class, Value       string
	Site               graph.Site
	Generation, Length uint32
	Bytes              int64
	Flags              graph.Flags
	References         []snapshot.Address
}

func listObjects(g *graph.Graph) []objectView {
	var list []objectView
	for id, o := range g.All() {
		value, _ := g.LookupValue(id)
		found := objectView{g.Address(id), o.Type, g.Class(id), value, g.Sites[o.Site], o.Generation, o.Length, o.Bytes, o.Flags, nil}
		for _, to := range g.References(id) {
			found.References = append(found.References, g.Address(to))
		}
		list = append(list, found)
	}
	return list
}

func TestReadSampleDump(t *testing.T) {
	t.Parallel()
	const old = snapshot.OldAge | graph.WBProtected | graph.Uncollectible
	expected := []objectView{
		{Address: 0x7f0000010028, Type: snapshot.TModule, Class: "Module", Bytes: 500, Flags: old, References: []snapshot.Address{0x7f0000010050}},
		{
			Address: 0x7f0000010050, Type: snapshot.TArray, Class: "Array", Site: graph.Site{File: "a.rb", Line: 3, Method: "new"},
			Generation: 9, Length: 1, Bytes: 200, Flags: graph.WBProtected, References: []snapshot.Address{0x7f0000010078, 0x7f00000100a0},
		},
		{Address: 0x7f0000010078, Type: snapshot.TString, Class: "(hidden String)", Value: "secret", Length: 6, Bytes: 40},
		{Address: 0x7f00000100a0, Type: snapshot.TClass, Class: "Class", Bytes: 300},
		{Address: 0x7f00000100c8, Type: snapshot.TImemo, Class: "(cref)", Bytes: 40},
	}
	if diff := cmp.Diff(expected, listObjects(mustRead(t, sampleDump).Graph)); diff != "" {
		t.Errorf("(-expected +got):\n%s", diff)
	}
}

func TestValuesAreKeptOnlyOnRequest(t *testing.T) {
	t.Parallel()
	d, err := Read(t.Context(), strings.NewReader(sampleDump), Options{})
	if err != nil {
		t.Fatal(err)
	}
	if value, ok := d.Graph.LookupValue(3); ok || d.Graph.Previews != nil {
		t.Errorf("the value %q was kept", value)
	}
}

func TestEncodingAndFormattingVariants(t *testing.T) {
	t.Parallel()
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sampleDump)
	expected := listObjects(mustRead(t, sampleDump).Graph)
	for name, text := range map[string]string{
		"CRLF":             strings.ReplaceAll(sampleDump, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(sampleDump, "\n", "\r"),
		"no line ends":     strings.ReplaceAll(sampleDump, "\n", ""),
		"BOM":              "\ufeff" + sampleDump,
		"UTF-16":           utf16,
		"blank lines":      "\n" + strings.ReplaceAll(sampleDump, "\n", "\n \n\n"),
		"no final newline": strings.TrimSpace(sampleDump),
		"compact JSON":     strings.ReplaceAll(sampleDump, ", ", ","),
		"spaced JSON":      strings.ReplaceAll(sampleDump, `":`, `" : `),
		"spaced, with CR":  strings.NewReplacer(`":`, `": `, "\n", "\r").Replace(sampleDump),
		"unknown keys":     strings.ReplaceAll(sampleDump, `"memsize"`, `"new":{"a":[1,"]}\"",null]}, "memsize"`),
		"numeric flags":    strings.ReplaceAll(sampleDump, `"flags":{`, `"flags":{"object_id":8, `),
	} {
		t.Run(name, func(t *testing.T) {
			d, err := Read(t.Context(), iotest.OneByteReader(strings.NewReader(text)), Options{KeepValues: true})
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(expected, listObjects(d.Graph)); diff != "" || d.Warnings != nil {
				t.Errorf("problems %v (-expected +got):\n%s", d.Warnings, diff)
			}
		})
	}
}

func TestUnescapedTextInSites(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		written  string
		expected graph.Site
	}{
		{`"a"b.rb", "line":3`, graph.Site{File: `a"b.rb`, Line: 3}},
		{`"C:\new\", "line":3`, graph.Site{File: `C:\new\`, Line: 3}},
		{"\"a\nb}\n\nc\", \"line\":3", graph.Site{File: "a\nb}\n\nc", Line: 3}},
		{"\"a\x00\xff\x1b[2J\", \"line\":3", graph.Site{File: "a\x00\xff\x1b[2J", Line: 3}},
		{`"", "line":1, "x", "line":3`, graph.Site{File: `", "line":1, "x`, Line: 3}},
		{`"a", "line":18446744073709551611`, graph.Site{File: "a", Line: -5}},
		{`"a", "line":3, "method":"b\"\n"`, graph.Site{File: "a", Line: 3, Method: "b\"\n"}},
		{`"a", "line":3, "method":"b"c"`, graph.Site{File: "a", Line: 3, Method: `b"c`}},
		{`"a", "line":3, "method":"b\"`, graph.Site{File: "a", Line: 3, Method: `b\`}},
		{`"a", "line":3, "method":"gr` + corruptMethodByte + corruptMethodByte + `e"`, graph.Site{File: "a", Line: 3, Method: "gr??e"}},
	} {
		expected := listObjects(mustRead(t, sampleDump).Graph)
		expected[1].Site = c.expected
		text := strings.Replace(sampleDump, `"a.rb", "line":3, "method":"new"`, c.written, 1) + "stray\n"
		warnings := []task.Warning{{Line: int64(strings.Count(text, "\n")), Message: "not a record of a heap dump"}}
		// Vary the chunk size, so that chunk boundaries fall throughout the record.
		for size := 1; size < len(text); size += 7 {
			d, err := readChunks(t.Context(), strings.NewReader(text), Options{KeepValues: true}, size)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(expected, listObjects(d.Graph)) + cmp.Diff(warnings, d.Warnings); diff != "" {
				t.Fatalf("%q in chunks of %d (-expected +got):\n%s", c.written, size, diff)
			}
		}
	}
}

func TestUnescapedTextInNames(t *testing.T) {
	t.Parallel()
	for _, name := range []string{`a"b`, `a\`, "a\nb", "a\x00\xff", `a", "b`} {
		d := mustRead(t, strings.Replace(sampleDump, "Audit", name, 1))
		if got := d.Graph.Modules[1]; got != name || len(d.Graph.References(1)) != 1 || d.Warnings != nil {
			t.Errorf("%q was read as %q, with references %v and problems %v", name, got, d.Graph.References(1), d.Warnings)
		}
	}
}

// Unlike CRuby, a JSON library escapes every string that it writes.
func TestEscapesInReserializedDump(t *testing.T) {
	t.Parallel()
	text := strings.NewReplacer("Audit", `Gr\u00f6\u00dfe`, "a.rb", `C:\\\"\u00e9\".rb`).Replace(sampleDump)
	for tool, text := range map[string]string{"jq -c": strings.ReplaceAll(text, ", ", ","), "Python": strings.ReplaceAll(text, `":`, `": `)} {
		if g := mustRead(t, text).Graph; g.Modules[1] != "Größe" || g.FormatSite(2) != `C:\"é".rb:3` {
			t.Errorf("from %s the module is %q and the site %q", tool, g.Modules[1], g.FormatSite(2))
		}
	}
}

func TestCorruptInputProducesWarning(t *testing.T) {
	t.Parallel()
	lines := slices.Collect(strings.Lines(sampleDump))
	insertLine := func(index int, line string) string {
		return strings.Join(slices.Insert(slices.Clone(lines), index, line), "")
	}
	rootless := strings.Join(lines[1:], "")
	for name, c := range map[string]struct {
		text        string
		objectCount int
		line        int64
		message     string
	}{
		"cut":                             {sampleDump[:len(sampleDump)-9], 4, 6, "truncated"},
		"stray line":                      {insertLine(3, "warning: secret\n"), 5, 4, "not a record"},
		"stray first line":                {insertLine(0, "$ ruby app.rb\n"), 5, 1, "not a record"},
		"text before the roots":           {"heap.json\x00\x00ustar" + sampleDump, 5, 1, "not a record"},
		"stray JSON":                      {insertLine(3, `{"type":"log"}`+"\n"), 5, 4, "no valid address"},
		"half a record":                   {insertLine(3, lines[2][:90]+"\n"), 5, 4, "truncated"},
		"blank lines after half a record": {insertLine(3, lines[2][:90]+strings.Repeat("\n", 1<<20)), 5, 4, "truncated"},
		"absurd size":                     {insertLine(6, `{"address":"0x28", "type":"DATA", "memsize":-1}`), 5, 7, "malformed"},
		"repeated line":                   {insertLine(4, lines[3]), 5, 5, "repeats"},
		"two dumps":                       {sampleDump + strings.ReplaceAll(sampleDump, "0x7f0", "0x7e0"), 5, 7, "second dump"},
		"two rootless dumps":              {rootless + rootless, 5, 6, "second dump"},
		"cut between records":             {strings.Replace(sampleDump, `["0x7f0000010028"`, `["0x7f0000010028"`+strings.Repeat(`, "0x7e0000000028"`, minMissingReferences), 1), 5, 6, "probably truncated"},
	} {
		t.Run(name, func(t *testing.T) {
			d := mustRead(t, c.text)
			if d.Graph.Partial == strings.Contains(c.text, "ROOT") {
				t.Error("the roots were lost")
			}
			if len(d.Warnings) != 1 || d.Warnings[0].Line != c.line || !strings.Contains(d.Warnings[0].Message, c.message) || d.Graph.Len() != c.objectCount {
				t.Errorf("%d objects and problems %v; expected %d, and %q on line %d", d.Graph.Len(), d.Warnings, c.objectCount, c.message, c.line)
			}
		})
	}
}

func TestRecordAfterTruncatedFileNameIsParsed(t *testing.T) {
	t.Parallel()
	const truncated = `{"address":"0x7f00000100f0", "type":"ARRAY", "file":"a.r`
	const next = `{"address":"0x7f0000010050"`
	for _, separator := range []string{"", "\n$ "} {
		d := mustRead(t, strings.Replace(sampleDump, next, truncated+separator+next, 1))
		if diff := cmp.Diff(listObjects(mustRead(t, sampleDump).Graph), listObjects(d.Graph)); diff != "" || d.Warnings == nil {
			t.Errorf("after %q: problems %v (-expected +got):\n%s", separator, d.Warnings, diff)
		}
	}
}

func TestReadErrorPreservesEarlierRecords(t *testing.T) {
	t.Parallel()
	d, err := Read(t.Context(), io.MultiReader(strings.NewReader(sampleDump), iotest.ErrReader(io.ErrUnexpectedEOF)), Options{})
	if err != nil {
		t.Fatal(err)
	}
	if expected := []task.Warning{{Line: 6, Message: "the input ends prematurely: unexpected EOF"}}; d.Graph.Len() != 5 || !slices.Equal(d.Warnings, expected) {
		t.Errorf("%d objects and problems %v", d.Graph.Len(), d.Warnings)
	}
}

func TestTruncationIsDetectedDespiteInvalidLine(t *testing.T) {
	t.Parallel()
	dangling := strings.Repeat(`"0x7e0000000028", `, minMissingReferences)
	d := mustRead(t, "$ ruby app.rb\n"+strings.Replace(sampleDump, `["`, "["+dangling+`"`, 1)+"\n\n")
	if len(d.Warnings) != 2 || d.Warnings[1].Line != 7 || !strings.Contains(d.Warnings[1].Message, "probably truncated") {
		t.Errorf("the problems are %v", d.Warnings)
	}
}

func TestWarningsBeyondLimitAreCounted(t *testing.T) {
	t.Parallel()
	warnings := mustRead(t, sampleDump+strings.Repeat("stray\n", maxWarnings+7)).Warnings
	if last := warnings[len(warnings)-1]; len(warnings) != maxWarnings+1 || last.Message != "and 7 more problems" {
		t.Errorf("%d problems, ending in %v", len(warnings), last)
	}
}

func TestNonDumpInputIsRejected(t *testing.T) {
	t.Parallel()
	for text, expected := range map[string]error{
		"": ErrEmpty, " \r\n": ErrEmpty,
		"hello\n": ErrNotDump, `{"name":"x"}`: ErrNotDump, "[1, 2]": ErrNotDump, strings.Repeat("\x00", 1<<20): ErrNotDump,
		`{"type":"ROOT", "root":"vm", "references":[]}`: ErrNoObjects,
	} {
		if _, err := Read(t.Context(), strings.NewReader(text), Options{}); !errors.Is(err, expected) {
			t.Errorf("%.20q: %v, expected %v", text, err, expected)
		}
	}
}

func TestVersionIsInferredFromFormat(t *testing.T) {
	t.Parallel()
	for expected, members := range map[string]string{
		"2.7": `"imemo_type":"iseq"`,
		"3.0": `"imemo_type":"callcache"`,
		"3.1": `"superclass":"0x28"`,
		"3.2": `"slot_size":40`,
		"3.3": `"slot_size":40, "mid":"a"`,
		"3.4": `"slot_size":40, "chilled":true`,
		"4.0": `"slot_size":40, "flags":{"age":0}`,
	} {
		if got := mustRead(t, `{"address":"0x28", "type":"IMEMO", `+members+"}").Ruby; got != expected {
			t.Errorf("%s suggests %s, expected %s", members, got, expected)
		}
	}
}

func TestCancellationInterruptsBlockedRead(t *testing.T) {
	t.Parallel()
	// The input blocks and never reaches EOF.
	in, out := io.Pipe()
	defer out.Close() //nolint:errcheck // Close cannot fail.
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, _ = io.WriteString(out, sampleDump) // Read consumes all of sampleDump.
		cancel()
	}()
	if _, err := Read(ctx, in, Options{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, expected it cancelled", err)
	}
}

func TestRunCancellableReturnsOnCancellation(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	if err := task.RunCancellable(ctx, func() { cancel(); <-t.Context().Done() }); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, expected it cancelled", err)
	}
}

func TestLongLines(t *testing.T) {
	t.Parallel()
	var text strings.Builder
	text.WriteString(`{"type":"ROOT", "root":"vm", "references":["0x28"]}` + "\n")
	fmt.Fprintf(&text, `{"address":"0x50", "type":"STRING", "value":"%s", "memsize":40}`+"\n", strings.Repeat(`\"\\`, 5e6))
	fmt.Fprintf(&text, `{"address":"0x28", "type":"ARRAY", "references":[%s"0x50"], "memsize":40}`+"\n", strings.Repeat(`"0x50", `, 1e6-1))
	d := mustRead(t, text.String())
	value, _ := d.Graph.LookupValue(1)
	if n := len(d.Graph.References(2)); n != 1e6 || value != strings.Repeat(`"\`, graph.PreviewBytes/2) || d.Warnings != nil {
		t.Errorf("%d references, value %q, problems %v", n, value, d.Warnings)
	}
}
