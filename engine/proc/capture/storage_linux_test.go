//go:build amd64 || arm64

package capture

import (
	"errors"
	"os"
	"strings"
	"testing"

	"gcview/engine/proc"
)

func requireDisk(t *testing.T) {
	t.Helper()
	file, err := createSpillFile(listSpillDirectories(), 256<<20, 0)
	if err != nil {
		t.Skipf("needs a disk: %v", err)
	}
	requireNoError(t, file.Close())
}

func TestCopySpillsToPrivateUnlinkedFile(t *testing.T) {
	t.Parallel()
	requireDisk(t)
	p := startTarget(t, 40)
	s := newTestSession()
	s.readAvailableMemory = func() int64 { return minReserve + 40<<20 }
	c := p.captureMemory(t, s)
	if !c.IsSpilled {
		t.Fatal("the copy is in memory")
	}
	p.checkData(t, c)
	file := s.storage.(*spillFile).file
	info, err := file.Stat()
	requireNoError(t, err)
	if _, err := os.Stat(file.Name()); !errors.Is(err, os.ErrNotExist) || info.Mode().Perm() != 0o600 {
		t.Errorf("the file has mode %v, and its path gives %v", info.Mode(), err)
	}
}

func TestPlanStorageStaysWithinAvailableMemory(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		size, swapped, extra, availableBytes int64 // in MiB
		expected                             string
	}{
		"ample memory":           {100, 0, 50, 1000, "memory"},
		"no space for growth":    {100, 0, 0, 110, "file"},
		"no space for both":      {100, 0, 100, 200, "file"},
		"no space for swap-in":   {100, 90, 0, 200, "file"},
		"analysis does not fit":  {100, 0, 190, 200, "refusal"},
		"cgroup is at its limit": {100, 0, 0, 10, "refusal"},
	} {
		l := &layout{size: c.size << 20}
		l.sizeByState[proc.PageSwapped] = c.swapped << 20
		plan, err := planStorage(7, l, c.extra<<20, c.availableBytes<<20)
		actual := "memory"
		if e, ok := errors.AsType[*MemoryError](err); ok && strings.Contains(e.Error(), "needs 100 MiB") {
			actual = "refusal"
		} else if plan.isSpilled {
			actual = "file"
		} else if plan.capacity+c.extra<<20 > c.availableBytes<<20-minReserve {
			actual = "too much memory"
		}
		if actual != c.expected {
			t.Errorf("%s: got %s (%v), expected %s", name, actual, err, c.expected)
		}
	}
}

func TestSpillRejectsUnsuitableDirectories(t *testing.T) {
	t.Parallel()
	_, err := createSpillFile([]string{"/dev/shm", ".", "missing"}, 1<<60, 0)
	for _, expected := range []string{"/dev/shm: its file system is in memory", "1.0 EiB needed", "missing: no such file"} {
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
}
