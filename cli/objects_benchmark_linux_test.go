package cli

import (
	"bufio"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"gcview/engine/extract"
	"gcview/engine/proc"
	"gcview/engine/rubytest"
	"gcview/tui/ptytest"
)

// railsServerScript builds a Rails heap of ARGV[0] objects and prints the pid to
// inspect. For each input line it runs dump_all to ARGV[1] and prints the elapsed
// seconds.
const railsServerScript = `
load "../engine/cruby/heapwalk/testdata/rails.rb"
require "objspace"
$stdout.sync = true
Process.wait && exit! if ARGV[2] == "true" && fork
puts $$
while $stdin.gets
  start = Process.clock_gettime(Process::CLOCK_MONOTONIC)
  File.open(ARGV[1], "w") { |file| ObjectSpace.dump_all(output: file) }
  puts Process.clock_gettime(Process::CLOCK_MONOTONIC) - start
end`

// BenchmarkReportObjects compares `report PID --objects` with dump_all followed by
// `report FILE`, on the same process. Its metrics are medians.
func BenchmarkReportObjects(b *testing.B) {
	b.Run("rails", func(b *testing.B) { benchmarkObjects(b, 1_040_000, false) })
	b.Run("forked", func(b *testing.B) { benchmarkObjects(b, 1_040_000, true) })
	b.Run("10x", func(b *testing.B) { benchmarkObjects(b, 10_400_000, false) })
}

func benchmarkObjects(b *testing.B, objectCount int, isForked bool) {
	check := func(err error) {
		b.Helper()
		if err != nil {
			b.Fatal(err)
		}
	}
	binary, dumpPath := ptytest.BuildBinary(b), filepath.Join(b.TempDir(), "heap.json")
	cmd := rubytest.RequireGems(b, "railties", "activerecord", "sqlite3", "nokogiri").Command(
		b.Context(), "--enable-gems", "-e", railsServerScript, strconv.Itoa(objectCount), dumpPath, strconv.FormatBool(isForked))
	input, err := cmd.StdinPipe()
	check(err)
	pipe, err := cmd.StdoutPipe()
	check(err)
	check(cmd.Start())
	b.Cleanup(func() { _, _ = input.Close(), cmd.Wait() }) // A forked worker exits at EOF on standard input.
	output := bufio.NewReader(pipe)
	var pid int
	_, err = fmt.Fscan(output, &pid)
	check(err)

	metrics := map[string][]float64{}
	add := func(unit string, value float64) { metrics[unit] = append(metrics[unit], value) }
	for b.Loop() {
		status, err := proc.ReadStatus(pid)
		check(err)
		rss := float64(status.Bytes("VmRSS"))
		result, err := extract.FromProcess(b.Context(), pid, extract.Options{Dump: io.Discard, SkipGraph: true})
		check(err)
		pidTime, peakMiB := timeCommand(b, binary, "report", "--objects", strconv.Itoa(pid))
		var dumpSeconds float64
		_, err = fmt.Fprintln(input)
		check(err)
		_, err = fmt.Fscan(output, &dumpSeconds)
		check(err)
		fileTime, _ := timeCommand(b, binary, "report", dumpPath)

		add("target-MB", rss/1e6)
		add("pause-ms", result.Pause.Seconds()*1e3)
		add("pause-ms/100MB", result.Pause.Seconds()*1e3/(rss/1e8))
		add("dump_all-s", dumpSeconds)
		add("pause/dump_all", result.Pause.Seconds()/dumpSeconds)
		add("report-pid-s", pidTime.Seconds())
		add("report-file-s", fileTime.Seconds())
		add("pid/(dump_all+file)", pidTime.Seconds()/(dumpSeconds+fileTime.Seconds()))
		add("B/object-over-RSS", (peakMiB*(1<<20)-rss)/float64(result.ObjectCount))
	}
	for unit, values := range metrics {
		slices.Sort(values)
		b.ReportMetric(values[len(values)/2], unit)
	}
}
