package live

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"testing"

	"gcview/engine"
	"gcview/engine/proc"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

// readClassRows reads the entire heap, and returns its rows by name.
func readClassRows(t *testing.T, source *Source) (*snapshot.ClassTable, map[string]snapshot.ClassRow) {
	t.Helper()
	source.SetClassSampling(engine.ClassSamplingReport)
	table, rows := source.Snapshot().Classes, map[string]snapshot.ClassRow{}
	if table == nil || table.GetReadFraction() != 1 {
		t.Fatalf("the class table is %+v, expected the entire heap", table)
	}
	for _, row := range table.Rows {
		rows[row.Name] = row
	}
	return table, rows
}

func forEachRubyFixture(t *testing.T, test func(*testing.T, *rubyFixture)) {
	t.Helper()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		t.Parallel()
		test(t, startFixture(t, ruby))
	})
}

func TestHistogramEqualsEachObject(t *testing.T) {
	t.Parallel()
	forEachRubyFixture(t, func(t *testing.T, w *rubyFixture) {
		// The lazy sweep leaves the instances of Garbage unswept.
		w.evalCode[string](`module App; class Plain; end; class Text < String; end; class List < Array; end; class Table < Hash; end
			Pair = Struct.new(:a, :b); class Failure < StandardError; end; class Garbage; end; class Extended; prepend Comparable; end; end
			App.const_set("Ünïcode", Class.new); unnamed = Class.new(App::Plain)
			$kept = App.constants.flat_map { |name| Array.new(100 * name.size) { App.const_get(name).new } }
			$kept << Array.new(300) { App::Extended.new.extend(Enumerable) } << Array.new(70) { unnamed.new } << Array.new(40) { App::Text.new("x" * 200) }
			GC.disable; 25_000.times { App::Garbage.new; $kept << App::Plain.new }; GC.enable; GC.start(immediate_sweep: false)
			STDOUT.syswrite(RESTING); STDIN.sysread(1, BUFFER)`)
		waitUntilSleeping(t, w.pid)
		source := w.attach()
		table, rows := readClassRows(t, source)
		if source.Snapshot().Phase != snapshot.PhaseSweep || table.Age != 0 {
			t.Errorf("the phase is %v and the age %v, expected a lazy sweep at rest", source.Snapshot().Phase, table.Age)
		}
		w.evalCode[string]("")
		expected := w.evalCode[map[string]int64](`counts = Hash.new(0); GC.disable
			ObjectSpace.each_object(Object) { |o| counts[o.class.name || "(anonymous #{o.class.superclass})"] += 1 }
			counts.select { |name, _| name =~ /App::|^(IO|Thread|Encoding|Module)$/ }`)
		if len(expected) != 14 {
			t.Fatalf("each_object counted %v, expected 14 classes", expected)
		}
		for name, count := range expected {
			if rows[name].Count != count {
				t.Errorf("%s has %d instances, expected %d", name, rows[name].Count, count)
			}
		}
		if row := rows["App::Plain"]; row.SlotBytes != 40*row.Count || rows["(iseq)"].Count == 0 || rows["(hidden Array)"].Count == 0 || rows["(unknown)"].Count != 0 {
			t.Errorf("the rows are %+v", table.Rows)
		}
	})
}

func TestChangeIsRelativeToLastMajorGC(t *testing.T) {
	t.Parallel()
	forEachRubyFixture(t, func(t *testing.T, w *rubyFixture) {
		w.runCode(`class Grows; end; class Shrinks; end; class Stays; end; GC.disable
			$kept = [Grows, Shrinks, Stays].map { |c| Array.new(3000) { c.new } }; GC.enable; GC.start; GC.disable; 500.times { $kept[0] << Grows.new }`)
		source := w.attach()
		expectChanges := func(grows, shrinks int64) {
			t.Helper()
			table, rows := readClassRows(t, source)
			for name, change := range map[string]int64{"Grows": grows, "Shrinks": shrinks, "Stays": 0} {
				// The machine stack may retain an object.
				if got := rows[name].Change; !got.Known || got.Value < change || got.Value > change+2 || table.IsChangeEstimated {
					t.Errorf("the change of %s is %v, expected exactly %d", name, got, change)
				}
			}
		}
		expectChanges(500, 0)
		w.runCode(`$young = Array.new(2000) { Shrinks.new }; GC.enable; GC.start; GC.disable`)
		expectChanges(0, 0)
		w.runCode(`$young.clear; GC.enable; GC.start(full_mark: false); GC.disable`)
		expectChanges(0, -2000)

		w.runCode(`GC.enable; GC.start(full_mark: false) until GC.latest_gc_info(:major_by).nil?`)
		if table, rows := readClassRows(t, w.attach()); table.BaselineGC.Known || rows["Grows"].Change.Known {
			t.Errorf("after an unobserved major GC, the baseline is %v and the row %+v", table.BaselineGC, rows["Grows"])
		}
	})
}

