package cli_test

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"gcview/engine/rubytest"
	"gcview/engine/task"
)

// leakPaths maps each kind of leak in testdata/leaks/app.rb to the path of its retainer.
var leakPaths = map[string]string{
	"registry":     `^Registry\.@entries\[:tenant\]\.@listeners$`,
	"closure":      `^App::RECORDER.*history`,
	"thread_local": `^#<Thread.*\{thread-local :audit_log\}$`,
	"subscriber":   `^EventBus\.@subscribers$`,
	"finalizer":    `^finalizer table`,
	"at_exit":      `^at_exit blocks`,
}

// sendRequests sends HTTP requests to port on the loopback interface until the test
// ends. It returns after the first 6 responses.
func sendRequests(t *testing.T, port string) {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	sendRequest := func(ctx context.Context) error {
		request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://127.0.0.1:"+port, nil)
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		_, _ = io.Copy(io.Discard, response.Body)
		return response.Body.Close()
	}
	for range 6 {
		if err := sendRequest(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	var sender sync.WaitGroup
	t.Cleanup(sender.Wait)
	sender.Go(func() {
		for task.Sleep(t.Context(), 10*time.Millisecond) == nil {
			if err := sendRequest(t.Context()); err != nil && t.Context().Err() == nil {
				t.Errorf("a request failed during the diff: %v", err)
			}
		}
	})
}

// checkServerLeaks checks, for each of workerCount workers, that the leak is the
// first retainer in the worker's diff.
func checkServerLeaks(t *testing.T, server *heapProcess, workerCount int) {
	t.Helper()
	var subtests sync.WaitGroup
	var workerPID string
	for range workerCount {
		line := server.readLine()
		for strings.HasPrefix(line, "[") { // Skip Puma's log lines.
			line = server.readLine()
		}
		var kind, pid, port string
		if _, err := fmt.Sscan(line, &kind, &pid, &port); err != nil {
			t.Errorf("the server printed %q: %v", line, err)
			break
		}
		workerPID = pid
		subtests.Go(func() {
			t.Run(kind, func(t *testing.T) {
				sendRequests(t, port)
				diff := runJSON[heapDiff](t, "diff", pid, "--duration", "1500ms", longMaxPauseFlag)
				if len(diff.Holders) == 0 || !regexp.MustCompile(leakPaths[kind]).MatchString(diff.Holders[0].Path) {
					t.Errorf("the retainers are %+v, expected %s first", diff.Holders, leakPaths[kind])
				}
			})
		})
	}
	subtests.Wait()
	_, stderr := runGCView(t, 0, "dump", server.pid, "-o", "/dev/null", longMaxPauseFlag)
	if !strings.Contains(stderr, fmt.Sprintf("has forked %d worker", workerCount)) || workerCount == 1 && !strings.Contains(stderr, workerPID) {
		t.Errorf("the dump of the master does not name its workers:\n%s", stderr)
	}
}

func TestDiffListsGrowthWithinCapacity(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		t.Parallel()
		p, path := startIdleProcess(t, ruby), filepath.Join(t.TempDir(), "before.json")
		p.evaluateCode(`require "set"; $hash, $set, $array, $log = {}, Set.new, [], String.new(capacity: 1 << 20)` +
			`; def add(range) range.each { |i| $hash[i] = true; $set << i; $array << i; $log << "12345678" } end; add(1..70_000); nil`)
		runGCView(t, 0, "dump", p.pid, "-o", path, longMaxPauseFlag)
		p.evaluateCode("add(70_001..80_000); nil")
		diff := runJSON[struct {
			Filled []struct {
				Path         string
				LengthChange int64 `json:"length_change"`
			}
		}](t, "diff", path, p.pid, longMaxPauseFlag)
		got := map[string]int64{}
		for _, filling := range diff.Filled {
			got[strings.TrimSuffix(filling.Path, ".@hash")] = filling.LengthChange
		}
		if expected := map[string]int64{"$hash": 10_000, "$set": 10_000, "$array": 10_000, "$log": 80_000}; !maps.Equal(got, expected) {
			t.Errorf("the length changes are %v, expected %v", got, expected)
		}
	})
}

func TestDiffRanksServerLeakFirst(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		t.Parallel()
		checkServerLeaks(t, startHeapProcess(t, ruby.Command(context.Background(), "testdata/leaks/server.rb")), len(leakPaths))
	})
	t.Run("puma", func(t *testing.T) {
		t.Parallel()
		if _, err := exec.LookPath("puma"); err != nil {
			t.Skip("needs puma")
		}
		checkServerLeaks(t, startHeapProcess(t, exec.Command("puma", "--config", "testdata/leaks/puma.rb")), 1)
	})
}
