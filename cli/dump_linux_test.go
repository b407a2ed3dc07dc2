package cli

import (
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"gcview/tui/ptytest"
)

// dumpWorkloads are Ruby programs that each retain about a million objects.
var dumpWorkloads = []struct{ name, program string }{
	{"records", `
Post = Struct.new(:id, :title, :tags, :meta, :render)
def post(i) Post.new(i, "title #{i}", ["tag #{i % 50}"], { author: "user #{i % 999}" }, -> { i }) end
$posts = Array.new(125_000) { |i| post(i) }`},
	{"list", `1_000_000.times { $list = [$list] }`},
	{"array", `$all = Array.new(1_000_000) { |i| "string #{i}" }`},
	{"tangle", `
$all = Array.new(1_000_000) { [] }
random = Random.new(1)
$all.each { |node| 4.times { node << $all.sample(random: random) } }
$all = $all.first`},
	{"long strings", `$all = Array.new(2000) { |i| "line #{i}\n" * 20_000 }`},
}

// BenchmarkReportDump times gcview report end to end, and "heapy read" for
// comparison if it is installed. GCVIEW_BENCH_DUMP overrides the input file.
func BenchmarkReportDump(b *testing.B) {
	if path := os.Getenv("GCVIEW_BENCH_DUMP"); path != "" {
		benchmarkReport(b, path)
		return
	}
	for _, dumpWorkload := range dumpWorkloads {
		b.Run(dumpWorkload.name, func(b *testing.B) { benchmarkReport(b, writeDump(b, dumpWorkload.program)) })
	}
}

// BenchmarkDiffDumps times gcview diff on the records workload and a heap with 10%
// more records.
func BenchmarkDiffDumps(b *testing.B) {
	program := dumpWorkloads[0].program
	before, after := writeDump(b, program), writeDump(b, program+"\n12_500.times { |i| $posts << post(i) }")
	var peakMiB float64
	for binary := ptytest.BuildBinary(b); b.Loop(); {
		_, peakMiB = timeCommand(b, binary, "diff", before, after)
	}
	b.ReportMetric(peakMiB, "peak-MiB")
}

func timeCommand(b *testing.B, name string, args ...string) (elapsed time.Duration, peakMiB float64) {
	cmd, start := exec.CommandContext(b.Context(), name, args...), time.Now()
	if err := cmd.Run(); err != nil {
		b.Fatalf("%s: %v", name, err)
	}
	return time.Since(start), float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
}

func benchmarkReport(b *testing.B, path string) {
	info, err := os.Stat(path)
	if err != nil {
		b.Fatal(err)
	}
	binary := ptytest.BuildBinary(b)
	_, peakMiB := timeCommand(b, binary, "report", path) // Warm the page cache for both tools.
	b.SetBytes(info.Size())
	for b.Loop() {
		_, peakMiB = timeCommand(b, binary, "report", path)
	}
	b.ReportMetric(peakMiB, "peak-MiB")
	if heapy, err := exec.LookPath("heapy"); err == nil {
		elapsed, _ := timeCommand(b, heapy, "read", path)
		b.ReportMetric(b.Elapsed().Seconds()/float64(b.N)/elapsed.Seconds(), "of-heapy")
	}
}
