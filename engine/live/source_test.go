package live

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"gcview/engine"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

func TestLastFrameIsAvailableAfterExit(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		w := startFixture(t, ruby, "RUBY_GC_MALLOC_LIMIT=20000000", "SECRET=1")
		source := w.attach()
		count := w.evalCode[int64]("churn(5, 200); GC.start; GC.disable; GC.count")
		waitUntil(t, "the poller has seen it", func() bool { return source.poller.position().completedCount == count })
		w.sendCode("exit")
		err := source.Next(t.Context(), engine.GranularityCycle)
		for err == nil {
			err = source.Next(t.Context(), engine.GranularityCycle)
		}
		last := source.Snapshot()
		if !errors.Is(err, io.EOF) || !errors.Is(source.Play(t.Context(), time.Second), io.EOF) {
			t.Errorf("it ends with %v", err)
		}
		if last.CompletedGCCount() != count || last.Records[len(last.Records)-1].GC != count || len(last.Pools[0].Pages) == 0 {
			t.Errorf("the last frame has finished %d cycles and has records %+v, expected %d", last.CompletedGCCount(), last.Records, count)
		}
		if diff := cmp.Diff(map[string]string{"RUBY_GC_MALLOC_LIMIT": "20000000"}, last.Source.Settings); diff != "" {
			t.Error(diff)
		}
	})
}

func TestSourceReattachesAfterExec(t *testing.T) {
	rubies := rubytest.RequireAll(t)
	w, next := startFixture(t, rubies[0]), rubies[len(rubies)-1]
	w.runCode("200.times { GC.start(full_mark: false) }")
	source := w.attach()
	w.runCode(fmt.Sprintf("at_exit { exec 'env', %q, '--disable-gems', 'testdata/fixture.rb' }", next.Path))
	w.sendCode("exit")
	for source.Snapshot().Cycle >= 200 {
		if err := source.Next(t.Context(), engine.GranularityPhase); err != nil {
			t.Fatal(err)
		}
	}
	if got := source.Snapshot().Source.Ruby; got != next.Version {
		t.Errorf("Source.Ruby after exec = %s, expected %s", got, next.Version)
	}
	checkGCCount(t, w, source)
}

func TestNextWaitsForGranularity(t *testing.T) {
	w := startFixture(t, rubytest.RequireNewest(t))
	w.runCode("GC.start; GC.disable")
	source := w.attach()
	w.runCode("Array.new(10_000) { Object.new }") // 4.0 counts allocations in batches.
	if err := source.Next(t.Context(), engine.GranularityStep); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := source.Next(ctx, engine.GranularityPhase); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("with no collection, Next gives %v", err)
	}
	before := source.Snapshot().CompletedGCCount()
	w.sendCode("GC.enable; GC.start")
	if err := source.Next(t.Context(), engine.GranularityCycle); err != nil || source.Snapshot().CompletedGCCount() != before+1 {
		t.Errorf("Next went from %d to %d cycles: %v", before, source.Snapshot().CompletedGCCount(), err)
	}
}

func TestTypesAreReadForVisiblePages(t *testing.T) {
	w := startFixture(t, rubytest.RequireNewest(t))
	w.runCode("populate")
	source := w.attach()
	pages := source.Snapshot().Pools[0].Pages
	visiblePage := pages[0].Start
	source.SetVisiblePages([]snapshot.Address{visiblePage})
	w.runCode("GC.start") // This invalidates all cached slot types.
	for _, page := range mustReadFrame(t, source).Pools[0].Pages {
		if known := page.Types != nil; known != (page.Start == visiblePage) {
			t.Errorf("the types of page %v are known: %v", page.Start, known)
		}
	}

	waitUntilSleeping(t, w.pid)
	mustReadFrame(t, source)
	structCountBefore := source.heap.StructCount
	source.SetVisiblePages([]snapshot.Address{pages[1].Start})
	waitUntil(t, "the newly visible page has slot types", func() bool {
		return source.Play(t.Context(), 0) == nil && source.Snapshot().Pools[0].Pages[1].Types != nil
	})
	if source.heap.StructCount != structCountBefore {
		t.Error("the bitmaps of an idle heap were read again")
	}
}

func TestRecordsArePublishedWhilePagesAreThrottled(t *testing.T) {
	w := startFixture(t, rubytest.RequireNewest(t))
	source := w.attach()
	first := source.Snapshot()
	source.limiter.recordingBudget.consume(time.Now(), 1000)
	count := w.evalCode[int64]("GC.start; GC.disable; GC.count")
	for source.Snapshot().CompletedGCCount() < count {
		if err := source.Next(t.Context(), engine.GranularityCycle); err != nil {
			t.Fatal(err)
		}
	}
	if frame := source.Snapshot(); len(frame.Records) == 0 || !slices.Equal(frame.Pools[0].Pages, first.Pools[0].Pages) {
		t.Errorf("with no budget there are %d records, or new pages", len(frame.Records))
	}
}

