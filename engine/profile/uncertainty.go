package profile

import (
	"sync/atomic"
	"time"

	"gcview/engine/units"
)

// uncertaintyStats counts the samples whose weight or stack could not be measured
// exactly, for the profile's notes. It is safe for concurrent use.
type uncertaintyStats struct {
	// unmeasuredCycleCount is the number of collections with the weight minCycleTime.
	unmeasuredCycleCount atomic.Int64
	// timerSampleCount is the number of stacks read by timer samplers.
	// unconfirmedStackCount is the number of those stacks whose caller frames differed
	// in a second read.
	timerSampleCount, unconfirmedStackCount atomic.Int64
	// offCPUSampleCount is the number of itimer samples in the collector whose thread was
	// not known to be on a CPU.
	offCPUSampleCount atomic.Int64
	// rubyGCTime is the GC time that Ruby measured during itimer sampling, in
	// nanoseconds. It is incomplete if isGCTimeUnknown is true.
	rubyGCTime      atomic.Int64
	isGCTimeUnknown atomic.Bool
}

func (u *uncertaintyStats) formatNotes() (notes []string) {
	if count := u.unmeasuredCycleCount.Load(); count > 0 {
		notes = append(notes, "The time of "+units.FormatQuantity(int(count), "collection")+" is unknown, because no sample fell in it. Each has a nominal weight of "+minCycleTime.String()+".")
	}
	if count := u.unconfirmedStackCount.Load(); count > 0 {
		fraction := float64(count) / float64(u.timerSampleCount.Load())
		notes = append(notes, "The innermost frames of "+units.FormatPercent(fraction)+" of the samples changed during the read and are unconfirmed. --sync-walk prevents that.")
	}
	if count := u.offCPUSampleCount.Load(); count > 0 {
		reference := "The true GC time is unknown."
		if !u.isGCTimeUnknown.Load() {
			reference = "Ruby measured " + units.FormatSeconds(time.Duration(u.rubyGCTime.Load()).Seconds()) + " of GC time."
		}
		notes = append(notes, "[gc] may be overstated: in "+units.FormatQuantity(int(count), "sample")+" of it the thread may have been waiting for a CPU. "+reference)
	}
	return notes
}
