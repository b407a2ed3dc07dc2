package cli

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"charm.land/cvt"

	"gcview/engine/proc"
	"gcview/tui/ptytest"
)

var largeNoReplyTerminal = ptytest.Options{Width: 200, Height: 50, IgnoreQueries: true}

func reportLatencies(b *testing.B, latencies []time.Duration) {
	slices.Sort(latencies)
	b.ReportMetric(latencies[len(latencies)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(latencies[len(latencies)-1].Seconds()*1000, "worst-ms")
}

// BenchmarkUIFirstFrame measures the time from process start until the last row is
// drawn, on a terminal that does not reply to queries.
func BenchmarkUIFirstFrame(b *testing.B) {
	ptytest.BuildBinary(b)
	var latencies []time.Duration
	for b.Loop() {
		start := time.Now()
		term := startUI(b, largeNoReplyTerminal)
		term.Expect(`q quit`)
		latencies = append(latencies, time.Since(start))
		term.SendKeys("q")
		term.Wait()
	}
	reportLatencies(b, latencies)
}

// BenchmarkUIKey measures the latency from a key that steps the simulator until the
// screen is updated.
func BenchmarkUIKey(b *testing.B) { benchmarkKey(b, 0) }

// BenchmarkUIKeyRepeat is like BenchmarkUIKey at a keyboard repeat rate of 30 Hz,
// at which the renderer's minimum frame interval adds no latency.
func BenchmarkUIKeyRepeat(b *testing.B) { benchmarkKey(b, time.Second/30) }

func benchmarkKey(b *testing.B, keyInterval time.Duration) {
	term := startUI(b, largeNoReplyTerminal)
	pauseAfterCycle(term)
	var latencies []time.Duration
	for b.Loop() {
		time.Sleep(keyInterval)
		phase := term.Expect(`\[ [A-Z]+`)[0]
		start := time.Now()
		term.SendKeys("n")
		term.ExpectAbsent(`\` + phase)
		latencies = append(latencies, time.Since(start))
	}
	reportLatencies(b, latencies)
}

// BenchmarkUISlowLink measures the latency from a key press to the screen update on
// a 20 kB/s link. The simulator is running, and 30 preceding key presses each
// redraw the heap map.
func BenchmarkUISlowLink(b *testing.B) {
	options := largeNoReplyTerminal
	options.Tee = slowLink{byteDuration: time.Second / 20_000}
	term := startUI(b, options)
	term.Expect(`q quit`)
	var latencies []time.Duration
	for b.Loop() {
		for range 30 {
			term.SendKeys("v")
			time.Sleep(time.Second / 30)
		}
		start := time.Now()
		term.SendKeys(":")
		term.Expect(`Go to GC`)
		latencies = append(latencies, time.Since(start))
		term.SendKeys(ptytest.CtrlC)
		term.ExpectAbsent(`Go to GC`)
	}
	reportLatencies(b, latencies)
}

// readResourceUsage returns the CPU time and the RSS of process pid.
func readResourceUsage(b *testing.B, pid int) (cpu time.Duration, mebibytes float64) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	for _, path := range threads {
		var runTime time.Duration
		text, _ := os.ReadFile(path)
		if _, err := fmt.Sscan(string(text), &runTime); err != nil {
			b.Skip("needs a kernel that keeps scheduler statistics")
		}
		cpu += runTime
	}
	status, err := proc.ReadStatus(pid)
	if err != nil {
		b.Fatal(err)
	}
	kibibytes, _ := strconv.ParseFloat(strings.TrimSuffix(status["VmRSS"], " kB"), 64)
	return cpu, kibibytes / 1024
}

// BenchmarkUIUsage measures gcview's CPU and memory usage for 5 s per iteration.
func BenchmarkUIUsage(b *testing.B) {
	for _, mode := range []struct{ name, keys string }{{"paused", "l"}, {"running", " "}} {
		b.Run(mode.name, func(b *testing.B) {
			term := startUI(b, largeNoReplyTerminal)
			pauseAfterCycle(term)
			term.SendKeys(mode.keys)
			time.Sleep(time.Second)
			cpuBefore, rssBefore := readResourceUsage(b, term.Cmd.Process.Pid)
			for b.Loop() {
				time.Sleep(5 * time.Second)
			}
			cpu, rss := readResourceUsage(b, term.Cmd.Process.Pid)
			b.ReportMetric(100*float64(cpu-cpuBefore)/float64(b.Elapsed()), "%core")
			b.ReportMetric(rss, "MiB")
			b.ReportMetric(rss-rssBefore, "MiB-grown")
		})
	}
}

// BenchmarkUIBytes measures the output for the first 5 s of a running Heap screen.
func BenchmarkUIBytes(b *testing.B) {
	for _, depth := range []struct{ name, variable string }{
		{"256", "COLORTERM="}, {"truecolor", "COLORTERM=truecolor"}, {"NO_COLOR", "NO_COLOR=1"},
	} {
		b.Run(depth.name, func(b *testing.B) {
			const duration = 5 * time.Second
			byteCount, frameCount := 0, 0
			for b.Loop() {
				var output outputLog
				options := largeNoReplyTerminal
				options.Env, options.Tee = []string{depth.variable}, &output
				term := startUI(b, options, "--seed", "1")
				term.Expect(`RUNNING(?s:.*)q quit`)
				start := len(output.getBytes())
				time.Sleep(duration)
				written := output.getBytes()
				term.SendKeys("q")
				term.Wait()
				byteCount += len(written) - start
				frameCount += countFrames(written, options) - countFrames(written[:start], options)
			}
			b.ReportMetric(float64(byteCount)/float64(frameCount), "B/frame")
			b.ReportMetric(float64(frameCount)/float64(b.N)/duration.Seconds(), "frames/s")
		})
	}
}

// countFrames replays output, and counts how often the cursor leaves the timeline's
// row after changing it. While the simulator runs, that occurs once per frame,
// regardless of the renderer and of how reads split or merge frames.
func countFrames(output []byte, options ptytest.Options) (frameCount int) {
	screen := cvt.NewEmulator(options.Width, options.Height)
	go io.Copy(io.Discard, screen)               //nolint:errcheck // It discards replies to queries until the pipe closes.
	defer screen.InputPipe().(io.Closer).Close() //nolint:errcheck // Closing a pipe cannot fail.

	timelineY, onTimeline, previous := options.Height-2, false, ""
	for character := range bytes.SplitSeq(output, nil) {
		_, _ = screen.Write(character) // An open emulator accepts all input.
		wasOnTimeline := onTimeline
		if onTimeline = screen.CursorPosition().Y == timelineY; onTimeline || !wasOnTimeline {
			continue
		}
		var row strings.Builder
		for x := range options.Width {
			row.WriteString(screen.CellAt(x, timelineY).Content)
		}
		if row.String() != previous {
			previous = row.String()
			frameCount++
		}
	}
	return frameCount
}
