package monitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gcview/engine/snapshot"
	"gcview/engine/task"
	"gcview/engine/trace"
)

// A RecordedProcess is a process in the directory of a flight recorder.
type RecordedProcess struct {
	*Manifest
	// Path is the directory of the process. TracePaths and DumpPaths list its files that
	// still exist, oldest first.
	Path                  string
	TracePaths, DumpPaths []string
}

// ReadDirectory returns the processes in the directory of a flight recorder, or the one
// process whose directory it is. The most notable is first: an OOM kill precedes other
// abnormal exits, then a process with a dump precedes one without, and then the peak RSS
// decides.
func ReadDirectory(directory string) (processes []RecordedProcess, warnings []task.Warning, err error) {
	entries, err := os.ReadDir(directory)
	if err != nil {
		return nil, nil, err
	}
	names := []string{"."}
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	for _, name := range names {
		switch m, err := readManifest(os.DirFS(directory), name); {
		case err == nil:
			processes = append(processes, listProcessFiles(m, filepath.Join(directory, name)))
		case !errors.Is(err, errNoManifest):
			warnings = append(warnings, task.Warning{Message: err.Error()})
		}
	}
	if len(processes) == 0 && len(warnings) > 0 {
		return nil, nil, fmt.Errorf("%s: %s", directory, warnings[0].Message)
	} else if len(processes) == 0 {
		return nil, nil, fmt.Errorf("%s is a directory without recordings of gcview monitor --dir", directory)
	}
	slices.SortStableFunc(processes, func(a, b RecordedProcess) int {
		return cmp.Or(rankExit(b.Exit)-rankExit(a.Exit), min(1, len(b.DumpPaths))-min(1, len(a.DumpPaths)), cmp.Compare(b.PeakRSS, a.PeakRSS))
	})
	return processes, warnings, nil
}

func listProcessFiles(m *Manifest, directory string) RecordedProcess {
	p := RecordedProcess{Manifest: m, Path: directory}
	for _, name := range m.Files {
		path := filepath.Join(directory, name)
		switch info, err := os.Stat(path); {
		case err != nil || !info.Mode().IsRegular() || strings.HasSuffix(name, partialSuffix):
		case strings.HasSuffix(name, traceSuffix):
			p.TracePaths = append(p.TracePaths, path)
		default:
			p.DumpPaths = append(p.DumpPaths, path)
		}
	}
	return p
}

// FindLastDump returns the path of the newest heap dump, or "", and its entry in Dumps,
// which is nil if the monitor was killed before it saved the entry.
func (p *RecordedProcess) FindLastDump() (path string, dump *Dump) {
	if len(p.DumpPaths) == 0 {
		return "", nil
	}
	path = p.DumpPaths[len(p.DumpPaths)-1]
	if i := slices.IndexFunc(p.Dumps, func(d Dump) bool { return d.File == filepath.Base(path) }); i >= 0 {
		dump = &p.Dumps[i]
	}
	return path, dump
}

// maxScannedSegments bounds the time of [RecordedProcess.ScanRecords]. Each frame contains
// the memory series of the whole observation, so older segments add only GC records.
const maxScannedSegments = 8

// ScanRecords is [trace.Replay.ScanRecords] for the recent segments of p. An unreadable
// segment causes a warning.
func (p *RecordedProcess) ScanRecords(ctx context.Context, visit func(*snapshot.Snapshot)) (warnings []task.Warning) {
	for _, path := range p.TracePaths[max(0, len(p.TracePaths)-maxScannedSegments):] {
		replay, err := trace.Open(path)
		if err != nil {
			if !errors.Is(err, fs.ErrNotExist) { // A running monitor may have deleted it.
				warnings = append(warnings, task.Warning{Message: fmt.Sprintf("%s: %v", filepath.Base(path), err)})
			}
			continue
		}
		replay.ScanRecords(ctx, visit)
		for _, warning := range replay.Warnings() {
			warnings = append(warnings, task.Warning{Message: filepath.Base(path) + ": " + warning.String()})
		}
		_ = replay.Close() // The file is read-only.
	}
	return warnings
}
