package live

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"gcview/engine/analysis"
	"gcview/engine/proc"
	"gcview/engine/proc/proctest"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

// plantedHeap has about 4 MiB of old objects for each cause, in pages of their own.
const plantedHeap = `GC.disable
	$sparse = Array.new(100_000) { Object.new }
	$garbage = Array.new(100_000) { Object.new }
	$arrays = Array.new(100_000) { [1] }
	$objects = Array.new(100_000) { Object.new }
	$hashes = Array.new(100_000) { { a: 1 } }
	$string = "x" * (4 << 20)
	$sparse.each_index { |i| $sparse[i] = nil if i % 4 == 0 }
	GC.enable; 4.times { GC.start }; GC.disable`

func compareWithMaster(t *testing.T, source *Source, timeLimit time.Duration) (*snapshot.Sharing, *snapshot.MasterComparison) {
	t.Helper()
	source.compareWithForks(timeLimit)
	sharing := source.Snapshot().Sharing
	if sharing == nil || sharing.Comparison == nil {
		t.Fatalf("expected a comparison with the master, got %+v", sharing)
	}
	return sharing, sharing.Comparison
}

func TestComparisonNamesThePlantedCause(t *testing.T) {
	t.Parallel()
	const minPlantedBytes, maxOtherBytes = 3 << 20, 3 << 19
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		master := startFixture(t, ruby)
		master.runCode(plantedHeap)
		for code, expectedKeys := range map[string][]string{
			"GC.enable; $garbage.fill(nil); GC.start":                    {"inherited_object_freed"},
			"$arrays.each { |array| array[0] = 2 }":                      {"changed"},
			"$objects.each(&:freeze)":                                    {"flags_only"},
			"$hashes.each { |hash| hash.each_key {} }":                   {"no_difference"},
			"500_000.times { Object.new }":                               {"free_slot_used", "new"},
			"1024.times { |i| $string.setbyte(i * 4096, 1) }":            {"outside"},
			"$hashes.each { |hash| hash[:a] }; $arrays.each(&:first); 0": nil,
		} {
			worker := forkIdleWorker(master, code)
			source := worker.attach()
			readPrivateBytes := func() int64 {
				return readSmapsRollup(t, worker.pid, "Anonymous") - countSharedAnonymousBytes(t, source)
			}
			privateBefore := proctest.ReadPrivateBytes(readPrivateBytes)
			sharing, c := compareWithMaster(t, source, time.Minute)
			sizes, sum := map[string]int64{"new": c.NewPageBytes}, c.NewPageBytes
			for cause, size := range c.CauseBytes {
				sizes[snapshot.CopyCause(cause).String()], sum = size, sum+size
			}
			if slices.Contains(expectedKeys, "outside") || expectedKeys == nil {
				sizes["outside"] = c.CopiedBytes.Value - (sum - c.NewPageBytes)
			}
			for key, size := range sizes {
				if isPlanted := slices.Contains(expectedKeys, key); isPlanted && size < minPlantedBytes || !isPlanted && size > maxOtherBytes {
					t.Errorf("%s: expected only %v, got %s in %v", code, expectedKeys, key, sizes)
				}
			}
			if c.State != snapshot.MasterIdle || c.SampledFraction != 1 || sum != sharing.PrivateBytes {
				t.Errorf("%s: expected an idle master and causes that sum to %d, got %+v", code, sharing.PrivateBytes, c)
			}
			if privateAfter := proctest.ReadPrivateBytes(readPrivateBytes); privateAfter != privateBefore {
				t.Errorf("%s: the comparison changed the worker's private memory from %d to %d", code, privateBefore, privateAfter)
			}
		}
	})
}

func countSharedAnonymousBytes(t *testing.T, source *Source) (total int64) {
	for _, mapping := range mustSucceed(proc.ReadMaps(source.PID()))(t) {
		if !strings.HasPrefix(mapping.Perms, "rw") {
			continue
		}
		for run, state := range mustSucceed(source.ruby.ReadPageMap(mapping.Range))(t).Runs() {
			if state == proc.PageShared {
				total += int64(run.Size())
			}
		}
	}
	return total
}

