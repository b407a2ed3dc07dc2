//go:build race

package ptytest

import (
	"debug/buildinfo"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
)

func TestBinaryHasRaceDetector(t *testing.T) {
	info, err := buildinfo.ReadFile(BuildBinary(t))
	if err != nil || !strings.Contains(info.String(), "-race=true") {
		t.Errorf("got the build information %v and the error %v", info, err)
	}
}

func TestRaceInChildProcessIsReported(t *testing.T) {
	if os.Getenv("PTYTEST_CHILD") != "" {
		var group sync.WaitGroup
		counter := 0
		group.Go(func() { counter++ })
		counter++
		group.Wait()
		return
	}
	FailOnRaceReport(t)
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(child.Environ(), "PTYTEST_CHILD=1")
	err := child.Run()
	if reports := takeRaceReports(); len(reports) != 1 || !strings.Contains(reports[0], "DATA RACE") {
		t.Errorf("got the reports %q from a child that ended with %v", reports, err)
	}
}
