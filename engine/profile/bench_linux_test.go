package profile

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"gcview/engine/profile/stacks"
	"gcview/engine/rubytest"
	"gcview/tui/ptytest"
)

// benchmarkEachRuby runs a benchmark on every Ruby.
func benchmarkEachRuby(b *testing.B, bench func(*testing.B, rubytest.Ruby)) {
	for _, ruby := range rubytest.RequireAll(b) {
		b.Run(ruby.Version, func(b *testing.B) { bench(b, ruby) })
	}
}

// BenchmarkSample compares the CPU time per 100-frame sample of gcview and of the
// rbspy on PATH. Both measurements cover the whole command, including start-up and
// output.
func BenchmarkSample(b *testing.B) {
	const seconds = 5
	gcview := ptytest.BuildBinary(b)
	benchmarkEachRuby(b, func(b *testing.B, ruby rubytest.Ruby) {
		program := startProgram(b, ruby, "deep")
		pid, out := strconv.Itoa(program.Pid), filepath.Join(b.TempDir(), "out")
		// measureCost returns the CPU microseconds per sample and the samples per second.
		measureCost := func(command ...string) (micros, hertz float64, err error) {
			cmd := exec.CommandContext(b.Context(), command[0], command[1:]...)
			if text, err := cmd.CombinedOutput(); err != nil {
				return 0, 0, fmt.Errorf("%s: %w: %s", command[0], err, text)
			}
			collapsed, err := os.ReadFile(out)
			var samples float64
			for line := range bytes.Lines(collapsed) {
				n, _ := strconv.Atoi(strings.TrimSpace(string(line[bytes.LastIndexByte(line, ' ')+1:])))
				samples += float64(n)
			}
			cpu := cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
			return float64(cpu.Microseconds()) / samples, samples / seconds, err
		}
		metrics := program.measureMetricsDuring(func() {
			for b.Loop() {
				peer, _, err := measureCost("rbspy", "record", "--nonblocking", "--silent", "--pid", pid, "--rate", "100",
					"--duration", strconv.Itoa(seconds), "--format", "collapsed", "--file", out, "--raw-file", out+".raw")
				if err != nil {
					b.Log(err)
				} else {
					b.ReportMetric(peer, "rbspy-µs/sample")
				}
				for _, event := range []string{"wall", "itimer"} {
					command := []string{gcview, "profile", "-e", event, "-d", strconv.Itoa(seconds), "-o", "collapsed", "--force", "-f", out, pid}
					micros, _, err := measureCost(command...)
					requireNoError(b, err)
					_, hertz, err := measureCost(append(command, "-i", "1ms")...)
					requireNoError(b, err)
					b.ReportMetric(micros, event+"-µs/sample")
					b.ReportMetric(hertz, event+"-Hz")
				}
			}
		})
		b.ReportMetric(float64(metrics.Frames), "frames")
	})
}

// BenchmarkSlowdown reports the wall-clock and CPU overhead of sampling. It
// alternates measurement intervals with and without sampling and reports the
// median, to cancel drift in machine speed.
func BenchmarkSlowdown(b *testing.B) {
	ruby := rubytest.RequireNewest(b)
	for _, c := range []struct {
		event    stacks.Event
		interval int64
		program  string
	}{
		{stacks.Wall, 0, "deep"},
		{stacks.Wall, millisecond, "deep"},
		{stacks.ITimer, 0, "deep"},
		{stacks.ITimer, millisecond, "deep"},
		{stacks.CPU, 0, "deep"},
		{stacks.GC, 0, "collecting"},
		{stacks.Alloc, 0, "tight"},
		{stacks.Alloc, 0, "collecting"},
		{stacks.Alloc, 0, "requests"},
	} {
		b.Run(fmt.Sprintf("%s/%s/%v", c.event, c.program, time.Duration(c.interval)), func(b *testing.B) {
			program := startProgram(b, ruby, "loop { "+c.program+" }")
			measureInterval := func() (wall, cpu float64) {
				f := program.measureMetricsDuring(func() { time.Sleep(time.Second) })
				program.ExpectLine("ready")
				return f.Wall / float64(f.Rounds), f.CPU / float64(f.Rounds)
			}
			var wallOverheads, cpuOverheads []float64
			var reported float64
			for b.Loop() {
				for range 9 {
					baselineWall, baselineCPU := measureInterval()
					s := program.startSession(newSamplingOptions(c.event, c.interval))
					wall, cpu := measureInterval()
					wallOverheads, cpuOverheads = append(wallOverheads, wall/baselineWall-1), append(cpuOverheads, cpu/baselineCPU-1)
					if requireNoError(b, s.Close()); s.pacer != nil {
						reported += s.pacer.estimateOverhead()
					}
				}
			}
			for unit, overheads := range map[string][]float64{"%slower": wallOverheads, "%more-CPU": cpuOverheads} {
				slices.Sort(overheads)
				b.ReportMetric(100*overheads[len(overheads)/2], unit)
			}
			if reported > 0 {
				b.ReportMetric(100*reported/float64(len(wallOverheads)), "%reported")
			}
		})
	}
}

// BenchmarkAllocShare reports the fraction that the alloc event, with default
// options, attributes to a method that allocates 90% of the objects in 10% of the
// time. It stops after 2,000 samples or one minute.
func BenchmarkAllocShare(b *testing.B) {
	benchmarkEachRuby(b, func(b *testing.B, ruby rubytest.Ruby) {
		for b.Loop() {
			p, _ := startProgram(b, ruby, "lopsided(9000)").profileUntil(newSamplingOptions(stacks.Alloc, 0), func(s *Session) bool {
				return hasSamples(2000)(s) || s.Profile().Duration > time.Minute
			})
			b.ReportMetric(100*stackFraction(p, "makes_much"), "%share")
			taken, _ := p.Sum()
			b.ReportMetric(float64(taken)/p.Duration.Seconds(), "samples/s")
		}
	})
}
