package flame

import (
	"bytes"
	"encoding/xml"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"gcview/engine/profile/options"
	"gcview/engine/profile/stacks"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

var update = flag.Bool("update", false, "rewrite the golden files")

// unsafeName is a method name that contains metacharacters of every output format.
const unsafeName = "a;b</title>]]></script><img src=x onerror=\"window.ran=1\">&\x1b[2J\n\xff"

// newExampleProfile returns a profile with 100 samples in two threads and 5 dropped
// samples.
func newExampleProfile(event stacks.Event) *stacks.Profile {
	start := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	b := stacks.NewBuilder(stacks.Info{Event: event, Interval: 1e7, Start: start, Duration: time.Second, Notes: []string{"A note."}}, 1000)
	var (
		top    = stacks.Frame{Name: "<main>", Path: "/app/shop.rb", Line: 30}
		each   = stacks.Frame{Kind: stacks.CFunc, Owner: "Array", Name: "each"}
		total  = stacks.Frame{Owner: "Shop::Cart", Name: "block in total?", Path: "/app/cart.rb", Line: 7}
		total8 = stacks.Frame{Owner: "Shop::Cart", Name: "block in total?", Path: "/app/cart.rb", Line: 8}
		load   = stacks.Frame{Owner: "Shop", Singleton: true, Name: "load", Path: "/app/shop.rb", Line: 12}
		gc     = stacks.Frame{Kind: stacks.Collector, Name: "gc_marks", Path: "libruby.so"}
		read   = stacks.Frame{Kind: stacks.Native, Name: "read", Path: "libc.so.6"}
		kernel = stacks.Frame{Kind: stacks.Kernel, Name: "vfs_read"}
	)
	at := start
	add := func(samples int, thread stacks.Thread, frames ...stacks.Frame) {
		var stack []stacks.FrameID
		if event == stacks.Alloc {
			className := map[bool]string{true: "Shop::Item", false: "String"}[thread.Name == "main"]
			stack = append(stack, b.InternFrame(stacks.Frame{Kind: stacks.Class, Name: className}))
		}
		for _, frame := range frames {
			stack = append(stack, b.InternFrame(frame))
		}
		for range samples {
			b.Add(at, thread, stack, 1e7)
			at = at.Add(10 * time.Millisecond)
		}
	}
	main, worker := stacks.Thread{ID: 7, Name: "main"}, stacks.Thread{ID: 8, Name: "worker"}
	add(40, main, gc, total, each, top)
	add(20, main, total, each, top)
	add(10, main, total8, each, top)
	add(15, main, kernel, read, load, top)
	add(10, worker, gc, load, top)
	add(5, worker, stacks.Frame{Name: unsafeName, Path: unsafeName}, load, top)
	b.CountDroppedSamples("stack changed", 5)
	return b.Profile()
}

// parseOutputOptions parses the option string s.
func parseOutputOptions(tb testing.TB, s string) options.Output {
	tb.Helper()
	o := options.Default()
	if err := errors.Join(o.Parse(s), o.Resolve()); err != nil {
		tb.Fatal(err)
	}
	return o.Output
}

func renderProfile(tb testing.TB, p *stacks.Profile, s string) []byte {
	tb.Helper()
	var out bytes.Buffer
	if err := Write(&out, p, parseOutputOptions(tb, s)); err != nil {
		tb.Fatal(err)
	}
	return out.Bytes()
}

func assertGolden(t *testing.T, name string, got []byte) {
	t.Helper()
	path := filepath.Join("testdata", name+".golden")
	if *update {
		if err := os.WriteFile(path, got, 0o666); err != nil {
			t.Fatal(err)
		}
	}
	expected, err := os.ReadFile(path)
	if diff := cmp.Diff(string(expected), string(got)); err != nil || diff != "" {
		t.Errorf("%s: %v\n%s", path, err, diff)
	}
}

func TestTextFormats(t *testing.T) {
	var out []byte
	for _, s := range []string{
		"", "summary", "traces=1,flat=2,threads,sig",
		"collapsed", "collapsed=total,threads,simple,ann", "collapsed,reverse,dot,sig",
	} {
		out = fmt.Appendf(out, "==== %s\n%s", s, renderProfile(t, newExampleProfile(stacks.CPU), s))
	}
	out = fmt.Appendf(out, "==== alloc\n%s", renderProfile(t, newExampleProfile(stacks.Alloc), "traces=1,flat=2"))
	assertGolden(t, "text", out)
}

// newProfileFromPaths returns a profile with one sample per string. Each character
// is a frame name, root first.
func newProfileFromPaths(all ...string) *stacks.Profile {
	b := stacks.NewBuilder(stacks.Info{Event: stacks.Wall}, 1e6)
	for i, chain := range all {
		var stack []stacks.FrameID
		for _, r := range chain {
			stack = append([]stacks.FrameID{b.InternFrame(stacks.Frame{Name: string(r), Line: i})}, stack...)
		}
		b.AddTotal(stack, 1, 1)
	}
	return b.Profile()
}

func TestBoxSpansSamplesWithItsPrefix(t *testing.T) {
	o := parseOutputOptions(t, "svg")
	rapid.Check(t, func(t *rapid.T) {
		all := rapid.SliceOf(rapid.StringMatching(`[abc]{1,5}`)).Draw(t, "stacks")
		expected, got := map[string][2]int64{}, map[string][2]int64{}
		for _, chain := range all {
			for n := range len(chain) {
				var box [2]int64
				for _, other := range all {
					if other < chain[:n+1] {
						box[0]++
					} else if strings.HasPrefix(other, chain[:n+1]) {
						box[1]++
					}
				}
				expected[chain[:n+1]] = box
			}
		}
		var path string
		NewGraph(newProfileFromPaths(all...), o).root().walk(func(n node) bool {
			if n.depth > 0 {
				path = path[:n.depth-1] + n.name()
				got[path] = [2]int64{n.start(), n.width()}
			}
			return true
		})
		if diff := cmp.Diff(expected, got); diff != "" {
			t.Error(diff)
		}
	})
}

// An svgDocument is the parsed XML of an SVG flame graph.
type svgDocument struct {
	Width int    `xml:"width,attr"`
	Title string `xml:"title"`
	Boxes []struct {
		Tooltip string `xml:"title"`
		Rect    struct {
			Y     float64 `xml:"y,attr"`
			Width float64 `xml:"width,attr"`
		} `xml:"rect"`
	} `xml:"g>g"`
}

func parseSVG(tb testing.TB, svg []byte) (p svgDocument) {
	tb.Helper()
	if err := xml.Unmarshal(svg, &p); err != nil {
		tb.Fatal(err)
	}
	return p
}

func TestSVGOptions(t *testing.T) {
	p := newExampleProfile(stacks.CPU)
	normal := parseSVG(t, renderProfile(t, p, "svg,title=<a&b>,width=420,height=30,minwidth=60"))
	root, top := normal.Boxes[0], normal.Boxes[1]
	if normal.Title != "<a&b>" || normal.Width != 420 || root.Rect.Width != 400 || root.Rect.Y-top.Rect.Y != 30 {
		t.Errorf("the SVG is %+v", normal)
	}
	if n := len(normal.Boxes); n != 8 {
		t.Errorf("%d boxes, expected the 8 with 15 samples or more", n)
	}
	reversed := parseSVG(t, renderProfile(t, p, "svg=total,reverse,minwidth=500"))
	if root, leaf := reversed.Boxes[0], reversed.Boxes[1]; leaf.Rect.Y <= root.Rect.Y || leaf.Tooltip != "gc_marks (500 ms, 50 samples, 50.00%)" {
		t.Errorf("the reversed SVG is %+v", reversed)
	}
	if tree := string(renderProfile(t, p, "tree,reverse,minwidth=500")); !strings.Contains(tree, "<h1>Backtrace</h1>") ||
		strings.Contains(tree, "self:") || strings.Count(tree, "<li ") != 1 {
		t.Errorf("the reversed tree is\n%s", tree)
	}
}

func TestEveryFormatAcceptsEmptyProfile(t *testing.T) {
	for _, s := range []string{"", "collapsed", "svg", "tree", "jfr", "pprof"} {
		if out := renderProfile(t, newProfileFromPaths(), s); bytes.Contains(out, []byte("NaN")) || (len(out) == 0) != (s == "collapsed") {
			t.Errorf("%s is %q", s, out)
		}
	}
}

func FuzzNamesAreEscaped(f *testing.F) {
	f.Add(unsafeName)
	f.Add("\uffff\u202e\x00")
	f.Add("")
	f.Fuzz(func(t *testing.T, name string) {
		profile := func(name string) *stacks.Profile {
			b := stacks.NewBuilder(stacks.Info{Event: stacks.CPU, Notes: []string{name}}, 10)
			b.Add(time.Time{}, stacks.Thread{ID: 1, Name: name}, []stacks.FrameID{b.InternFrame(stacks.Frame{Owner: name, Name: name, Path: name})}, 1)
			b.CountDroppedSamples(name, 1)
			return b.Profile()
		}
		// A name must not change the number of delimiter characters in the output.
		for s, delimiters := range map[string]string{"threads,sig": "\n", "collapsed,threads,sig": ";\n", "tree,threads,sig": "<>\"\n"} {
			got, expected := string(renderProfile(t, profile(name), s)), string(renderProfile(t, profile("x"), s))
			for delimiter := range strings.SplitSeq(delimiters, "") {
				if strings.Count(got, delimiter) != strings.Count(expected, delimiter) {
					t.Errorf("%s has a different count of %q:\n%s", s, delimiter, got)
				}
			}
			if !utf8.ValidString(got) || strings.ContainsFunc(got, func(r rune) bool { return r != '\n' && unicode.IsControl(r) }) {
				t.Errorf("%s is not plain text: %q", s, got)
			}
		}
		if boxes := parseSVG(t, renderProfile(t, profile(name), "svg,threads,sig")).Boxes; len(boxes) != 3 {
			t.Errorf("the SVG has %d boxes, expected 3", len(boxes))
		}
	})
}
