package live

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"gcview/engine/proc"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

// disableDecay keeps dirty pages between a call of mallctl and a reading.
const disableDecay = "MALLOC_CONF=dirty_decay_ms:-1"

func preloadJemalloc(tb testing.TB) string {
	tb.Helper()
	return "LD_PRELOAD=" + rubytest.RequireJemallocs(tb)[0]
}

// forEachAllocator runs test with the environment that selects each readable allocator.
func forEachAllocator(t *testing.T, test func(t *testing.T, env ...string)) {
	t.Helper()
	t.Run("glibc", func(t *testing.T) { test(t) })
	t.Run("jemalloc", func(t *testing.T) { test(t, preloadJemalloc(t)) })
}

func forEachRubyAndAllocator(t *testing.T, test func(*testing.T, *rubyFixture)) {
	t.Helper()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		forEachAllocator(t, func(t *testing.T, env ...string) { test(t, startFixture(t, ruby, env...)) })
	})
}

func checkAllocatorName(t *testing.T, source *Source, expected string) {
	t.Helper()
	if name := source.Snapshot().Source.Allocator; name != expected {
		t.Errorf("the allocator is %q, expected %q", name, expected)
	}
}

// readIdleBreakdown attaches to w, checks the consistency of its RSS breakdown, and returns
// that with the allocator's own statistics from statsCode. Their usedKey excludes Ruby's pages.
func readIdleBreakdown(t *testing.T, w *rubyFixture, allocator, statsCode, usedKey string) (source *Source, breakdown, stats map[string]int64) {
	t.Helper()
	source = w.attach()
	checkAllocatorName(t, source, allocator)
	stats = w.evalCode[map[string]int64](statsCode)
	waitUntilSleeping(t, w.pid)
	breakdown = readRSSBreakdown(source)
	if source.ruby.Layout.Page.FromMalloc {
		stats[usedKey] -= breakdown["ruby_pages"]
	}
	checkBreakdownSum(t, breakdown)
	checkSizeClassSum(t, source.Snapshot())
	if breakdown["malloc_unwalked"] != 0 {
		t.Errorf("malloc_unwalked = %d for an idle heap, expected 0", breakdown["malloc_unwalked"])
	}
	return source, breakdown, stats
}

// measureReleasedBytes returns the decrease of the anonymous memory of w during code.
func measureReleasedBytes(t *testing.T, w *rubyFixture, code string) int64 {
	t.Helper()
	before := readSmapsRollup(t, w.pid, "Anonymous")
	w.runCode(code)
	return before - readSmapsRollup(t, w.pid, "Anonymous")
}

func checkMatchesMallctl(t *testing.T, w *rubyFixture) {
	t.Helper()
	rubytest.SkipIfShort(t, reasonMallocWalkTimeout)
	if !w.evalCode[bool](`begin; load "testdata/mallctl.rb"; rescue LoadError; false; end`) {
		t.Skip("needs Fiddle")
	}
	// The first calls fill the thread cache.
	w.runCode("spike; GC.disable; 2.times { read_jemalloc_stats }")
	_, breakdown, expected := readIdleBreakdown(t, w, snapshot.AllocatorJemalloc, "read_jemalloc_stats", "malloc_used")
	for _, key := range []string{"malloc_used", "malloc_active", "malloc_dirty"} {
		checkWithinTolerance(t, key, breakdown[key], expected[key], 0.001)
	}
	// stats.metadata also counts the untouched parts of the radix tree's 2 MiB leaves.
	if metadata := breakdown["malloc_metadata"]; metadata <= 0 || metadata > expected["metadata"] {
		t.Errorf("malloc_metadata = %d, expected a part of stats.metadata, %d", metadata, expected["metadata"])
	}
	if breakdown["malloc_free_slabs"]+breakdown["malloc_free_dirty"] > breakdown["malloc_free_resident"] ||
		breakdown["malloc_trim_background"] != breakdown["malloc_trim"] {
		t.Errorf("the breakdown of an idle heap is inconsistent: %v", breakdown)
	}

	released := measureReleasedBytes(t, w, "purge_jemalloc")
	checkWithinTolerance(t, "malloc_trim", breakdown["malloc_trim"], released, float64(1<<20)/float64(released))
}

// checkSizeClassSum fails unless the size classes of s are ordered and sum to malloc_used.
func checkSizeClassSum(t *testing.T, s *snapshot.Snapshot) {
	t.Helper()
	var sum, previousMaxSize int64
	for _, class := range s.MallocSizeClasses {
		if class.MinSize <= previousMaxSize || class.Bytes < class.Count*class.MinSize || class.Bytes > class.Count*class.MaxSize {
			t.Errorf("the size class %+v is inconsistent, or overlaps the one up to %d", class, previousMaxSize)
		}
		sum, previousMaxSize = sum+class.Bytes, class.MaxSize
	}
	checkWithinTolerance(t, "the sum of the size classes", sum, s.Memory.Get("malloc_used").Value, 0.001)
}

