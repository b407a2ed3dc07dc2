package analysis

import (
	"fmt"
	"slices"

	"gcview/engine/snapshot"
	"gcview/engine/units"
)

// This file contains the rule for the memory that a forked worker shares with its master.

const (
	// A worker has lost its sharing if it has copied minCopiedBytes, and highCopiedFraction
	// of its inherited memory. A healthy Rails worker copies about half, mostly outside Ruby's
	// pages, so a loss that is not attributed to those needs highUnattributedFraction.
	minCopiedBytes                               = 32 << 20
	highCopiedFraction, highUnattributedFraction = 0.5, 0.75
	// minLoadedISeqCount is about half of the methods and blocks of a minimal Rails
	// application, and ten times what a preloaded one loads lazily.
	minLoadedISeqCount = 10_000
)

// CompactionScopeNote follows an estimate of compaction for a heap that may be a worker's.
const CompactionScopeNote = "In a server that forks, compact only in the master, before the first fork."

// CopyCauseLabels describes each cause, as the name of a table row.
var CopyCauseLabels = [snapshot.NumCopyCauses]string{"free slot used", "inherited object freed", "object changed", "only flags changed", "no difference"}

// getComparison returns nil unless s was compared with its master.
func getComparison(s *snapshot.Snapshot) *snapshot.MasterComparison {
	if s.Sharing == nil {
		return nil
	}
	return s.Sharing.Comparison
}

// isWorker reports whether s is a forked worker, even one whose master has exited.
func isWorker(s *snapshot.Snapshot) bool { return s.Source.MasterPID != 0 || getComparison(s) != nil }

// formatMaster returns a noun phrase for the master of s.
func formatMaster(s *snapshot.Snapshot) string {
	if s.Source.MasterPID == 0 {
		return "the master"
	}
	return fmt.Sprintf("the master (pid %d)", s.Source.MasterPID)
}

// formatCompactionAdvice returns the next step for a fragmented heap. purpose introduces the
// estimate of compaction, which is never suggested to a worker.
func formatCompactionAdvice(s *snapshot.Snapshot, purpose string) string {
	const copyWarning = " GC.compact in a worker copies the pages that it shares."
	advice := "once in " + formatMaster(s) + " before the first fork, with " + formatWarmUpCall(s) + "."
	switch {
	case isWorker(s) && s.Sharing == nil:
		return "This process is a forked worker. If its master's heap is fragmented too, compact " + advice + copyWarning
	case isWorker(s) && isHeapMostlyNew(s.Sharing):
		return "This worker allocated most of these pages after the fork, so compacting in its master would not free them. " +
			"Lower the peak that left them, or restart the worker." + copyWarning
	case isWorker(s):
		return fmt.Sprintf("This worker shares %s of its %s of heap pages. Compact %s%s",
			units.FormatBytes(s.Sharing.SharedBytes), units.FormatBytes(s.Sharing.SharedBytes+s.Sharing.PrivateBytes), advice, copyWarning)
	case s.Sharing != nil && len(s.Sharing.Workers) > 0:
		return "This master has forked, so compacting now would copy the pages that it shares. Compact once before the first fork, with " +
			formatWarmUpCall(s) + ". " + formatNextStep(s, purpose, objectsCommand)
	case s.Source.PID == 0 && (!s.Source.Simulated || s.Source.Traits().IsHeapImage): // It may be a worker's heap.
		return formatNextStep(s, purpose, objectsCommand) + " " + CompactionScopeNote
	default:
		return formatNextStep(s, purpose, objectsCommand)
	}
}

// isHeapMostlyNew reports whether the master is known to lack most of the worker's pages.
func isHeapMostlyNew(sharing *snapshot.Sharing) bool {
	return sharing.Comparison != nil && 2*sharing.Comparison.NewPageBytes > sharing.SharedBytes+sharing.PrivateBytes
}

// formatWarmUpCall returns the code that frees garbage, promotes the survivors and compacts.
func formatWarmUpCall(s *snapshot.Snapshot) string {
	if s.Source.Ruby >= firstRubyWithWarmup {
		return "Process.warmup"
	}
	return "4.times { GC.start }; GC.compact"
}

func checkLostSharing(r *Run, _ *Summary) (message, evidence string) {
	s, c := r.Last, getComparison(r.Last)
	switch {
	case c != nil && c.WorkerCount > 1 && c.LoadedISeqCount >= minLoadedISeqCount && s.Sharing.PrivateBytes+c.OutsideBytes >= minCopiedBytes:
		return fmt.Sprintf("Lost sharing: this worker loaded much code after the fork, so it has its own copy. Load the application in %s before it forks, "+
				"so that its %d workers share one: preload_app! and eager loading in Puma, preload_app true in Unicorn.", formatMaster(s), c.WorkerCount),
			fmt.Sprintf("about %s methods and blocks were compiled after the fork; %s is private",
				units.FormatCount(c.LoadedISeqCount), units.FormatBytes(s.Sharing.PrivateBytes+c.OutsideBytes))
	case c != nil && c.State == snapshot.MasterIdle && c.CopiedBytes.Known:
		minFraction, explain := highCopiedFraction, explainPageCopies
		if pageBytes := s.Sharing.PrivateBytes - c.NewPageBytes; pageBytes < min(minCopiedBytes, c.CopiedBytes.Value/2) {
			minFraction, explain = highUnattributedFraction, explainOtherCopies
		}
		if !isSharingLost(c.CopiedBytes.Value, c.InheritedBytes.Value, minFraction) {
			return "", ""
		}
		remedy, causeEvidence := explain(s, c)
		return "Lost sharing: most of the memory that this worker inherited is now a private copy. " + remedy,
			fmt.Sprintf("%s of %s inherited is private; %s", units.FormatBytes(c.CopiedBytes.Value), units.FormatBytes(c.InheritedBytes.Value), causeEvidence)
	case isWorker(s):
		return checkSharingDecline(s)
	default:
		return "", ""
	}
}

