package live

import (
	"fmt"
	"math"
	"os"
	"regexp"
	"strconv"
	"testing"

	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/proc/proctest"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

// The tests of a large malloc heap do not run in parallel for this reason either.
const reasonMallocWalkTimeout = "the malloc walk has timeouts, which a slowed test can exceed"

func readRSSBreakdown(s *Source) map[string]int64 {
	s.SetRSSSampling(true)
	return convertToMap(s.Snapshot().Memory)
}

func checkWithinTolerance(t *testing.T, label string, got, expected int64, tolerance float64) {
	t.Helper()
	relativeError := math.Abs(float64(got-expected)) / float64(expected)
	t.Logf("%s: %d for %d, off by %.3f%%", label, got, expected, 100*relativeError)
	if expected <= 0 || relativeError > tolerance {
		t.Errorf("%s is %d, expected %d within %v%%", label, got, expected, 100*tolerance)
	}
}

func checkRowsSumToRSS(t *testing.T, breakdown map[string]int64) {
	t.Helper()
	var sum int64
	for _, row := range snapshot.RSSCategories {
		sum += breakdown[row]
	}
	checkWithinTolerance(t, "the sum of the rows", sum, breakdown["rss"], 0.01)
}

// checkBreakdownSum fails if the rows of breakdown do not sum to rss within 1%, if
// other exceeds 5% of rss, or if stacks is 0.
func checkBreakdownSum(t *testing.T, breakdown map[string]int64) {
	t.Helper()
	checkRowsSumToRSS(t, breakdown)
	if breakdown["other"] > breakdown["rss"]/20 || breakdown["stacks"] == 0 {
		t.Errorf("other exceeds 5%% of rss, or stacks is 0: %v", breakdown)
	}
}

func TestRSSBreakdownMatchesMallinfo(t *testing.T) {
	rubytest.SkipIfShort(t, reasonMallocWalkTimeout)
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) { checkMatchesMallinfo(t, startFixture(t, ruby)) })
	// With this tunable, threads may have smaller heaps and the main arena uses mmap.
	t.Run("hugetlb", func(t *testing.T) {
		checkMatchesMallinfo(t, startFixture(t, rubytest.RequireNewest(t), "GLIBC_TUNABLES=glibc.malloc.hugetlb=2"))
	})
}

func checkMatchesMallinfo(t *testing.T, w *rubyFixture) {
	t.Helper()
	if !w.evalCode[bool]("begin; !!mallinfo2; rescue LoadError, StandardError; false; end") {
		t.Skip("needs Fiddle and glibc 2.33")
	}
	w.runCode("spike; GC.disable")
	source, breakdown, mallinfo := readIdleBreakdown(t, w, snapshot.AllocatorGlibc, "mallinfo2", "used")
	checkWithinTolerance(t, "malloc_used", breakdown["malloc_used"], mallinfo["used"], 0.05)
	checkWithinTolerance(t, "malloc_free", breakdown["malloc_free"], mallinfo["free"], 0.05)
	checkWithinTolerance(t, "malloc_trim", breakdown["malloc_trim"], measureReleasedBytes(t, w, `libc("malloc_trim", 0)`), 0.05)
	if after := readRSSBreakdown(source); after["malloc_trim"] > breakdown["malloc_trim"]/100 {
		t.Errorf("malloc_trim = %d immediately after a trim", after["malloc_trim"])
	}
}

func TestTransientHeapIsDetected(t *testing.T) {
	t.Parallel()
	forEachRubyAndAllocator(t, func(t *testing.T, w *rubyFixture) {
		// With GC disabled nothing is evacuated from the arena, and 40 MB of arrays fill
		// it.
		w.runCode("GC.disable; 25_000.times { Array.new(200, 0) }")
		source := w.attach()
		breakdown := readRSSBreakdown(source)
		inMalloc, inOther := breakdown["malloc_transient"], breakdown["other_transient"]
		if source.Snapshot().Source.Ruby >= "3.3" {
			if inMalloc+inOther != 0 {
				t.Errorf("there is a transient heap in %v", breakdown)
			}
			return
		}
		checkWithinTolerance(t, "the transient heap", inMalloc+inOther, layout.TransientSize, 0.01)
		if remainder := breakdown["other"] - inOther; inMalloc > breakdown["malloc_used_resident"] || max(remainder, -remainder) > 2<<20 {
			t.Errorf("it is counted in the wrong row of %v", breakdown)
		}
	})
}

// readSmapsRollup returns a field of smaps_rollup in bytes. It is exact, whereas
// /proc/PID/status lags.
func readSmapsRollup(t *testing.T, pid int, field string) int64 {
	t.Helper()
	match := regexp.MustCompile(field + `: +(\d+) kB`).FindSubmatch(mustSucceed(os.ReadFile(proc.Path(pid, "smaps_rollup")))(t))
	return mustSucceed(strconv.ParseInt(string(match[1]), 10, 64))(t) << 10
}

