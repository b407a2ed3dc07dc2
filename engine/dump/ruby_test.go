package dump

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"gcview/engine"
	"gcview/engine/graph"
	"gcview/engine/heap"
	"gcview/engine/rubytest"
	"gcview/engine/sim"
	"gcview/engine/snapshot"
)

// prelude defines Ruby helpers that write dumps to files named 0, 1 and so on.
const prelude = `
require "objspace"
def dump(**options)
  $dumps = ($dumps || -1) + 1
  File.open(File.join(ARGV[0], $dumps.to_s), "w") { |f| ObjectSpace.dump_all(output: f, **options) }
end
def gc_and_dump(**options)
  GC.start
  dump(**options)
end
`

const startTracingCode = "ObjectSpace.trace_object_allocations_start\n"

// A rubyRun is a completed run of a Ruby program.
type rubyRun struct {
	tb  testing.TB
	dir string
	// printedNumbers holds the integers that the program wrote to stdout.
	printedNumbers []int64
}

func runRuby(tb testing.TB, ruby rubytest.Ruby, program string) rubyRun {
	tb.Helper()
	r := rubyRun{tb: tb, dir: tb.TempDir()}
	for field := range strings.FieldsSeq(string(ruby.Output(tb, nil, "-e", prelude+program, r.dir))) {
		n, err := strconv.ParseInt(field, 0, 64)
		if err != nil {
			tb.Fatal(err)
		}
		r.printedNumbers = append(r.printedNumbers, n)
	}
	return r
}

func (r rubyRun) readText(n int) []byte {
	text, err := os.ReadFile(filepath.Join(r.dir, strconv.Itoa(n)))
	if err != nil {
		r.tb.Fatal(err)
	}
	return text
}

func (r rubyRun) readDump(n int) *heap.Heap { return readWithoutWarnings(r.tb, r.readText(n)) }

func (r rubyRun) analyzeDump(n int) *heap.Analysis { return mustAnalyze(r.tb, r.readDump(n)) }

// readWithoutWarnings parses a dump, and fails the test if it has warnings.
func readWithoutWarnings(tb testing.TB, text []byte) *heap.Heap {
	tb.Helper()
	d := mustRead(tb, string(text))
	if d.Warnings != nil {
		tb.Errorf("problems: %v", d.Warnings)
	}
	return d
}

func mustAnalyze(tb testing.TB, d *heap.Heap) *heap.Analysis {
	tb.Helper()
	a, _, err := d.Analyze(tb.Context(), "")
	if err != nil {
		tb.Fatal(err)
	}
	return a
}

// simulateCollection returns the heap after the simulator has run one collection of
// the given kind.
func simulateCollection(tb testing.TB, a *heap.Analysis, kind engine.CollectionKind) *snapshot.Snapshot {
	tb.Helper()
	src, err := sim.Load(a.Image, sim.Config{Ruby: a.RulesVersion}, snapshot.Source{})
	if err != nil {
		tb.Fatal(err)
	}
	defer src.Close() //nolint:errcheck // Close cannot fail.
	if err := cmp.Or(src.Collect(tb.Context(), kind), src.Next(tb.Context(), engine.GranularityCycle)); err != nil {
		tb.Fatal(err)
	}
	return src.Snapshot()
}

// countLiveAfterMajorGC returns the number of objects that survive a simulated
// major collection.
func countLiveAfterMajorGC(tb testing.TB, d *heap.Heap) int64 {
	tb.Helper()
	return simulateCollection(tb, mustAnalyze(tb, d), engine.CollectMajor).Stat.Get("heap_live_slots").Value
}

func isWithinTolerance(got, expected int64, tolerance float64) bool {
	return math.Abs(float64(got-expected)) <= tolerance*float64(expected)
}

func findTotal(totals []graph.Total, name string) graph.Total {
	if i := slices.IndexFunc(totals, func(t graph.Total) bool { return t.Name == name }); i >= 0 {
		return totals[i]
	}
	return graph.Total{}
}

