//go:build amd64 || arm64

package capture

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// capturerName is the argv[0] under which the test binary runs runCapturer.
const capturerName = "capturer"

// runCapturer takes the arguments PID SIGNAL DELAY. It captures PID repeatedly
// until a capture fails, and sends itself SIGNAL at DELAY after the start of the
// first stop.
func runCapturer(arguments []string) {
	pid, _ := strconv.Atoi(arguments[0])
	signal, _ := strconv.Atoi(arguments[1])
	delay, _ := time.ParseDuration(arguments[2])
	// A signal to the process could go to a descheduled thread while the capture continues.
	raiseSignal := func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		_ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.Signal(signal)) // A thread can always signal itself.
	}
	var once sync.Once
	options := Options{MaxPause: testMaxPause, IsReady: newStopCallback(pid, func() bool {
		once.Do(func() {
			if delay > 0 {
				time.AfterFunc(delay, raiseSignal)
			} else {
				raiseSignal()
			}
		})
		return true
	})}
	for {
		result, err := Take(context.Background(), pid, options)
		if err == nil {
			err = result.Close()
		}
		if err != nil {
			fmt.Print(err)
			return
		}
	}
}

// startCapturer returns once the capturer has received signal.
func startCapturer(t *testing.T, p *target, signal unix.Signal, delay time.Duration) (*exec.Cmd, *strings.Builder) {
	t.Helper()
	var output strings.Builder
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", strconv.Itoa(p.pid), strconv.Itoa(int(signal)), delay.String())
	cmd.Args[0], cmd.Stdout = capturerName, &output
	requireNoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // Cancellation of the test's context kills the process.
	var info unix.Siginfo
	requireNoError(t, unix.Waitid(unix.P_PID, cmd.Process.Pid, &info, unix.WEXITED|unix.WSTOPPED|unix.WNOWAIT, nil))
	const exited = 1 // CLD_EXITED
	if info.Code == exited {
		err := cmd.Wait()
		t.Fatalf("the capturer exited before its signal (%v) with %q; the target printed %q", err, &output, p.ReadLine())
	}
	return cmd, &output
}

func TestTargetResumesWhenCapturerIsKilledOrStopped(t *testing.T) {
	t.Parallel()
	var targets []*target
	for index := range 100 {
		// The delays cover the copy, the resumption, and the start of the next capture.
		p, step := startTarget(t, 2, "ticking"), time.Duration(index/2)
		startCapturer(t, p, []unix.Signal{unix.SIGKILL, unix.SIGSTOP}[index%2], step*step*5*time.Microsecond)
		targets = append(targets, p)
	}
	for _, p := range targets {
		p.checkEcho("running")
		p.checkExit()
	}
}

func TestExpiredLeaseIsAnError(t *testing.T) {
	t.Parallel()
	p := startTarget(t, 1)
	cmd, output := startCapturer(t, p, unix.SIGSTOP, 0)
	p.checkEcho("resumed")
	requireNoError(t, cmd.Process.Signal(unix.SIGCONT))
	if requireNoError(t, cmd.Wait()); !strings.Contains(output.String(), "the copy is incomplete") {
		t.Errorf("the capturer printed %q, expected an incomplete copy", output)
	}
	p.checkExit()
}
