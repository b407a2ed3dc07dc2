//go:build amd64 || arm64

package capture

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// cgroupCapturerName is the argv[0] under which the test binary runs captureInCgroup.
const cgroupCapturerName = "cgroup-capturer"

func writeCgroupFile(directory, name string, value int) error {
	return os.WriteFile(filepath.Join(directory, name), []byte(strconv.Itoa(value)), 0)
}

// captureInCgroup joins the cgroup at directory, captures the process pidText, and
// returns the error text or the value of IsSpilled.
func captureInCgroup(directory, pidText string) string {
	pid, _ := strconv.Atoi(pidText)
	if err := writeCgroupFile(directory, "cgroup.procs", os.Getpid()); err != nil {
		return err.Error()
	}
	result, err := Take(context.Background(), pid, Options{MaxPause: testMaxPause})
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint("spilled: ", result.IsSpilled)
}

// createCgroup creates a child of this process's version 1 memory cgroup. Version 2
// does not support a memory limit on the child of a cgroup that contains processes.
func createCgroup(t *testing.T) (directory string) {
	t.Helper()
	text, err := os.ReadFile("/proc/self/cgroup")
	match := regexp.MustCompile(`:memory:(.*)`).FindSubmatch(text)
	if err != nil || match == nil {
		t.Skip("needs the memory controller of cgroup version 1")
	}
	if directory, err = os.MkdirTemp("/sys/fs/cgroup/memory"+string(match[1]), "gcview-test-"); err != nil { //nolint:usetesting // Creating this directory creates the cgroup.
		t.Skipf("needs a child cgroup: %v", err)
	}
	t.Cleanup(func() { requireNoError(t, os.Remove(directory)) })
	return directory
}

func TestCaptureInSharedCgroupCausesNoOOMKill(t *testing.T) {
	t.Parallel()
	requireDisk(t)
	directory := createCgroup(t)
	p := startTarget(t, 1)
	requireNoError(t, writeCgroupFile(directory, "cgroup.procs", p.pid))
	p.checkEcho("+") // The target allocates 96 MiB.
	for mebibytes, expected := range map[int]string{180: "spilled: true", 120: "without risking an OOM kill"} {
		requireNoError(t, writeCgroupFile(directory, "memory.limit_in_bytes", mebibytes<<20))
		cmd := exec.Command("/proc/self/exe", directory, strconv.Itoa(p.pid))
		cmd.Args[0] = cgroupCapturerName
		if output, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(output), expected) {
			t.Errorf("limit of %d MiB: got %q (%v), expected %q", mebibytes, output, err, expected)
		}
	}
	p.checkExit()
}
