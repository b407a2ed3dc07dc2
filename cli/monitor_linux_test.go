package cli_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"gcview/engine/proc"
	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/rubytest"
	"gcview/tui/ptytest"
)

var monitorBinary = flag.String("monitor-binary", "", "absolute path of a gcview for the tests and benchmarks of monitor, instead of this checkout's")

func selectBinary(tb testing.TB) string {
	tb.Helper()
	if *monitorBinary != "" {
		return *monitorBinary
	}
	return ptytest.BuildBinary(tb)
}

// A logFile receives the output of a process.
type logFile struct{ *os.File }

func createLogFile(tb testing.TB) logFile {
	tb.Helper()
	file, err := os.Create(filepath.Join(tb.TempDir(), "log"))
	failOnError(tb, err)
	tb.Cleanup(func() { failOnError(tb, file.Close()) })
	return logFile{file}
}

func (l logFile) readContent() []byte {
	text, _ := os.ReadFile(l.Name()) // The file exists until the test ends.
	return text
}

func parseInteger(tb testing.TB, text string) int {
	tb.Helper()
	n, err := strconv.Atoi(text)
	failOnError(tb, err)
	return n
}

// A monitorProcess is a running gcview monitor.
type monitorProcess struct {
	tb  testing.TB
	cmd *exec.Cmd
	log logFile
}

