package cli_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"gcview/cli"
	"gcview/engine/proc"
	"gcview/engine/rubytest"
	"gcview/tui/ptytest"
)

// forkingServerScript shares 64 MiB with three workers, of which the second retains 96 MiB
// more. It prints their pids. For each input line it forks a worker that calls GC.start 20
// times a second, and prints its pid.
const forkingServerScript = `
$stdout.sync = true
SHARED = "x" * (64 << 20)
READER, WRITER = IO.pipe
def start_worker(title, retained_bytes = 0)
  ready_reader, ready_writer = IO.pipe
  pid = fork do
    WRITER.close
    $0, $retained = title, "y" * retained_bytes
    ready_writer.close
    block_given? ? yield : 500.times(&:to_s) until IO.select([READER], nil, nil, 0.05)
  end
  ready_writer.close
  ready_reader.read
  pid
end
puts [start_worker("worker 0"), start_worker("worker 1", 96 << 20), start_worker("worker \e[2J --token hunter2")].join(" ")
puts start_worker("late worker") { GC.start } while $stdin.gets
WRITER.close
Process.waitall`

func startForkingServer(t *testing.T, ruby rubytest.Ruby) (server *heapProcess, workerPIDs []string) {
	t.Helper()
	server = startHeapProcess(t, ruby.Command(context.Background(), "-e", forkingServerScript, "hunter2"))
	workerPIDs = strings.Fields(server.readLine())
	// A worker is compared only with siblings of at least half its age.
	waitUntilTrue(t, "the workers can be discovered and compared", func() bool {
		return 2*proc.ReadAge(parseInteger(t, workerPIDs[2])) > proc.ReadAge(parseInteger(t, workerPIDs[1]))+2*proc.MinWorkerAge
	})
	return server, workerPIDs
}

func startLateWorker(t *testing.T, server *heapProcess) string {
	t.Helper()
	_, err := fmt.Fprintln(server.stdin)
	failOnError(t, err)
	return strings.TrimSpace(server.readLine())
}

type clusterReport struct {
	Totals struct {
		PSS     int64
		PSSPeak int64 `json:"pss_peak"`
	}
	Processes []clusterProcess
}

type clusterProcess struct {
	PID, PPID           int
	Ruby, Status, Error string
	RSS, PSS, Private   int64
	GCCount             *int     `json:"gc_count"`
	GCShare             *float64 `json:"gc_share"`
	AllocationRate      *float64 `json:"allocation_rate"`
	Deviations          []struct{ Metric string }
	Findings            []struct{ Kind string }
	Exit                *struct{}
}

func parseClusterReport(t *testing.T, text string, expectedCount int) (r clusterReport) {
	t.Helper()
	failOnError(t, json.Unmarshal([]byte(text), &r))
	if len(r.Processes) != expectedCount || strings.Contains(text, "hunter2") {
		t.Fatalf("expected %d processes and no argument:\n%s", expectedCount, text)
	}
	return r
}

func (r *clusterReport) findProcess(t *testing.T, pid string) clusterProcess {
	t.Helper()
	index := slices.IndexFunc(r.Processes, func(p clusterProcess) bool { return strconv.Itoa(p.PID) == pid })
	if index < 0 {
		t.Fatalf("pid %s is not in %+v", pid, r.Processes)
	}
	return r.Processes[index]
}

func TestTopPrintsTrueTotalsAndMarksOneWorker(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		server, workerPIDs := startForkingServer(t, ruby)
		text, _ := runGCView(t, 0, "top", "--format", "json", "--duration", "500ms", server.pid)
		r := parseClusterReport(t, text, 4)
		var rssSum, pssSum int64
		for _, p := range r.Processes {
			rssSum, pssSum = rssSum+p.RSS, pssSum+p.PSS
			isWorker, isLarge := p.PID != server.cmd.Process.Pid, strconv.Itoa(p.PID) == workerPIDs[1]
			if (p.Status == "differs") != isLarge || (p.Private > 96<<20) != isLarge || p.AllocationRate == nil || isWorker && *p.AllocationRate == 0 ||
				(p.GCShare == nil) != strings.HasPrefix(p.Ruby, "2.") || p.GCCount == nil || isWorker != (p.PPID == server.cmd.Process.Pid) {
				t.Errorf("pid %d is wrong in\n%s", p.PID, text)
			}
		}
		// The strings occupy 160 MiB, and 352 MiB if the shared one counts in each process.
		if r.Totals.PSS != pssSum || pssSum < 160<<20 || pssSum > 220<<20 || rssSum < 352<<20 {
			t.Errorf("the total PSS is %d; the sums of PSS and RSS are %d and %d", r.Totals.PSS, pssSum, rssSum)
		}
	})
}

