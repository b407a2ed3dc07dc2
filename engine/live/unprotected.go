package live

import (
	"time"

	"gcview/engine/snapshot"
)

// The C type name is sampled at most once per typeSampleInterval, and only if there
// are at least minSampledSurvivors survivors.
const (
	typeSampleInterval  = time.Second
	minSampledSurvivors = 5000
)

// unprotectedStats describes the WB-unprotected objects that survived a collection.
type unprotectedStats struct {
	survivorCount snapshot.Optional[int64]
	// typeName is the wrap_struct_name of the majority of the survivors, or "".
	// typeFraction is an estimated lower bound on the fraction of survivorCount with
	// that name.
	typeName     string
	typeFraction float64
	sampledAt    time.Time
}

func (u *unprotectedStats) appendValues(values snapshot.Values) snapshot.Values {
	if u.survivorCount.Known {
		values = append(values, snapshot.Value{Name: snapshot.UnprotectedCountKey, Count: u.survivorCount.Value})
	}
	if u.typeName != "" {
		values = append(values, snapshot.Value{Name: snapshot.UnprotectedTypePrefix + u.typeName, Count: int64(u.typeFraction * float64(u.survivorCount.Value))})
	}
	return values
}

// updateUnprotectedStats updates h.unprotected from the bitmaps, which were read
// during the phase of s. During marking, h.unprotected is left unchanged.
func (h *heapReader) updateUnprotectedStats(s *sample) {
	if s.IsMarking() || s.GCCount() == 0 {
		return
	}
	stats := &h.unprotected
	count, candidateCount := h.CountUnprotectedSurvivors(s.Sample)
	if stats.survivorCount = count; count.Value < minSampledSurvivors {
		stats.typeName = ""
		return
	}
	if time.Since(stats.sampledAt) < typeSampleInterval {
		return
	}
	name, fraction := h.SampleDataTypes(candidateCount)
	// Compute a lower bound: assume that every candidate that is not a survivor has the
	// type name.
	fraction = 1 - (1-fraction)*float64(candidateCount)/float64(count.Value)
	if fraction <= 0.5 {
		name = ""
	}
	stats.typeName, stats.typeFraction, stats.sampledAt = name, fraction, time.Now()
}
