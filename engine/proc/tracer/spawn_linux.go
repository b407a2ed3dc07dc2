//go:build amd64 || arm64

package tracer

import (
	"cmp"
	"context"
	"encoding/gob"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
	"gcview/engine/proc/reexec"
)

const allowPtraceName = "gcview-allow-ptrace"

// ServerEntryPoint is the subprocess that traces the pid in its argument.
var ServerEntryPoint = reexec.EntryPoint{Name: proc.TracerName, Main: func(args []string) {
	pid, _ := strconv.Atoi(args[0])
	runServer(pid)
	// Under the race detector os.Exit sleeps before exiting, while the process is still
	// suspended.
	unix.Exit(0)
}}

// AllowPtraceEntryPoint is the subprocess of [AllowPtrace]. Its arguments are the path
// and argv of the command to exec.
var AllowPtraceEntryPoint = reexec.EntryPoint{Name: allowPtraceName, Main: func(args []string) {
	_ = unix.Prctl(unix.PR_SET_PTRACER, uintptr(os.Getppid()), 0, 0, 0) // On failure, Start returns the permission error.
	err := syscall.Exec(args[0], args[1:], os.Environ())
	fmt.Fprintf(os.Stderr, "gcview: cannot run %s: %v\n", args[0], err)
	os.Exit(126)
}}

// AllowPtrace modifies cmd, which must not have started, so that a Tracer may trace
// it. With ptrace_scope 1, Yama permits only ancestors, and the process set with
// PR_SET_PTRACER and its descendants; the tracer subprocess is a sibling.
func AllowPtrace(cmd *exec.Cmd) {
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	if strings.TrimSpace(string(scope)) == "1" {
		wrapper := reexec.NewCommand(allowPtraceName, append([]string{cmd.Path}, cmd.Args...)...)
		cmd.Path, cmd.Args, cmd.Err = wrapper.Path, wrapper.Args, cmp.Or(cmd.Err, wrapper.Err)
	}
}

func spawnTracer(pid int) (*Tracer, error) {
	// In the subprocess, descriptor 0 is for requests, 1 for replies and 3 for
	// heartbeats.
	var reads, writes [3]*os.File
	closeAll := func(files ...*os.File) {
		for _, f := range files {
			_ = f.Close() // pipes have nothing to flush
		}
	}
	var err error
	for i := 0; i < len(reads) && err == nil; i++ {
		reads[i], writes[i], err = os.Pipe()
	}
	requests, replies, heartbeats := writes[0], reads[1], writes[2]
	cmd := reexec.NewCommand(proc.TracerName, strconv.Itoa(pid))
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Setsid: true}
	cmd.Stdin, cmd.Stdout, cmd.ExtraFiles = reads[0], writes[1], []*os.File{reads[2]}
	recordEnd := recordAttachment(pid)
	if err == nil {
		err = cmd.Start()
	}
	closeAll(reads[0], writes[1], reads[2])
	if err != nil {
		recordEnd()
		closeAll(requests, replies, heartbeats)
		return nil, fmt.Errorf("starting the tracer subprocess: %w", err)
	}

	ctx, stopHeartbeat := context.WithCancel(context.Background())
	h := &Tracer{
		requests: gob.NewEncoder(requests), replies: gob.NewDecoder(replies),
		stopHeartbeat: stopHeartbeat, done: make(chan struct{}), pipes: []io.Closer{requests, replies},
	}
	// File.Fd would switch the pipe to blocking mode. SyscallConn and Control fail only
	// on a closed file.
	raw, _ := replies.SyscallConn()
	_ = raw.Control(func(fd uintptr) { h.repliesFD = fd })
	go sendHeartbeats(ctx, heartbeats)
	go func() {
		_ = cmd.Wait() // the last reply is more specific than the exit status
		recordEnd()
		stopHeartbeat()
		close(h.done)
	}()
	return h, nil
}

func sendHeartbeats(ctx context.Context, pipe *os.File) {
	defer pipe.Close() //nolint:errcheck // A pipe has no buffered writes.
	for ticks := time.Tick(heartbeatInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			_, _ = pipe.Write([]byte{0}) // if the subprocess has exited, ctx is cancelled
		}
	}
}