func TestTopPrintsTextWithoutTerminal(t *testing.T) {
	t.Parallel()
	server, workerPIDs := startForkingServer(t, rubytest.RequireNewest(t))
	text, _ := runGCView(t, 0, "top", "--duration", "1ms", "--sort", "rss", server.pid)
	pattern := `(?s)^4 processes: PSS .*command\n +` + server.pid + ` [^\n]*\n +` + workerPIDs[1] + ` [^\n]* ! .*worker \\x1b\[2J\n.*Its RSS is \d+ MiB; the median of 2 siblings`
	if !regexp.MustCompile(pattern).MatchString(text) || strings.Contains(text, "hunter2") {
		t.Errorf("the table does not match %s:\n%s", pattern, text)
	}
	if text, _ = runGCView(t, 0, "top", "--duration", "1ms", "--filter", "token", "--arguments", workerPIDs[2]); !strings.Contains(text, "--token hunter2") {
		t.Errorf("--arguments printed\n%s", text)
	}
}

func TestTopListsUnreadableProcessWithReason(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("setpriv"); err != nil || os.Geteuid() != 0 {
		t.Skip("dropping capabilities requires root and setpriv")
	}
	// A process may not read one that has more capabilities.
	ruby := startIdleProcess(t, rubytest.RequireNewest(t))
	text, _ := runExpectingCode(t, 0, exec.Command("setpriv", "--bounding-set=-all", ptytest.BuildBinary(t), "top", "--format", "json", "--duration", "1ms", ruby.pid))
	if p := parseClusterReport(t, text, 1).Processes[0]; p.Status != "unreadable" || !strings.Contains(p.Error, "CAP_SYS_PTRACE") || p.RSS == 0 || p.GCCount != nil || strings.Contains(text, `"pss"`) {
		t.Errorf("expected only the RSS and the reason:\n%s", text)
	}
}

func startTop(tb testing.TB, args ...string) *ptytest.Terminal {
	tb.Helper()
	return ptytest.StartCommand(tb, ptytest.Options{Width: 200, Height: 50}, exec.Command(ptytest.BuildBinary(tb), append([]string{"top"}, args...)...))
}

func TestTopKeepsHistoryAndResumesProcess(t *testing.T) {
	t.Parallel()
	server, workerPIDs := startForkingServer(t, rubytest.RequireNewest(t))
	term := startTop(t, server.pid)
	term.Expect(`4 processes  ! 1 outlier(?s:.*)! ` + workerPIDs[1] + ` .*└ worker 1 +differs: RSS`)
	latePID := startLateWorker(t, server)
	term.Expect(`5 processes`)
	term.SendKeys("/" + latePID + ptytest.Enter + ptytest.Enter)
	term.Expect(`LIVE pid ` + latePID + ` .*RUNNING`)
	term.Expect(`frame +(\d\d+|[3-9]) of`)
	term.SendKeys("n")
	term.Expect(`Suspend pid`)
	term.SendKeys("y")
	term.Expect(`SUSPENDED`)
	term.SendKeys("{")
	firstGC := term.Expect(`(GC \d+).*rewound(?s:.*)frame +1 of`)[1]
	term.SendKeys("}")
	term.ExpectAbsent(`rewound`)
	term.SendKeys("a")
	term.Expect(`▸ ` + latePID + `(?s:.*)RSS +\d+ MiB  [▁-█]`)
	waitUntilTrue(t, "the worker is resumed", func() bool {
		status, _ := proc.ReadStatus(parseInteger(t, latePID))
		return status["TracerPid"] == "0"
	})
	term.SendKeys(ptytest.Enter + "{")
	term.Expect(`pid ` + latePID + ` .*` + firstGC + `\b(?s:.*)frame +1 of`)
	term.SendKeys("q")
	if code := term.Wait(); code != 0 {
		t.Errorf("the exit code is %d, expected 0", code)
	}
}

