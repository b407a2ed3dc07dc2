package cli_test

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"gcview/engine/proc"
	"gcview/engine/rubytest"
	"gcview/tui/ptytest"
)

var soakDuration = flag.Duration("soak-duration", 40*time.Second, "duration of each part of BenchmarkSoak")

// startRuby starts a program that prints a line when it is ready and exits at the end of
// standard input, and returns its pid.
func startRuby(b *testing.B, args ...string) string {
	b.Helper()
	cmd := rubytest.RequireNewest(b).Command(context.Background(), args...)
	stdin, err := cmd.StdinPipe()
	failOnError(b, err)
	stdout, err := cmd.StdoutPipe()
	failOnError(b, err)
	failOnError(b, cmd.Start())
	b.Cleanup(func() { _, _ = stdin.Close(), cmd.Wait() })
	_, err = bufio.NewReader(stdout).ReadString('\n')
	failOnError(b, err)
	return strconv.Itoa(cmd.Process.Pid)
}

// BenchmarkMonitor measures the exporter with the flight recorder, scraped every 5 s. The
// limits for 64 workers are 5% of a core, 150 MiB and 50 ms for a scrape.
func BenchmarkMonitor(b *testing.B) {
	const warmupDuration, scrapeInterval, scrapeCount = 10 * time.Second, 5 * time.Second, 6
	for _, workerCount := range []int{64, 500} {
		b.Run(strconv.Itoa(workerCount), func(b *testing.B) {
			master := startRuby(b, "testdata/worker_pool.rb", strconv.Itoa(workerCount))
			m := startMonitor(b, newMonitorCommand(b, "--listen", "0", "--dir", b.TempDir(), master))
			m.waitForLog("Ruby processes found")
			time.Sleep(warmupDuration)
			pid, startTime := m.cmd.Process.Pid, time.Now()
			startCPU := readCPUSeconds(b, pid)
			var scrapeTimes []time.Duration
			var scrapeCPU float64
			for range scrapeCount {
				time.Sleep(scrapeInterval)
				scrapeStart, cpuBefore := time.Now(), readCPUSeconds(b, pid)
				metrics := m.scrapeMetrics()
				scrapeTimes, scrapeCPU = append(scrapeTimes, time.Since(scrapeStart)), scrapeCPU+readCPUSeconds(b, pid)-cpuBefore
				if count := strings.Count(metrics, "\nruby_allocated_objects_total"); count != workerCount+1 {
					b.Fatalf("the scrape has %d processes, expected %d", count, workerCount+1)
				}
			}
			status, err := proc.ReadStatus(pid)
			failOnError(b, err)
			slices.Sort(scrapeTimes)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(100*(readCPUSeconds(b, pid)-startCPU)/time.Since(startTime).Seconds(), "core-%")
			b.ReportMetric(float64(status.Bytes("VmHWM"))/(1<<20), "peak-MiB")
			b.ReportMetric(scrapeTimes[scrapeCount/2].Seconds()*1e3, "scrape-ms")
			b.ReportMetric(scrapeTimes[scrapeCount-1].Seconds()*1e3, "max-scrape-ms")
			b.ReportMetric(scrapeCPU/scrapeCount*1e3, "scrape-cpu-ms")
		})
	}
}

// BenchmarkSoak prints the RSS and the file descriptor count over -soak-duration, and reports
// their medians in the second and in the last quarter.
func BenchmarkSoak(b *testing.B) {
	b.Run("monitor", func(b *testing.B) {
		master := startRuby(b, "testdata/worker_pool.rb", "64", "5")
		m := startMonitor(b, newMonitorCommand(b, "--listen", "0", "--dir", b.TempDir(), "--max-size", "16m", master))
		reportResourceTrend(b, m.cmd.Process.Pid, func() { m.scrapeMetrics() })
	})
	b.Run("attach", func(b *testing.B) {
		term := ptytest.StartCommand(b, ptytest.Options{}, exec.Command(selectBinary(b), "attach", startRuby(b, "-e", `
			cache = Array.new(200_000) { |index| index.to_s }
			puts; $stdout.flush
			until IO.select([$stdin], nil, nil, 0.05)
			  4000.times { |index| index % 100 == 0 ? cache[rand(cache.size)] = index.to_s : index.to_s }
			end`)))
		reportResourceTrend(b, term.Cmd.Process.Pid, func() { term.Expect("LIVE") })
	})
}

// reportResourceTrend samples process pid over soakDuration, and calls use before each sample.
func reportResourceTrend(b *testing.B, pid int, use func()) {
	b.Helper()
	const sampleCount, samplesPerLine = 240, 8
	var mebibytes, descriptorCounts []float64
	startTime := time.Now()
	for index := 1; index <= sampleCount; index++ {
		time.Sleep(time.Until(startTime.Add(*soakDuration * time.Duration(index) / sampleCount)))
		use()
		status, err := proc.ReadStatus(pid)
		failOnError(b, err)
		rss := float64(status.Bytes("VmRSS")) / (1 << 20)
		descriptors, err := os.ReadDir(proc.Path(pid, "fd"))
		failOnError(b, err)
		mebibytes, descriptorCounts = append(mebibytes, rss), append(descriptorCounts, float64(len(descriptors)))
		if elapsed := time.Since(startTime); index%samplesPerLine == 0 { // b.Log would print only at the end, and truncated.
			fmt.Printf("%s %6.0f s %6.1f MiB %4d descriptors %5.2f core-%%\n", b.Name(), elapsed.Seconds(), rss, len(descriptors), 100*readCPUSeconds(b, pid)/elapsed.Seconds())
		}
	}
	computeMedian := func(samples []float64, quarter int) float64 {
		return slices.Sorted(slices.Values(samples[quarter*sampleCount/4:][:sampleCount/4]))[sampleCount/8]
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(computeMedian(mebibytes, 1), "early-MiB")
	b.ReportMetric(computeMedian(mebibytes, 3), "late-MiB")
	b.ReportMetric(computeMedian(descriptorCounts, 1), "early-descriptors")
	b.ReportMetric(computeMedian(descriptorCounts, 3), "late-descriptors")
}
