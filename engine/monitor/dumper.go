package monitor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"gcview/engine/group"
	"gcview/engine/proc"
	"gcview/engine/proc/reexec"
	"gcview/engine/task"
	"gcview/engine/units"
)

const (
	// DefaultDumpCooldown is the default of [Options.DumpCooldown].
	DefaultDumpCooldown = 10 * time.Minute
	// A process is dumped again only after its RSS has grown by 1/redumpDivisor, so one that
	// stays above the threshold is not paused at every cooldown.
	redumpDivisor = 10
	// A failed dump is retried after 1/failureCooldownDivisor of the cooldown.
	failureCooldownDivisor = 10
	maxListedDumps         = 16
	// dumpTimeout ends a dump of a process whose memory cannot be read, so that others can
	// be dumped.
	dumpTimeout = 10 * time.Minute

	// A dump starts only with minStartMemory bytes available: its subprocess uses memory
	// before it can plan the copy. It is killed when fewer than minAvailableMemory remain.
	minStartMemory, minAvailableMemory = 64 << 20, 16 << 20
	memoryCheckInterval                = 10 * time.Millisecond

	resultSuccess, resultFailure = "success", "failure"
)

// A dumper takes one heap dump at a time. Each runs in a subprocess, so that its memory is
// returned afterwards, and so that it can be killed without the monitor.
type dumper struct {
	options *Options
	results *prometheus.CounterVec
	// readAvailableMemory returns the bytes that the monitor's cgroups can still use.
	readAvailableMemory func() int64
	// hostMemory is the limit, in bytes, of a process without a cgroup limit.
	hostMemory       int64
	cgroupTrigger    cgroupTrigger
	goroutines       sync.WaitGroup
	logHostLimitOnce sync.Once

	// dumpMutex is locked during a dump, and guards nextStartTime.
	dumpMutex     sync.Mutex
	nextStartTime time.Time
}

func newDumper(options *Options, registry *prometheus.Registry) *dumper {
	return &dumper{
		options: options, hostMemory: proc.ReadTotalMemory(), cgroupTrigger: cgroupTrigger{processes: map[int]*cgroupProcess{}},
		results:             registerCounters(registry, "gcview_heap_dumps_total", "Heap dumps of the flight recorder.", "result", resultSuccess, resultFailure),
		readAvailableMemory: func() int64 { return proc.AvailableMemory(os.Getpid()) },
	}
}

// wait waits for the dump in progress.
func (d *dumper) wait() { d.goroutines.Wait() }

// describeTrigger returns the reason for a dump of m, or "" if the threshold has not been passed.
func (d *dumper) describeTrigger(m *group.Member) string {
	limit, usage := m.Frame.Usage.CgroupLimit.Value, m.Frame.Usage.CgroupUsage
	threshold := d.options.DumpThreshold.computeBytes(cmp.Or(limit, d.hostMemory))
	if limit == 0 && d.options.DumpThreshold.LimitFraction > 0 && m.RSS > 0 {
		d.logHostLimitOnce.Do(func() {
			d.options.Log(fmt.Sprintf("pid %d has no cgroup limit, so --dump-at-rss applies to the host's memory, and is %s", m.PID, units.FormatBytes(threshold)))
		})
	}
	switch {
	case m.RSS >= threshold:
		return fmt.Sprintf("its RSS of %s has passed %s", units.FormatBytes(m.RSS), units.FormatBytes(threshold))
	case d.options.DumpThreshold.LimitFraction > 0 && usage.Known && usage.Value >= threshold && d.cgroupTrigger.isSelected(m.PID, limit, d.options.DumpCooldown):
		return fmt.Sprintf("its cgroup's usage of %s has passed %s, and it has grown most", units.FormatBytes(usage.Value), units.FormatBytes(threshold))
	}
	return ""
}

// startIfDue starts a dump of m if it has a trigger, and no other dump is in progress.
func (d *dumper) startIfDue(ctx context.Context, r *recorder, m *group.Member) {
	trigger := d.describeTrigger(m)
	if trigger == "" || ctx.Err() != nil || !d.dumpMutex.TryLock() {
		return
	}
	startTime := time.Now()
	if startTime.Before(d.nextStartTime) || !r.beginDump(m.RSS) {
		d.dumpMutex.Unlock()
		return
	}
	d.goroutines.Go(func() {
		defer d.dumpMutex.Unlock()
		d.options.Log(fmt.Sprintf("dumping pid %d: %s", m.PID, trigger))
		dump := Dump{Time: startTime.UTC(), RSS: m.RSS}
		file, err := r.createDumpFile()
		if err == nil {
			dump.Pause, err = d.runSubprocess(ctx, m.Identity, file)
		}
		if err = r.endDump(dump, file, err, d.options.DumpCooldown); err != nil {
			d.results.WithLabelValues(resultFailure).Inc()
			d.options.Log(fmt.Sprintf("no dump of pid %d was written: %v", m.PID, err))
		} else {
			d.cgroupTrigger.recordDump(m.PID)
			d.results.WithLabelValues(resultSuccess).Inc()
			d.options.Log(fmt.Sprintf("wrote %s; pid %d was stopped for %s", filepath.Join(d.options.Directory, file.path), m.PID, units.FormatSeconds(dump.Pause)))
		}
		// Many workers may pass the threshold together. Dumps take at most half of the time.
		d.nextStartTime = time.Now().Add(time.Since(startTime))
	})
}