func TestEveryVersionAndOption(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		r := runRuby(t, ruby, startTracingCode+`
class Tag < String; end
GC.start
since = GC.count
$keep = Array.new(300) { Tag.new("tag") } + Array.new(20) { Class.new(Tag).new } << Tag.new.extend(Comparable)
gc_and_dump
GC.disable
dump(full: true)
puts GC.stat[:heap_eden_pages]
dump(since: since)
RUBY_VERSION >= "3.2" ? dump(shapes: false) : dump
`)
		for n := range 4 {
			d := r.readDump(n)
			if diff := diffAgainstJSON(r.readText(n), d.Graph); diff != "" {
				t.Errorf("dump %d differs from JSON: %s", n, diff)
			}
			partial := n == 2 && ruby.Version != "2.7"
			if d.Graph.Partial != partial || !partial && d.Ruby != ruby.Version {
				t.Errorf("dump %d is detected as Ruby %s, partial %v", n, d.Ruby, d.Graph.Partial)
			}
		}

		a := r.analyzeDump(0)
		anonymous := cmp.Or(findTotal(a.Classes.Totals, "(anonymous Tag)"), findTotal(a.Classes.Totals, "(anonymous class)"))
		if tags := findTotal(a.Classes.Totals, "Tag"); tags.Count != 301 || anonymous.Count < 20 {
			t.Errorf("classes %+v and %+v, expected 301 and 20", tags, anonymous)
		}
		if d := a.Duplicates[0]; *d.Value != "tag" || d.Count < 300 {
			t.Errorf("the worst duplicate is %q, %d times", *d.Value, d.Count)
		}
		if a.Garbage.Count > int64(a.Len()/100) {
			t.Errorf("%d of %d objects are unreachable after GC.start", a.Garbage.Count, a.Len())
		}
		if (a.TracerBytes > 0) != (ruby.Version != "2.7") {
			t.Errorf("the tracer takes %d bytes", a.TracerBytes)
		}
		if pages := r.analyzeDump(1).Pages.Count; int64(pages) != r.printedNumbers[0] {
			t.Errorf("%d pages, but Ruby has %d", pages, r.printedNumbers[0])
		}
		if retainers := r.analyzeDump(2).Retainers; !slices.ContainsFunc(retainers, func(h graph.Retainer) bool { return h.Count > 300 }) {
			t.Errorf("the array is not among the retainers of the partial dump: %+v", retainers)
		}
	})
}

func TestNamesThatRubyWritesUnescaped(t *testing.T) {
	t.Parallel()
	files := []string{`a"b.rb`, `C:\new\a.rb`, "a\nb.rb", "a\xff\x1b[2J.rb"}
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		r := runRuby(t, ruby, startTracingCode+`
$keep = ['a"b.rb', 'C:\new\a.rb', "a\nb.rb", "a\xff\e[2J.rb"].map { |file| eval("[Object.new]", nil, file) }
$keep << eval("[Object.new]", nil, "minus.rb", -5)
eval "def gr\u00f6\u00dfe; [Object.new]; end; $keep << gr\u00f6\u00dfe"
['a"b', "a\\", "a\nb", "a\0b"].each do |name|
  Object.define_method(name) { [Object.new] }
  $keep << send(name)
  $named = [*$named, Class.new.set_temporary_name(name.delete("\0"))] if RUBY_VERSION >= "3.3"
end
gc_and_dump
puts ObjectSpace.dump($keep)[/0x\h+/]
`)
		g := r.readDump(0).Graph
		arrayID, _ := g.FindByAddress(snapshot.Address(r.printedNumbers[0]))
		elements := g.References(arrayID)
		if len(elements) != 11 {
			t.Fatalf("the array has %d references, expected 10 and its class", len(elements))
		}
		for i, id := range elements[:10] {
			site := g.Sites[g.Objects[id].Site]
			if i < len(files) && site.File != files[i] || i == len(files) && site.Line != -5 || g.Class(g.References(id)[0]) != "Object" {
				t.Errorf("object %d is from %#v, and holds a %s", i, site, g.Class(g.References(id)[0]))
			}
		}
	})
}

func TestSimulatedGCMatchesRubyLiveSlots(t *testing.T) {
	t.Parallel()
	rubytest.SkipIfShort(t, "parses several large heap dumps")
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		r := runRuby(t, ruby, `
Node = Struct.new(:name, :others)
def nodes(n)
  Array.new(n) { |i| Node.new("node #{i}", { i => [i.to_s, proc { i }] }).tap { |node| node.others[:self] = node } }
end
$keep = nodes(4000)
# A word left on the machine stack would keep garbage alive, so it is made on another.
Thread.new { $old = nodes(3000); nil }.join
4.times { GC.start }
GC.disable
# The GC and dump_all leave such words too, so no garbage array may retain the nodes.
Thread.new { $old.clear; $old = nil; nodes(3000).clear; nil }.join
dump
GC.enable
GC.start
puts GC.stat[:heap_live_slots]
`)
		d := r.readDump(0)
		got, expected := countLiveAfterMajorGC(t, d), r.printedNumbers[0]
		t.Logf("of %d objects, %d survive in the simulator and %d in Ruby", d.Graph.Len(), got, expected)
		if !isWithinTolerance(got, expected, 0.01) || int64(d.Graph.Len()) < expected*3/2 {
			t.Error("that is not within 1%, or there was too little garbage")
		}
	})
}