func TestRSSBreakdownMatchesMallctl(t *testing.T) {
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		for _, library := range rubytest.RequireJemallocs(t) {
			t.Log(library)
			checkMatchesMallctl(t, startFixture(t, ruby, "LD_PRELOAD="+library, disableDecay))
		}
	})
}

func TestRSSBreakdownMatchesMallctlWithOptions(t *testing.T) {
	for _, option := range []string{"narenas:1", "retain:false", "tcache:false"} {
		t.Run(option, func(t *testing.T) {
			checkMatchesMallctl(t, startFixture(t, rubytest.RequireNewest(t), preloadJemalloc(t), disableDecay+","+option))
		})
	}
}

// buildInterpreter links an executable from libruby and linkerArguments.
func buildInterpreter(t *testing.T, ruby rubytest.Ruby, linkerArguments ...string) rubytest.Ruby {
	t.Helper()
	flags := strings.Fields(string(ruby.Output(t, nil, "-rrbconfig", "-e",
		`print RbConfig.expand(+"-I$(rubyhdrdir) -I$(rubyarchhdrdir) -L$(libdir) -Wl,-rpath,$(libdir) $(LIBRUBYARG_SHARED)")`)))
	_, compilerErr := exec.LookPath("cc")
	_, headerErr := os.Stat(strings.TrimPrefix(flags[0], "-I") + "/ruby.h")
	rubytest.RequireDependency(t, compilerErr == nil && headerErr == nil, "cc and Ruby's headers")
	ruby.Path = filepath.Join(t.TempDir(), "ruby")
	arguments := slices.Concat([]string{"-o", ruby.Path, "testdata/embed.c", "-Wl,--no-as-needed"}, linkerArguments, flags)
	if out, err := exec.CommandContext(t.Context(), "cc", arguments...).CombinedOutput(); err != nil {
		t.Fatalf("cc: %v\n%s", err, out)
	}
	return ruby
}

func TestRSSBreakdownMatchesMallctlWhenLinked(t *testing.T) {
	ruby := rubytest.RequireNewest(t)
	t.Run("shared", func(t *testing.T) {
		checkMatchesMallctl(t, startFixture(t, buildInterpreter(t, ruby, rubytest.RequireJemallocs(t)[0]), disableDecay))
	})
	t.Run("static", func(t *testing.T) {
		archive := rubytest.RequireLibrary(t, "libjemalloc_pic.a")
		checkMatchesMallctl(t, startFixture(t, buildInterpreter(t, ruby, "-rdynamic", "-Wl,-u,malloc", archive, "-lm"), disableDecay))
	})
}

func TestBackgroundThreadIsDetected(t *testing.T) {
	t.Parallel()
	w := startFixture(t, rubytest.RequireNewest(t), preloadJemalloc(t), disableDecay+",background_thread:true")
	w.runCode("Array.new(100) { 'x' * 100_000 }.each(&:clear)")
	source := w.attach()
	// The thread sets its own name after it has started.
	waitUntil(t, "malloc_trim_background is 0", func() bool {
		breakdown := readRSSBreakdown(source)
		return breakdown["malloc_trim"] > 1<<20 && breakdown["malloc_trim_background"] == 0
	})

	// A forked process has no background thread.
	worker := forkIdleWorker(w, "Array.new(100) { 'x' * 100_000 }.each(&:clear)")
	if breakdown := readRSSBreakdown(worker.attach()); breakdown["malloc_trim_background"] < 1<<20 {
		t.Errorf("malloc_trim_background of a worker is below 1 MiB: %v", breakdown)
	}
}

func TestAllocatorIsIdentified(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name, allocator string
		preloads        []string
		isReadable      bool
	}{
		{"tcmalloc", "tcmalloc", []string{"libtcmalloc_minimal.so.4"}, false},
		{"mimalloc", "mimalloc", []string{"libmimalloc.so.2"}, false},
		{"unused jemalloc", snapshot.AllocatorGlibc, []string{"libc.so.6", "libjemalloc.so.2"}, true},
		{"wrapper of glibc", snapshot.AllocatorGlibc, []string{"libc_malloc_debug.so.0"}, true},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			var paths []string
			for _, fileName := range test.preloads {
				paths = append(paths, rubytest.RequireLibrary(t, fileName))
			}
			source := startFixture(t, rubytest.RequireNewest(t), "LD_PRELOAD="+strings.Join(paths, ":")).attach()
			checkAllocatorName(t, source, test.allocator)
			checkMallocIsKnown(t, source, test.isReadable)
		})
	}
}

func TestFailedAllocatorSearchIsRepeated(t *testing.T) {
	t.Parallel()
	ruby := mustSucceed(Open(startFixture(t, rubytest.RequireNewest(t)).pid))(t)
	defer func() { _ = ruby.Close() }()
	// As after a torn read of the main arena, no heap contains the block.
	objspace := ruby.Objspace
	ruby.Objspace = ruby.Image.Mapping.Start
	if _, allocator := ruby.getAllocator(); allocator != nil {
		t.Fatal("an allocator accepted an address in the interpreter's image")
	}
	ruby.Objspace = objspace
	if name, allocator := ruby.getAllocator(); allocator == nil {
		t.Errorf("the allocator %q is still unreadable in the second search", name)
	}
}

