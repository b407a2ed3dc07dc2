//go:build unix

package guard

import (
	"encoding/json/v2"
	"errors"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/charmbracelet/x/ansi"
	"github.com/charmbracelet/x/term"
	"golang.org/x/sys/unix"

	"gcview/engine/proc/reexec"
)

const (
	subprocessName = "gcview terminal-guard"
	// modesVariable is the environment variable with the terminal state to restore.
	modesVariable = "GCVIEW_GUARD_MODES"
)

// resetSequence resets every mode that Bubble Tea sets. The Kitty keyboard stack
// is per screen, so it is popped before the alternate screen is left.
var resetSequence = ansi.ResetModeSynchronizedOutput + ansi.ResetModeUnicodeCore +
	ansi.ResetModifyOtherKeys + ansi.PopKittyKeyboard(1) +
	ansi.ResetStyle + ansi.ResetModeMouseButtonEvent + ansi.ResetModeMouseExtSgr +
	ansi.ResetModeBracketedPaste + ansi.ResetModeAltScreenSaveCursor + ansi.ShowCursor

// EntryPoint is the guard subprocess.
var EntryPoint = reexec.EntryPoint{Name: subprocessName, Main: func([]string) { runGuard(os.Getenv(modesVariable)) }}

// Start starts a guard that restores the current state of the terminal on standard
// output. It is best effort: if the guard cannot be started, the UI runs without
// it.
func Start() (stop func()) {
	guard, conn, err := spawnGuard()
	if err != nil {
		return func() {}
	}
	restoreStderr := func() {}
	if guard.Stderr != nil {
		restoreStderr = discardStderr()
	}
	return func() {
		restoreStderr()
		_ = debug.SetCrashOutput(nil, debug.CrashOptions{})
		_ = guard.Process.Kill()
		_ = guard.Wait()
		_ = conn.Close()
	}
}

// discardStderr redirects stderr to the null device, so that the runtime does not
// print a duplicate crash report, partly on the alternate screen.
func discardStderr() (restoreStderr func()) {
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return func() {}
	}
	defer null.Close() //nolint:errcheck // The descriptor has no buffered writes.
	saved, err := unix.FcntlInt(uintptr(unix.Stderr), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return func() {}
	}
	_ = unix.Dup2(int(null.Fd()), unix.Stderr)
	return func() {
		_ = unix.Dup2(saved, unix.Stderr)
		_ = unix.Close(saved)
	}
}

func spawnGuard() (guard *exec.Cmd, conn *os.File, err error) {
	state, err := term.GetState(os.Stdout.Fd())
	if err != nil {
		return nil, nil, err
	}
	modes, err := json.Marshal(state)
	if err != nil {
		return nil, nil, err
	}
	conn, childEnd, err := newSmallBufferSocketPair()
	if err != nil {
		return nil, nil, err
	}
	defer childEnd.Close() //nolint:errcheck // The guard has a duplicate descriptor.

	guard = reexec.NewCommand(subprocessName)
	guard.Env = append(guard.Environ(), modesVariable+"="+string(modes))
	guard.Stdin, guard.Stdout = childEnd, os.Stdout
	if term.IsTerminal(os.Stderr.Fd()) {
		guard.Stderr = os.Stderr
	}
	if err := guard.Start(); err != nil {
		return nil, nil, errors.Join(err, conn.Close())
	}
	_ = debug.SetCrashOutput(conn, debug.CrashOptions{}) // If this fails, the guard still detects the exit by EOF.
	return guard, conn, nil
}

// newSmallBufferSocketPair returns a connected socket pair with the minimum buffer
// sizes.
func newSmallBufferSocketPair() (parentEnd, childEnd *os.File, err error) {
	// No other child may inherit a descriptor, or the socket would stay open after this
	// process exits.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	for _, fd := range fds {
		unix.CloseOnExec(fd)
		// On failure the buffers keep their default size, so a crashing process blocks
		// later or not at all.
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 1)
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 1)
	}
	return os.NewFile(uintptr(fds[0]), "guard"), os.NewFile(uintptr(fds[1]), "guard"), nil
}

// runGuard is the main function of the guard process. It ignores errors, since they
// cannot be reported.
func runGuard(modes string) {
	signal.Ignore(os.Interrupt, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGTTOU)
	first := make([]byte, 1)
	readCount, _ := os.Stdin.Read(first)

	// If the shell is already in the foreground, its terminal modes must not be
	// changed.
	var state term.State
	if IsForeground(os.Stdout) && json.Unmarshal([]byte(modes), &state) == nil {
		_ = term.Restore(os.Stdout.Fd(), &state)
	}
	_, _ = os.Stdout.WriteString(resetSequence)
	_, _ = os.Stderr.Write(first[:readCount])
	_, _ = io.Copy(os.Stderr, os.Stdin)
}

// IsForeground reports whether this process is in the foreground process group of
// terminal.
func IsForeground(terminal *os.File) bool {
	foregroundGroup, _ := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	group, _ := unix.Getpgid(0)
	return foregroundGroup == group
}