func failOnError(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func newMonitorCommand(tb testing.TB, args ...string) *exec.Cmd {
	tb.Helper()
	return exec.Command(selectBinary(tb), append([]string{"monitor"}, args...)...)
}

func startMonitor(tb testing.TB, cmd *exec.Cmd) *monitorProcess {
	tb.Helper()
	m := &monitorProcess{tb: tb, cmd: cmd, log: createLogFile(tb)}
	cmd.Stderr = m.log.File
	failOnError(tb, cmd.Start())
	tb.Cleanup(func() {
		if _, _ = cmd.Process.Kill(), cmd.Wait(); tb.Failed() {
			tb.Logf("the monitor's log:\n%s", m.log.readContent())
		}
	})
	return m
}

// waitForLog returns the submatches of pattern.
func (m *monitorProcess) waitForLog(pattern string) (match []string) {
	m.tb.Helper()
	expression := regexp.MustCompile(pattern)
	waitUntilTrue(m.tb, "the log matches "+pattern, func() bool {
		match = expression.FindStringSubmatch(string(m.log.readContent()))
		return match != nil
	})
	return match
}

func (m *monitorProcess) getAddress() string {
	m.tb.Helper()
	return m.waitForLog(`serving metrics at http://(127\.0\.0\.1:\d+)/metrics`)[1]
}

func fetchURL(url string) (string, error) {
	response, err := http.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close() //nolint:errcheck // The body has been read.
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func (m *monitorProcess) scrapeMetrics() string {
	m.tb.Helper()
	text, err := fetchURL("http://" + m.getAddress() + "/metrics")
	failOnError(m.tb, err)
	return text
}

// waitForMetrics returns the first scrape that matches pattern.
func (m *monitorProcess) waitForMetrics(pattern string) (text string) {
	m.tb.Helper()
	waitUntilTrue(m.tb, "the metrics match "+pattern, func() bool {
		time.Sleep(100 * time.Millisecond)
		text = m.scrapeMetrics()
		return regexp.MustCompile("(?m)" + pattern).MatchString(text)
	})
	return text
}

func (m *monitorProcess) terminate() {
	m.tb.Helper()
	failOnError(m.tb, m.cmd.Process.Signal(syscall.SIGTERM))
	failOnError(m.tb, m.cmd.Wait())
}

// leakingServerScript forks a worker that leaks the number of mebibytes on each line of
// standard input, and an idle worker. It prints the first worker's pid.
const leakingServerScript = `
module Sessions
  @by_id = []
  def self.leak(mebibytes) (mebibytes * 100).times { @by_id << "x" * 10_486 } end
  def self.serve; while line = $stdin.gets do leak(Integer(line)); puts "leaked" end end
end
$stdout.sync = true
reader, writer = IO.pipe
fork { writer.close; reader.read }
Process.wait(fork { puts Process.pid; Sessions.serve })
$stdin.read`

func startLeakingServer(t *testing.T, cmd *exec.Cmd) (server *heapProcess, workerPID int) {
	t.Helper()
	server = startHeapProcess(t, cmd)
	return server, parseInteger(t, server.readLine())
}

type recordingReport struct {
	Source struct{ PID int }
	Memory struct {
		RSSPeak int64 `json:"rss_peak"`
	}
	Exit *struct {
		Signal    int
		OOMKilled bool `json:"oom_killed"`
	}
	Objects struct{ Holders []struct{ Path string } }
	Stacks  struct{ Threads []struct{ Frames []string } }

	Processes []struct {
		PID           int
		Traces, Dumps []string
	}
}

// waitForPeakRSS waits until the monitor has read the current peak RSS of pid, and returns it.
func (m *monitorProcess) waitForPeakRSS(pid int) (peak int64) {
	m.tb.Helper()
	expression := regexp.MustCompile(fmt.Sprintf(`ruby_peak_resident_memory_bytes\{pid="%d"\} (\S+)`, pid))
	waitUntilTrue(m.tb, "the peak RSS is exported", func() bool {
		// VmHWM includes the current RSS, so it can decrease when the kernel reclaims pages.
		status, err := proc.ReadStatus(pid)
		failOnError(m.tb, err)
		peak = status.Bytes("VmHWM")
		value, _ := strconv.ParseFloat(expression.FindStringSubmatch(m.waitForMetrics(expression.String()))[1], 64)
		return int64(value) >= peak
	})
	return peak
}

func TestMonitorExplainsKilledWorker(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		t.Parallel()
		directory := filepath.Join(t.TempDir(), "recording")
		server, worker := startLeakingServer(t, ruby.Command(context.Background(), "-e", leakingServerScript, "SECRET_ARGUMENT"))
		m := startMonitor(t, newMonitorCommand(t, "--listen", "0", "--dir", directory, "--dump-at-rss", "50m", longMaxPauseFlag, server.pid))
		m.waitForMetrics(fmt.Sprintf(`^ruby_process_info\{master_pid="%s",name="ruby[^"]*",pid="%d",role="worker"`, server.pid, worker))
		server.evaluateCode("50")
		m.waitForLog(`wrote .*heap-\d+\.json\.zst`)
		server.evaluateCode("30")
		peak := m.waitForPeakRSS(worker)
		failOnError(t, syscall.Kill(worker, syscall.SIGKILL))
		m.waitForMetrics(`^gcview_process_exits_total\{cause="(signal|unknown)"\} 1`)
		metrics := m.scrapeMetrics() // The previous scrape may have listed the processes before the exit.
		if strings.Contains(metrics, fmt.Sprintf(`pid="%d"`, worker)) || strings.Contains(metrics, "SECRET") {
			t.Errorf("the metrics contain the killed worker or an argument:\n%s", metrics)
		}
		expectMatch(t, metrics, `gcview_heap_dumps_total\{result="success"\} 1\n`) // The cooldown prevents a second dump.
		m.terminate()

		report := runJSON[recordingReport](t, "report", directory)
		if report.Source.PID != worker || report.Exit == nil || report.Memory.RSSPeak < peak || report.Memory.RSSPeak > peak+1<<20 || len(report.Processes) != 3 {
			t.Errorf("got %+v, expected pid %d with a peak RSS of %d, and 3 processes", report, worker, peak)
		}
		text, _ := runGCView(t, 0, "report", directory)
		expectMatch(t, text, fmt.Sprintf(`^pid %d \(ruby.*peak RSS was \d+ MiB.*largest retainer.*Sessions\.@by_id.*Memory over time.*Last stacks.*serve \(-e:\d\).*Processes`, worker))
		checkPrivateFiles(t, directory)
	})
}