func checkMallocIsKnown(t *testing.T, source *Source, expected bool) {
	t.Helper()
	breakdown, s := readRSSBreakdown(source), source.Snapshot()
	hasMallocKey := slices.ContainsFunc(s.Memory, func(v snapshot.Value) bool { return strings.HasPrefix(v.Name, "malloc_") })
	if hasMallocKey != expected || (s.MallocSizeClasses != nil) != expected || breakdown["ruby_live"] == 0 || breakdown["other"] == 0 && !expected {
		t.Errorf("expected malloc's keys and size classes to be known: %v; got %v and %v", expected, breakdown, s.MallocSizeClasses)
	}
}

// The allocator also initializes glibc's main arena, which must not be reported.
func TestUnrecognizedAllocatorIsNamedByItsFile(t *testing.T) {
	t.Parallel()
	ruby, library := rubytest.RequireNewest(t), rubytest.BuildLibrary(t, "testdata/bump_allocator.c")
	source := startFixture(t, ruby, "LD_PRELOAD="+library).attach()
	checkAllocatorName(t, source, "bump_allocator.so")
	checkMallocIsKnown(t, source, false)
}

func TestSizeClassesShowLeakedBlocks(t *testing.T) {
	t.Parallel()
	forEachAllocator(t, func(t *testing.T, env ...string) {
		t.Parallel()
		w := startFixture(t, rubytest.RequireNewest(t), env...)
		source := w.attach()
		countBlocks := func(size int64) int64 {
			source.SetRSSSampling(true)
			for _, class := range source.Snapshot().MallocSizeClasses {
				if class.MinSize <= size && size <= class.MaxSize {
					return class.Count
				}
			}
			return 0
		}
		// A thread cache may supply or keep a few blocks.
		for size, count := range map[int64]int64{1100: 5000, 16_000: 1000, 1_100_000: 30} {
			before := countBlocks(size)
			w.runCode(fmt.Sprintf("($leaked ||= []) << Array.new(%d) { String.new(capacity: %d) }", count, size))
			checkWithinTolerance(t, fmt.Sprintf("new blocks of %d bytes", size), countBlocks(size)-before, count, 0.02)
		}
	})
}

// startRedis starts a server on a free loopback port and returns its URL.
func startRedis(t *testing.T) string {
	t.Helper()
	_, err := exec.LookPath("redis-server")
	rubytest.RequireDependency(t, err == nil, "redis-server")
	listener := mustSucceed(net.Listen("tcp", "127.0.0.1:0"))(t)
	address := listener.Addr().(*net.TCPAddr)
	if err := listener.Close(); err != nil {
		t.Fatal(err)
	}
	startAndWaitForLine(t, exec.CommandContext(t.Context(), "redis-server",
		"--bind", "127.0.0.1", "--port", strconv.Itoa(address.Port), "--save", "", "--dir", t.TempDir()), "Ready to accept connections")
	return "redis://" + address.String()
}

// startAndWaitForLine starts cmd and returns when a line of its output contains text.
func startAndWaitForLine(t *testing.T, cmd *exec.Cmd, text string) {
	t.Helper()
	lines := bufio.NewScanner(mustSucceed(cmd.StdoutPipe())(t))
	cmd.Stderr = cmd.Stdout
	var output []string
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // Cancelling the test's context kills the process.
	for lines.Scan() {
		if strings.Contains(lines.Text(), text) {
			return
		}
		output = append(output, lines.Text())
	}
	t.Fatalf("%s exited before it printed %q:\n%s", cmd.Path, text, strings.Join(output, "\n"))
}

func TestSidekiqAfterSpikeIsExplainedUnderJemalloc(t *testing.T) {
	rubytest.SkipIfShort(t, reasonMallocWalkTimeout)
	if err := proc.CheckPlatform(); err != nil {
		t.Skip(err)
	}
	cmd := rubytest.RequireGems(t, "sidekiq").Command(t.Context(), "--enable-gems", "-e", `load Gem.bin_path("sidekiq", "sidekiq")`,
		"--", "--concurrency", "4", "--require", "./testdata/sidekiq_spike.rb")
	cmd.Env = append(cmd.Env, preloadJemalloc(t), "REDIS_URL="+startRedis(t))
	startAndWaitForLine(t, cmd, "finished")
	breakdown := readRSSBreakdown((&rubyFixture{tb: t, pid: cmd.Process.Pid}).attach())
	// The transient heap is part of other, but has a row of its own.
	unexplained := breakdown["other"] - breakdown["other_transient"] + breakdown["malloc_unwalked"]
	t.Logf("%.2f%% is unexplained: %v", 100*float64(unexplained)/float64(breakdown["rss"]), breakdown)
	checkRowsSumToRSS(t, breakdown)
	if unexplained > breakdown["rss"]/20 || breakdown["malloc_free_resident"] < breakdown["rss"]/10 {
		t.Errorf("expected at most 5%% of rss unexplained, and at least 10%% free in malloc: %v", breakdown)
	}
}
