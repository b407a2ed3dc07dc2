package live

import (
	"os"
	"syscall"
	"time"

	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

const (
	// rssInterval is the minimum interval between reads of the RSS. It bounds the error of
	// the peak of a process that is killed.
	rssInterval = 20 * time.Millisecond
	// The interval between the points of a series is 1/pointsPerAge of the time since its
	// first point, within these limits.
	minPointInterval, maxPointInterval = 100 * time.Millisecond, time.Second
	pointsPerAge                       = 40
	// totalsInterval is the minimum interval between reads of the kernel's peak RSS and
	// of the cgroup, which cost about 100 times as much as a read of the RSS.
	totalsInterval = 2 * time.Second
)

// A usageSampler tracks the memory totals and the exit of one Ruby process. It is not
// safe for concurrent use.
type usageSampler struct {
	ruby *Ruby
	// startTime is the origin of snapshot times.
	startTime   time.Time
	rssReader   *proc.RSSReader
	exitWatcher *proc.ExitWatcher
	cgroup      *proc.Cgroup

	// lastSample is the sample at which usage.RSS was read.
	lastSample *sample
	usage      snapshot.Usage
	series     snapshot.Series
	exit       *snapshot.Exit
	// oomKillCount is the cgroup's counter when the process was last known to be running.
	oomKillCount   snapshot.Optional[int64]
	hasFinalTotals bool
	// hasRubyEnded is true once a read has returned [proc.ErrExited], as it also does after exec.
	hasRubyEnded, hasCalledExec bool

	nextRSSTime, nextPointTime, nextTotalsTime time.Time
}

func newUsageSampler(ruby *Ruby, startTime time.Time) (*usageSampler, error) {
	rssReader, err := proc.OpenRSSReader(ruby.PID)
	if err != nil {
		return nil, err
	}
	return &usageSampler{
		ruby: ruby, startTime: startTime, rssReader: rssReader, exitWatcher: proc.NewExitWatcher(ruby.PID), cgroup: proc.FindCgroup(ruby.PID),
	}, nil
}

// readProcessInfo identifies the process. startTime is the origin of snapshot times.
func (r *Ruby) readProcessInfo(startTime time.Time) snapshot.Process {
	host, _ := os.Hostname() // On error the host is unknown.
	return snapshot.Process{
		Host: host, StartedAt: startTime.UTC().Truncate(time.Microsecond), PID: r.PID, MasterPID: proc.FindMaster(r.PID),
		ForkedAt: time.Now().Add(-proc.ReadAge(r.PID)).UTC().Truncate(10 * time.Millisecond),
	}
}

// addSample reads whichever totals are due at the time of s.
func (u *usageSampler) addSample(s *sample) {
	if s.timestamp.Before(u.nextRSSTime) {
		return
	}
	rss := u.rssReader.ReadRSS()
	if rss == 0 {
		return
	}
	u.lastSample, u.nextRSSTime = s, s.timestamp.Add(rssInterval)
	u.usage.RSS, u.usage.PeakRSS = snapshot.Known(rss), snapshot.Known(max(rss, u.usage.PeakRSS.Value))
	if !s.timestamp.Before(u.nextTotalsTime) {
		u.nextTotalsTime = s.timestamp.Add(totalsInterval)
		u.readTotals()
	}
	if !s.timestamp.Before(u.nextPointTime) {
		u.appendPoint(s)
	}
}

// expireTotals makes the next addSample read every total and append a point.
func (u *usageSampler) expireTotals() {
	u.nextRSSTime, u.nextPointTime, u.nextTotalsTime = time.Time{}, time.Time{}, time.Time{}
}

func (u *usageSampler) readTotals() {
	// A supervisor can move the process. The membership of a zombie is the root cgroup, so a
	// new cgroup is used only if the process is still running afterwards.
	cgroup := u.cgroup
	if proc.ReadCgroupMembership(u.ruby.PID) != cgroup.Membership {
		cgroup = proc.FindCgroup(u.ruby.PID)
		defer func() { _ = cgroup.Close() }() // It is the unused one of the two, and is read-only.
	}
	// The counter is read first, so that it cannot include this process's own OOM kill.
	count := readOOMKillCount(cgroup)
	status, _ := proc.ReadStatus(u.ruby.PID)
	const killBit = int(syscall.SIGKILL) - 1
	if !status.HasMemory() || status.HasBit("ShdPnd", killBit) {
		return
	}
	u.cgroup, cgroup = cgroup, u.cgroup
	u.oomKillCount = count
	u.usage.PeakRSS.Value = max(u.usage.PeakRSS.Value, status.Bytes("VmHWM"))
	limit, usage, isLimited := u.cgroup.ReadLimit()
	u.usage.CgroupLimit = snapshot.Optional[int64]{Value: limit, Known: isLimited}
	u.usage.CgroupUsage = snapshot.Optional[int64]{Value: usage, Known: isLimited}
}

func (u *usageSampler) appendPoint(s *sample) {
	stat := s.BuildStats()
	values := snapshot.Values{
		{Name: snapshot.KeyRSS, Count: u.usage.RSS.Value},
		{Name: snapshot.KeyGCCount, Count: s.GCCount()},
		{Name: snapshot.KeyMajorCount, Count: stat.Get("major_gc_count").Value},
	}
	// During marking both counts are partial.
	if !s.IsMarking() && s.GCCount() > 0 {
		if marked := snapshot.GetMarkedSlots(u.ruby.Layout.Version, stat); marked.Known {
			values = append(values, snapshot.Value{Name: snapshot.KeyLiveSlots, Count: marked.Value})
		}
		values = append(values, snapshot.Value{Name: snapshot.KeyOldObjects, Count: stat.Get("old_objects").Value})
	}
	if u.usage.CgroupUsage.Known {
		values = append(values, snapshot.Value{Name: snapshot.KeyCgroupUsage, Count: u.usage.CgroupUsage.Value})
	}
	point := snapshot.Point{Time: s.timestamp.Sub(u.startTime).Seconds(), Values: values}
	u.series = u.series.AppendPoint(point, snapshot.MaxUsagePoints)
	age := time.Duration((point.Time - u.series[0].Time) * float64(time.Second))
	u.nextPointTime = s.timestamp.Add(min(max(age/pointsPerAge, minPointInterval), maxPointInterval))
}

// recordExit sets u.exit or u.hasCalledExec, unless the Ruby is still running.
func (u *usageSampler) recordExit() {
	exit := &snapshot.Exit{Time: time.Since(u.startTime).Seconds(), HasFinalTotals: u.hasFinalTotals}
	hasExited, status := u.exitWatcher.ReadExit()
	if !hasExited {
		u.hasCalledExec = u.hasRubyEnded
		return
	}
	if status == nil && u.ruby.WaitForStatus != nil {
		status = new(u.ruby.WaitForStatus())
	}
	switch {
	case status == nil:
	case status.GetSignal() != 0:
		exit.Signal = snapshot.Known(int64(status.GetSignal()))
	default:
		exit.Code = snapshot.Known(int64(status.GetCode()))
	}
	exit.OOMKilled = detectOOMKill(status, u.oomKillCount, readOOMKillCount(u.cgroup))
	if n := len(u.series); n > 0 && u.lastSample.timestamp.Sub(u.startTime).Seconds() > u.series[n-1].Time {
		u.appendPoint(u.lastSample)
	}
	u.exit = exit
}

func readOOMKillCount(cgroup *proc.Cgroup) snapshot.Optional[int64] {
	count, isKnown := cgroup.ReadOOMKillCount()
	return snapshot.Optional[int64]{Value: count, Known: isKnown}
}

// detectOOMKill returns [snapshot.Exit.OOMKilled], given the cgroup's oom_kill counter
// before and after the exit. status is nil if it is unknown.
func detectOOMKill(status *proc.WaitStatus, countBefore, countAfter snapshot.Optional[int64]) snapshot.Optional[int64] {
	switch {
	case status != nil && status.GetSignal() != int(syscall.SIGKILL):
		return snapshot.Known[int64](0)
	case countBefore.Known && countAfter.Known:
		return snapshot.Known(min(1, max(0, countAfter.Value-countBefore.Value)))
	default:
		return snapshot.Optional[int64]{}
	}
}

func (u *usageSampler) populateFrame(frame *snapshot.Snapshot) {
	frame.Usage, frame.UsageSeries, frame.Exit, frame.HasCalledExec = u.usage, u.series, u.exit, u.hasCalledExec
}

// stopUsageSampler records the exit of the process, if any, and closes the sampler's files.
func (p *poller) stopUsageSampler() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.usage.recordExit()
	_, _, _ = p.usage.rssReader.Close(), p.usage.exitWatcher.Close(), p.usage.cgroup.Close() // The files are read-only.
}

// pollFinalTotals samples a Ruby that is suspended at exit, and reports whether it succeeded.
func (p *poller) pollFinalTotals() bool {
	p.mu.Lock()
	p.usage.expireTotals()
	p.mu.Unlock()
	_, err := p.poll()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.usage.hasFinalTotals = err == nil
	return err == nil
}
