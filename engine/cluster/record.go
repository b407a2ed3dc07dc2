package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"gcview/engine"
	"gcview/engine/group"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
	"gcview/engine/target"
	"gcview/engine/task"
	"gcview/engine/trace"
)

// MaxRecordingCount limits the processes that are recorded at one time. Each has a complete
// source, with the bitmaps of its heap.
const MaxRecordingCount = 128

// RecordOptions configures [Record].
type RecordOptions struct {
	Directory string
	// ReplacesTraces allows [PrepareDirectory] to delete the traces of an earlier recording.
	ReplacesTraces bool
	Granularity    engine.Granularity
	// Duration is 0 for no limit.
	Duration time.Duration
	// MeasuresPauses adds each pause to the traces.
	MeasuresPauses bool
	// Warn is called sequentially, for each process that is not recorded completely.
	Warn func(task.Warning)
}

// PrepareDirectory creates o.Directory, and ensures that it has no earlier traces, which a
// report would mix with the new ones.
func PrepareDirectory(o *RecordOptions) error {
	if err := os.MkdirAll(o.Directory, 0o777); err != nil {
		return err
	}
	paths, err := listTraces(o.Directory)
	for _, path := range paths {
		if !isRecordedTrace(path) {
			return fmt.Errorf("%s is not a trace of the process in its name, so it is never replaced; move it, or choose another directory", path)
		}
	}
	if len(paths) > 0 && !o.ReplacesTraces {
		return fmt.Errorf("%s exists; use --force to replace the traces in its directory", paths[0])
	}
	for _, path := range paths {
		err = errors.Join(err, os.Remove(path))
	}
	return err
}

// isRecordedTrace reports whether path is a trace of the pid in its name, as [Record] writes.
func isRecordedTrace(path string) bool {
	replay, err := trace.Open(path)
	if err != nil {
		return false
	}
	defer replay.Close() //nolint:errcheck // The file is read-only.
	return traceNamePattern.FindStringSubmatch(filepath.Base(path))[1] == strconv.Itoa(replay.Snapshot().Source.PID)
}

// A recorder writes one trace for each process.
type recorder struct {
	options    *RecordOptions
	ctx        context.Context
	cancel     context.CancelFunc
	recordings sync.WaitGroup

	mu sync.Mutex
	// isRecording contains the processes whose trace is open. A trace continues after an exec.
	isRecording map[proc.Identity]bool
	traceCount  int
	// fileError is the first error of a trace file.
	fileError error
}

// Record writes a trace of each of processes to o.Directory, until all have exited,
// o.Duration has passed or ctx is canceled. A write error ends all traces.
func Record(ctx context.Context, processes group.Options, o *RecordOptions) (traceCount int, err error) {
	r := &recorder{options: o, isRecording: map[proc.Identity]bool{}}
	r.ctx, r.cancel = context.WithCancel(ctx)
	defer r.cancel()
	processes.NewObserver = func(*group.Member) group.Observer { return &recordingStarter{recorder: r} }
	g, err := group.Start(r.ctx, processes)
	if err != nil {
		return 0, err
	}
	if g.WaitUntilSampled(r.ctx) == nil {
		waitForEnd(r.ctx, g, o.Duration, func() time.Duration { return time.Hour })
	}
	if !task.IsClosed(g.Done()) { // Otherwise each recording ends with its process's exit record.
		r.cancel()
	}
	g.Close()
	r.recordings.Wait()
	if r.fileError != nil {
		return r.traceCount, fmt.Errorf("recording stopped, and what was written can be read: %w", r.fileError)
	}
	if r.traceCount == 0 {
		return 0, errors.New("nothing was recorded: no readable Ruby was found in the process or its descendants")
	}
	return r.traceCount, nil
}

// A recordingStarter starts the recording of one member as soon as it is readable.
type recordingStarter struct {
	*recorder
	hasStarted, hasWarned bool
}

// Observe implements [group.Observer].
func (s *recordingStarter) Observe(m *group.Member) {
	if s.hasStarted {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	err := m.Err
	if err == nil && len(s.isRecording) >= MaxRecordingCount {
		err = fmt.Errorf("at most %d processes are recorded at once; gcview monitor --dir has no such limit", MaxRecordingCount)
	}
	switch {
	case s.isRecording[m.Identity] || s.ctx.Err() != nil:
	case err == nil:
		s.hasStarted, s.isRecording[m.Identity] = true, true
		s.recordings.Go(func() { s.recordProcess(m) })
	case !s.hasWarned:
		s.hasWarned = true
		s.options.Warn(task.Warning{Message: fmt.Sprintf("pid %d is not recorded: %v", m.PID, err)})
	}
}

// Close implements [group.Observer].
func (*recordingStarter) Close(*group.Member) {}

func (r *recorder) recordProcess(m *group.Member) {
	frameCount, err := r.writeTrace(m.PID)
	r.mu.Lock()
	defer r.mu.Unlock()
	if delete(r.isRecording, m.Identity); frameCount > 0 {
		r.traceCount++
	}
	if err != nil && r.ctx.Err() == nil {
		r.options.Warn(task.Warning{Message: fmt.Sprintf("pid %d is not recorded completely: %v", m.PID, err)})
	}
}

// writeTrace records process pid. An error of the file cancels all recordings.
func (r *recorder) writeTrace(pid int) (frameCount int64, err error) {
	s, err := (&target.Target{Kind: snapshot.KindProcess, PID: pid}).Open(r.ctx, target.Options{})
	if err != nil {
		return 0, err
	}
	defer s.Close() //nolint:errcheck // The process is only read.
	if r.options.MeasuresPauses {
		s.Capabilities().PauseMeter.SetPauseMeasurement(true)
	}
	file, err := createTraceFile(r.options.Directory, pid)
	if err != nil {
		r.handleFileError(err)
		return 0, err
	}
	err = s.Run(r.ctx, r.options.Granularity, func(ctx context.Context, src engine.Source, o trace.Options) error {
		span, err := trace.Record(ctx, file, src, o)
		frameCount = span.FrameCount
		return err
	})
	err = errors.Join(err, file.Close())
	if pathError, ok := errors.AsType[*fs.PathError](err); ok && pathError.Path == file.Name() {
		r.handleFileError(pathError)
	}
	return frameCount, err
}

func (r *recorder) handleFileError(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fileError = cmp.Or(r.fileError, err)
	r.cancel()
}

// createTraceFile creates PID.trace, or PID-2.trace and so on if the pid has been reused.
func createTraceFile(directory string, pid int) (*os.File, error) {
	for index, name := 1, fmt.Sprint(pid); ; name = fmt.Sprintf("%d-%d", pid, index) {
		file, err := os.OpenFile(filepath.Join(directory, name+".trace"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if index++; !errors.Is(err, fs.ErrExist) {
			return file, err
		}
	}
}
