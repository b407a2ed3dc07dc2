package monitor

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"sync"
	"time"

	"gcview/engine/group"
	"gcview/engine/snapshot"
	"gcview/engine/trace"
)

const (
	// A process's trace is a series of segments, so that its oldest part can be deleted.
	// The open segments together take at most 1/segmentDivisor of the limit.
	minSegmentBytes, maxSegmentBytes = 32 << 10, 4 << 20
	segmentDivisor                   = 4

	// idleFrameInterval is the interval between the frames of a process that neither
	// collects nor changes its RSS by 1/frameRSSDivisor.
	idleFrameInterval = 5 * time.Second
	frameRSSDivisor   = 100
	// The manifest is saved every manifestInterval, and whenever the peak RSS has grown by
	// 1/manifestRSSDivisor, because an OOM kill may include the monitor.
	manifestInterval   = time.Minute
	manifestRSSDivisor = 10
	// writeRetryDelay is the delay after a write has failed twice.
	writeRetryDelay = 5 * time.Second
)

// A recorder writes the directory of one process. It is safe for concurrent use.
type recorder struct {
	store *store

	mu       sync.Mutex
	manifest Manifest
	// directory and manifestFile are nil until they have been created.
	directory, manifestFile *storedFile
	// files contains the existing files that the manifest lists.
	files []*storedFile
	// segment and writer are nil between two segments.
	segment   *fileWriter
	writer    *trace.Writer
	fileCount int
	// lastFrame is the last frame written, and savedPeakRSS is in the saved manifest.
	lastFrame           *snapshot.Snapshot
	savedPeakRSS        int64
	saveTime, retryTime time.Time
	// referenceCount counts the member and its dump in progress. At 0 the manifest may be deleted.
	referenceCount int
	// nextDumpTime and nextDumpRSS are the minimums for the next dump.
	nextDumpTime time.Time
	nextDumpRSS  int64
}

func newRecorder(s *store, m *group.Member) *recorder {
	s.recorderCount.Add(1)
	return &recorder{store: s, referenceCount: 1, manifest: Manifest{Format: manifestFormat, Process: m.Frame.Source.Process, Release: m.Release}}
}

func (r *recorder) updateManifest(m *group.Member) {
	manifest := &r.manifest
	manifest.Name, manifest.SampleTime, manifest.RSS, manifest.PeakRSS = m.Name, m.SampleTime.UTC(), m.RSS, m.PeakRSS
	manifest.Exit, manifest.HasEnded, manifest.Stacks = m.Frame.Exit, m.HasEnded, m.Stacks
}

// record writes the frame of m and the manifest, if they are due.
func (r *recorder) record(m *group.Member) {
	r.mu.Lock()
	defer r.mu.Unlock()
	hasFirstStacks := r.manifest.Stacks == nil && m.Stacks != nil
	if r.updateManifest(m); time.Now().Before(r.retryTime) {
		return
	}
	if r.isFrameDue(m.Frame) {
		r.writeWithRetry(func() error { return r.writeFrame(m.Frame) })
	}
	if hasFirstStacks || time.Since(r.saveTime) > manifestInterval || m.PeakRSS-r.savedPeakRSS > r.savedPeakRSS/manifestRSSDivisor {
		r.writeWithRetry(r.saveManifest)
	}
}

func (r *recorder) isFrameDue(frame *snapshot.Snapshot) bool {
	last := r.lastFrame
	if last == nil {
		return true
	}
	rssChange := frame.Usage.RSS.Value - last.Usage.RSS.Value
	return frame.Cycle != last.Cycle || max(rssChange, -rssChange) > last.Usage.RSS.Value/frameRSSDivisor ||
		frame.Time-last.Time >= idleFrameInterval.Seconds()
}

// writeWithRetry calls write, and once more after the store has had a chance to free space.
func (r *recorder) writeWithRetry(write func() error) {
	for range 2 {
		err := write()
		if err == nil {
			return
		}
		r.store.handleError(err)
		r.closeSegment()
	}
	r.retryTime = time.Now().Add(writeRetryDelay)
}