func TestRSSBreakdownSumUnderAllocationLoad(t *testing.T) {
	forEachAllocator(t, func(t *testing.T, env ...string) {
		w := startFixture(t, rubytest.RequireNewest(t), env...)
		w.runCode("spike")
		source := w.attach()
		w.sendCode("ring = []; loop { i = rand(2000); ring[i]&.clear; ring[i] = 'x' * rand(700..5000) }")
		for range 5 {
			breakdown := readRSSBreakdown(source)
			sum := breakdown["ruby_pages"] + breakdown["malloc_used_resident"] + breakdown["malloc_free_resident"] + breakdown["malloc_unwalked"]
			checkWithinTolerance(t, "the heaps", sum, breakdown["rss"]-breakdown["files"], 0.15)
		}
	})
}

func TestFiberStacksAreAttributed(t *testing.T) {
	t.Parallel()
	forEachRubyAndAllocator(t, func(t *testing.T, w *rubyFixture) {
		const fiberCount = 2000
		source := w.attach()
		before := readRSSBreakdown(source)
		w.runCode(fmt.Sprintf("$fibers = Array.new(%d) { Fiber.new { Fiber.yield }.tap(&:resume) }", fiberCount))
		after := readRSSBreakdown(source)
		checkRowsSumToRSS(t, after)
		if growth := after["other"] - after["other_transient"] - before["other"] + before["other_transient"]; growth > 1<<20 {
			t.Errorf("the fibers added %d unexplained bytes: %v", growth, after)
		}
		// A fiber touches at least one page of its machine stack and one of its VM stack.
		if growth := after["stacks"] - before["stacks"]; growth < fiberCount*2*proc.MinPageSize || growth < (after["rss"]-before["rss"])*2/3 {
			t.Errorf("the fibers changed the breakdown from %v to %v", before, after)
		}
	})
}

// forkIdleWorker returns a child of w that has run code and is sleeping. It exits
// when w does.
func forkIdleWorker(w *rubyFixture, code string) *rubyFixture {
	w.tb.Helper()
	pid := w.evalCode[int](`exit_reader, exit_writer = IO.pipe; ($exit_writers ||= []) << exit_writer; ready_reader, ready_writer = IO.pipe
		pid = fork { $exit_writers.each(&:close); ` + code + `; ready_writer.close; exit_reader.read; exit! }
		ready_writer.close; ready_reader.read; pid`)
	waitUntilSleeping(w.tb, pid)
	return &rubyFixture{tb: w.tb, pid: pid}
}

func TestPrivateMemoryOfWorkerMatchesPageMap(t *testing.T) {
	t.Parallel()
	forEachAllocator(t, func(t *testing.T, env ...string) {
		t.Parallel()
		w := startFixture(t, rubytest.RequireNewest(t), env...)
		w.runCode("$inherited = 'x' * (30 << 20)")
		source := forkIdleWorker(w, "$own = 'y' * (10 << 20)").attach()
		var breakdown map[string]int64
		// Another process that maps or unmaps a library changes the private file pages.
		waitUntil(t, "private equals smaps_rollup and the pagemap", func() bool {
			breakdown = readRSSBreakdown(source)
			pid := source.PID()
			return breakdown["private"] == readSmapsRollup(t, pid, "Private_Clean")+readSmapsRollup(t, pid, "Private_Dirty") &&
				breakdown["private"] == countExclusiveBytes(t, source.ruby.Process)
		})
		private, shared, pss := breakdown["private"], breakdown["shared"], breakdown["pss"]
		if private+shared != breakdown["rss"] || private < 10<<20 || shared < 30<<20 || pss < private+15<<20 || pss > private+shared/2 {
			t.Errorf("the breakdown of a worker with 10 MiB of its own and 30 MiB shared is %v", breakdown)
		}
		checkRowsSumToRSS(t, breakdown)
	})
}

func countExclusiveBytes(t *testing.T, process *proc.Process) (total int64) {
	t.Helper()
	pages := mustSucceed(process.OpenPageCounter())(t)
	defer pages.Close()
	for _, m := range mustSucceed(process.ListMappings())(t) {
		if m.Perms != "---p" && m.Path != "[vsyscall]" {
			_, exclusive := pages.CountBytes(m.Range)
			total += exclusive
		}
	}
	return total
}

func TestReadingWorkerPreservesSharedPages(t *testing.T) {
	forEachRubyAndAllocator(t, func(t *testing.T, w *rubyFixture) {
		w.runCode("$big = Array.new(400_000) { |i| 'x' * (i % 50) }; GC.start")
		worker := forkIdleWorker(w, "nil").pid
		readPrivateBytes := func() int64 {
			return proctest.ReadPrivateBytes(func() int64 {
				return readSmapsRollup(t, worker, "Private_Dirty") + readSmapsRollup(t, w.pid, "Private_Dirty")
			})
		}
		waitUntilSleeping(t, worker, w.pid)
		before := readPrivateBytes()

		source := (&rubyFixture{tb: t, pid: worker}).attach()
		source.SetRSSSampling(true)
		for _, pool := range source.Snapshot().Pools {
			for _, page := range pool.Pages {
				if page.Planes[snapshot.PlaneUsed] == nil {
					t.Fatalf("the body of page %v was not read", page.Start)
				}
			}
		}
		if after := readPrivateBytes(); after != before {
			t.Errorf("private memory went from %d to %d bytes", before, after)
		}
	})
}
