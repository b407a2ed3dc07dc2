// Package proc inspects another process on Linux: its memory, its mappings and the
// symbols of its loaded images. It is independent of Ruby and cannot write to a
// process's memory.
//
// A live process changes while it is read, so read errors are expected.
package proc

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"strconv"
	"syscall"
)

// Sentinel errors.
var (
	ErrPlatform = errors.New("reading a process needs Linux on x86-64 or arm64; " +
		"to watch one from here, use: ssh HOST gcview record -o - PID | gcview attach -")
	ErrNoProcess = errors.New("no such process")
	// ErrExited indicates that the opened address space no longer exists: the process
	// has exited or called exec.
	ErrExited = errors.New("the process has exited or called exec")
)

// CheckPlatform returns [ErrPlatform] unless the platform is Linux on x86-64 or arm64.
func CheckPlatform() error {
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" && runtime.GOARCH != "arm64" {
		return ErrPlatform
	}
	return nil
}

// A Process is the address space of a running process. Its methods may be
// called concurrently.
type Process struct {
	PID int
	// mem is /proc/PID/mem. process_vm_readv is faster, but it makes private
	// copies of the pages that forked processes share.
	mem *os.File
}

// Open opens process pid for reading. If permission is denied, the error describes
// the cause.
func Open(pid int) (*Process, error) {
	if err := CheckPlatform(); err != nil {
		return nil, err
	}
	switch status, _ := ReadStatus(pid); {
	case !status.HasMemory() && status.Int("Threads") > 1: // Another thread may be calling exec.
		return nil, ErrExited
	case !status.HasMemory():
		return nil, fmt.Errorf("pid %d: %w; `gcview top` lists the running Rubies", pid, ErrNoProcess)
	case status.Int("Tgid") != pid:
		return nil, fmt.Errorf("pid %d: %w; that is a thread of pid %d", pid, ErrNoProcess, status.Int("Tgid"))
	}
	mem, err := os.Open(Path(pid, "mem"))
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ESRCH):
		return nil, ErrExited
	case errors.Is(err, fs.ErrPermission):
		return nil, DiagnosePermissionError(pid)
	case err != nil:
		return nil, err
	}
	return &Process{PID: pid, mem: mem}, nil
}

// Close closes the process's memory file.
func (p *Process) Close() error { return p.mem.Close() }

// Read fills buf from address a.
func (p *Process) Read(buf []byte, a Address) error {
	switch _, err := p.mem.ReadAt(buf, int64(a)); {
	case err == nil:
		return nil
	case errors.Is(err, io.EOF):
		return ErrExited
	default:
		return &FaultError{Addr: a, Size: len(buf)}
	}
}

// Path returns the path of one of a process's files under /proc.
func Path(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }
