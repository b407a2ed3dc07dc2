package ptytest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
)

// IsRaceEnabled reports whether the test binary was built with -race.
func IsRaceEnabled() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// buildOnce builds the binary in Go's build cache, where test processes share it.
var buildOnce = sync.OnceValues(func() ([]byte, error) {
	if path := os.Getenv("GCVIEW_BINARY"); path != "" {
		return []byte(path), nil
	}
	locate := func() ([]byte, error) {
		return exec.Command("go", "run", fmt.Sprint("-race=", IsRaceEnabled()), "-exec", "echo", "gcview").CombinedOutput()
	}
	// The invocation that links the binary prints the path of a temporary copy.
	if out, err := locate(); err != nil {
		return out, err
	}
	return locate()
})

// BuildBinary returns the path of gcview, built from this checkout, or GCVIEW_BINARY on a
// machine without Go. If the test binary was built with -race, gcview is too, and [FailOnRaceReport] applies.
func BuildBinary(tb testing.TB) string {
	tb.Helper()
	out, err := buildOnce()
	if err != nil {
		tb.Fatalf("building gcview: %v\n%s", err, out)
	}
	FailOnRaceReport(tb)
	return strings.TrimSpace(string(out))
}

// raceLogPrefix is the log path to which the race detector appends a dot and a pid.
// The detector creates that file at the process's first race report.
var raceLogPrefix = filepath.Join(os.TempDir(), fmt.Sprint("gcview-race-", os.Getpid()))

// setRaceOptionsOnce redirects the race reports of child processes to files,
// because a child's standard error may be a terminal or /dev/null, and a killed
// process has no exit code. It also disables the race detector's one-second sleep
// at exit.
var setRaceOptionsOnce = sync.OnceValue(func() error {
	return os.Setenv("GORACE", "atexit_sleep_ms=0 log_path="+raceLogPrefix)
})

// FailOnRaceReport fails the test at cleanup if a descendant process that inherited
// GORACE has reported a data race. The process may belong to a concurrent test.
func FailOnRaceReport(tb testing.TB) {
	tb.Helper()
	if !IsRaceEnabled() {
		return
	}
	if err := setRaceOptionsOnce(); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		for _, report := range takeRaceReports() {
			tb.Errorf("a child process reported a data race:\n%s", report)
		}
	})
}

// takeRaceReports returns the contents of the race logs and deletes them.
func takeRaceReports() (reports []string) {
	paths, _ := filepath.Glob(raceLogPrefix + ".*") // The pattern is well-formed.
	for _, path := range paths {
		// ReadFile fails if a concurrent test has already removed the report.
		if report, err := os.ReadFile(path); err == nil {
			reports = append(reports, string(report))
			_ = os.Remove(path)
		}
	}
	return reports
}