func TestCausesAreUnknownAfterTheMasterCollects(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		master := startFixture(t, ruby)
		master.runCode("GC.start")
		idleWorker := forkIdleWorker(master, "").attach()
		busyWorker := forkIdleWorker(master, "4.times { GC.start; GC.start(full_mark: false); 10_000.times { |i| [i.to_s] } }").attach()
		checkState := func(source *Source, expected snapshot.MasterState) {
			t.Helper()
			if _, c := compareWithMaster(t, source, time.Minute); c.State != expected {
				t.Errorf("expected the master state %s, got %+v", expected, c)
			}
		}
		checkState(idleWorker, snapshot.MasterIdle)
		checkState(busyWorker, snapshot.MasterIdle)
		master.runCode("GC.start; 1000.times { |i| [i.to_s] }")
		checkState(idleWorker, snapshot.MasterCollected)
		// The worker's GC counts exceed the master's, so they prove nothing.
		checkState(busyWorker, snapshot.MasterUnverified)
	})
}

func TestCausesAreUnknownAfterTheMasterExits(t *testing.T) {
	t.Parallel()
	fixture := startFixture(t, rubytest.RequireNewest(t))
	// The fixture keeps the memory shared, as the other workers of a server do.
	pid := fixture.evalCode[int](`reader, writer = IO.pipe; exit_reader, $exit_writer = IO.pipe
		Process.wait(fork { $exit_writer.close; writer.puts(fork { exit_reader.read; exit! }); exit! }); reader.gets.to_i`)
	sharing, c := compareWithMaster(t, (&rubyFixture{tb: t, pid: pid}).attach(), time.Minute)
	if c.State != snapshot.MasterExited || sharing.SharedBytes == 0 || c.OutsideBytes == 0 {
		t.Errorf("expected shared pages and no master, got %d bytes and %+v", sharing.SharedBytes, c)
	}
}

func TestSampledComparisonEstimatesTheCauses(t *testing.T) {
	t.Parallel()
	master := startFixture(t, rubytest.RequireNewest(t))
	master.runCode("GC.disable; $arrays = Array.new(600_000) { [1] }")
	source := forkIdleWorker(master, "$arrays.each_with_index { |array, i| i < 300_000 ? array[0] = 2 : array.freeze }").attach()
	_, exact := compareWithMaster(t, source, time.Minute)
	_, sampled := compareWithMaster(t, source, 0)
	for _, cause := range []snapshot.CopyCause{snapshot.CopyObjectChanged, snapshot.CopyFlagsOnly} {
		if ratio := float64(sampled.CauseBytes[cause]) / float64(exact.CauseBytes[cause]); !(ratio > 0.7 && ratio < 1.3) || sampled.SampledFraction > 0.5 {
			t.Errorf("%s: expected a sampled estimate of %+v, got %+v", cause, exact, sampled)
		}
	}
}

func TestSharingIsReadOnlyWhileEnabled(t *testing.T) {
	t.Parallel()
	master := startFixture(t, rubytest.RequireNewest(t))
	master.runCode("GC.disable; $objects = Array.new(200_000) { Object.new }")
	masterSource := master.attach()
	if masterSource.CompareWithForks(); masterSource.Snapshot().Sharing != nil {
		t.Error("expected no sharing in the report of a process without forks")
	}
	masterSource.SetSharingSampling(true)
	if sharing := masterSource.Snapshot().Sharing; sharing.SharedBytes != 0 || sharing.PrivateBytes < 7<<20 {
		t.Errorf("expected only private pages before the fork, got %d shared and %d private bytes", sharing.SharedBytes, sharing.PrivateBytes)
	}
	frozenAddress := master.evalCode[snapshot.Address]("Object.instance_method(:to_s).bind($objects[50_000]).call[/0x(\\h+)/, 1].hex")
	worker := forkIdleWorker(master, "$objects[50_000].freeze")
	source := worker.attach()
	source.SetSharingSampling(true)
	frame := source.Snapshot()
	pages := frame.Pools[0].Pages
	page := pages[slices.IndexFunc(pages, func(p *snapshot.Page) bool { _, ok := p.SlotAt(frozenAddress); return ok })]
	expectedMask := uint16(1) << (int(frozenAddress) % frame.PageSize / proc.MinPageSize)
	if entry := frame.Sharing.FindPage(page.Start); entry.PrivateMask != expectedMask || entry.SharedMask != uint16(1<<(frame.PageSize/proc.MinPageSize)-1)&^expectedMask {
		t.Errorf("expected the private mask %#x, got %#x", expectedMask, entry)
	}
	if source.SetSharingSampling(false); mustReadFrame(t, source).Sharing != nil {
		t.Error("expected no sharing after SetSharingSampling(false)")
	}
	waitUntil(t, "the master lists its worker", func() bool {
		masterSource.CompareWithForks()
		sharing := masterSource.Snapshot().Sharing
		return len(sharing.Workers) == 1 && sharing.Workers[0].PID == worker.pid && sharing.Comparison == nil
	})
}

