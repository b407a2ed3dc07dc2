package sim

import "gcview/engine"

// getClassSampler returns nil for a workload, whose objects have types but no classes.
func (s *Source) getClassSampler() engine.ClassSampler {
	if !s.heap.HasClasses() {
		return nil
	}
	return s
}

// SetClassSampling implements [engine.ClassSampler] for a loaded heap. Only the UI needs
// its classes, because a report has the dump's own analysis.
func (s *Source) SetClassSampling(mode engine.ClassSampling) {
	if isVisible := mode == engine.ClassSamplingDisplayed; isVisible != (s.Snapshot().Classes != nil) {
		s.heap.SetClassesVisible(isVisible)
		s.cachedSnapshot = nil
	}
}
