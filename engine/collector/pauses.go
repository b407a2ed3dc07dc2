package collector

import "gcview/engine/snapshot"

// pauseLimit is the number of pauses that a simulated heap retains.
const pauseLimit = 250_000

// A pauseTracker records a pause for each enterGC that costs simulated time.
type pauseTracker struct {
	recorder  snapshot.PauseRecorder
	isEnabled bool
	// startGCTime is the cumulative GC time at the last enterGC, and work the
	// operations since then.
	startGCTime int
	work        snapshot.PauseWork
}

// startPauseLog enables the recording of pauses, except in lifetime mode, whose
// callers run thousands of simulations and read only totals. A loaded heap has no
// mutator to pause, and does not call it.
func (h *Heap) startPauseLog() {
	if h.pauses.isEnabled = !h.lifetimeMode; h.pauses.isEnabled {
		h.pauses.recorder.Limit = pauseLimit
		h.pauses.recorder.StartInterval(0, snapshot.PauseMethodModel)
	}
}

func (h *Heap) openPause() { h.pauses.startGCTime, h.pauses.work = h.metrics.gcTime(), 0 }

func (h *Heap) closePause() {
	if !h.pauses.isEnabled || h.metrics.gcTime() == h.pauses.startGCTime {
		return
	}
	const nanosecondsPerSecond = 1e9
	start := snapshot.ConvertSeconds(float64(h.computeMutatorTime()+h.pauses.startGCTime) / nanosecondsPerSecond)
	duration := snapshot.ConvertSeconds(float64(h.metrics.gcTime()-h.pauses.startGCTime) / nanosecondsPerSecond)
	h.pauses.recorder.Append(snapshot.Pause{
		Start: start, Duration: duration, CPUTime: duration,
		GC: int64(h.gcCount), Reason: h.reason, Work: h.pauses.work,
	})
}