func TestRetainedSizeIncludesClassEdges(t *testing.T) {
	t.Parallel()
	rubytest.SkipIfShort(t, "parses several large heap dumps")
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		a := runRuby(t, ruby, startTracingCode+`
module Plugins; ALL = Array.new(1000) { Class.new { @text = "x" * 50_000 }.new }; end
gc_and_dump
`).analyzeDump(0)
		t.Logf("%+v", a.Retainers[0])
		if h := a.Retainers[0]; h.Path != "Plugins > #<Array>" || h.RetainedBytes < 49_900_000 || h.RetainedBytes > 52e6 {
			t.Error("expected the array, with 50 MB")
		}
	})
}

// A diffScenario changes a heap between two dumps.
type diffScenario struct {
	name, setupCode, changeCode string
	// expectedPath and expectedCount describe the single retainer that grows, if any.
	expectedPath  string
	expectedCount int64
}

var diffScenarios = []diffScenario{
	{
		"a global cache is replaced by a leak",
		`$cache = strings("cache", 100_000)`, `$cache.clear; $cache = nil; GC.start; $leak = strings("leak", 100_000)`,
		"global variables > #<Array>", 100_000,
	},
	{
		"a cache is emptied beside a leak",
		`module App; CACHE = strings("cache", 100_000); LEAK = []; end`, `App::CACHE.clear; GC.start; 100_000.times { |i| App::LEAK << "leak #{i}" }`,
		"App > #<Array>", 100_000,
	},
	{
		"compaction",
		`$keep = Array.new(200_000) { |i| i % 8 == 0 ? { id: "id #{i}", tags: [Object.new] } : "#{i}" }.select!.with_index { |_, i| i % 4 == 0 }`, `GC.compact`,
		"", 0,
	},
	{
		"a leak and compaction",
		`module App; LEAK = strings("a", 40_000).select!.with_index { |_, i| i % 4 == 0 }; end`, `5000.times { |i| App::LEAK << ["leak #{i}"] }; GC.compact`,
		"App > #<Array>", 10_000,
	},
	{
		"all cache entries are replaced",
		`$cache = (1..20_000).to_h { |i| [i, ["entry #{i}"]] }; def put(i) $cache[i] = ["entry #{i}"] end; (1..20_000).each { |i| put(i) }`,
		`(30_001..50_000).each { |i| $cache.shift; put(i) }; $cache.rehash`,
		"", 0,
	},
	{
		"a list grows at its head",
		`Link = Struct.new(:next); module App; def self.push() @list = Link.new(@list) end end; 9000.times { App.push }`, `9000.times { App.push }`,
		"App > #<Link>", 9000,
	},
}

func (s diffScenario) check(t *testing.T, ruby rubytest.Ruby, trace string) {
	r := runRuby(t, ruby, fmt.Sprintf("%sdef strings(word, n) Array.new(n) { |i| \"#{word} #{i}\" } end\n%s\ngc_and_dump\n%s\ngc_and_dump", trace, s.setupCode, s.changeCode))
	after := r.readDump(1).Graph
	diff := graph.Compare(r.readDump(0).Graph, after)
	var classGrowth, retainerGrowth int64
	for _, class := range diff.Classes {
		classGrowth += max(0, class.Count)
	}
	for _, retainer := range diff.Retainers {
		retainerGrowth += max(0, retainer.Count)
	}
	t.Logf("of %d objects, retainers grew by %d and classes by %d", after.Len(), retainerGrowth, classGrowth)

	if s.expectedPath == "" {
		if max(classGrowth, retainerGrowth) >= int64(after.Len()/100) {
			t.Errorf("1%% or more is reported as new: %+v", diff.Classes)
		}
		return
	}
	if len(diff.Retainers) == 0 {
		t.Fatal("the diff has no retainers")
	}
	if h := diff.Retainers[0]; h.Path != s.expectedPath || !isWithinTolerance(h.Count, s.expectedCount, 0.01) {
		t.Errorf("%s grew by %d, expected %s by %d", h.Path, h.Count, s.expectedPath, s.expectedCount)
	}
}

func TestDiff(t *testing.T) {
	t.Parallel()
	rubytest.SkipIfShort(t, "parses several large heap dumps")
	for i, s := range diffScenarios {
		t.Run(s.name, func(t *testing.T) {
			if i == 0 || s.name == "compaction" {
				rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) { s.check(t, ruby, startTracingCode) })
			} else {
				s.check(t, rubytest.RequireNewest(t), startTracingCode)
			}
			t.Run("untraced", func(t *testing.T) { s.check(t, rubytest.RequireNewest(t), "") })
		})
	}
}