func TestTopFollowsPumaThroughPhasedRestart(t *testing.T) {
	t.Parallel()
	f := &prometheusFixture{t: t, directory: t.TempDir(), pumaLog: createLogFile(t)}
	f.startPuma()
	term := startTop(t, strconv.Itoa(f.puma.Process.Pid))
	for phase := range 2 {
		pids := f.waitForWorkers(phase)
		f.sendRequests(4)
		// The rows are ordered by pid, which may wrap around between two forks.
		first, last := 0, 1
		if parseInteger(t, pids[first]) > parseInteger(t, pids[last]) {
			first, last = last, first
		}
		term.Expect(fmt.Sprintf(`3 processes  PSS(?s:.*)%s .*└ puma: cluster worker %d(?s:.*)%s .*└ puma: cluster worker %d`, pids[first], first, pids[last], last))
		term.SendKeys("jj" + ptytest.Enter)
		term.Expect(`LIVE pid ` + pids[last] + ` .*RUNNING(?s:.*)esc processes`)
		term.SendKeys(ptytest.Esc)
		term.Expect(`▸ ` + pids[last])
		if phase == 0 {
			failOnError(t, f.puma.Process.Signal(syscall.SIGUSR1))
		}
	}
}

// The namespace contains only a shell, gcview and one Ruby.
func TestAttachWithoutTargetListsRubiesOfNamespace(t *testing.T) {
	t.Parallel()
	unshareArgs := []string{"--pid", "--fork", "--kill-child", "--mount-proc"}
	if exec.Command("unshare", append(unshareArgs, "true")...).Run() != nil {
		t.Skip("a pid namespace cannot be created")
	}
	fifo := filepath.Join(t.TempDir(), "fifo")
	failOnError(t, syscall.Mkfifo(fifo, 0o600))
	term := ptytest.StartCommand(t, ptytest.Options{}, exec.Command("unshare", append(unshareArgs, "sh", "-c",
		`(read line < "$2"; exec "$1" --disable-gems -e sleep) & "$0" attach`, ptytest.BuildBinary(t), rubytest.RequireNewest(t).Path, fifo)...))
	term.Expect(`No Ruby is running`)
	failOnError(t, os.WriteFile(fifo, []byte("\n"), 0o600))
	term.Expect(`1 process  PSS`)
	term.SendKeys(ptytest.Enter)
	term.Expect(`LIVE pid \d+ .*RUNNING`)
}

func TestReportAndRecordFollowLateWorker(t *testing.T) {
	t.Parallel()
	server, workerPIDs := startForkingServer(t, rubytest.RequireNewest(t))
	directory, reportPath := filepath.Join(t.TempDir(), "traces"), filepath.Join(t.TempDir(), "report.json")
	reporter := startMonitor(t, exec.Command(ptytest.BuildBinary(t), "report", "--workers", "--duration", "10m", "-o", reportPath, server.pid))
	recorder := startMonitor(t, exec.Command(ptytest.BuildBinary(t), "record", "--workers", "-o", directory, server.pid))
	waitForTrace := func(pid string) {
		waitUntilTrue(t, "pid "+pid+" is recorded", func() bool {
			info, err := os.Stat(filepath.Join(directory, pid+".trace"))
			return err == nil && info.Size() > 1000
		})
	}
	waitForTrace(workerPIDs[0])
	latePID := startLateWorker(t, server)
	waitForTrace(latePID)
	waitUntilTrue(t, "the report follows the late worker", func() bool {
		return hasDescriptor(reporter.cmd.Process.Pid, proc.Path(parseInteger(t, latePID), "statm"))
	})
	failOnError(t, syscall.Kill(parseInteger(t, workerPIDs[0]), syscall.SIGKILL))
	runGCView(t, 0, "top", "--duration", "3s", latePID) // Meanwhile the worker completes enough collections for a finding.
	reporter.terminate()
	recorder.terminate()

	liveText, err := os.ReadFile(reportPath)
	failOnError(t, err)
	recordedText, _ := runGCView(t, 0, "report", "--format", "json", directory)
	for _, text := range []string{string(liveText), recordedText} {
		r := parseClusterReport(t, text, 5)
		late, killed, large := r.findProcess(t, latePID), r.findProcess(t, workerPIDs[0]), r.findProcess(t, workerPIDs[1])
		if !slices.Contains(late.Findings, struct{ Kind string }{"explicit_gc"}) || killed.Exit == nil || large.Status != "differs" || r.Totals.PSS < 150<<20 || r.Totals.PSS > 240<<20 {
			t.Errorf("expected explicit_gc in pid %d, the exit of pid %d, a mark on pid %d and a PSS of about 170 MiB:\n%s", late.PID, killed.PID, large.PID, text)
		}
	}
	runGCView(t, 0, "report", filepath.Join(directory, latePID+".trace"))
	if _, message := runGCView(t, 1, "record", "--workers", "-o", directory, server.pid); !strings.Contains(message, "--force") {
		t.Errorf("recording over earlier traces printed %q", message)
	}
}