func checkPrivateFiles(t *testing.T, directory string) {
	t.Helper()
	failOnError(t, filepath.WalkDir(directory, func(path string, entry fs.DirEntry, err error) error {
		failOnError(t, err)
		info, err := entry.Info()
		failOnError(t, err)
		if content, _ := os.ReadFile(path); info.Mode().Perm()&0o077 != 0 || strings.Contains(string(content), "SECRET") {
			t.Errorf("%s has mode %v, or contains an argument", path, info.Mode())
		}
		return nil
	}))
}

// createMemoryCgroup creates a child of this process's version 1 memory cgroup, and returns
// its directory.
func createMemoryCgroup(t *testing.T, limitBytes int) string {
	t.Helper()
	text, _ := os.ReadFile("/proc/self/cgroup")
	match := regexp.MustCompile(`:memory:(.*)`).FindSubmatch(text)
	if match == nil {
		t.Skip("needs the memory controller of cgroup version 1")
	}
	directory, err := os.MkdirTemp("/sys/fs/cgroup/memory"+string(match[1]), "gcview-test-") //nolint:usetesting // Creating this directory creates the cgroup.
	if err != nil {
		t.Skipf("needs a child cgroup: %v", err)
	}
	t.Cleanup(func() { waitUntilTrue(t, "the cgroup is empty", func() bool { return os.Remove(directory) == nil }) })
	failOnError(t, os.WriteFile(filepath.Join(directory, "memory.limit_in_bytes"), []byte(strconv.Itoa(limitBytes)), 0))
	return directory
}

// runInCgroup makes cmd join cgroup before it runs.
func runInCgroup(cgroup string, cmd *exec.Cmd) *exec.Cmd {
	cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `echo $$ >"$0/cgroup.procs" && exec "$@"`, cgroup}, cmd.Args...)
	return cmd
}

func TestMonitorInSharedCgroupCausesNoOOMKill(t *testing.T) {
	t.Parallel()
	if ptytest.IsRaceEnabled() {
		t.Skip("the race detector multiplies the monitor's memory")
	}
	for name, test := range map[string]struct {
		threshold, leakedMebibytes, expectedLog string
	}{
		"copy fits":    {"25%", "80", `wrote .*heap-`},
		"copy spills":  {"55%", "170", `wrote .*heap-|no dump .*cannot spill`},
		"nothing fits": {"80%", "245", `no dump .* OOM kill`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cgroup, directory := createMemoryCgroup(t, 300<<20), t.TempDir()
			server, worker := startLeakingServer(t, runInCgroup(cgroup, rubytest.RequireNewest(t).Command(context.Background(), "-e", leakingServerScript)))
			server.evaluateCode(test.leakedMebibytes)
			m := startMonitor(t, runInCgroup(cgroup, newMonitorCommand(t, "--dir", directory, "--dump-at-rss", test.threshold, longMaxPauseFlag, server.pid)))
			hasDump := strings.HasPrefix(m.waitForLog(test.expectedLog)[0], "wrote")
			events, err := os.ReadFile(filepath.Join(cgroup, "memory.oom_control"))
			failOnError(t, err)
			expectMatch(t, string(events), "oom_kill 0\n")

			// Until the worker's memory is freed, an allocation in the cgroup can cause a second
			// kill, of the next largest process. That would be the monitor.
			failOnError(t, os.WriteFile(filepath.Join(cgroup, "..", "cgroup.procs"), []byte(strconv.Itoa(m.cmd.Process.Pid)), 0))
			_, _ = fmt.Fprintln(server.stdin, 1000) // The worker is killed before it responds.
			m.waitForLog(fmt.Sprintf("pid %d was killed by the OOM killer", worker))
			m.terminate()
			report := runJSON[recordingReport](t, "report", directory)
			if !report.Exit.OOMKilled || hasDump && report.Objects.Holders[0].Path != "Sessions.@by_id" {
				t.Errorf("got %+v, expected an OOM kill and the retainer", report)
			}
		})
	}
}

