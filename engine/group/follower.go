package group

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"gcview/engine/cruby"
	"gcview/engine/cruby/vm"
	"gcview/engine/live"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
	"gcview/engine/task"
)

const (
	// frameInterval is the interval between the states of a process that neither
	// collects nor grows. It is slightly below a multiple of minPollInterval.
	frameInterval = 950 * time.Millisecond
	// A process is growing if its RSS increases by 1/growthDivisor between two states.
	growthDivisor = 50
	// statusInterval is the interval between reads of the title and the parent pid.
	statusInterval = 10 * time.Second
	// maxReopenInterval is the maximum interval between attempts to open an unreadable
	// Ruby.
	maxReopenInterval = time.Minute
)

var lastMemberID atomic.Int64

// A follower reads one process on its own goroutine.
type follower struct {
	options  *Options
	identity proc.Identity
	// requests has a buffer of 1, so that a job does not miss a follower that is polling.
	requests chan *request
	// done is closed when the goroutine has ended.
	done chan struct{}
	// hasStarted is set when the process is found to be a Ruby.
	hasStarted atomic.Bool
	// published is nil before the first state and after the last.
	published atomic.Pointer[Member]
	// requestTime is the Unix time in nanoseconds of the first poll request since the
	// last successful read, or 0.
	requestTime atomic.Int64

	// The remaining fields are owned by the goroutine until done is closed.
	member   Member
	observer Observer
	// probe is nil if the process is unreadable.
	probe          *live.Probe
	stackReadCount int
	vm             *vm.VM
	statusTime     time.Time
}

func newFollower(options *Options, stat proc.Stat) *follower {
	return &follower{
		options: options, identity: stat.Identity, requests: make(chan *request, 1), done: make(chan struct{}),
		member: Member{Identity: stat.Identity, ParentPID: stat.ParentPID},
	}
}

func (f *follower) isSampled() bool { return task.IsClosed(f.done) || f.published.Load() != nil }

// start publishes the first state, and reports whether the process is a Ruby.
func (f *follower) start(ctx context.Context) bool {
	if ctx.Err() != nil || !f.openProcess(ctx) {
		return false
	}
	f.hasStarted.Store(true)
	m := &f.member
	m.ID, m.AttachTime = lastMemberID.Add(1), time.Now()
	m.StartTime = m.AttachTime.Add(-proc.ReadAge(m.PID))
	f.readSharing()
	f.publishState()
	return true
}

// serveRequests returns when the process exits or calls exec, or ctx is canceled.
func (f *follower) serveRequests(ctx context.Context) {
	m := &f.member
	for reopenTime := m.AttachTime; !m.HasEnded && ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case r := <-f.requests:
			r.action(f)
			r.complete()
		}
		// A Ruby that is still loading can cause any error.
		if f.probe == nil && !m.HasEnded && time.Since(reopenTime) > min(time.Since(m.StartTime)/2, maxReopenInterval) {
			reopenTime, m.HasEnded = time.Now(), !f.openProcess(ctx) && ctx.Err() == nil
		}
	}
	f.closeProcess()
}

// openProcess sets the member's ProcessInfo and, if the process is readable, probe. It
// reports whether the process is a Ruby.
func (f *follower) openProcess(ctx context.Context) bool {
	infos := live.DescribeProcesses([]int{f.identity.PID})
	if len(infos) == 0 {
		return false
	}
	info := infos[0]
	var probe *live.Probe
	if info.Err == nil {
		var ruby *live.Ruby
		if ruby, info.Err = live.Open(info.PID); info.Err == nil {
			if f.options.WaitForStatus != nil && f.identity.PID == f.options.PIDs[0] {
				ruby.WaitForStatus = f.options.WaitForStatus
			}
			probe, info.Err = live.NewProbe(ctx, ruby)
		}
	}
	isReplaced := errors.Is(info.Err, cruby.ErrStarting) || errors.Is(info.Err, cruby.ErrNotRuby) || errors.Is(info.Err, proc.ErrExited)
	if isReplaced || ctx.Err() != nil || !f.identity.IsRunning() {
		if probe != nil {
			_ = probe.Close() // The memory file is read-only.
		}
		return false
	}
	if f.member.ProcessInfo, f.probe = info, probe; probe != nil && f.options.MeasuresPauses {
		probe.MeasurePauses()
	}
	return true
}

