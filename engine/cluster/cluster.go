// Package cluster analyses and records a server's master together with its workers,
// including those that start later.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"gcview/engine/analysis"
	"gcview/engine/group"
	"gcview/engine/overview"
	"gcview/engine/snapshot"
	"gcview/engine/task"
)

// ErrNoRuby indicates that neither the selected process nor a descendant was a Ruby.
var ErrNoRuby = errors.New("no Ruby was found in the process or its descendants; one that lives for under a second may be missed")

// maxEndedProcessCount bounds the memory of a result when workers are replaced continually.
const maxEndedProcessCount = 1000

// A Result describes several processes.
type Result struct {
	Table *overview.Table
	// Analyses contains the analysis of each readable process, by its ID.
	Analyses map[int64]*Analysis
	// PeakPSS is the highest total that was measured, in bytes.
	PeakPSS  snapshot.Optional[int64]
	Warnings []task.Warning
}

// An Analysis describes the run of one process, without its records.
type Analysis struct {
	Summary  analysis.Summary
	Findings []analysis.Finding
	// TracePath is "" unless the process was read from a trace.
	TracePath string
}

func analyseRun(run *analysis.Run) *Analysis {
	summary := run.Summarize()
	return &Analysis{Summary: summary, Findings: run.ComputeFindings(&summary)}
}

// A resultBuilder collects the last states of processes. addProcess is safe for concurrent use.
type resultBuilder struct {
	mu                       sync.Mutex
	members                  []*group.Member
	analyses                 map[int64]*Analysis
	endedCount, omittedCount int
	// isComplete excludes a process whose blocked read returns after buildResult.
	isComplete bool
}

// addProcess adds m with its analysis, which is nil if m is unreadable.
func (b *resultBuilder) addProcess(m *group.Member, a *Analysis) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.isComplete {
		return
	}
	if m.HasEnded {
		if b.endedCount++; b.endedCount > maxEndedProcessCount {
			b.omittedCount++
			return
		}
	}
	if b.members = append(b.members, m); a != nil {
		b.analyses[m.ID] = a
	}
}

func (b *resultBuilder) buildResult(now time.Time) *Result {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.isComplete = true
	const wholeRun = time.Duration(math.MaxInt64)
	r := &Result{Table: overview.NewTable(b.members, now, wholeRun).Select(overview.Query{}), Analyses: b.analyses}
	if b.omittedCount > 0 {
		r.Warnings = []task.Warning{{Message: fmt.Sprintf("a report holds at most %d ended processes, so the last %d are left out", maxEndedProcessCount, b.omittedCount)}}
	}
	return r
}

// waitForEnd waits until g is done, ctx is canceled, or duration has passed, unless it is 0.
// It calls onTick first, and again after each delay that onTick returns.
func waitForEnd(ctx context.Context, g *group.Group, duration time.Duration, onTick func() time.Duration) {
	var deadline <-chan time.Time
	if duration > 0 {
		deadline = time.After(duration)
	}
	for {
		select {
		case <-time.After(onTick()):
			continue
		case <-deadline:
		case <-g.Done():
		case <-ctx.Done():
		}
		return
	}
}