func TestPromotionsNameTheRetainedClass(t *testing.T) {
	t.Parallel()
	forEachRubyFixture(t, func(t *testing.T, w *rubyFixture) {
		w.runCode(`class Kept; end; class Dropped; end; class Holder; attr_writer :item; end; $holders = Array.new(700) { Holder.new }; 4.times { GC.start }`)
		source := w.attach()
		readClassRows(t, source)
		w.runCode(`GC.disable; $kept = []
			60_000.times { |i| a = Kept.new; b = Dropped.new; $kept << a if i % 10 != 0; $kept << b if i % 100 == 0 }
			GC.enable; 3.times { GC.start(full_mark: false) }; GC.disable; $holders.each { |h| h.item = Object.new }
			$files = Array.new(90) { File.open(File::NULL).tap(&:close) }`)
		table, rows := readClassRows(t, source)
		top, topType := snapshot.SelectPromotionRows(table.Rows)[0], snapshot.SelectPromotionRows(table.TypeRows)[0]
		t.Logf("Kept %d of 54000, Dropped %d of 600", top.PromotedCount, rows["Dropped"].PromotedCount)
		if top.Name != "Kept" || math.Abs(float64(top.PromotedCount)/54_000-1) > 0.05 || topType.Name != "T_OBJECT" {
			t.Errorf("the top rows are %+v and %+v, expected 54,000 promotions of Kept", top, topType)
		}
		if got := rows["Holder"]; got.RememberedCount != 700 || got.PromotedCount != 0 {
			t.Errorf("the row is %+v, expected 700 remembered objects and no promotion", got)
		}
		expected := w.evalCode[int64](`ObjectSpace.each_object(File).count { |f| !ObjectSpace.dump(f).include?('"wb_protected":true') }`)
		if got := rows["File"].UnprotectedCount; got != expected {
			t.Errorf("%d Files are WB-unprotected, expected %d", got, expected)
		}
	})
}

func TestPromotionsAcrossCompactionAreUnknown(t *testing.T) {
	t.Parallel()
	forEachRubyFixture(t, func(t *testing.T, w *rubyFixture) {
		w.runCode(`class Kept; end; 4.times { GC.start }`)
		source := w.attach()
		readClassRows(t, source)
		w.runCode(`GC.disable; $kept = Array.new(50_000) { Kept.new }; GC.enable; GC.compact; 3.times { GC.start }; GC.disable`)
		_, rows := readClassRows(t, source)
		if count := rows[snapshot.UnknownClassName].PromotedCount; math.Abs(float64(count)/50_000-1) > 0.05 {
			t.Errorf("%d promotions have an unknown class, expected 50,000", count)
		}
	})
}

func TestReusedClassAddressesHaveNewNames(t *testing.T) {
	t.Parallel()
	forEachRubyFixture(t, func(t *testing.T, w *rubyFixture) {
		const classCount, roundCount = 200, 4
		source := w.attach()
		w.runCode(`$addresses = []; class Moved; end; $moved = Array.new(40_000) { Moved.new }.each_slice(20).map(&:first); 4.times { GC.start }`)
		for round := range roundCount {
			w.runCode(fmt.Sprintf(`Object.constants.grep(/^Round/).each { |name| Object.send(:remove_const, name) }; $kept = nil
				%d.odd? ? GC.compact : GC.start
				$kept = Array.new(%d) { |i| Object.const_set("Round%[1]d_#{i}", Class.new).new }; 3.times { GC.start(full_mark: false) }
				$addresses.concat($kept.map { |o| ObjectSpace.dump(o.class)[/0x\h+/] })`, round, classCount))
			_, rows := readClassRows(t, source)
			for i := range classCount {
				if name := fmt.Sprintf("Round%d_%d", round, i); rows[name].Count != 1 {
					t.Fatalf("%s has %d instances, expected 1", name, rows[name].Count)
				}
			}
			if got := rows["Moved"]; got.PromotedCount != 0 {
				t.Errorf("compaction counted as promotion: %+v", got)
			}
		}
		if count := w.evalCode[int](`$addresses.uniq.size`); count == classCount*roundCount {
			t.Error("no address was reused")
		}
	})
}

