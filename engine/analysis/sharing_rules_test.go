package analysis

import (
	"strings"
	"testing"

	"gcview/engine/snapshot"
)

// newWorkerRun returns a worker that has copied 60 of its 100 inherited MiB because of cause.
func newWorkerRun(ruby string, cause snapshot.CopyCause) *Run {
	c := &snapshot.MasterComparison{
		State: snapshot.MasterIdle, WorkerCount: 2, SampledFraction: 1,
		InheritedBytes: snapshot.Known[int64](100 << 20), CopiedBytes: snapshot.Known[int64](60 << 20),
	}
	c.CauseBytes[cause] = 50 << 20
	s := &snapshot.Snapshot{Source: snapshot.Source{Ruby: ruby, PID: 11, MasterPID: 10}, Sharing: &snapshot.Sharing{PrivateBytes: 50 << 20, Comparison: c}}
	return &Run{First: s, Last: s}
}

func TestLostSharingRemedyFitsTheData(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		ruby  string
		cause snapshot.CopyCause
		edit  func(*snapshot.Snapshot, *snapshot.MasterComparison)
		// expected is "" if there must be no finding.
		expected, unexpected string
	}{
		"warmup":    {"3.3", snapshot.CopyFreeSlotUsed, nil, "Run Process.warmup once in the master (pid 10)", "GC.compact"},
		"no warmup": {"3.2", snapshot.CopyFlagsOnly, nil, "GC.compact once in the master", "warmup"},
		"mutation":  {"3.4", snapshot.CopyObjectChanged, nil, "modifies inherited objects", "warmup"},
		"iteration": {"3.4", snapshot.CopyNoDifference, nil, "inherited hashes", "warmup"},
		"no collection": {"3.4", snapshot.CopyFlagsOnly, func(_ *snapshot.Snapshot, c *snapshot.MasterComparison) {
			c.WorkerGCCount = snapshot.Known[int64](0)
		}, "The program changes the flags", "warmup"},
		"master has compacted": {"3.4", snapshot.CopyFreeSlotUsed, func(s *snapshot.Snapshot, c *snapshot.MasterComparison) {
			s.Stat, c.MasterCompactCount = newValues("compact_count", 1), 1
		}, "has compacted already", "Run "},
		"worker has compacted": {"3.1", snapshot.CopyObjectChanged, func(s *snapshot.Snapshot, _ *snapshot.MasterComparison) {
			s.Stat = newValues("compact_count", 1)
		}, "This worker has compacted", "warmup"},
		"outside": {"3.4", snapshot.CopyFreeSlotUsed, func(s *snapshot.Snapshot, c *snapshot.MasterComparison) {
			s.Sharing.PrivateBytes, c.CopiedBytes.Value = 10<<20, 80<<20
		}, "outside Ruby's heap pages", "warmup"},
		"typical of Rails": {"3.4", snapshot.CopyFreeSlotUsed, func(s *snapshot.Snapshot, _ *snapshot.MasterComparison) {
			s.Sharing.PrivateBytes = 10 << 20
		}, "", "Lost"},
		"mostly shared": {"3.4", snapshot.CopyFreeSlotUsed, func(_ *snapshot.Snapshot, c *snapshot.MasterComparison) {
			c.InheritedBytes.Value = 200 << 20
		}, "", "Lost"},
		"master has collected": {"3.4", snapshot.CopyFreeSlotUsed, func(_ *snapshot.Snapshot, c *snapshot.MasterComparison) {
			c.State = snapshot.MasterCollected
		}, "", "Lost"},
		"trace": {"3.4", snapshot.CopyFreeSlotUsed, func(s *snapshot.Snapshot, _ *snapshot.MasterComparison) {
			s.Sharing, s.Memory = nil, append(newValues("shared", 20<<20), newValues("private", 85<<20)...)
			s.MemorySeries = snapshot.Series{{Values: append(newValues("shared", 100<<20), newValues("private", 5<<20)...)}, {Time: 9, Values: s.Memory}}
		}, "For the causes, run `gcview report 11`", "warmup"},
	} {
		run := newWorkerRun(c.ruby, c.cause)
		if c.edit != nil {
			c.edit(run.Last, run.Last.Sharing.Comparison)
		}
		if message, _ := checkLostSharing(run, nil); !strings.Contains(message, c.expected) || strings.Contains(message, c.unexpected) {
			t.Errorf("%s: expected %q without %q, got %q", name, c.expected, c.unexpected, message)
		}
	}
}

func TestCompactionAdviceNamesTheMaster(t *testing.T) {
	t.Parallel()
	for expected, source := range map[string]snapshot.Source{
		"compact once in the master (pid 10)": {Kind: snapshot.KindTrace, PID: 11, MasterPID: 10},
		CompactionScopeNote:                   {Kind: snapshot.KindDump, Simulated: true},
		"run `gcview report 11 --objects`.":   {Kind: snapshot.KindProcess, PID: 11},
	} {
		if advice := formatCompactionAdvice(&snapshot.Snapshot{Source: source}, "To estimate"); !strings.Contains(advice, expected) {
			t.Errorf("expected %q in the advice for %+v, got %q", expected, source, advice)
		}
	}
}