func TestWorkersOfCommandKeepItsExitCode(t *testing.T) {
	t.Parallel()
	command := []string{"--", rubytest.RequireNewest(t).Path, "--disable-gems", "-e", `2.times { fork { load ARGV[0]; sleep 2 } }; Process.waitall; exit 7`, cli.WaitForGCViewPath}
	text, _ := runGCView(t, 7, append([]string{"report", "--workers", "--format", "json"}, command...)...)
	if r := parseClusterReport(t, text, 3); r.Totals.PSS != 0 || r.Totals.PSSPeak == 0 || r.Processes[1].Exit == nil || r.Processes[1].RSS == 0 {
		t.Errorf("expected three ended processes and only a peak total:\n%s", text)
	}
	directory := t.TempDir()
	runGCView(t, 7, append([]string{"record", "--workers", "-o", directory}, command...)...)
	failOnError(t, os.WriteFile(filepath.Join(directory, "1.trace"), []byte("not a trace"), 0o600))
	if text, _ = runGCView(t, 0, "report", directory); !strings.HasPrefix(text, "3 processes, none still running") || !strings.Contains(text, "1.trace: ") {
		t.Errorf("the report on the directory is\n%s", text)
	}
}

func TestTopAndWorkersRejectInvalidArguments(t *testing.T) {
	t.Parallel()
	for args, expected := range map[string]string{
		"top app.trace":                            "is not a pid",
		"top -- ruby":                              "top takes pids",
		"top --sort size 99999999":                 "choose one of pid, rss",
		"report --workers":                         "requires a pid or -- CMD",
		"report --workers --cycles 1 99999999":     "--cycles does not apply with --workers",
		"report --workers --format csv 99999999":   "applies to one process",
		"record --workers -o - 99999999":           "requires -o DIR",
		"record --workers -o traces missing.trace": "requires a pid or -- CMD",
	} {
		if _, message := runGCView(t, 2, strings.Fields(args)...); !strings.Contains(message, expected) {
			t.Errorf("%s printed %q, expected %q", args, message, expected)
		}
	}
}

// BenchmarkTop measures the table on a 200x50 terminal. The workers of each size together
// allocate as much as 8 lightly loaded ones.
func BenchmarkTop(b *testing.B) {
	const warmupDuration, duration = 8 * time.Second, 15 * time.Second
	for _, workerCount := range []int{64, 500} {
		b.Run(strconv.Itoa(workerCount), func(b *testing.B) {
			term := startTop(b, startRuby(b, "-e", `
				count = Integer(ARGV[0])
				count.times { fork { 5000.times(&:to_s) until IO.select([$stdin], nil, nil, rand * count / 8) } }
				puts; $stdout.flush
				Process.waitall`, strconv.Itoa(workerCount)))
			term.Expect(fmt.Sprintf("%d processes", workerCount+1))
			time.Sleep(warmupDuration)
			pid := term.Cmd.Process.Pid
			startCPU := readCPUSeconds(b, pid)
			time.Sleep(duration)
			status, err := proc.ReadStatus(pid)
			failOnError(b, err)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(100*(readCPUSeconds(b, pid)-startCPU)/duration.Seconds(), "core-%")
			b.ReportMetric(float64(status.Bytes("VmHWM"))/(1<<20), "peak-MiB")
		})
	}
}
