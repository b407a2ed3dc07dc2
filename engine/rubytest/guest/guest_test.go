package guest_test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"gcview/engine/rubytest/guest"
)

const moduleDirectory = "../../.."

// arm64Tests lists the tests that run on arm64, by package directory. Each element of a
// name between slashes is a regular expression.
var arm64Tests = []struct {
	directory string
	names     []string
	flags     string
}{
	{directory: "engine/live", names: []string{"TestStatsMatchGCStat", `TestRSSBreakdownMatchesMallinfo/[\d.]+`}},
	{directory: "engine/cruby/heapwalk", names: []string{"TestWalkMatchesRuby"}},
	{directory: "engine/proc/arch/arm64", names: []string{"TestEachInstructionMatchesTheProcessor"}, flags: "-instructions=25"},
	{directory: "engine/proc/ptrace", names: []string{
		"TestSeizeRefusesOldKernel",
		"TestUnobservedCallIsRestartedWithItsArguments/(epoll_pwait|recv_with_timeout)",
		"TestCallIsNotRestartedAfterItsHandlerReturns",
	}},
	{directory: "engine/proc/tracer", names: []string{
		"TestWatchStopsImmediatelyAfterWrite",
		"TestDeadlineIsPreservedAfterDetach/epoll_wait",
		"TestHandledSignalInterruptsARestartedCall",
		"TestSuspensionDoesNotChangeSignalRecipient",
	}},
	{directory: "cli", names: []string{
		`TestDiffRanksServerLeakFirst/[\d.]+/registry`,
		"TestSteppingShowsEachPhaseInOrder",
		"TestSteppedProcessResumesAfterKillOrStop/with_watchpoints",
		`TestSteppedProcessResumesAfterKillOrStop/0_[\d.]+_kill_poll=false`,
		`TestSteppedProcessResumesAfterKillOrStop/12_[\d.]+_kill_both_poll=false`,
		"TestSampledStackEqualsCallerLocations",
	}},
}

// runGoForARM64 runs a go subcommand that writes executables to outputDirectory.
func runGoForARM64(t *testing.T, subcommand []string, outputDirectory string, packages ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", append(subcommand, "-ldflags=-s", "-o", outputDirectory+"/")...)
	cmd.Args = append(cmd.Args, packages...)
	cmd.Dir, cmd.Env = moduleDirectory, append(os.Environ(), "GOOS=linux", "GOARCH=arm64")
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, output)
	}
}

// The test runs the tests of other packages, so its result must not be cached: use -count=1.
func TestInspectingRubyOnARM64(t *testing.T) {
	machine, err := guest.FindMachine()
	if err != nil && machine.RootDirectory == "" {
		t.Skipf("needs an emulated arm64 machine: %v", err)
	} else if err != nil {
		t.Fatal(err)
	}
	binaryDirectory := t.TempDir()
	var output strings.Builder
	command := guest.Command{
		Script: "export GCVIEW_BINARY=/usr/local/bin/gcview GCVIEW_REQUIRE_DEPENDENCIES=1\n",
		Files:  map[string]string{"/usr/local/bin": binaryDirectory}, Output: io.MultiWriter(&output, t.Output()),
	}
	var packages []string
	for _, tests := range arm64Tests {
		pattern := "^" + strings.ReplaceAll(strings.Join(tests.names, "$|^"), "/", "$/^") + "$"
		command.Script += fmt.Sprintf("mkdir -p /source/%s && cd /source/%[1]s && %s.test -test.v -test.timeout=3m -test.run '%s' %s || status=1\n",
			tests.directory, path.Base(tests.directory), pattern, tests.flags)
		testdataPath := filepath.Join(moduleDirectory, tests.directory, "testdata")
		if _, err := os.Stat(testdataPath); err == nil {
			command.Files[path.Join("/source", tests.directory, "testdata")] = testdataPath
		}
		packages = append(packages, "./"+tests.directory)
	}
	command.Script += "exit ${status:-0}"
	runGoForARM64(t, []string{"build"}, binaryDirectory, ".")
	runGoForARM64(t, []string{"test", "-c", "-vet=off"}, binaryDirectory, packages...)

	exitStatus, err := machine.Run(t.Context(), command)
	if err != nil || exitStatus != 0 {
		t.Fatalf("the tests exited with status %d and the error %v", exitStatus, err)
	}
	// A test that was renamed or skipped does not change the exit status.
	for _, tests := range arm64Tests {
		for _, name := range tests.names {
			if !regexp.MustCompile(`--- PASS: ` + name + ` `).MatchString(output.String()) {
				t.Errorf("%s in %s did not run", name, tests.directory)
			}
		}
	}
}
