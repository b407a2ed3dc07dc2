package monitor

import (
	"bufio"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"gcview/engine/proc"
	"gcview/engine/proc/reexec"
	"gcview/engine/proc/tracer"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

func TestMain(m *testing.M) {
	reexec.Dispatch(DumpEntryPoint, tracer.ServerEntryPoint)
	m.Run()
}

func TestCgroupTriggerSeesGrowthAfterTheLastState(t *testing.T) {
	t.Parallel()
	// The test process has grown from an RSS of 1 byte. The other pid exceeds the kernel's maximum.
	const stablePID, limitBytes = 1 << 23, 1 << 20
	trigger := cgroupTrigger{processes: map[int]*cgroupProcess{
		stablePID:   {baselineRSS: 500, rss: 500, privateBytes: 500},
		os.Getpid(): {baselineRSS: 1, rss: 1, privateBytes: 1},
	}}
	trigger.isEnabled.Store(true)
	if trigger.isSelected(stablePID, limitBytes, time.Hour) {
		t.Error("the stable process is selected, expected the one that has grown")
	}
}

func TestDumperAppliesThresholdCooldownAndMemoryGuard(t *testing.T) {
	t.Parallel()
	cmd := rubytest.RequireNewest(t).Command(t.Context(), "-e", "puts; $stdout.flush; sleep")
	stdout, err := cmd.StdoutPipe()
	requireNoError(t, err)
	requireNoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	_, err = bufio.NewReader(stdout).ReadString('\n')
	requireNoError(t, err)

	s := openTestStore(t, t.TempDir())
	defer func() { requireNoError(t, s.close()) }()
	options := &Options{DumpThreshold: Threshold{LimitFraction: 0.5}, MaxPause: time.Minute, Log: func(string) {}}
	d, member := newDumper(options, prometheus.NewRegistry()), newMember(cmd.Process.Pid, 1)
	stat, _ := proc.ReadStat(member.PID)
	member.Identity, member.Frame.Usage.CgroupLimit = stat.Identity, snapshot.Known[int64](2000)
	r, concurrent := newRecorder(s, member), newRecorder(s, member)
	// requestDump returns the outcome of the new attempt, or "none".
	requestDump := func(rss int64) string {
		startTime := time.Now()
		member.RSS, d.nextStartTime = rss, time.Time{}
		d.startIfDue(t.Context(), r, member)
		d.startIfDue(t.Context(), concurrent, member)
		if d.wait(); len(concurrent.manifest.Dumps) > 0 {
			t.Error("two dumps ran at the same time")
		}
		if n := len(r.manifest.Dumps); n > 0 && !r.manifest.Dumps[n-1].Time.Before(startTime) {
			return r.manifest.Dumps[n-1].File + r.manifest.Dumps[n-1].Error
		}
		return "none"
	}
	expectOutcome := func(rss int64, expected string) {
		t.Helper()
		if outcome := requestDump(rss); !strings.Contains(outcome, expected) {
			t.Errorf("RSS of %d: got %q, expected %q", rss, outcome, expected)
		}
	}
	expectOutcome(999, "none")

	// Memory runs out after the subprocess has started.
	var availableBytes atomic.Int64
	availableBytes.Store(minStartMemory)
	d.readAvailableMemory = func() int64 { return availableBytes.Swap(0) }
	expectOutcome(1000, "OOM kill")
	if status, _ := proc.ReadStatus(member.PID); !status.HasMemory() || len(r.manifest.Files) != 0 {
		t.Errorf("the target has exited, or the manifest lists %v", r.manifest.Files)
	}

	d.readAvailableMemory, options.DumpCooldown = func() int64 { return 1 << 30 }, time.Hour
	expectOutcome(1000, ".json.zst")
	if isDue := r.beginDump(2000); isDue {
		t.Error("a dump is due during the cooldown")
	}
	if r.nextDumpTime = (time.Time{}); r.beginDump(1099) || !r.beginDump(1100) {
		t.Error("after the cooldown a dump must be due only after growth of 10%")
	}
}