func TestMonitorDumpsWorkerWhenItsCgroupPassesThreshold(t *testing.T) {
	t.Parallel()
	cgroup, directory := createMemoryCgroup(t, 300<<20), t.TempDir()
	startServer := func() (*heapProcess, int) {
		return startLeakingServer(t, runInCgroup(cgroup, rubytest.RequireNewest(t).Command(context.Background(), "-e", leakingServerScript)))
	}
	stable, _ := startServer()
	leaking, worker := startServer()
	stable.evaluateCode("80")
	m := startMonitor(t, newMonitorCommand(t, "--listen", "0", "--dir", directory, "--dump-at-rss", "50%", longMaxPauseFlag, stable.pid, leaking.pid))
	m.waitForMetrics(fmt.Sprintf(`^ruby_process_readable\{pid="%d"\} 1`, worker))
	leaking.evaluateCode("65")
	m.waitForLog(fmt.Sprintf(`dumping pid %d: its cgroup's usage`, worker))
	m.waitForMetrics(`^gcview_heap_dumps_total\{result="success"\} 1`)
	m.terminate()
	if report := runJSON[recordingReport](t, "report", directory); report.Source.PID != worker || len(report.Processes[1].Dumps) > 0 {
		t.Errorf("got %+v, expected a dump of only pid %d", report, worker)
	}
}

func TestMonitorFollowsProcessIntoAnotherCgroup(t *testing.T) {
	t.Parallel()
	cgroup := createMemoryCgroup(t, 300<<20)
	p := startIdleProcess(t, rubytest.RequireNewest(t))
	m := startMonitor(t, newMonitorCommand(t, "--listen", "0", p.pid))
	m.waitForMetrics(`^ruby_process_readable\{.*\} 1`)
	failOnError(t, os.WriteFile(filepath.Join(cgroup, "cgroup.procs"), []byte(p.pid), 0))
	m.waitForMetrics(`^ruby_cgroup_memory_limit_bytes\{.*\} 3\.145728e\+08`)
}

func TestMonitorWithoutPerfHasNoPauses(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	server, worker := startLeakingServer(t, rubytest.RequireNewest(t).Command(context.Background(), "-e", leakingServerScript))
	cmd := newMonitorCommand(t, "--listen", "0", "--pauses", "--dir", directory, strconv.Itoa(worker))
	tracertest.DenyPerf(t)
	m := startMonitor(t, cmd)
	m.waitForLog("are not measured")
	server.evaluateCode("20")
	m.waitForPeakRSS(worker)
	if metrics := m.scrapeMetrics(); strings.Contains(metrics, "ruby_gc_pause_seconds") {
		t.Errorf("the metrics have a pause histogram:\n%s", metrics)
	}
	m.terminate()
	if text, _ := runGCView(t, 0, "report", "--format", "json", directory); strings.Contains(text, `"pauses"`) {
		t.Errorf("the report has pauses:\n%s", text)
	}
}

// waitForRecordedFrame waits until a trace in the flight recorder's directory has a frame.
func waitForRecordedFrame(t *testing.T, directory string) {
	t.Helper()
	waitUntilTrue(t, "a trace has a frame", func() bool {
		paths, _ := filepath.Glob(directory + "/*/*.trace")
		info, err := os.Stat(append(paths, "")[0])
		return err == nil && info.Size() > 100
	})
}

// checkTracesAreReadable returns the report on directory.
func checkTracesAreReadable(t *testing.T, directory string) recordingReport {
	t.Helper()
	report := runJSON[recordingReport](t, "report", directory)
	for _, process := range report.Processes {
		for _, path := range process.Traces {
			if pid := runJSON[recordingReport](t, "report", path).Source.PID; pid != process.PID {
				t.Errorf("%s is a trace of pid %d, expected %d", path, pid, process.PID)
			}
		}
	}
	return report
}

