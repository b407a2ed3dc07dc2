package dump

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"gcview/engine/graph"
	"gcview/engine/heap"
	"gcview/engine/rubytest"
)

// A leakCase is a program that leaks between two dumps.
type leakCase struct {
	// setup defines leak(i), which runs 200 times before the first dump and 2,000 times
	// after it. afterFirstDump, if set, runs once after the first dump.
	name, setup, afterFirstDump string
	isUntraced                  bool
	// isVersionIndependent restricts the case to the newest Ruby.
	isVersionIndependent bool
	// pathPattern matches the Path of the first retainer of the diff, and of the report
	// on the second dump unless skipReport is set.
	pathPattern string
	skipReport  bool
	// classCount is the expected growth in instances of class under the first retainer
	// of the diff.
	class      string
	classCount int64
	// detailsPattern matches the FormatLines output of the first retainer of the diff.
	detailsPattern string
	check          func(t *testing.T, diff *graph.Diff, report *heap.Analysis)
}

const (
	payloadClassCode = `class Payload; def initialize; @bytes = "x" * 2000; end; end
`
	selfFinalizerCode = `$VERBOSE = nil
class Payload
  def initialize; @bytes = "x" * 2000; ObjectSpace.define_finalizer(self, proc { @bytes }); end
end
def leak(i) Payload.new end`
	threadPoolCode = payloadClassCode + `require "fiber" if RUBY_VERSION < "3.1"
$done = Queue.new
def start_worker
  jobs = Queue.new
  Thread.new { loop { jobs.pop.call; $done << true } }
  ->(&job) { jobs << job; $done.pop }
end
`
)

var leakCases = []leakCase{
	{name: "finalizer captures its object", setup: selfFinalizerCode, pathPattern: `^finalizer table$`, class: "Payload", classCount: 2000, check: checkNoGarbage},
	{name: "untraced finalizer", setup: selfFinalizerCode, isUntraced: true, pathPattern: `^finalizer table$`, class: "Payload", classCount: 2000, check: checkNoGarbage},
	{
		name: "untraced callable finalizer", isUntraced: true,
		setup: payloadClassCode + `Closer = Struct.new(:owner) { def call(id) end }
def leak(i) Payload.new.then { |o| ObjectSpace.define_finalizer(o, Closer.new(o)) } end`,
		pathPattern: `^finalizer table$`, class: "Payload", classCount: 2000, check: checkNoGarbage,
	},
	{
		name: "at_exit blocks", setup: payloadClassCode + `def leak(i) payload = Payload.new; at_exit { payload } end`,
		pathPattern: `^at_exit blocks \(end_proc\)$`, class: "Payload", classCount: 2000, detailsPattern: `Entries: \+2,000`,
	},
	{
		name: "methods of an included module",
		setup: `module Templates; end; class Action; include Templates; end
def leak(i) Templates.module_eval("def t#{i}; [1.to_s, 2.to_s].join + 3.to_s; end"); Action.new.send("t#{i}") end`,
		pathPattern: `^Templates$`, class: "(iseq)", classCount: 2000, detailsPattern: `^2,000 methods defined`,
	},
	{
		name: "methods of a superclass",
		setup: `class Templates; end; class Action < Templates; end
def leak(i) Templates.class_eval("def t#{i}; [1.to_s, 2.to_s].join + 3.to_s; end"); Action.new.send("t#{i}") end`,
		pathPattern: `^Templates$`, class: "(iseq)", classCount: 2000, detailsPattern: `^2,000 methods defined`,
	},
	{
		name: "methods of a class with a prepended module",
		setup: `class Templates; prepend Module.new; end; class Action < Templates; end
def leak(i) Templates.class_eval("def t#{i}; [1.to_s, 2.to_s].join + 3.to_s; end"); Action.new.send("t#{i}") end`,
		pathPattern: `^Templates$`, class: "(iseq)", classCount: 2000, detailsPattern: `^2,000 methods defined`,
	},
	{
		name:        "singleton methods",
		setup:       payloadClassCode + `module Routes; end; def leak(i) payload = Payload.new; Routes.define_singleton_method("r#{i}") { payload } end`,
		pathPattern: `^Routes$`, class: "Payload", classCount: 2000,
	},
	{
		name: "classes in a namespace", isVersionIndependent: true,
		setup:       payloadClassCode + `module Models; end; def leak(i) Models.const_set("M#{i}", Class.new { @payload = Payload.new }) end`,
		pathPattern: `^Models::\*$`, class: "Payload", classCount: 2000,
	},
	{
		name: "top-level classes", isVersionIndependent: true,
		setup:       payloadClassCode + `def leak(i) Object.const_set("M#{i}", Class.new { @payload = Payload.new }) end`,
		pathPattern: `^other classes and modules$`, class: "Payload", classCount: 2000,
	},
	{
		name: "reloaded classes",
		setup: payloadClassCode + `module Registry; ALL = []; end
def leak(i) Registry::ALL << Object.const_set(:Model, Class.new { @payload = Payload.new }); Object.send(:remove_const, :Model) end`,
		pathPattern: `^Registry > #<Array>$`, class: "Payload", classCount: 2000,
	},
	{
		name: "global variables", isVersionIndependent: true,
		setup:       payloadClassCode + `def leak(i) eval "$g#{i} = Payload.new" end`,
		pathPattern: `^global variables$`, class: "Payload", classCount: 2000,
	},
	{
		name: "forty equal retainers", isVersionIndependent: true,
		setup: payloadClassCode + `40.times { |i| Object.const_set("C#{i}", Class.new { @list = [] }) }
def leak(i) Object.const_get("C#{i % 40}").instance_variable_get(:@list) << Payload.new end`,
		pathPattern: `^C\d+ > #<Array>$`, skipReport: true, class: "Payload", classCount: 50,
	},
	{
		name:           "thread's reported size drops",
		setup:          threadPoolCode + `$worker = start_worker; def leak(i) $worker.call { (Thread.current[:list] ||= []) << "x" * 300 } end`,
		afterFirstDump: `$worker.call { Fiber.current }`,
		pathPattern:    `#<Thread> > .*#<Array>$`, skipReport: true, detailsPattern: `Entries: \+2,000`,
	},
	{
		name:        "thread-local variable of twenty threads",
		setup:       threadPoolCode + `$workers = Array.new(20) { start_worker }; def leak(i) $workers[i % 20].call { (Thread.current[:list] ||= []) << Payload.new } end`,
		pathPattern: `#<Thread> > .*#<Array>$`, skipReport: true, class: "Payload", classCount: 2000, detailsPattern: `Total of 20 retainers`,
		check: func(t *testing.T, _ *graph.Diff, report *heap.Analysis) {
			stacks, lists := report.Retainers[0], report.Retainers[1]
			if stacks.Path != "thread stacks" || stacks.RetainedBytes < 20<<20 || lists.InstanceCount != 20 || findTotal(lists.Classes, "Payload").Count != 2200 {
				t.Errorf("expected the stacks and then the arrays, got %s and %s", stacks.Path, lists.Path)
			}
		},
	},
	{
		name: "many fiber-local variables",
		setup: payloadClassCode + `module App; FIBER = Fiber.new { Fiber.yield }.tap(&:resume); end
def leak(i) Thread.current["key#{i}"] = Payload.new end`,
		pathPattern: `^VM > (#<Ractor> > )?#<Thread>( > #<Fiber>)?$`, class: "Payload", classCount: 2000,
		check: func(t *testing.T, diff *graph.Diff, _ *heap.Analysis) {
			if slices.ContainsFunc(diff.Retainers, func(h graph.Growth) bool { return h.Path == "thread stacks" }) {
				t.Error("the table of variables is taken for a stack")
			}
		},
	},
	{
		name: "array's own size drops", isVersionIndependent: true,
		setup:          payloadClassCode + `module App; LIST = Array.new(1_000_000, 0); end; def leak(i) App::LIST << Payload.new end`,
		afterFirstDump: `App::LIST.replace(App::LIST.grep(Payload))`,
		pathPattern:    `^App > #<Array>$`, class: "Payload", classCount: 2000,
	},
	{
		name: "sibling entry is deleted", isVersionIndependent: true,
		setup:          payloadClassCode + `module App; STORE = { leak: [] }; end; Thread.new { App::STORE[:cache] = "x" * 10_000_000; nil }.join; def leak(i) App::STORE[:leak] << Payload.new end`,
		afterFirstDump: `App::STORE.delete(:cache).clear`, // A stale word on the machine stack may retain the string.
		pathPattern:    `^App > #<Hash> > #<Array>$`, class: "Payload", classCount: 2000,
	},
	{
		name: "array is replaced by a longer copy", isVersionIndependent: true,
		setup:       payloadClassCode + `module App; @list = []; def self.add(entry) @list += [entry] end end; def leak(i) App.add(Payload.new) end`,
		pathPattern: `^App > #<Array>$`, class: "Payload", classCount: 2000,
	},
	{
		name: "three tables share their keys",
		setup: payloadClassCode + `module Poller
  READ = {}
  WRITE = {}
  TIMERS = {}
end
def leak(i) key = Payload.new; Poller::READ[key] = Poller::WRITE[key] = Poller::TIMERS[key] = 1 end`,
		pathPattern: `^Poller > #<Hash>$`, class: "Payload", classCount: 2000,
		check: func(t *testing.T, diff *graph.Diff, report *heap.Analysis) {
			for i := range 3 {
				if h := diff.Retainers[i]; h.EntryCount != 2000 || h.SharedCount != 4000 || len(h.SharedWith) != 2 {
					t.Errorf("diff: table %d has %q", i, h.FormatLines(true))
				}
				if h := report.Retainers[i]; h.EntryCount != 2200 || !isWithinTolerance(h.SharedCount, 4400, 0.01) || len(h.SharedWith) != 2 {
					t.Errorf("report: table %d has %q", i, h.FormatContents())
				}
			}
		},
	},
	{
		name:        "substrings share their parents",
		setup:       `module Index; TAILS = []; end; def leak(i) Index::TAILS << ("\xff".b * 50_000)[-1000..] if i % 20 == 0 end`,
		pathPattern: `^Index > #<Array>$`, detailsPattern: `Shared buffers: 4\.8 MiB of 100 hidden parents, kept alive by 100 slices`,
	},
	{
		name: "array slices share their parents", isVersionIndependent: true,
		setup:       `module Index; HEADS = []; end; def leak(i) Index::HEADS << Array.new(10_000, i)[0, 200] if i % 20 == 0 end`,
		pathPattern: `^Index > #<Array>$`, detailsPattern: `of 100 hidden parents, kept alive by 100 slices`,
	},
	{
		name:        "method names are immortal symbols",
		setup:       `def leak(i) 5.times { |j| Object.new.singleton_class.alias_method(:"name_#{i}_#{j}", :to_s) } end`,
		pathPattern: `^symbol table$`, skipReport: true, class: "Symbol", classCount: 10_000, detailsPattern: `10,0\d\d symbols`,
		check: func(t *testing.T, _ *graph.Diff, report *heap.Analysis) {
			if !slices.ContainsFunc(report.Retainers, func(h graph.Retainer) bool { return h.Path == "symbol table" && h.EntryCount > 11_000 }) {
				t.Error("the report does not list the symbol table")
			}
		},
	},
	{
		name: "deep path through a class method's closure",
		setup: payloadClassCode + `module Database
  module Adapters
    %w[Handler Manager Config Pool Connection].each { |name| const_set(name, Struct.new(:target)) }
  end
  def self.connect
    handler = %w[Connection Pool Config Manager Handler].reduce([]) { |target, name| Adapters.const_get(name).new({ default: target }) }
    define_singleton_method(:handler) { handler }
  end
end
Thread.new { Database.connect }.join
def leak(i) 5.times.reduce(Database.handler) { |owner, _| owner.target[:default] } << Payload.new end`,
		pathPattern: `^Database > \(method closure\) > #<Handler> > #<Manager> > #<Config> > #<Pool> > #<Database::Adapters::Connection> > #<Hash> > #<Array>$`,
		class:       "Payload", classCount: 2000,
	},
}