func (f *follower) closeProcess() {
	f.published.Store(nil)
	if f.probe != nil {
		_, _, err := f.probe.Poll()
		f.member.HasEnded = errors.Is(err, proc.ErrExited)
		f.updateFrame()
		f.member.SampleTime = f.probe.LastPollTime() // The last state may precede that poll by frameInterval.
		_ = f.probe.Close()                          // The memory file is read-only.
	}
	if f.observer != nil {
		f.observer.Close(new(f.member))
	}
}

// poll samples the collector, and publishes a state if one is due.
func (f *follower) poll() {
	m := &f.member
	isDue := time.Since(m.SampleTime) >= frameInterval
	if f.probe != nil {
		gcCount, rss, err := f.probe.Poll()
		if m.HasEnded = errors.Is(err, proc.ErrExited); err != nil {
			return
		}
		isGrowing := rss-m.RSS > m.RSS/growthDivisor
		// The code that makes a process grow may not be running at the next scheduled read.
		if isGrowing && f.options.ReadsStacks {
			f.readStacks()
		}
		isDue = isDue || isGrowing || m.Frame == nil || gcCount != m.Frame.Cycle
	} else if isDue && !f.identity.IsRunning() {
		m.HasEnded = true
		return
	}
	f.requestTime.Store(0)
	if isDue {
		f.publishState()
	}
}

// updateStaleness is called before each poll request, on the scheduler's goroutine.
func (f *follower) updateStaleness() {
	now := time.Now().UnixNano()
	if f.requestTime.CompareAndSwap(0, now) {
		return
	}
	if m := f.published.Load(); m != nil && !m.IsStale && time.Duration(now-f.requestTime.Load()) > staleTimeout {
		stale := *m
		stale.IsStale = true
		f.published.CompareAndSwap(m, &stale)
	}
}

func (f *follower) updateFrame() {
	m := &f.member
	m.Frame = f.probe.PublishFrame()
	m.PauseFailure = f.probe.PauseFailure()
	m.RSS, m.PeakRSS = m.Frame.Usage.RSS.Value, m.Frame.Usage.PeakRSS.Value
}

// readStatus updates the values that are not in a frame.
func (f *follower) readStatus() {
	m := &f.member
	if status, _ := proc.ReadStatus(m.PID); status.HasMemory() { // The next poll detects an exit.
		m.RSS, m.PeakRSS = status.Bytes("VmRSS"), status.Bytes("VmHWM")
		m.Name, m.ParentPID = status["Name"], status.Int("PPid")
	}
	m.Command = cmp.Or(proc.ReadCommandLine(m.PID), m.Command)
	f.statusTime = time.Now()
}

func (f *follower) publishState() {
	m := &f.member
	// A worker sets its title shortly after the fork.
	if f.probe == nil || time.Since(f.statusTime) > min(time.Since(m.StartTime)/2, statusInterval) {
		f.readStatus()
	}
	if f.probe != nil {
		f.updateFrame()
	}
	m.SampleTime = time.Now()
	m.History = appendPoint(m.History, m.GetPoint())
	state := new(*m)
	f.published.Store(state)
	if f.observer == nil && f.options.NewObserver != nil {
		f.observer = f.options.NewObserver(state)
	}
	if f.observer != nil {
		f.observer.Observe(state)
	}
}

// readSharing reads smaps_rollup, whose cost is proportional to the RSS.
func (f *follower) readSharing() {
	if totals, err := proc.ReadMemoryTotals(f.member.PID); err == nil && totals["Pss"] != "" {
		f.member.PSS = snapshot.Known(totals.Bytes("Pss"))
		f.member.Private = snapshot.Known(totals.SumPrivateBytes())
		f.member.SharingTime = time.Now()
	}
}

func (f *follower) measureBreakdown() { f.probe.MeasureRSSBreakdown() }
