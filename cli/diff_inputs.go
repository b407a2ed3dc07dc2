package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/spf13/cobra"

	"gcview/engine/analysis"
	"gcview/engine/compare"
	"gcview/engine/graph"
	"gcview/engine/live"
	"gcview/engine/proc"
	"gcview/engine/profile/options"
	"gcview/engine/profile/stacks"
	"gcview/engine/snapshot"
	"gcview/engine/target"
	"gcview/views/flame"
	"gcview/views/report"
)

// A diffKind is the kind of one input of diff, as it is named in messages.
type diffKind string

const (
	diffHeaps    diffKind = "heap"
	diffTraces   diffKind = "trace"
	diffProfiles diffKind = "profile"
)

func detectDiffKind(t *target.Target) diffKind {
	if t.Kind == snapshot.KindTrace {
		return diffTraces
	}
	if t.Input != nil {
		if _, isProfile := flame.DetectFormat(t.Input.Prefix); isProfile {
			return diffProfiles
		}
	}
	return diffHeaps
}

// A diffResult is a comparison whose limits have not been checked.
type diffResult struct {
	document document
	// changes is part of document.
	changes *report.MetricChanges
	// profiles is nil unless the inputs are profiles.
	profiles *compare.ProfilePair
	limits   []compare.Limit
	// incompleteReason, if not empty, says why an input's totals may be too low. A limit
	// could then pass only because data is missing.
	incompleteReason string
}

func (r *diffResult) write(w io.Writer, format string) error {
	if format == "svg" {
		return flame.WriteDifferential(w, r.profiles, options.Default().Width)
	}
	return documentFormats[format](r.document, w)
}

func (f *diffFlags) compareHeaps(cmd *cobra.Command, before, after *target.Target) (*diffResult, error) {
	limits, err := f.parseLimits(compare.ListHeapMetrics())
	if err != nil {
		return nil, err
	}
	progress, done := showProgress()
	defer done()
	initialStatus, _ := proc.ReadStatus(before.PID) // On error, as for a file, it has no memory.
	pair, err := target.ReadHeapPair(cmd.Context(), before, after, f.duration, f.capture.buildOptions(f.keepValues, progress))
	if err != nil {
		return nil, err
	}
	progress("comparing the heaps", 0, 0)
	diff := &report.Diff{
		Diff: graph.Compare(pair.Before.Graph, pair.After.Graph), Warnings: pair.Warnings,
		IsApproximate: pair.Before.IsApproximate || pair.After.IsApproximate, DumpPause: pair.LongestPause,
	}
	if f.duration > 0 {
		diff.Process = &report.DiffProcess{PID: before.PID, WorkerPID: live.FindLargestWorker(before.PID), Interval: f.duration}
		if status, _ := proc.ReadStatus(before.PID); status.HasMemory() && initialStatus.HasMemory() {
			diff.Process.RSSChange = status.Bytes("VmRSS") - initialStatus.Bytes("VmRSS")
		}
	}
	diff.Metrics, diff.Caveats = compare.ComputeHeapMetrics(diff.Diff), compare.ListHeapCaveats(pair.Before.Graph, pair.After.Graph)
	done()
	printWarnings(cmd, diff.Warnings)
	result := &diffResult{document: diff, changes: &diff.MetricChanges, limits: limits}
	if len(diff.Warnings) > 0 {
		result.incompleteReason = "objects may be missing: " + report.FormatWarning(diff.Warnings[0])
	}
	return result, nil
}

func newComparisonResult(comparison *report.Comparison, limits []compare.Limit) *diffResult {
	return &diffResult{document: comparison, changes: &comparison.MetricChanges, profiles: comparison.Profiles, limits: limits}
}