func TestWorkerFindingsAdviseTheMaster(t *testing.T) {
	t.Parallel()
	// The array is cleared, because a stale word on the machine stack can retain it.
	const sparseHeap = "GC.disable; all = Array.new(700_000) { Object.new }; $kept = all.each_slice(50).map(&:first); all.clear; GC.enable; 4.times { GC.start }"
	const loadCode = `120.times { |i| eval((1..100).map { |j| "def m#{i}_#{j}; end" }.join("\n")) }; $data = "x" * (32 << 20)`
	for name, c := range map[string]struct{ masterCode, workerCode, expectedText string }{
		"inherited sparse heap": {sparseHeap, "GC.start", "Compact once in the master"},
		"own sparse heap":       {"GC.start", sparseHeap, "allocated most of these pages after the fork"},
		"not preloaded":         {"GC.start", loadCode, "its 2 workers share one"},
		"healthy":               {"$data = 'x' * (40 << 20); GC.start", "$own = 'y' * (40 << 20); GC.start", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			master := startFixture(t, rubytest.RequireNewest(t))
			master.runCode(c.masterCode)
			forkIdleWorker(master, "")
			source := forkIdleWorker(master, c.workerCode).attach()
			waitUntil(t, "both workers are listed", func() bool { return len(proc.ListWorkers(master.pid)) == 2 })
			compareWithMaster(t, source, time.Minute)
			var run analysis.Run
			run.Add(source.Snapshot())
			summary := run.Summarize()
			first := append(run.ComputeFindings(&summary), analysis.Finding{})[0]
			if !strings.Contains(first.Message, c.expectedText) || (first.Kind == "") != (c.expectedText == "") {
				t.Errorf("expected a first finding with %q, got %+v in %v", c.expectedText, first, source.Snapshot().Stat)
			}
		})
	}
}

// BenchmarkSharingMap reads the sharing of 512 MiB of Ruby pages in a worker.
func BenchmarkSharingMap(b *testing.B) {
	master := startFixture(b, rubytest.RequireNewest(b))
	master.runCode(`GC.disable; text = "x" * (RUBY_VERSION < "3.2" ? 1 : 500); suffix = "y"
		10_000.times { text + suffix } while GC.stat(:heap_allocated_pages) * (RUBY_VERSION < "3.2" ? 16 << 10 : 64 << 10) < 512 << 20`)
	source := forkIdleWorker(master, "").attach()
	source.poller.stopGoroutine() // Its CPU time depends on the elapsed time.
	var sharing *snapshot.Sharing
	start := mustSucceed(proc.ReadCPUClock(os.Getpid()))(b)
	for b.Loop() {
		sharing = mustSucceed(source.readPageSharing(source.heap.Pages()))(b)
	}
	cpuTime, size := mustSucceed(proc.ReadCPUClock(os.Getpid()))(b)-start, float64(sharing.SharedBytes+sharing.PrivateBytes)/(1<<30)
	b.ReportMetric(size, "GiB")
	b.ReportMetric(1000*cpuTime.Seconds()/float64(b.N)/size, "cpu-ms/GiB")
}
