// Package overview compares the processes of a group: it computes their rates and
// totals, finds the workers that differ from their siblings, and sorts and filters them.
package overview

import (
	"time"

	"gcview/engine/group"
	"gcview/engine/snapshot"
)

// A Process is one row of a [Table].
type Process struct {
	*group.Member
	// MasterPID is the pid of the parent if the process was forked without exec, or 0.
	MasterPID int
	// Label is Command without the arguments; see [RemoveArguments].
	Label string
	// Rates are unknown if the process is stale.
	Rates      group.Rates
	Deviations []Deviation
	// WorkerTotals includes the process and its direct workers. It is nil without workers.
	WorkerTotals *Totals
	// TreeDepth is the number of ancestors in the table. [Table.Select] sets it.
	TreeDepth int
}

// A Table is the state of a group at one time.
type Table struct {
	Time      time.Time
	Processes []Process
}

// NewTable returns the table of members at now, with the rates over the last window.
func NewTable(members []*group.Member, now time.Time, window time.Duration) *Table {
	t := &Table{Time: now, Processes: make([]Process, len(members))}
	workers := map[int][]*Process{}
	for i, m := range members {
		p := &t.Processes[i]
		p.Member, p.Label = m, RemoveArguments(m.Command)
		if !m.IsStale {
			p.Rates = m.ComputeRecentRates(window)
		}
		if m.Frame != nil && m.Frame.Source.MasterPID != 0 {
			p.MasterPID = m.Frame.Source.MasterPID
			workers[p.MasterPID] = append(workers[p.MasterPID], p)
		}
	}
	for _, siblings := range workers {
		findDeviations(siblings)
	}
	for i := range t.Processes {
		if master := &t.Processes[i]; len(workers[master.PID]) > 0 && !master.HasEnded {
			master.WorkerTotals = &Totals{}
			for _, p := range append(workers[master.PID], master) {
				master.WorkerTotals.addProcess(p)
			}
		}
	}
	return t
}

// Totals contains sums over the processes that are running. RSS has no sum, because
// it counts a shared page once for each process.
type Totals struct {
	// MeasuredCount is the number of processes in PSS and Private. If it is less than
	// ProcessCount, they are lower bounds.
	ProcessCount, MeasuredCount int
	// PSS and Private are in bytes. SharingTime is the time of their oldest term.
	PSS, Private snapshot.Optional[int64]
	SharingTime  time.Time
	// AllocationRate is in objects per second, and omits the processes whose rate is unknown.
	AllocationRate snapshot.Optional[float64]
}

func (t *Totals) addProcess(p *Process) {
	if p.HasEnded {
		return
	}
	t.ProcessCount++
	if p.PSS.Known {
		t.MeasuredCount++
		t.PSS, t.Private = snapshot.Known(t.PSS.Value+p.PSS.Value), snapshot.Known(t.Private.Value+p.Private.Value)
		if t.SharingTime.IsZero() || p.SharingTime.Before(t.SharingTime) {
			t.SharingTime = p.SharingTime
		}
	}
	if rate := p.Rates.AllocationRate; rate.Known {
		t.AllocationRate = snapshot.Known(t.AllocationRate.Value + rate.Value)
	}
}

// ComputeTotals returns the totals of all processes of t.
func (t *Table) ComputeTotals() (totals Totals) {
	for i := range t.Processes {
		totals.addProcess(&t.Processes[i])
	}
	return totals
}

// ComputeRateDuration returns the longest interval of any rate in t, in seconds.
func (t *Table) ComputeRateDuration() (seconds float64) {
	for i := range t.Processes {
		seconds = max(seconds, t.Processes[i].Rates.Duration)
	}
	return seconds
}
