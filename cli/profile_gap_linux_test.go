package cli

import (
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/rubytest"
)

// timedWorkloadScript allocates and collects for the CPU time, in seconds, on each
// input line. It then prints two upper bounds for a profile: the CPU time in
// nanoseconds and the allocated slot bytes.
const timedWorkloadScript = `$stdout.sync = true
def cpu_time; Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID, :nanosecond); end
puts "ready"
while (line = $stdin.gets)
  start, object_count = cpu_time, GC.stat(:total_allocated_objects)
  (20_000.times { Object.new }; GC.start) while cpu_time - start < line.to_f * 1e9
  puts cpu_time - start, 40 * (GC.stat(:total_allocated_objects) - object_count)
end`

// runWorkload runs the workload for cpuTime, and returns the upper bound of its
// profile weight in the unit of event.
func (p *profileFixture) runWorkload(event string, cpuTime time.Duration) int {
	p.t.Helper()
	p.SendLine(strconv.FormatFloat(cpuTime.Seconds(), 'f', -1, 64))
	bound, bytes := p.ReadLine(), p.ReadLine()
	if event == "alloc" {
		bound = bytes
	}
	n, err := strconv.Atoi(bound)
	if err != nil {
		p.t.Fatal(err)
	}
	return n
}

func (p *profileFixture) signalSampler(sig syscall.Signal) {
	p.t.Helper()
	pid := p.findSamplerPID()
	if pid == 0 {
		p.t.Fatal("no sampler is running")
	}
	if err := syscall.Kill(pid, sig); err != nil {
		p.t.Fatal(err)
	}
	if sig == syscall.SIGSTOP {
		tracertest.WaitUntil(p.t, "the sampler has stopped", func() bool { return tracertest.CountThreads(pid, "RSD") == 0 })
	}
}

func startTimedWorkload(t *testing.T, ruby rubytest.Ruby) *profileFixture {
	t.Helper()
	p := &profileFixture{tracertest.Start(t, ruby.Command(t.Context(), "-e", timedWorkloadScript)), t, t.TempDir()}
	p.ExpectLine("ready")
	t.Cleanup(func() { _ = p.newCommand("stop").Run() }) // The sampler may have exited already.
	return p
}

func TestProfileAttributesSamplingGapToNoStack(t *testing.T) {
	tracertest.RequireWatchpoints(t)
	test := func(event string) func(*testing.T, rubytest.Ruby) {
		return func(t *testing.T, ruby rubytest.Ruby) {
			t.Parallel()
			p := startTimedWorkload(t, ruby)
			p.expectOutput(0, "is being profiled", "start", "-e", event)
			sampled := p.runWorkload(event, 30*time.Millisecond)
			p.signalSampler(syscall.SIGSTOP)
			time.Sleep(600 * time.Millisecond)
			tracertest.WaitUntil(t, "the target is detached", func() bool { return tracertest.IsDetached(p.Pid) })
			p.runWorkload(event, 300*time.Millisecond)
			p.signalSampler(syscall.SIGCONT)
			sampled += p.runWorkload(event, 30*time.Millisecond)

			output := p.expectOutput(0, `(?s).*Sampling has a gap: gcview was suspended for \d.*`, "stop", "-o", "collapsed=total")[0]
			total := 0
			for _, match := range regexp.MustCompile(`(?m) (\d+)$`).FindAllStringSubmatch(output, -1) {
				weight, _ := strconv.Atoi(match[1])
				total += weight
			}
			if total > 3*sampled/2 || event == "gc" && (total == 0 || !strings.Contains(output, "in a sampling gap")) {
				t.Errorf("the stacks have %d in total, expected at most %d:\n%s", total, sampled, output)
			}
		}
	}
	t.Run("gc", func(t *testing.T) { rubytest.ForEach(t, test("gc")) })
	for _, event := range []string{"cpu", "itimer", "alloc"} {
		t.Run(event, func(t *testing.T) { test(event)(t, rubytest.RequireNewest(t)) })
	}
}

func TestProfileActionsReturnOnASuspendedSampler(t *testing.T) {
	t.Parallel()
	p := startTimedWorkload(t, rubytest.RequireNewest(t))
	p.expectOutput(0, "is being profiled", "start", "-e", "wall")
	p.waitForSamples(1)
	p.signalSampler(syscall.SIGSTOP)
	suspended := "has a suspended sampler: `kill -CONT " + strconv.Itoa(p.findSamplerPID())
	p.expectOutput(0, suspended, "status")
	p.expectOutput(1, suspended, "dump")
	p.expectOutput(1, suspended, "resume")
	p.expectOutput(1, "is being profiled already", "start")
	p.expectOutput(0, "Total samples +: [1-9]", "stop")
	tracertest.WaitUntil(t, "the sampler has exited", func() bool { return p.findSamplerPID() == 0 })
}
