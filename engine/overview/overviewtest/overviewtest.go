// Package overviewtest builds mock members of a group.
package overviewtest

import (
	"cmp"
	"fmt"
	"io/fs"
	"time"

	"gcview/engine/group"
	"gcview/engine/snapshot"
)

// MasterPID is the pid of the master of every mock worker.
const MasterPID = 100

// Behavior contains a process's current RSS in bytes, and its constant rates per second.
type Behavior struct {
	RSS                              int64
	RSSGrowth, GCFraction, MajorRate float64
	// Age defaults to an hour.
	Age time.Duration
}

// NewWorker returns a worker that was sampled at now, with up to [group.HistoryDuration] of history.
func NewWorker(pid int, now time.Time, b Behavior) *group.Member {
	const pointInterval, minorRate, allocationRate = 2, 2, 50_000
	age := cmp.Or(b.Age, time.Hour)
	duration := min(age, group.HistoryDuration)
	m := &group.Member{
		PID: pid, Release: "3.4.8", User: "app", Command: fmt.Sprintf("puma: cluster worker %d: %d [shop]", pid-MasterPID-1, MasterPID),
		ID: int64(pid), ParentPID: MasterPID, StartTime: now.Add(-age), AttachTime: now.Add(-duration), SharingTime: now,
		PSS: snapshot.Known(b.RSS * 3 / 4), Private: snapshot.Known(b.RSS / 2),
	}
	var series snapshot.Series
	for seconds := 0.0; seconds <= duration.Seconds(); seconds += pointInterval {
		// The growth is limited to the second half of the history.
		m.RSS = b.RSS - int64(b.RSSGrowth*min(duration.Seconds()-seconds, duration.Seconds()/2))
		m.SampleTime = m.AttachTime.Add(time.Duration(seconds) * time.Second)
		series = append(series, snapshot.Point{Time: seconds, Values: snapshot.Values{{Name: snapshot.KeyRSS, Count: m.RSS}}})
		m.Frame = &snapshot.Snapshot{
			Time: seconds, Cycle: int64((minorRate + b.MajorRate) * seconds), UsageSeries: series,
			Stat:    snapshot.Values{{Name: "major_gc_count", Count: int64(b.MajorRate * seconds)}, {Name: "total_allocated_objects", Count: int64(allocationRate * seconds)}},
			Profile: snapshot.Values{{Name: "total_time", Count: int64(b.GCFraction * seconds * 1e6)}},
		}
		m.History = append(m.History, m.GetPoint())
	}
	m.Frame.Source.MasterPID = MasterPID
	return m
}

// NewServer returns a master and workerCount healthy workers, whose pids follow the master's.
func NewServer(workerCount int, now time.Time) []*group.Member {
	master := NewWorker(MasterPID, now, Behavior{RSS: 80 << 20})
	master.ParentPID, master.Frame.Source.MasterPID, master.Command = 1, 0, "puma 6.4 (tcp://0.0.0.0:3000) [shop]"
	members := []*group.Member{master}
	for i := range workerCount {
		members = append(members, NewWorker(MasterPID+1+i, now, Behavior{RSS: int64(110+i*7%40) << 20, GCFraction: 0.02}))
	}
	return members
}

// NewUnreadable returns a process that may not be read.
func NewUnreadable(pid int, now time.Time) *group.Member {
	return &group.Member{
		PID: pid, RSS: 60 << 20, User: "root", Command: "sidekiq 7.2 jobs [0 of 5 busy]", Err: fs.ErrPermission,
		ID: int64(pid), ParentPID: 1, StartTime: now.Add(-time.Hour), AttachTime: now, SampleTime: now,
	}
}
