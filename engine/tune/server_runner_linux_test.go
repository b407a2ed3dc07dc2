package tune

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"gcview/engine/proc"
	"gcview/engine/rubytest"
)

// checkProcessesExited fails unless pidFile lists at least minCount pids, none of them running.
func checkProcessesExited(t *testing.T, pidFile string, minCount int) {
	t.Helper()
	text, _ := os.ReadFile(pidFile) // A missing file lists no pids.
	pids := strings.Fields(string(text))
	if len(pids) < minCount {
		t.Errorf("pids = %v, expected at least %d", pids, minCount)
	}
	for _, field := range pids {
		pid, _ := strconv.Atoi(field)
		if _, isRunning := proc.ReadStat(pid); isRunning {
			t.Errorf("pid %d is still running", pid)
		}
	}
}

func TestPumaClusterIsMeasuredDuringTheLoad(t *testing.T) {
	t.Parallel()
	const requestCount = 12
	trial, pidFile := newServerTrial(t, rubytest.RequireGems(t, "puma"), "testdata/http/cluster.rb", requestCount), filepath.Join(t.TempDir(), "pids")
	run, err := (&runner{Trial: trial}).runOnce(t.Context(), Env{"PID_FILE": pidFile, envPrefix + "MALLOC_LIMIT": "64m", envPrefix + "MALLOC_LIMIT_MAX": "64m"})
	if err != nil {
		t.Fatal(err)
	}
	if run.MajorCount != requestCount {
		t.Errorf("MajorCount = %d, expected %d", run.MajorCount, requestCount)
	}
	// Each worker has 40 MiB of its own, so the peak of one process is below the total.
	if *run.RSS < 40<<20 || *run.PSS < 80<<20 || *run.RSS >= *run.PSS {
		t.Errorf("RSS = %d and PSS = %d, expected those of one worker and of both", *run.RSS, *run.PSS)
	}
	if run.GCTime != nil && (*run.LongestGC <= 0 || *run.LongestGC >= *run.GCTime || *run.GCTime > *run.CPUTime) {
		t.Errorf("LongestGC = %g, GCTime = %g and CPUTime = %g, expected an ascending order", *run.LongestGC, *run.GCTime, *run.CPUTime)
	}
	checkProcessesExited(t, pidFile, 4)
}

func TestServerFailuresLeaveNoProcess(t *testing.T) {
	t.Parallel()
	// The child leaves the session, and the grandchild is orphaned at once.
	const forkChildren = `log = -> { File.write(ARGV[0], "#$$ ", mode: "a") }; log.call; reader, writer = IO.pipe
fork { Process.setsid; log.call; writer.close; sleep }
Process.wait(fork { fork { log.call; writer.close; sleep } })
writer.close; reader.read; `
	for name, c := range map[string]struct {
		script, load, expected string
		hasReadyURL            bool
		timeout                time.Duration
	}{
		"early exit":   {`File.write(ARGV[0], "#$$ #{fork { sleep }} #{fork { sleep }}"); exit 3`, "true", "exited before it was ready (exit status 3)", true, time.Minute},
		"never ready":  {forkChildren + "sleep", "true", "was not ready within the timeout of 5s", true, 5 * time.Second},
		"failed load":  {forkChildren + "sleep", "sleep 600 & echo $! >>PIDS; exit 7", "the load failed (exit status 7)", false, time.Minute},
		"load timeout": {forkChildren + "sleep", "echo $$ >>PIDS; exec sleep 600", "the load did not end within the timeout of 8s", false, 8 * time.Second},
		"server crash": {forkChildren + "sleep", "kill -9 $(cut -d' ' -f1 PIDS); exec sleep 600", "exited during the load", false, time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ruby, pidFile := rubytest.RequireNewest(t), filepath.Join(t.TempDir(), "pids")
			trial := newServerTrial(t, ruby, "", 0)
			trial.Command, trial.Timeout = []string{ruby.Path, "--disable-gems", "-e", c.script, pidFile}, c.timeout
			if trial.LoadCommand = strings.ReplaceAll(c.load, "PIDS", pidFile); !c.hasReadyURL {
				trial.ReadyURL = ""
			}
			if _, err := trial.Run(t.Context(), Options{Progress: ignoreProgress}); !strings.Contains(fmt.Sprint(err), c.expected) {
				t.Errorf("error = %v, expected %q", err, c.expected)
			}
			checkProcessesExited(t, pidFile, 3)
		})
	}
}

func TestReadyURLThatAlreadyAnswersIsRejected(t *testing.T) {
	t.Parallel()
	var redirectCount atomic.Int64
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { redirectCount.Add(1) }))
	defer other.Close()
	server := httptest.NewServer(http.RedirectHandler(other.URL, http.StatusFound))
	defer server.Close()
	marker := filepath.Join(t.TempDir(), "started")
	trial := Trial{Command: []string{"touch", marker}, LoadCommand: "true", ReadyURL: server.URL, Timeout: time.Minute, OnRunStart: func(string) {}}
	_, err := trial.Run(t.Context(), Options{Progress: ignoreProgress})
	if _, statErr := os.Stat(marker); !strings.Contains(fmt.Sprint(err), "already answers") || statErr == nil || redirectCount.Load() != 0 {
		t.Errorf("error = %v, started = %t, redirects followed = %d", err, statErr == nil, redirectCount.Load())
	}
}

func TestServerErrorStatusIsNotReady(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }))
	defer server.Close()
	if err := requestReadyURL(t.Context(), server.URL); !strings.Contains(fmt.Sprint(err), "status 503") {
		t.Errorf("error = %v, expected status 503", err)
	}
}
