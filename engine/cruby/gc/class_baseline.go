package gc

import (
	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// A classBaseline counts the survivors of the last major cycle by class. Pages are read
// after the program has resumed, so survivors are recognized by their age.
type classBaseline struct {
	// majorCount and lastGC are the cycle counts at the last sample outside marking.
	majorCount, lastGC snapshot.Optional[int64]
	// majorGC is the number of the last major cycle. It is unknown if minor cycles
	// followed it before the first sample.
	majorGC snapshot.Optional[int64]
	// isObserved is true if the cycle ended after the first sample.
	isObserved, isEstimated bool
	// counts and agelessCounts are indexed by class ID.
	counts, agelessCounts []int64
}

// A survivor is an object that is counted in the baseline.
type survivor struct {
	id snapshot.ClassID
	// isAgeless is true for a WB-unprotected object that may also be newer than the cycle.
	isAgeless bool
}

// updateBaseline resets the baseline if a major marking has ended since the last call.
func (c *ClassScanner) updateBaseline(s *Sample) error {
	b := &c.baseline
	if isMarkingOrStarting(s) {
		return nil
	}
	if b.majorCount != snapshot.Known(s.MajorCount()) {
		if err := c.heap.readIndex(s); err != nil {
			return err
		}
		next := classBaseline{majorCount: snapshot.Known(s.MajorCount()), isObserved: b.lastGC.Known}
		if s.Reason().IsMajor() {
			next.majorGC = snapshot.Known(s.GCCount())
		} else if b.lastGC.Known {
			next.majorGC, next.isEstimated = snapshot.Known(b.lastGC.Value+1), true
		}
		*b, c.roundSample = next, nil
		for _, page := range c.heap.byBody {
			page.classState.needsBaseline = b.majorGC.Known
		}
	}
	b.lastGC = snapshot.Known(s.GCCount())
	return nil
}

func isMarkingOrStarting(s *Sample) bool { return State{Flags: s.Flags()}.IsMarkingOrStarting() }

// isValidAt reports whether the baseline belongs to the last major cycle that has
// finished marking at s.
func (b *classBaseline) isValidAt(s *Sample) bool {
	return b.majorGC.Known && (s.MajorCount() == b.majorCount.Value || s.MajorCount() == b.majorCount.Value+1 && s.IsMarking())
}

// listSurvivors returns the objects in slots, the body of p at s, that are old enough
// to have survived the major cycle.
func (b *classBaseline) listSurvivors(p *snapshot.Page, slots proc.Struct, bySlot []snapshot.ClassID, s *Sample) []survivor {
	minAge := int(min(s.GCCount()-b.majorGC.Value+1, snapshot.OldAge))
	survivors := make([]survivor, 0, len(bySlot))
	for slot, id := range bySlot {
		if id == snapshot.NoClass {
			continue
		}
		age, hasBitmap := p.Age(slot)
		if !hasBitmap {
			age = int(slots.Uint64(slot*int(p.SlotSize)) >> layout.AgeShift & snapshot.OldAge)
		}
		if age >= minAge || p.HasBit(snapshot.PlaneUncollectible, slot) {
			survivors = append(survivors, survivor{id: id})
		} else if p.HasBit(snapshot.PlaneWBUnprotected, slot) {
			survivors = append(survivors, survivor{id: id, isAgeless: true})
		}
	}
	return survivors
}

func (b *classBaseline) addSurvivors(r *classReading) {
	b.isEstimated = b.isEstimated || r.priorSample.GCCount() != b.majorGC.Value
	for _, o := range r.survivors {
		if incrementCount(&b.counts, o.id, 1); o.isAgeless {
			incrementCount(&b.agelessCounts, o.id, 1)
		}
	}
}

// incrementCount adds amount to the element id of counts, which grows as needed.
func incrementCount[T int64 | float64](counts *[]T, id snapshot.ClassID, amount T) {
	if missingCount := int(id) + 1 - len(*counts); missingCount > 0 {
		*counts = append(*counts, make([]T, missingCount)...)
	}
	(*counts)[id] += amount
}

// populateChanges sets the Change of each row, and the baseline fields of table.
func (b *classBaseline) populateChanges(table *snapshot.ClassTable, rowsByID []snapshot.ClassRow) {
	table.BaselineGC, table.IsChangeEstimated = b.majorGC, b.isEstimated
	for id := range rowsByID {
		rowsByID[id].Change = snapshot.Known(rowsByID[id].Count)
	}
	for id, count := range b.counts {
		rowsByID[id].Change.Value -= count
	}
	// An arbitrary time may have passed since a cycle that was not observed.
	for id, count := range b.agelessCounts {
		rowsByID[id].Change.Known = b.isObserved || 2*count <= b.counts[id]
	}
}
