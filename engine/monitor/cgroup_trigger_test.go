package monitor

import (
	"slices"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"gcview/engine/group"
	"gcview/engine/snapshot"
)

func TestCgroupUsageSelectsTheProcessThatGrewMost(t *testing.T) {
	t.Parallel()
	// These pids exceed the kernel's maximum, so all have the same empty cgroup.
	const masterPID, firstPID, secondPID, otherCgroupPID = 1 << 23, 1<<23 + 1, 1<<23 + 2, 1<<23 + 3
	d := newDumper(&Options{DumpThreshold: Threshold{LimitFraction: 0.8}, DumpCooldown: time.Hour}, prometheus.NewRegistry())
	d.cgroupTrigger.processes[otherCgroupPID] = &cgroupProcess{cgroup: "other", rss: 700, dumpTime: time.Now()}
	members := map[int]*group.Member{}
	setRSS := func(pid int, rss int64) {
		members[pid] = &group.Member{PID: pid, RSS: rss, Frame: &snapshot.Snapshot{}}
		if pid != masterPID {
			members[pid].Frame.Source.MasterPID = masterPID
		}
		d.cgroupTrigger.updateProcess(members[pid])
	}
	expectSelected := func(situation string, usage int64, expected ...int) {
		t.Helper()
		var selected []int
		for pid, m := range members {
			m.Frame.Usage.CgroupLimit, m.Frame.Usage.CgroupUsage = snapshot.Known[int64](1000), snapshot.Known(usage)
			if d.describeTrigger(m) != "" {
				selected = append(selected, pid)
			}
		}
		if !slices.Equal(selected, expected) {
			t.Errorf("%s: got pids %v, expected %v", situation, selected, expected)
		}
	}
	setRSS(masterPID, 10)
	setRSS(masterPID, 200)
	setRSS(firstPID, 200)
	setRSS(secondPID, 400)
	setRSS(firstPID, 210)
	expectSelected("before all processes are known", 800)
	d.cgroupTrigger.isEnabled.Store(true)
	expectSelected("below the threshold", 799)
	expectSelected("without growth", 800, secondPID)
	setRSS(firstPID, 300)
	expectSelected("with growth", 800, firstPID)
	d.cgroupTrigger.recordDump(firstPID)
	setRSS(secondPID, 550)
	expectSelected("during the cooldown", 900)
	d.cgroupTrigger.removeProcess(firstPID)
	delete(members, firstPID)
	expectSelected("after the dumped process exited", 900, secondPID)
	d.options.DumpThreshold = Threshold{Bytes: 600}
	expectSelected("with a size as the threshold", 900)
}