// readConcurrently reads before and after concurrently.
func readConcurrently[T any](before, after *target.Target, read func(*target.Target) (T, error)) (results [2]T, err error) {
	var readers sync.WaitGroup
	var errs [2]error
	for i, t := range []*target.Target{before, after} {
		readers.Go(func() { results[i], errs[i] = read(t) })
	}
	readers.Wait()
	return results, cmp.Or(errs[:]...)
}

func (f *diffFlags) compareTraces(cmd *cobra.Command, before, after *target.Target) (*diffResult, error) {
	limits, err := f.parseLimits(compare.ListRunMetrics())
	if err != nil {
		return nil, err
	}
	reports, err := readConcurrently(before, after, func(t *target.Target) (*scannedTrace, error) { return readTrace(cmd.Context(), t) })
	if err != nil {
		return nil, err
	}
	comparison := &report.Comparison{Runs: []*analysis.Run{&reports[0].Run, &reports[1].Run}}
	comparison.Metrics, comparison.Caveats = compare.ComputeRunMetrics(comparison.Runs[0], comparison.Runs[1])
	result := newComparisonResult(comparison, limits)
	for i, t := range []*target.Target{before, after} {
		if reason := compare.DescribeMissingTotals(&reports[i].Run); reason != "" {
			result.incompleteReason = fmt.Sprintf("in %s the %s", t, reason)
		}
		if reports[i].hasSeveralProcesses {
			result.incompleteReason = fmt.Sprintf("%s follows several processes, and has the totals of only the last; record one process", t)
		}
		for _, warning := range reports[i].Warnings {
			result.incompleteReason = fmt.Sprintf("%s is incomplete: %s", t, warning.Message)
			warning.Message += " (" + t.String() + ")"
			comparison.Warnings = append(comparison.Warnings, warning)
		}
	}
	printWarnings(cmd, comparison.Warnings)
	return result, nil
}

// A scannedTrace contains the records of a trace, and the warnings about its file.
type scannedTrace struct {
	report.Report
	// hasSeveralProcesses is true if the pid changes. An exec, as in bundle exec, keeps it.
	hasSeveralProcesses bool
}

func readTrace(ctx context.Context, t *target.Target) (*scannedTrace, error) {
	source, err := t.Open(ctx, target.Options{})
	if err != nil {
		return nil, err
	}
	r := &scannedTrace{}
	source.ScanRecords(ctx, func(s *snapshot.Snapshot) {
		r.hasSeveralProcesses = r.hasSeveralProcesses || r.Last != nil && r.Last.Source.PID != s.Source.PID
		r.Add(s)
	})
	r.Warnings = listWarnings(source)
	return r, source.Close()
}

func (f *diffFlags) compareProfiles(_ *cobra.Command, before, after *target.Target) (*diffResult, error) {
	type savedProfile struct {
		*stacks.Profile
		hasTotals bool
	}
	profiles, err := readConcurrently(before, after, func(t *target.Target) (saved savedProfile, err error) {
		format, _ := flame.DetectFormat(t.Input.Prefix)
		if saved.Profile, saved.hasTotals, err = flame.Read(t.Input, format); err != nil {
			err = fmt.Errorf("%s: %w", t, err)
		}
		return saved, errors.Join(err, t.Input.Close())
	})
	if err != nil {
		return nil, err
	}
	if profiles[0].hasTotals != profiles[1].hasTotals || (profiles[0].Event == "") != (profiles[1].Event == "") {
		return nil, fmt.Errorf("the formats of %s and %s store different counters; save both profiles in one format", before, after)
	}
	pair, err := compare.NewProfilePair(profiles[0].Profile, profiles[1].Profile, profiles[0].hasTotals, f.normalize)
	if err != nil {
		return nil, err
	}
	comparison := &report.Comparison{Event: profiles[0].Event, Profiles: pair, Caveats: pair.Caveats, Methods: pair.ComputeMethodChanges()}
	comparison.Metrics = pair.ComputeMetrics()
	limits, err := f.parseLimits(comparison.Metrics)
	return newComparisonResult(comparison, limits), err
}