// runSubprocess writes the dump of the process to file, and returns its pause in seconds.
func (d *dumper) runSubprocess(ctx context.Context, process proc.Identity, file *fileWriter) (pause float64, err error) {
	if available := d.readAvailableMemory(); available < minStartMemory {
		return 0, newMemoryError(available)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	ctx, stopTimer := context.WithTimeoutCause(ctx, dumpTimeout, fmt.Errorf("the dump did not finish in %v", dumpTimeout))
	defer stopTimer()

	var report bytes.Buffer
	cmd := reexec.NewCommand(DumpEntryPoint.Name, strconv.Itoa(process.PID), process.StartTicks, d.options.MaxPause.String())
	cmd.Stdout, cmd.Stderr = &dumpWriter{file, file.store.getLimit() / 2, cancel}, &report
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	go func() {
		// The target keeps growing after the copy was planned. The kernel would select the
		// subprocess, but with memory.oom.group it then kills the whole cgroup.
		for task.Sleep(ctx, memoryCheckInterval) == nil {
			if available := d.readAvailableMemory(); available < minAvailableMemory {
				cancel(newMemoryError(available))
			}
		}
		_ = cmd.Process.Kill() // It fails if the subprocess has exited. Its tracer resumes the target.
	}()
	waitErr := cmd.Wait()
	var result dumpResult
	switch parseErr := json.Unmarshal(report.Bytes(), &result); {
	case waitErr == nil && parseErr == nil && result.Error == "":
		return result.Pause, nil
	case ctx.Err() != nil:
		return 0, context.Cause(ctx)
	case parseErr == nil && result.Error != "":
		return 0, errors.New(result.Error)
	}
	return 0, fmt.Errorf("the dump's subprocess failed: %w", cmp.Or(waitErr, io.ErrUnexpectedEOF))
}

func newMemoryError(availableBytes int64) error {
	return fmt.Errorf("only %s of memory is free, so the dump would risk an OOM kill; lower --dump-at-rss, or run gcview outside the container",
		units.FormatBytes(availableBytes))
}

// A dumpWriter cancels a dump at its first write error, and before it displaces more than
// maxSize bytes of other files.
type dumpWriter struct {
	file    *fileWriter
	maxSize int64
	cancel  context.CancelCauseFunc
}

func (w *dumpWriter) Write(data []byte) (n int, err error) {
	if w.file.size+int64(len(data)) > w.maxSize {
		err = fmt.Errorf("the dump exceeds %s, half of the directory's size limit; raise --max-size", units.FormatBytes(w.maxSize))
	} else if n, err = w.file.Write(data); err != nil {
		w.file.store.handleError(err)
	}
	if err != nil {
		w.cancel(err)
	}
	return n, err
}

// beginDump reports whether a dump at rss bytes is due. If so, the caller must call endDump.
func (r *recorder) beginDump(rss int64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	isDue := rss >= r.nextDumpRSS && !time.Now().Before(r.nextDumpTime)
	if isDue {
		r.referenceCount++
	}
	return isDue
}

func (r *recorder) createDumpFile() (*fileWriter, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.createFile(dumpNameFormat, partialSuffix)
}

// endDump completes file, which may be nil if err is not, and adds dump to the manifest.
func (r *recorder) endDump(dump Dump, file *fileWriter, err error, cooldown time.Duration) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if file != nil {
		err = file.closeAndRename(err)
	}
	if err == nil {
		dump.File, r.nextDumpRSS = path.Base(file.path), dump.RSS+dump.RSS/redumpDivisor
		r.store.releaseFiles(file.storedFile)
	} else {
		dump.Error, cooldown = err.Error(), cooldown/failureCooldownDivisor
	}
	r.nextDumpTime = time.Now().Add(cooldown)
	// Consecutive failures replace each other, so that they do not displace a successful dump.
	dumps := r.manifest.Dumps
	if n := len(dumps); n > 0 && dumps[n-1].Error != "" {
		dumps = dumps[:n-1]
	}
	r.manifest.Dumps = slices.Concat(dumps[max(0, len(dumps)+1-maxListedDumps):], []Dump{dump})
	r.saveAndRelease()
	return err
}
