package core

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"gcview/engine/proc"
)

// A dumpedProcess is testdata/target.c with its core file.
type dumpedProcess struct {
	pid                   int
	executable, corePath  string
	heap, constant, extra proc.Address
	mappings              []proc.Mapping
}

func runCommand(t *testing.T, name string, arguments ...string) {
	t.Helper()
	if _, err := exec.LookPath(name); err != nil {
		t.Skipf("needs %s", name)
	}
	if output, err := exec.Command(name, arguments...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", name, err, output)
	}
}

func dumpProcess(t *testing.T, writer, buildIDStyle string) dumpedProcess {
	t.Helper()
	if pattern, _ := os.ReadFile("/proc/sys/kernel/core_pattern"); writer == "kernel" && (!bytes.HasPrefix(pattern, []byte("core")) || bytes.ContainsRune(pattern, '/')) {
		t.Skipf("needs a core_pattern in the working directory, not %q", pattern)
	}
	directory := t.TempDir()
	p := dumpedProcess{executable: filepath.Join(directory, "target")}
	runCommand(t, "cc", "-pthread", "-Wl,--build-id="+buildIDStyle, "-o", p.executable, "testdata/target.c")
	cmd := exec.CommandContext(t.Context(), p.executable)
	cmd.Dir = directory
	stdin, err := cmd.StdinPipe()
	requireNoError(t, err)
	stdout, err := cmd.StdoutPipe()
	requireNoError(t, err)
	requireNoError(t, cmd.Start())
	_, err = fmt.Fscan(stdout, &p.heap, &p.constant, &p.extra)
	requireNoError(t, err)
	p.pid = cmd.Process.Pid
	p.mappings, err = proc.ReadMaps(p.pid)
	requireNoError(t, err)
	if writer == "gcore" {
		runCommand(t, "gcore", "-o", filepath.Join(directory, "core"), strconv.Itoa(p.pid))
		requireNoError(t, cmd.Process.Kill())
	}
	_, _ = stdin.Close(), cmd.Wait() // The process is terminated by a signal.
	paths, _ := filepath.Glob(filepath.Join(directory, "core*"))
	if len(paths) == 0 {
		t.Skip("the kernel writes no core file here")
	}
	p.corePath = paths[0]
	return p
}

func openCore(t *testing.T, path string) *File {
	t.Helper()
	file, err := Open(path)
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, file.Close()) })
	return file
}

func TestCoreMatchesLiveProcess(t *testing.T) {
	t.Parallel()
	for _, writer := range []string{"kernel", "gcore"} {
		t.Run(writer, func(t *testing.T) {
			t.Parallel()
			p := dumpProcess(t, writer, "sha1")
			file := openCore(t, p.corePath)
			if file.PID != p.pid || file.Executable != p.executable || file.Command == "" || !strings.HasPrefix(p.executable, file.Command) {
				t.Errorf("got pid %d, %q and %q, expected %d and %q", file.PID, file.Executable, file.Command, p.pid, p.executable)
			}
			for address, expected := range map[proc.Address]string{p.heap: "heap", p.constant: "const"} {
				if actual, err := proc.ReadString(file, address, 16); err != nil || actual != expected {
					t.Errorf("read %q (%v), expected %q", actual, err, expected)
				}
			}
			checkFileMappings(t, file, p)
			if len(file.Threads) != 2 {
				t.Fatalf("%d threads, expected 2", len(file.Threads))
			}
			for _, thread := range file.Threads {
				if !slices.ContainsFunc(p.mappings, func(m proc.Mapping) bool { return m.IsWritable() && m.Contains(thread.StackPointer) }) || len(thread.Registers) != 15 {
					t.Errorf("the thread %v has no stack or no registers", thread)
				}
			}
			checkTruncation(t, p.corePath)
		})
	}
}

func checkFileMappings(t *testing.T, file *File, p dumpedProcess) {
	t.Helper()
	formatMappings := func(mappings []proc.Mapping, omitted proc.Address) (text string) {
		for _, m := range mappings {
			if m.Inode != 0 && m.Start != omitted {
				text += fmt.Sprintln(m.Start, m.End, m.Perms, m.Offset, m.Path)
			}
		}
		return text
	}
	if actual, expected := formatMappings(file.Mappings, 0), formatMappings(p.mappings, p.extra); actual != expected {
		t.Errorf("the file mappings are\n%sexpected\n%s", actual, expected)
	}
}

func checkTruncation(t *testing.T, path string) {
	t.Helper()
	data, err := os.ReadFile(path)
	requireNoError(t, err)
	if !IsCore(data) {
		t.Error("IsCore is false")
	}
	for _, size := range []int{len(data) / 2, 100, 10} {
		requireNoError(t, os.WriteFile(path+".truncated", data[:size], 0o600))
		_, err := Open(path + ".truncated")
		if e, ok := errors.AsType[*TruncatedError](err); !ok || e.ActualSize != uint64(size) || e.ExpectedSize <= e.ActualSize || e.ExpectedSize > uint64(len(data)) {
			t.Errorf("%d of %d bytes: got %v, expected a TruncatedError", size, len(data), err)
		}
	}
}

func TestErrorIncludesPathOfMissingOrDifferentFile(t *testing.T) {
	t.Parallel()
	for buildIDStyle, expectedDifference := range map[string]string{"sha1": "build ID", "none": "first page differs"} {
		p := dumpProcess(t, "kernel", buildIDStyle)
		requireNoError(t, openCore(t, p.corePath).CheckFile(p.executable))
		checkError := func(expected string) {
			file := openCore(t, p.corePath)
			_, err := file.View(p.heap, 4)
			requireNoError(t, err)
			_, readErr := file.View(p.constant, 5)
			for _, err := range []error{readErr, file.CheckFile(p.executable)} {
				if err == nil || !strings.Contains(err.Error(), p.executable) || !strings.Contains(err.Error(), expected) {
					t.Errorf("got %v, expected the path and %q", err, expected)
				}
			}
		}
		requireNoError(t, os.Truncate(p.executable, 2*proc.MinPageSize))
		checkError("truncated")
		runCommand(t, "cc", "-O2", "-pthread", "-Wl,--build-id="+buildIDStyle, "-o", p.executable, "testdata/target.c")
		checkError(expectedDifference)
		requireNoError(t, os.Remove(p.executable))
		checkError("no such file")
	}
}