// Classes without instances reuse the addresses of classes whose instances are garbage.
func TestConcurrentCollectionsNeverGiveWrongName(t *testing.T) {
	t.Parallel()
	forEachRubyFixture(t, func(t *testing.T, w *rubyFixture) {
		w.runCode(`def define(name) Object.const_set(name, Class.new).tap { Object.send(:remove_const, name) } end`)
		source := w.attach()
		w.sendCode(`n = 0; until IO.select([STDIN], nil, nil, 0)
				$used = Array.new(50) { define("Used#{n += 1}") }.map { |c| Array.new(40) { c.new } }.first(5)
				n % 1400 == 50 ? GC.compact : GC.start(full_mark: n % 300 == 50, immediate_sweep: false)
				$empty = Array.new(50) { define("Empty#{n += 1}") }; sleep 0.001
			end; n`)
		usedNames := map[string]bool{}
		waitUntil(t, "300 classes were read", func() bool {
			source.SetClassSampling(engine.ClassSamplingReport)
			for _, row := range cmp.Or(source.Snapshot().Classes, &snapshot.ClassTable{}).Rows {
				if strings.HasPrefix(row.Name, "Empty") {
					t.Fatalf("a class without instances has the row %+v", row)
				} else if strings.HasPrefix(row.Name, "Used") {
					usedNames[row.Name] = true
				}
			}
			return len(usedNames) >= 300
		})
	})
}

func TestDisplayedPagesHaveSlotClasses(t *testing.T) {
	t.Parallel()
	forEachRubyFixture(t, func(t *testing.T, w *rubyFixture) {
		address := w.evalCode[snapshot.Address](`class Marker; end; $marker = Marker.new; GC.disable; ObjectSpace.dump($marker)[/0x\h+/].hex`)
		source := w.attach()
		if mustReadFrame(t, source).Classes != nil {
			t.Error("classes were read although sampling is off")
		}
		source.SetClassSampling(engine.ClassSamplingDisplayed)
		waitUntil(t, "the slot has its class", func() bool {
			s := mustReadFrame(t, source)
			for _, page := range s.Pools[0].Pages {
				if slot, ok := page.SlotAt(address); ok && page.Classes.BySlot != nil {
					return s.Classes.Names[page.Classes.BySlot[slot]] == "Marker"
				}
			}
			return false
		})
	})
}

func TestReadingClassesOfForkedWorkerSharesItsPages(t *testing.T) {
	t.Parallel()
	w := startFixture(t, rubytest.RequireNewest(t))
	pid := w.evalCode[int](`class Shared; end; $kept = Array.new(200_000) { Shared.new }; GC.start; GC.disable
		r, $w = IO.pipe; ready, signal = IO.pipe; pid = fork { $w.close; signal.close; r.read; exit! }; signal.close; ready.read; pid`)
	waitUntilSleeping(t, w.pid, pid)
	readPrivateKiB := func() int {
		return w.evalCode[int](fmt.Sprintf(`File.read(%q)[/Private_Dirty: *(\d+)/, 1].to_i`, proc.Path(pid, "smaps_rollup")))
	}
	before := readPrivateKiB()
	_, rows := readClassRows(t, (&rubyFixture{tb: t, pid: pid}).attach())
	// The parent's own writes also make pages private.
	if growth := readPrivateKiB() - before; rows["Shared"].Count != 200_000 || growth > 1000 {
		t.Errorf("the row is %+v, and %d KiB of 8,000 became private", rows["Shared"], growth)
	}
}

func TestLongClassNameIsTruncated(t *testing.T) {
	t.Parallel()
	w := startFixture(t, rubytest.RequireNewest(t))
	w.runCode(`$kept = Array.new(9) { |i| ($class ||= Object.const_set("L" * 100_000, Class.new)).new }`)
	if _, rows := readClassRows(t, w.attach()); rows[strings.Repeat("L", 512)+"…"].Count != 9 {
		t.Errorf("no row has the truncated name: %v", rows)
	}
}
