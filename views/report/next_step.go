package report

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"gcview/engine/analysis"
	"gcview/engine/compare"
	"gcview/engine/monitor"
	"gcview/engine/overview"
	"gcview/engine/units"
)

// This file selects the command with which each report ends.

// stepPattern matches a sentence of [analysis.FormatNextStep] that has a complete command.
// A period that no space follows, as in GC.start, does not end a sentence.
var stepPattern = regexp.MustCompile("(?:^|\\. )((?:[^.`]|\\.[^ `])+, run `[^`]+`\\.)")

// findFirstStep repeats the first command of the first finding, which a long report has
// scrolled off the screen. It returns "" if that finding has none.
func findFirstStep(findings []analysis.Finding, location string) string {
	if len(findings) > 0 {
		if match := stepPattern.FindStringSubmatch(findings[0].Message); match != nil {
			return "See finding 1" + location + " above. " + match[1]
		}
	}
	return ""
}

func (r *Report) formatNextStep(summary *analysis.Summary, findings []analysis.Finding) string {
	pid := analysis.GetRunningPID(r.Last)
	switch {
	case pid == 0:
		return ""
	case len(findings) > 0:
		return findFirstStep(findings, "")
	case hasWorkers(r.Last) && r.Last.Pauses != nil:
		return analysis.FormatNextStep(pid, "To examine this master's workers", "gcview report --workers --pauses --duration 60s PID")
	case hasWorkers(r.Last):
		return analysis.FormatNextStep(pid, "To examine this master's workers", "gcview report --workers --duration 60s PID")
	case r.Last == r.First:
		return analysis.FormatNextStep(pid, "To see whether its memory grows", analysis.GrowthCommand)
	case summary.Memory != nil:
		return summary.Memory.FormatTrendStep(r.Last)
	}
	return ""
}

// formatNextStep prefers a finding to growth without one, and then the process whose RSS
// grows fastest.
func (c *Cluster) formatNextStep() string {
	var findingStep, trendStep string
	byGrowth := func(a, b overview.Process) int {
		return cmp.Compare(a.GetValue(overview.MetricRSSGrowth).Value, b.GetValue(overview.MetricRSSGrowth).Value)
	}
	for _, process := range slices.SortedStableFunc(slices.Values(c.Table.Processes), byGrowth) {
		run := c.Analyses[process.ID]
		if run == nil || process.HasEnded {
			continue
		}
		if step := findFirstStep(run.Findings, fmt.Sprintf(" of pid %d", process.PID)); step != "" {
			findingStep = step
		} else if growth := run.Summary.Memory; growth != nil && len(run.Findings) == 0 {
			trendStep = cmp.Or(growth.FormatTrendStep(process.Frame), trendStep)
		}
	}
	return cmp.Or(findingStep, trendStep)
}

// findSiblingWithDump returns another worker of the first process's master, or nil.
func (r *Recording) findSiblingWithDump() *monitor.RecordedProcess {
	masterPID := r.Processes[0].Process.MasterPID
	for i := range r.Processes[1:] {
		if sibling := &r.Processes[1+i]; masterPID != 0 && sibling.Process.MasterPID == masterPID && len(sibling.DumpPaths) > 0 {
			return sibling
		}
	}
	return nil
}

func formatSiblingStep(sibling *monitor.RecordedProcess) string {
	return fmt.Sprintf("Pid %d, a worker of the same master, has a heap dump. For its retainers, run `gcview report %s`.", sibling.Process.PID, units.QuotePath(sibling.Path))
}

func (r *Recording) formatDumpStep() string {
	if path, _ := r.Processes[0].FindLastDump(); path != "" {
		return fmt.Sprintf("To browse the heap dump, run `gcview attach %s`.", units.QuotePath(path))
	}
	if sibling := r.findSiblingWithDump(); sibling != nil {
		return formatSiblingStep(sibling)
	}
	return ""
}

// formatNextStep returns "" unless two traces have exceeded a limit on allocations or GCs.
func (c *Comparison) formatNextStep() string {
	if c.Runs == nil || !slices.ContainsFunc(c.Checks, func(check compare.Check) bool {
		return check.IsExceeded && check.MetricName != "rss_peak" && check.MetricName != "duration"
	}) {
		return ""
	}
	return "To find the methods that allocate more, profile each version on a workload of at least 20 s, with `gcview profile -e alloc -f before.pb.gz -- CMD`. " +
		"Name the second file after.pb.gz, and run `gcview diff before.pb.gz after.pb.gz`."
}

// A DiffProcess is the process that a diff compared with itself after Interval.
type DiffProcess struct {
	// WorkerPID is the pid of its largest forked worker, or 0.
	PID, WorkerPID int
	Interval       time.Duration
	// RSSChange is in bytes, and 0 if it is unknown.
	RSSChange int64
}

// formatDataOwners names the first few of d.DataClasses with more new objects than a request
// in progress has, or returns "".
func (d *Diff) formatDataOwners() string {
	const minObjectCount, maxNameCount = 10, 3
	var names []string
	for _, class := range d.DataClasses {
		if class.Count >= minObjectCount {
			names = append(names, class.Name)
		}
	}
	return strings.Join(takeFirst(names, maxNameCount), ", ")
}

// assessGrowth returns a caution against reading d as a leak, and the next step. Either may be "".
func (d *Diff) assessGrowth() (assessment, nextStep string) {
	const (
		// A few requests in progress retain up to minLeakBytes.
		minLeakBytes = 256 << 10
		// An RSS that grows by minRSSChange, and rssChangeFactor times as much as the reachable
		// objects, has another cause.
		minRSSChange, rssChangeFactor = 2 << 20, 4
		longerIntervalFactor          = 10
	)
	process := d.Process
	if process == nil {
		return "", ""
	}
	growthBytes := d.GrowthBytes + d.SumFilledBytes()
	isSmall := growthBytes < minLeakBytes
	if isSmall && len(d.Retainers) > 0 {
		assessment = "That is too little to tell a leak from requests or jobs in progress. "
	}
	longerDiff := fmt.Sprintf("gcview diff PID --duration %.0fs", max(30, longerIntervalFactor*process.Interval.Seconds()))
	exceedsObjects := process.RSSChange >= max(minRSSChange, rssChangeFactor*growthBytes)
	switch owners := d.formatDataOwners(); {
	case isSmall && process.WorkerPID != 0:
		return "This process is a master, and the objects of its workers are not in its heap.",
			analysis.FormatNextStep(process.WorkerPID, "For its largest worker", analysis.DiffCommand)
	case exceedsObjects && owners != "":
		return "The RSS rose by " + units.FormatBytes(process.RSSChange) + ". Ruby's sizes can omit native memory, so the new instances of " + owners + " may own it.",
			"Their retainers are listed above. " + analysis.FormatNextStep(process.PID, "To confirm that their code allocates the memory", analysis.MallocProfileCommand)
	case exceedsObjects:
		return assessment + "The RSS rose by " + units.FormatBytes(process.RSSChange) + ", mostly not in reachable objects.",
			analysis.FormatNextStep(process.PID, "To see what else makes the RSS grow, such as a native leak", analysis.GrowthCommand) + " " +
				analysis.FormatNextStep(process.PID, "If that has shown growth outside Ruby's heap", analysis.MallocProfileCommand)
	case isSmall:
		return assessment, analysis.FormatNextStep(process.PID, "To look for a slow leak", longerDiff)
	}
	return "", "A leak grows in proportion to the time, unlike a large request in progress or a cache that becomes full. " +
		analysis.FormatNextStep(process.PID, "To tell them apart", longerDiff)
}