func isSharingLost(copiedBytes, inheritedBytes int64, minFraction float64) bool {
	return copiedBytes >= minCopiedBytes && float64(copiedBytes) >= minFraction*float64(inheritedBytes)
}

// checkSharingDecline detects a loss during the observation, which needs no master.
func checkSharingDecline(s *snapshot.Snapshot) (message, evidence string) {
	var peak snapshot.Values
	for _, point := range s.MemorySeries {
		if point.Values.Get("shared").Value > peak.Get("shared").Value {
			peak = point.Values
		}
	}
	sharedBefore, sharedAfter := peak.Get("shared").Value, s.Memory.Get("shared").Value
	privateBefore, privateAfter := peak.Get("private").Value, s.Memory.Get("private").Value
	c := getComparison(s)
	// The exit of the master makes pages private without copying them.
	if c != nil && c.State == snapshot.MasterExited || !isSharingLost(min(sharedBefore-sharedAfter, privateAfter-privateBefore), sharedBefore, highUnattributedFraction) {
		return "", ""
	}
	message = "Lost sharing: most of the memory that this worker shared became private during the observation. "
	if c == nil {
		message += formatNextStep(s, "For the causes", "gcview report PID")
	} else {
		message += "The causes are unknown; report on a newly forked worker for them."
	}
	return message, fmt.Sprintf("shared memory fell from %s to %s, and private memory rose from %s to %s",
		units.FormatBytes(sharedBefore), units.FormatBytes(sharedAfter), units.FormatBytes(privateBefore), units.FormatBytes(privateAfter))
}

func explainOtherCopies(s *snapshot.Snapshot, c *snapshot.MasterComparison) (message, evidence string) {
	return "Most of it is outside Ruby's heap pages, in the contents of strings, arrays and hashes or in native memory. " +
			"Whether any change before the fork would help is unknown.",
		"outside Ruby's pages " + units.FormatBytes(c.CopiedBytes.Value-(s.Sharing.PrivateBytes-c.NewPageBytes))
}

// explainPageCopies returns the largest of c.CauseBytes with its remedy, and the evidence.
func explainPageCopies(s *snapshot.Snapshot, c *snapshot.MasterComparison) (message, evidence string) {
	cause := snapshot.CopyCause(slices.Index(c.CauseBytes[:], slices.Max(c.CauseBytes[:])))
	evidence = CopyCauseLabels[cause] + " " + units.FormatBytes(c.CauseBytes[cause])
	if c.SampledFraction < 1 {
		evidence += ", estimated from " + units.FormatPercent(c.SampledFraction) + " of the pages"
	}
	remedy := " Run " + formatWarmUpCall(s) + " once in " + formatMaster(s) + ", after loading and before the first fork."
	if count := s.Stat.Get("compact_count").Value - c.MasterCompactCount; count > 0 {
		if c.MasterCompactCount > 0 {
			remedy = ""
		}
		return "This worker has compacted its heap, which rewrites the shared pages. Remove the call or the GC.auto_compact that does so." + remedy,
			evidence + "; " + units.FormatQuantity(count, "compaction") + " since the fork"
	}
	if cause == snapshot.CopyFlagsOnly && c.WorkerGCCount == snapshot.Known[int64](0) {
		return "The program changes the flags of inherited objects, as freeze and the first check of a string's encoding do. Do that before the fork.",
			evidence + "; no GC since the fork"
	}
	if c.MasterCompactCount > 0 {
		remedy = " The master has compacted already; check that it does so after all loading, immediately before the first fork."
	}
	return [snapshot.NumCopyCauses]string{
		snapshot.CopyFreeSlotUsed:  "New objects fill the free slots between inherited ones." + remedy,
		snapshot.CopyObjectFreed:   "The worker frees inherited objects: the master's garbage, or data that the worker drops." + remedy,
		snapshot.CopyObjectChanged: "The program modifies inherited objects, which no GC setting prevents. Make those changes before the fork, or keep mutable state in new objects.",
		snapshot.CopyFlagsOnly:     "The flags of inherited objects changed, as when the worker's collections promote them or the program freezes them." + remedy,
		snapshot.CopyNoDifference: "The pages were written but equal the master's, as after iterating over inherited hashes, which no GC setting prevents. " +
			"A lookup by key writes nothing.",
	}[cause], evidence
}