func (r *recorder) writeFrame(frame *snapshot.Snapshot) (err error) {
	segmentBytes := r.store.getLimit() / (segmentDivisor * max(1, r.store.recorderCount.Load()))
	if r.segment != nil && r.segment.size > min(max(segmentBytes, minSegmentBytes), maxSegmentBytes) {
		r.closeSegment()
	}
	isFirst := r.segment == nil
	if isFirst {
		if r.segment, err = r.createFile("%06d"+traceSuffix, ""); err != nil {
			return err
		}
		r.writer = trace.NewUnbufferedWriter(r.segment)
	}
	if err = r.writer.Write(frame); err == nil {
		r.lastFrame = frame
	} else if isFirst { // A trace without a frame cannot be opened.
		_ = r.segment.file.Close()
		r.store.deleteFile(r.segment.storedFile)
		r.segment, r.writer = nil, nil
	}
	return err
}

func (r *recorder) closeSegment() {
	if r.segment == nil {
		return
	}
	// Without its end marker, a trace is still readable.
	_, _ = r.writer.Close(), r.segment.file.Close()
	r.store.releaseFiles(r.segment.storedFile)
	r.segment, r.writer = nil, nil
}

// createFile creates a file whose name is nameFormat with an unused index, plus suffix.
// The manifest lists it first, so that no crash leaves a file that is never deleted.
func (r *recorder) createFile(nameFormat, suffix string) (*fileWriter, error) {
	if err := r.ensureDirectory(); err != nil {
		return nil, err
	}
	var name string
	for name == "" || r.hasFile(name) || suffix != "" && r.hasFile(name+suffix) {
		r.fileCount++
		name = fmt.Sprintf(nameFormat, r.fileCount)
	}
	names := r.manifest.Files
	r.manifest.Files = append(slices.Clone(names), slices.Compact([]string{name + suffix, name})...)
	var w *fileWriter
	err := r.saveManifest()
	if err == nil {
		w, err = r.store.createFile(path.Join(r.directory.path, name+suffix))
	}
	if err != nil {
		r.manifest.Files = names
		return nil, err
	}
	r.files = append(r.files, w.storedFile)
	return w, nil
}

func (r *recorder) hasFile(name string) bool {
	_, err := r.store.root.Lstat(path.Join(r.directory.path, name))
	return err == nil
}

// ensureDirectory creates the directory, and again if the user has deleted it.
func (r *recorder) ensureDirectory() (err error) {
	if r.directory != nil {
		if err := r.store.root.Mkdir(r.directory.path, privateDirectoryMode); !errors.Is(err, fs.ErrExist) {
			return err
		}
		return nil
	}
	process := r.manifest.Process
	if r.directory, err = r.store.createDirectory(fmt.Sprintf("%s-%d", process.StartedAt.Format("20060102T150405Z"), process.PID)); err == nil {
		r.manifest.Directory = r.directory.path
	}
	return err
}

// saveManifest replaces the manifest atomically.
func (r *recorder) saveManifest() error {
	if err := r.ensureDirectory(); err != nil {
		return err
	}
	r.files = slices.DeleteFunc(r.files, func(f *storedFile) bool {
		isDeleted := f.isDeleted.Load()
		if isDeleted {
			r.manifest.Files = slices.DeleteFunc(slices.Clone(r.manifest.Files), func(name string) bool { return trimPartial(name) == trimPartial(path.Base(f.path)) })
		}
		return isDeleted
	})
	text, err := r.manifest.encode()
	if err != nil {
		return err
	}
	w, err := r.store.createFile(path.Join(r.directory.path, manifestName+partialSuffix))
	if err != nil {
		return err
	}
	_, err = w.Write(text)
	if err := w.closeAndRename(err); err != nil {
		return err
	}
	if r.manifestFile != nil {
		r.store.untrackFile(r.manifestFile)
	}
	r.manifestFile, r.savedPeakRSS, r.saveTime = w.storedFile, r.manifest.PeakRSS, time.Now()
	return nil
}

// close writes the last state of the process.
func (r *recorder) close(m *group.Member) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.updateManifest(m)
	r.writeWithRetry(func() error { return r.writeFrame(m.Frame) })
	r.closeSegment()
	r.store.recorderCount.Add(-1)
	r.saveAndRelease()
}

// saveAndRelease saves the manifest, and decrements referenceCount.
func (r *recorder) saveAndRelease() {
	r.writeWithRetry(r.saveManifest)
	if r.referenceCount--; r.referenceCount > 0 {
		return
	}
	if r.manifestFile != nil {
		r.store.releaseFiles(r.manifestFile, r.directory)
	} else if r.directory != nil {
		r.store.deleteFile(r.directory)
	}
}