func TestKilledMonitorRestartsOnItsFiles(t *testing.T) {
	t.Parallel()
	p, directory := startIdleProcess(t, rubytest.RequireNewest(t)), t.TempDir()
	m := startMonitor(t, newMonitorCommand(t, "--dir", directory, p.pid))
	m.waitForLog("Ruby processes found: 1")
	expectFailure(t, 1, "another gcview monitor is using the directory", "monitor", "--dir", directory, p.pid)
	descriptors, _ := filepath.Glob(proc.Path(m.cmd.Process.Pid, "fd/*"))
	for _, path := range descriptors {
		if target, _ := os.Readlink(path); strings.HasPrefix(target, "socket:") {
			t.Errorf("the monitor has %s without --listen", target)
		}
	}
	waitForRecordedFrame(t, directory)
	failOnError(t, m.cmd.Process.Kill())
	_ = m.cmd.Wait()
	if report := checkTracesAreReadable(t, directory); report.Exit != nil || report.Memory.RSSPeak == 0 {
		t.Errorf("got %+v, expected a running process", report)
	}

	m = startMonitor(t, newMonitorCommand(t, "--dir", directory, p.pid))
	m.waitForLog("Ruby processes found: 1")
	failOnError(t, p.stdin.Close())
	failOnError(t, m.cmd.Wait()) // The monitor exits with its last process.
	if report := checkTracesAreReadable(t, directory); len(report.Processes) != 2 {
		t.Errorf("got %+v, expected 2 recordings", report)
	}
}

func TestMonitorSurvivesFullDisk(t *testing.T) {
	t.Parallel()
	p, directory := startIdleProcess(t, rubytest.RequireNewest(t)), t.TempDir()
	if err := syscall.Mount("tmpfs", directory, "tmpfs", 0, "size=256k"); err != nil {
		t.Skipf("needs a private tmpfs: %v", err)
	}
	t.Cleanup(func() { failOnError(t, syscall.Unmount(directory, syscall.MNT_DETACH)) })
	args, filler := []string{"--listen", "0", "--dir", directory, p.pid}, filepath.Join(directory, "filler")
	m := startMonitor(t, newMonitorCommand(t, args...))
	waitForRecordedFrame(t, directory)
	if os.WriteFile(filler, make([]byte, 1<<20), 0o600) == nil {
		t.Fatal("the disk is not full")
	}
	p.evaluateCode(`$data = "x" * 20_000_000; Thread.new { loop { GC.start; sleep 0.1 } }; 0`)
	m.waitForLog("recording failed.*no space left")
	m.waitForMetrics(`^gcview_recorder_errors_total [1-9]`)
	m.terminate()
	checkTracesAreReadable(t, directory)

	m = startMonitor(t, newMonitorCommand(t, args...))
	m.waitForLog("recording failed.*no space left")
	m.waitForMetrics(`^ruby_process_readable\{.*\} 1`)
	failOnError(t, os.Remove(filler)) // It fails if the monitor has deleted the file.
	m.terminate()
	if report := checkTracesAreReadable(t, directory); len(report.Processes) != 2 || len(report.Processes[0].Traces) == 0 {
		t.Errorf("got %+v, expected 2 recordings", report)
	}
}