func checkNoGarbage(t *testing.T, _ *graph.Diff, report *heap.Analysis) {
	if report.Garbage.Count > 100 {
		t.Errorf("%d objects are unreachable after GC.start", report.Garbage.Count)
	}
}

func (c *leakCase) run(t *testing.T, ruby rubytest.Ruby) {
	program := fmt.Sprintf("%s\n200.times { |i| leak(i) }\ngc_and_dump\n%s\n200.upto(2199) { |i| leak(i) }\ngc_and_dump", c.setup, c.afterFirstDump)
	if !c.isUntraced {
		program = startTracingCode + program
	}
	r := runRuby(t, ruby, program)
	report := r.analyzeDump(1)
	diff := graph.Compare(r.readDump(0).Graph, report.Graph)
	if len(diff.Retainers) == 0 {
		t.Fatal("no retainer grew")
	}

	first, path := diff.Retainers[0], regexp.MustCompile(c.pathPattern)
	details := strings.Join(first.FormatLines(true), "\n")
	if !path.MatchString(first.Path) || findTotal(first.Classes, c.class).Count != c.classCount || !regexp.MustCompile(c.detailsPattern).MatchString(details) {
		t.Errorf("diff: the first retainer is %s with %+v and %q", first.Path, first.Classes, details)
	}
	if !c.skipReport && !path.MatchString(report.Retainers[0].Path) {
		t.Errorf("report: the first retainer is %s", report.Retainers[0].Path)
	}
	var listedBytes int64
	for _, h := range diff.Retainers {
		listedBytes += h.Bytes
	}
	if 10*listedBytes < 9*max(diff.GrowthBytes, diff.Bytes) || listedBytes+diff.Remainder.Bytes != diff.GrowthBytes {
		t.Errorf("the retainers account for %d of %d bytes, and the remainder is %d", listedBytes, diff.GrowthBytes, diff.Remainder.Bytes)
	}
	if c.check != nil {
		c.check(t, diff, report)
	}
}

func TestLeaksAreAttributedToTheirRetainer(t *testing.T) {
	t.Parallel()
	rubytest.SkipIfShort(t, "parses several large heap dumps")
	for _, c := range leakCases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			if c.isVersionIndependent {
				c.run(t, rubytest.RequireNewest(t))
			} else {
				rubytest.ForEach(t, c.run)
			}
		})
	}
}

func TestGarbageIsNotClassifiedAsFinalizerRoots(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		report := runRuby(t, ruby, payloadClassCode+`
def call_with(*arguments) arguments.size end
GC.disable
Thread.new { 1000.times { payload = Payload.new; call_with(*[proc { payload }], payload) }; nil }.join
dump`).analyzeDump(0)
		if payloads := findTotal(report.Classes.Totals, "Payload"); payloads.Count != 1000 || payloads.RetainedBytes > 10_000 {
			t.Errorf("expected 1,000 unreachable objects, got %+v", payloads)
		}
	})
}
