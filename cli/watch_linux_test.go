package cli_test

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"gcview/engine/live"
	"gcview/engine/rubytest"
	"gcview/tui/ptytest"
)

// serverScript retains a heap like that of a small web application, and handles
// requests in an infinite loop.
const serverScript = `
CODE = Array.new(100_000) { |i| [i.to_s] }
cache = {}
(0..).each do |request|
  rows = Array.new(200) { |i| { id: i, title: "post #{i}", body: "word " * rand(5..200) } }
  cache[request % 500] = rows.map { |row| row[:body].upcase.sum }.join(",")
end`

// A recordFixture is gcview record attached to a busy server.
type recordFixture struct {
	ruby *live.Ruby
	// recorder is nil if the benchmark's own process observes the server.
	recorder *exec.Cmd
	path     string
}

// startBusyServer starts GCVIEW_BENCH_PROGRAM, run by the ruby on PATH, or by
// default [serverScript]. The program must run longer than the benchmark.
func startBusyServer(b *testing.B) *live.Ruby {
	b.Helper()
	requireNoError := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	app := rubytest.RequireNewest(b).Command(b.Context(), "-e", serverScript)
	if args := strings.Fields(os.Getenv("GCVIEW_BENCH_PROGRAM")); len(args) > 0 {
		app = exec.CommandContext(b.Context(), "ruby", args...)
	}
	app.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // An observer in this process must not share its CPU allocation.
	requireNoError(app.Start())
	b.Cleanup(func() { _ = app.Wait() }) // Cancellation of b.Context kills the process.
	time.Sleep(5 * time.Second)          // Wait for the server to start.

	ruby, err := live.Open(app.Process.Pid)
	requireNoError(err)
	b.Cleanup(func() { _ = ruby.Close() })
	return ruby
}

// startRecording records the server of [startBusyServer].
func startRecording(b *testing.B) *recordFixture {
	b.Helper()
	gcview, ruby := ptytest.BuildBinary(b), startBusyServer(b)
	r := &recordFixture{ruby: ruby, path: filepath.Join(b.TempDir(), "trace")}
	r.recorder = exec.CommandContext(b.Context(), gcview, "record", "-o", r.path, strconv.Itoa(ruby.PID))
	r.recorder.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // The scheduler allocates CPU time per session.
	if err := r.recorder.Start(); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = r.recorder.Wait() })
	return r
}

func (r *recordFixture) readStat(b *testing.B, key string) float64 {
	b.Helper()
	stat, err := r.ruby.ReadStat()
	if err != nil {
		b.Fatal(err)
	}
	return float64(stat.Get(key).Value)
}

func (r *recordFixture) readTraceSize(b *testing.B) float64 {
	b.Helper()
	info, err := os.Stat(r.path)
	if err != nil {
		b.Fatal(err)
	}
	return float64(info.Size())
}

// BenchmarkRecordResourceUsage reports gcview's CPU time including startup, and the
// trace size for one hour at the steady-state rate after the initial burst.
func BenchmarkRecordResourceUsage(b *testing.B) {
	r := startRecording(b)
	start := time.Now()
	time.Sleep(time.Minute)
	initialSize, cycles := r.readTraceSize(b), r.readStat(b, "count")
	for b.Loop() {
		time.Sleep(time.Minute)
	}
	b.ReportMetric((initialSize+(r.readTraceSize(b)-initialSize)/b.Elapsed().Hours())/1e6, "MB/hour")
	b.ReportMetric((r.readStat(b, "count")-cycles)/b.Elapsed().Seconds(), "GCs/s")
	if err := cmp.Or(r.recorder.Process.Signal(os.Interrupt), r.recorder.Wait()); err != nil {
		b.Fatal(err)
	}
	cpuTime := r.recorder.ProcessState.UserTime() + r.recorder.ProcessState.SystemTime()
	b.ReportMetric(100*cpuTime.Seconds()/time.Since(start).Seconds(), "%core")
}