func TestMonitorContinuesBesideUnreadableAndStoppedProcesses(t *testing.T) {
	t.Parallel()
	if os.Getuid() != 0 || ptytest.IsRaceEnabled() {
		t.Skip("needs root, to run the monitor as another user, and a build without race logs")
	}
	ruby := rubytest.RequireGems(t) // The first Ruby is the system's, which any user may run.
	nobody := &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	cmd := ruby.Command(t.Context(), "-e", `puts $$; $stdout.flush; sleep`)
	cmd.SysProcAttr, cmd.Dir = nobody, "/"
	if probe := (&exec.Cmd{Path: ruby.Path, Args: []string{"ruby", "-v"}, Dir: "/", SysProcAttr: nobody}); probe.Run() != nil {
		t.Skip("needs a Ruby that any user may run")
	}
	readable, unreadable := startHeapProcess(t, cmd), startIdleProcess(t, ruby)
	readable.readLine()
	failOnError(t, cmd.Process.Signal(syscall.SIGSTOP))

	// The descriptor makes the binary executable whatever the modes of its directories.
	binary, err := os.Open(selectBinary(t))
	failOnError(t, err)
	defer binary.Close() //nolint:errcheck // The file is read-only.
	m := startMonitor(t, &exec.Cmd{
		Path: "/proc/self/fd/3", Args: []string{"gcview", "monitor", "--listen", "0", readable.pid, unreadable.pid},
		ExtraFiles: []*os.File{binary}, SysProcAttr: nobody, Dir: "/",
	})
	m.waitForLog("only the RSS of pid " + unreadable.pid + " can be read")
	metrics := m.waitForMetrics(`^ruby_allocated_objects_total\{pid="` + readable.pid)
	expectMatch(t, metrics, `ruby_process_readable\{pid="`+unreadable.pid+`"\} 0\n.*ruby_resident_memory_bytes\{pid="`+unreadable.pid)
	failOnError(t, unreadable.stdin.Close())
	waitUntilTrue(t, "the unreadable process's series are removed", func() bool {
		return !strings.Contains(m.waitForMetrics(`pid="`+readable.pid+`"`), `pid="`+unreadable.pid+`"`)
	})
}

func TestMonitorRunsCommandAndMeasuresPauses(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	cmd := newMonitorCommand(t, "--listen", ":0", "--pauses", "--dir", directory, "--",
		rubytest.RequireNewest(t).Path, "--disable-gems", "-e", `while $stdin.gets do 5.times { GC.start } end; exit 7`)
	stdin, err := cmd.StdinPipe()
	failOnError(t, err)
	m := startMonitor(t, cmd)
	m.waitForMetrics(`^ruby_process_readable\{.*\} 1`)
	_, err = fmt.Fprintln(stdin)
	failOnError(t, err)
	if !strings.Contains(string(m.log.readContent()), "are not measured") {
		m.waitForMetrics(`^ruby_gc_pause_seconds_count\{.*\} ([5-9]|\d\d+)$`)
	}
	failOnError(t, stdin.Close())
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 7 {
		t.Errorf("got %v, expected exit code 7", err)
	}
	text, _ := runGCView(t, 0, "report", directory)
	expectMatch(t, text, `^pid \d+ \(ruby.*\) exited with code 7 at .*no heap dump was taken`)
	expectFailure(t, 2, "--cycles does not apply to a directory", "report", "--cycles", "1", directory)
}

func TestMonitorRejectsInvalidArguments(t *testing.T) {
	t.Parallel()
	const missingPID = "4194305" // above PID_MAX_LIMIT
	directory := t.TempDir()
	for pattern, args := range map[string][]string{
		"give --listen ADDR":           {},
		"--dump-at-rss requires --dir": {"--listen", "0", "--dump-at-rss", "1g"},
		"not a port":                   {"--listen", "localhost"},
		"not a percentage":             {"--dir", directory, "--dump-at-rss", "100%"},
		"neither a size":               {"--dir", directory, "--dump-at-rss", "80"},
		"at least 1.0 MiB":             {"--dir", directory, "--max-size", "100"},
		`"puma" is not a pid`:          {"--listen", "0", "puma"},
	} {
		expectFailure(t, 2, pattern, append([]string{"monitor", missingPID}, args...)...)
	}
	expectFailure(t, 1, "pid "+missingPID+": no such process", "monitor", "--listen", "0", missingPID)
	expectFailure(t, 1, "without recordings", "report", directory)
}
