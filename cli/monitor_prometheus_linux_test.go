package cli_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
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

	"gcview/engine/rubytest"
)

// pumaConfig is a cluster whose workers allocate on each request. On SIGWINCH a worker
// disables GC, writes GC.stat to a file, and stops. Writing allocates, so the final allocation
// count is passed as the size of a second file; the first iteration fills the inline caches.
const pumaConfig = `
workers 2
threads 1, 1
bind "tcp://127.0.0.1:0"
on_worker_boot do
  trap("WINCH") do
    3.times { GC.start(full_mark: false) }
    GC.start
    GC.disable
    File.write("#{$$}.stat", GC.stat.map { |key, value| "#{key} #{value}\n" }.join)
    File.open("#{$$}.allocated", "w") do |file|
      [0, Signal.list["STOP"]].each do |signal|
        count = nil
        # truncate releases the GVL, and Puma's other threads allocate.
        file.truncate(count = GC.stat(:total_allocated_objects)) until count == GC.stat(:total_allocated_objects)
        Process.kill(signal, Process.pid)
      end
    end
  end
end
app { [200, {}, [Array.new(50_000) { |index| index.to_s }.last]] }`

// A prometheusFixture is a Prometheus server that scrapes the monitor of a Puma cluster.
type prometheusFixture struct {
	t         *testing.T
	directory string
	puma      *exec.Cmd
	pumaLog   logFile
	monitor   *monitorProcess
	// address is that of Prometheus.
	address string
	// cgroup limits the memory of Puma, unless it is "".
	cgroup string
}

// startPrometheusFixture passes monitorArgs to the monitor, and ruleFiles to Prometheus.
func startPrometheusFixture(t *testing.T, monitorArgs []string, ruleFiles ...string) *prometheusFixture {
	t.Helper()
	for _, name := range []string{"prometheus", "promtool"} {
		_, err := exec.LookPath(name)
		rubytest.RequireDependency(t, err == nil, name)
	}
	f := &prometheusFixture{t: t, directory: t.TempDir(), pumaLog: createLogFile(t), cgroup: createOptionalCgroup(t, 2<<30)}
	f.startPuma()
	f.waitForWorkers(0)
	f.monitor = startMonitor(t, newMonitorCommand(t, append([]string{"--listen", "0", strconv.Itoa(f.puma.Process.Pid)}, monitorArgs...)...))

	rules, err := json.Marshal(ruleFiles)
	failOnError(t, err)
	// scrape_interval is also the timeout of a scrape.
	config := f.writeFile("prometheus.yml", fmt.Sprintf(`
global: {scrape_interval: 2s, evaluation_interval: 1s}
rule_files: %s
scrape_configs: [{job_name: gcview, static_configs: [{targets: [%q]}]}]`, rules, f.monitor.getAddress()))
	log := createLogFile(t)
	f.startServer(exec.Command("prometheus", "--config.file="+config, "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"), log)
	waitUntilTrue(t, "Prometheus listens", func() bool {
		match := regexp.MustCompile(`"Listening on" .*address=(127\.0\.0\.1:\d+)`).FindSubmatch(log.readContent())
		if match != nil {
			f.address = string(match[1])
		}
		return match != nil
	})
	return f
}

func (f *prometheusFixture) startPuma() {
	f.puma = rubytest.RequireGems(f.t, "puma").Command(context.Background(), "--enable-gems", "-e", `require "puma/cli"; Puma::CLI.new(ARGV).run`,
		"--", "-C", f.writeFile("puma.rb", pumaConfig))
	if f.cgroup != "" {
		runInCgroup(f.cgroup, f.puma)
	}
	f.startServer(f.puma, f.pumaLog)
}

