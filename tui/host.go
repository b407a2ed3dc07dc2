package tui

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	tea "charm.land/bubbletea/v2"

	"gcview/engine/snapshot"
	"gcview/keys"
	"gcview/views"
)

func (m *model) Snapshot() *snapshot.Snapshot { return m.frame.Snapshot }

func (m *model) IsStepping() bool {
	return m.capabilities.Suspender != nil && (!m.frame.SuspendedSince.IsZero() || m.frame.IsWaiting())
}

func (m *model) Confirm(text string, onConfirm func()) {
	m.dialog = &confirmDialog{text: text, options: []dialogOption{{keys.Yes, onConfirm}, {keys.No, func() {}}}}
}

func (m *model) Highlight(label string, slots []snapshot.Address) { m.heap.setHighlight(label, slots) }

func (m *model) ShowSlot(a snapshot.Address) {
	if m.heap.showSlot(a) {
		m.switchScreen(m.heap)
	}
}

func (m *model) StartJob(j Job) { m.launchJob(j) }

// A runningJob is a [Job] in progress. It is also the message sent when the job
// finishes.
type runningJob struct {
	Job
	cancel    context.CancelFunc
	startTime time.Time
	// cancelledSilently is true if an auto-started job was cancelled, for which no
	// message is shown.
	cancelledSilently bool
	// err is set before finished is closed.
	finished chan struct{}
	err      error

	mu             sync.Mutex
	latestProgress views.JobProgress
}

func (m *model) launchJob(spec Job) *runningJob {
	ctx, cancel := context.WithCancel(m.tasks.ctx)
	j := &runningJob{Job: spec, cancel: cancel, startTime: time.Now(), finished: make(chan struct{}), latestProgress: views.JobProgress{Title: spec.Title}}
	m.jobs = append(m.jobs, j)
	m.tasks.startTask(func() {
		defer cancel()
		j.err = j.Run(ctx, j.setProgress)
		close(j.finished)
	})
	m.queueCmd(func() tea.Msg {
		<-j.finished
		return j
	})
	return j
}

func (j *runningJob) setProgress(stage string, done, total int64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.latestProgress = views.JobProgress{Title: j.Title, Stage: stage, DoneCount: done, TotalCount: total}
}

func (j *runningJob) getProgress() views.JobProgress {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.latestProgress
}

func (m *model) cancelJob(j *runningJob) {
	if j.cancel(); j.Abandonable {
		m.removeJob(j, context.Canceled)
	}
}

func (m *model) finishJob(j *runningJob) {
	if m.removeJob(j, j.err) && j.OnDone != nil {
		j.OnDone(j.err)
	}
}

// removeJob removes j from m.jobs and shows its cancellation or error. It reports
// whether j was in m.jobs.
func (m *model) removeJob(j *runningJob, err error) bool {
	i := slices.Index(m.jobs, j)
	if i < 0 {
		return false
	}
	m.jobs = slices.Delete(m.jobs, i, i+1)
	switch {
	case j.cancelledSilently:
	case errors.Is(err, context.Canceled):
		m.ShowMessage(j.Title + ": cancelled.")
	case err != nil:
		m.ShowError(err)
	}
	return true
}