func TestTransientGCDisableIsNotReported(t *testing.T) {
	w := startFixture(t, rubytest.RequireNewest(t))
	source := w.attach()
	isDisabled := func(s *Source) bool { return mustReadFrame(t, s).Switches&snapshot.SwitchDisabled != 0 }
	start := time.Now()
	if isDisabled(source) {
		t.Error("SwitchDisabled is set initially")
	}
	w.runCode("GC.start; GC.disable") // Before its first collection the process is treated as booting.
	waitUntil(t, "it is shown", func() bool { return isDisabled(source) })
	if time.Since(start) < minDisabledTime || !isDisabled(w.attach()) {
		t.Error("SwitchDisabled was set before minDisabledTime, or is not set in a new source")
	}
	if w.runCode("GC.enable"); isDisabled(source) {
		t.Error("SwitchDisabled is still set after GC.enable")
	}
}

func TestUnchangedPagesAreShared(t *testing.T) {
	t.Parallel()
	w := startFixture(t, rubytest.RequireNewest(t))
	w.runCode("populate; GC.disable")
	source := w.attach()
	first := source.Snapshot()
	w.runCode("Object.new")
	sharedCount := 0
	for i, page := range mustReadFrame(t, source).Pools[0].Pages[:len(first.Pools[0].Pages)] {
		if page == first.Pools[0].Pages[i] {
			sharedCount++
		}
	}
	if expected := len(first.Pools[0].Pages) - 3; sharedCount < expected {
		t.Errorf("%d pages are shared, expected at least %d", sharedCount, expected)
	}
}

func TestFramesAreConsistentUnderMutation(t *testing.T) {
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		w := startFixture(t, ruby)
		source := w.attach()
		w.sendCode("loop { a = Array.new(20_000) { |i| ['x' * (i % 200)] }; a.clear; 3.times { GC.start(immediate_sweep: false) }; GC.compact }")
		start, frameCount := source.Snapshot().Cycle, 0
		waitUntil(t, "it has collected often", func() bool {
			if source.refreshFrame() == nil {
				frameCount++
				checkFrame(t, source.Snapshot())
			}
			return t.Failed() || frameCount > 50 && source.Snapshot().Cycle > start+15
		})
		t.Logf("%d frames, %d torn", frameCount, source.Snapshot().TornFrameCount)
	})
}

func checkFrame(t *testing.T, frame *snapshot.Snapshot) {
	t.Helper()
	seen := map[snapshot.Address]bool{}
	for _, pool := range frame.Pools {
		for _, page := range pool.Pages {
			if seen[page.Start] || int(page.SlotSize) != pool.SlotSize || page.BitCounts[snapshot.PlaneMark] > page.SlotCount {
				t.Errorf("page %v is inconsistent: %+v", page.Start, page.BitCounts)
			}
			seen[page.Start] = true
		}
	}
	if n := len(frame.Records); n > 0 && frame.Records[n-1].GC > frame.CompletedGCCount() {
		t.Errorf("GC %d has a record in phase %v of GC %d", frame.Records[n-1].GC, frame.Phase, frame.Cycle)
	}
}

// Without a USE_DEBUG_COUNTER build in GCVIEW_RUBIES, this tests only the derived
// counters.
func TestCountersMatchGCStat(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		w := startFixture(t, ruby)
		debug := strings.Contains(w.evalCode[string]("require 'rbconfig'; RbConfig::CONFIG['configure_args']"), "USE_DEBUG_COUNTER=1")
		var counters snapshot.Values
		rubyStats := w.runAndPause("GC.start", func() { counters = w.attach().Snapshot().Counters })
		for counter, key := range map[string]string{"gc_count": "count", "obj_newobj": "total_allocated_objects"} {
			if got := counters.Get(counter); got != snapshot.Known(rubyStats.Stat[key]) {
				t.Errorf("%s is %v, expected %d", counter, got, rubyStats.Stat[key])
			}
		}
		if got := counters.Get("frame_push"); got.Known != debug || debug && got.Value == 0 {
			t.Errorf("frame_push is %v in a build where USE_DEBUG_COUNTER is %v", got, debug)
		}
	})
}

// From 3.4, pages are removed from and returned to a pool within every cycle.
func TestAttachSucceedsUnderAllocationLoad(t *testing.T) {
	w := startFixture(t, rubytest.RequireNewest(t))
	w.runCode("populate")
	w.sendCode("loop { Array.new(50_000) { |i| 'x' * (i % 100) } }")
	for range 8 {
		if err := mustSucceed(Attach(t.Context(), w.pid))(t).Close(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestFinalFrameIncludesTrailingIdleTime(t *testing.T) {
	const idleDuration = 100 * time.Millisecond
	w := startFixture(t, rubytest.RequireNewest(t))
	w.runCode("GC.start; GC.disable")
	waitUntilSleeping(t, w.pid)
	source := w.attach()
	startTime := source.Snapshot().Time
	ctx, cancel := context.WithTimeout(t.Context(), idleDuration)
	defer cancel()
	if err := source.Next(ctx, engine.GranularityCycle); !errors.Is(err, context.DeadlineExceeded) || source.Snapshot().Time < startTime+idleDuration.Seconds() {
		t.Errorf("monitoring for %v spanned %v to %v: %v", idleDuration, startTime, source.Snapshot().Time, err)
	}

	startTime = source.Snapshot().Time
	time.Sleep(idleDuration)
	w.sendCode("exit!")
	for source.Next(t.Context(), engine.GranularityCycle) == nil {
		continue
	}
	if endTime := source.Snapshot().Time; endTime < startTime+idleDuration.Seconds() {
		t.Errorf("an idle period of %v before exit spanned %v to %v", idleDuration, startTime, endTime)
	}
}
