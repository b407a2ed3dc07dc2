package monitor

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"gcview/engine/group"
	"gcview/engine/snapshot"
)

// An errorReporter is a *testing.T or a *rapid.T.
type errorReporter interface {
	Helper()
	Fatal(args ...any)
}

func requireNoError(t errorReporter, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newMember(pid int, gcCount int64) *group.Member {
	process := snapshot.Process{PID: pid, StartedAt: time.Unix(gcCount, 0).UTC()}
	return &group.Member{PID: pid, PeakRSS: 1, Frame: &snapshot.Snapshot{
		Source: snapshot.Source{Kind: snapshot.KindProcess, Ruby: "3.4", Process: process}, Cycle: gcCount, PageSize: 64 << 10,
	}}
}

func openTestStore(t errorReporter, directory string) *store {
	t.Helper()
	s, err := openStore(directory, MinMaxSize, func(message string) { t.Fatal(message) })
	requireNoError(t, err)
	return s
}

// writeTestDump adds a dump of size bytes to r, and returns its path.
func writeTestDump(t errorReporter, r *recorder, size int) string {
	t.Helper()
	r.beginDump(0)
	file, err := r.createDumpFile()
	requireNoError(t, err)
	_, err = file.Write(make([]byte, size))
	requireNoError(t, r.endDump(Dump{}, file, err, 0))
	return filepath.Join(r.store.root.Name(), file.path)
}

// measureDirectory returns the size of the entries below directory, as a store counts it.
func measureDirectory(t errorReporter, directory string) (size int64) {
	t.Helper()
	requireNoError(t, filepath.WalkDir(directory, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == directory {
			return err
		}
		info, err := entry.Info()
		if size += entryBytes; err == nil && !entry.IsDir() {
			size += info.Size()
		}
		return err
	}))
	return size
}

func isPresent(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func TestStoreStaysWithinLimitAndDeletesOldestFirst(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(r *rapid.T) {
		directory := t.TempDir()
		defer func() { requireNoError(r, os.RemoveAll(directory)) }()
		s, gcCount := openTestStore(r, directory), int64(0)
		defer func() { requireNoError(r, s.close()) }()
		recorders := map[int]*recorder{}
		var dumps []string
		for range 12 {
			pid, action := rapid.IntRange(1, 3).Draw(r, "pid"), rapid.SampledFrom([]string{"frame", "dump", "exit"}).Draw(r, "action")
			gcCount++
			member := newMember(pid, gcCount)
			if recorders[pid] == nil {
				recorders[pid] = newRecorder(s, member)
			}
			switch recorders[pid].record(member); action {
			case "dump":
				dumps = append(dumps, writeTestDump(r, recorders[pid], rapid.IntRange(1, 4).Draw(r, "size")*MinMaxSize/8))
			case "exit":
				recorders[pid].close(member)
				delete(recorders, pid)
			}
			if size := measureDirectory(r, directory); size != s.size.Load() || size > MinMaxSize {
				r.Fatalf("the directory has %d bytes, and the store counts %d", size, s.size.Load())
			}
			if i := slices.IndexFunc(dumps, isPresent); i >= 0 && slices.ContainsFunc(dumps[i:], func(path string) bool { return !isPresent(path) }) {
				r.Fatalf("a dump newer than %s was deleted", dumps[i])
			}
		}
		for pid, recorder := range recorders {
			recorder.close(newMember(pid, gcCount))
		}
		requireNoError(r, s.close())
		if s = openTestStore(r, directory); s.size.Load() != measureDirectory(r, directory) {
			r.Fatalf("after a restart the store counts %d of %d bytes", s.size.Load(), measureDirectory(r, directory))
		}
	})
}

func TestClosedStoreIsUnlockedWhileAChildHasItsDescriptor(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	s := openTestStore(t, directory)
	duplicate, err := syscall.Dup(int(s.lock.Fd())) // as in a child between fork and exec
	requireNoError(t, err)
	defer func() { requireNoError(t, syscall.Close(duplicate)) }()
	requireNoError(t, s.close())
	requireNoError(t, openTestStore(t, directory).close())
}

func TestStoreDeletesOnlyItsOwnFiles(t *testing.T) {
	t.Parallel()
	directory, member := t.TempDir(), newMember(1, 1)
	s := openTestStore(t, directory)
	r := newRecorder(s, member)
	r.record(member)
	processDirectory := filepath.Join(directory, r.directory.path)
	foreignPaths := []string{
		filepath.Join(directory, "000001.trace"), filepath.Join(processDirectory, "notes.txt"),
		filepath.Join(processDirectory, "heap-000002.json.zst"), // the name of the next dump
	}
	for _, path := range foreignPaths {
		requireNoError(t, os.WriteFile(path, []byte("foreign"), 0o600))
	}
	ownDump := writeTestDump(t, r, 1000)
	requireNoError(t, os.CopyFS(filepath.Join(directory, "copy"), os.DirFS(processDirectory)))
	copiedPaths, _ := filepath.Glob(filepath.Join(directory, "copy", "*"))
	partial, err := r.createDumpFile()
	requireNoError(t, err)
	_, err = partial.Write([]byte("incomplete"))
	requireNoError(t, err)
	requireNoError(t, s.close()) // as if the monitor was killed

	s = openTestStore(t, directory)
	defer func() { requireNoError(t, s.close()) }()
	if isPresent(filepath.Join(directory, partial.path)) || !isPresent(ownDump) {
		t.Error("a restart must delete the incomplete dump, and keep the complete one")
	}
	r = newRecorder(s, member)
	for range 4 {
		writeTestDump(t, r, MinMaxSize/2)
	}
	if isPresent(ownDump) || isPresent(filepath.Join(processDirectory, manifestName)) {
		t.Error("the oldest files were not deleted")
	}
	for _, path := range append(foreignPaths, copiedPaths...) {
		if content, err := os.ReadFile(path); err != nil || slices.Contains(foreignPaths, path) && string(content) != "foreign" {
			t.Errorf("%s was deleted or changed: %v", path, err)
		}
	}
}

func TestSegmentsRotateAndKeepRecentRecords(t *testing.T) {
	t.Parallel()
	const frameCount = 20_000
	directory := t.TempDir()
	s := openTestStore(t, directory)
	r := newRecorder(s, newMember(1, 0))
	for gcCount := range int64(frameCount) {
		r.record(newMember(1, gcCount))
	}
	r.close(newMember(1, frameCount))
	requireNoError(t, s.close())
	processes, _, err := ReadDirectory(directory)
	requireNoError(t, err)
	var lastGC int64
	warnings := processes[0].ScanRecords(t.Context(), func(s *snapshot.Snapshot) { lastGC = s.Cycle })
	if paths := processes[0].TracePaths; len(paths) < 3 || strings.HasSuffix(paths[0], "000001.trace") || lastGC != frameCount || len(warnings) > 0 {
		t.Errorf("segments %v end at GC %d with warnings %v", paths, lastGC, warnings)
	}
}