func (f *prometheusFixture) writeFile(name, content string) string {
	path := filepath.Join(f.directory, name)
	failOnError(f.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (f *prometheusFixture) startServer(cmd *exec.Cmd, log logFile) {
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = f.directory, log.File, log.File, &syscall.SysProcAttr{Setpgid: true}
	failOnError(f.t, cmd.Start())
	f.t.Cleanup(func() {
		if _, _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL), cmd.Wait(); f.t.Failed() {
			f.t.Logf("the log of %s:\n%s", cmd.Path, log.readContent())
		}
	})
}

// waitForWorkers returns the pids of Puma's workers in phase, by worker index.
func (f *prometheusFixture) waitForWorkers(phase int) (pids []string) {
	expression := regexp.MustCompile(fmt.Sprintf(`(?i)Worker (\d) \(PID: (\d+)\) booted.*phase: %d`, phase))
	waitUntilTrue(f.t, "Puma's workers have booted", func() bool {
		pids = make([]string, 2)
		for _, match := range expression.FindAllStringSubmatch(string(f.pumaLog.readContent()), -1) {
			pids[parseInteger(f.t, match[1])] = match[2]
		}
		return !slices.Contains(pids, "")
	})
	return pids
}

func (f *prometheusFixture) sendRequests(count int) {
	address := regexp.MustCompile(`Listening on (http://127\.0\.0\.1:\d+)`).FindSubmatch(f.pumaLog.readContent())[1]
	for range count {
		_, err := fetchURL(string(address))
		failOnError(f.t, err)
	}
}

// runQuery returns the values of an instant query by pid, or nil if Prometheus is not ready.
func (f *prometheusFixture) runQuery(query string) map[string]float64 {
	time.Sleep(50 * time.Millisecond)
	text, err := fetchURL("http://" + f.address + "/api/v1/query?query=" + url.QueryEscape(query))
	failOnError(f.t, err)
	var response struct {
		Error string
		Data  struct {
			Result []struct {
				Metric map[string]string
				Value  [2]json.Number
			}
		}
	}
	if json.Unmarshal([]byte(text), &response) != nil {
		return nil
	} else if response.Error != "" {
		f.t.Fatalf("%s: %s", query, response.Error)
	}
	values := map[string]float64{}
	for _, series := range response.Data.Result {
		values[series.Metric["pid"]], _ = series.Value[1].Float64()
	}
	return values
}

// checkWorkers waits until Prometheus has exactly the given workers, with their GC.stat.
func (f *prometheusFixture) checkWorkers(pids []string) {
	slices.Sort(pids)
	waitUntilTrue(f.t, fmt.Sprint("Prometheus has the workers ", pids), func() bool {
		return slices.Equal(slices.Sorted(maps.Keys(f.runQuery(`ruby_process_info{role="worker"}`))), pids)
	})
	f.sendRequests(10)
	for _, pid := range pids {
		stat := f.readFinalStat(pid)
		waitUntilTrue(f.t, "the last allocation is scraped", func() bool {
			return f.runQuery(`ruby_allocated_objects_total`)[pid] >= stat["total_allocated_objects"]
		})
		for query, key := range map[string]string{
			`ruby_gc_collections_total{kind="minor"}`: "minor_gc_count", `ruby_gc_collections_total{kind="major"}`: "major_gc_count",
			`ruby_gc_compactions_total`: "compact_count", `floor(1000 * ruby_gc_time_seconds_total + 1e-6)`: "time",
			`ruby_allocated_objects_total`: "total_allocated_objects", `ruby_freed_objects_total`: "total_freed_objects",
		} {
			if value := f.runQuery(query)[pid]; value != stat[key] {
				f.t.Errorf("pid %s: %s is %v, expected %v", pid, query, value, stat[key])
			}
		}
		failOnError(f.t, syscall.Kill(parseInteger(f.t, pid), syscall.SIGCONT))
	}
}

// readFinalStat stops the worker pid, and returns its GC.stat.
func (f *prometheusFixture) readFinalStat(pid string) map[string]float64 {
	failOnError(f.t, syscall.Kill(parseInteger(f.t, pid), syscall.SIGWINCH))
	waitUntilTrue(f.t, "the worker has stopped", func() bool { return isStopped(parseInteger(f.t, pid)) })
	text, err := os.ReadFile(filepath.Join(f.directory, pid+".stat"))
	failOnError(f.t, err)
	allocated, err := os.Stat(filepath.Join(f.directory, pid+".allocated"))
	failOnError(f.t, err)
	stat := map[string]float64{}
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		stat[key] = float64(parseInteger(f.t, value))
	}
	stat["total_allocated_objects"] = float64(allocated.Size())
	return stat
}

func TestPrometheusScrapesPumaThroughPhasedRestart(t *testing.T) {
	t.Parallel()
	f := startPrometheusFixture(t, []string{"--pauses", "--dir", t.TempDir(), "--dump-at-rss", "99%"}, getDeploymentPath(t, "alerts.yml"))
	f.checkWorkers(f.waitForWorkers(0))
	failOnError(t, f.puma.Process.Signal(syscall.SIGUSR1))
	f.checkWorkers(f.waitForWorkers(1))

	if count := len(f.runQuery(`count by (pid) ({__name__=~"ruby_.*"})`)); count != 3 {
		t.Errorf("Prometheus has series of %d processes, expected 3", count)
	}
	if exitCount := f.runQuery(`sum(gcview_process_exits_total)`)[""]; exitCount != 2 || f.runQuery(`min_over_time(up[1h])`)[""] != 1 {
		t.Errorf("%v exits, expected 2 and no failed scrape", exitCount)
	}
	f.checkDeploymentQueries()
	check := exec.Command("promtool", "check", "metrics")
	check.Stdin = strings.NewReader(f.monitor.waitForMetrics(`^ruby_memory_bytes`))
	runExpectingCode(t, 0, check)
}
