package gc

import (
	"math/bits"

	"gcview/engine/cruby/object"
	"gcview/engine/proc"
	"gcview/engine/snapshot"
)

// typeSampleSize is the number of objects whose C type is sampled.
const typeSampleSize = 128

// CountUnprotectedSurvivors returns the number of WB-unprotected objects that
// survived the last collection, and the number of candidates, a superset of those
// survivors. The bitmaps must have been read during the phase of s, which must not
// be marking.
//
// Through 3.2 a long-lived WB-unprotected object is uncollectible. From 3.3 it has
// no age, and after the sweep no bitmap distinguishes it from a new object. Every
// other survivor is old or has a nonzero age, so count is the marked slot count
// minus the old and aged objects.
func (h *HeapReader) CountUnprotectedSurvivors(s *Sample) (count snapshot.Optional[int64], candidateCount int64) {
	var agedCount int64
	for _, page := range h.byBody {
		if p := page.bitmaps; p != nil {
			for i := range p.Planes[snapshot.PlaneWBUnprotected] {
				candidateCount += int64(bits.OnesCount64(getUnprotectedCandidates(p, i)))
			}
			aged, _ := CountAgedSurvivors(p)
			agedCount += int64(aged)
		}
	}
	count = snapshot.Known(candidateCount)
	if h.collector.Layout.Page.Age != 0 {
		count = s.GetMarkedSlots()
		count.Value = max(0, min(candidateCount, count.Value-s.FieldValue("old_objects").Value-agedCount))
	}
	return count, candidateCount
}

// getUnprotectedCandidates returns the word at index of the bitmap of
// WB-unprotected objects on p that may have survived the last collection.
func getUnprotectedCandidates(p *snapshot.Page, index int) uint64 {
	word := p.Planes[snapshot.PlaneWBUnprotected][index]
	switch {
	case p.Planes[snapshot.PlaneAgeLow] == nil:
		return word & p.Planes[snapshot.PlaneUncollectible][index]
	case p.Flags&snapshot.PageBeforeSweep != 0:
		return word & p.Planes[snapshot.PlaneMark][index]
	default:
		return word
	}
}

// SampleDataTypes returns the most frequent C type in an evenly spaced sample of
// the candidates, and its fraction of the sample.
func (h *HeapReader) SampleDataTypes(candidateCount int64) (name string, fraction float64) {
	stride, counts := max(1, candidateCount/typeSampleSize), map[proc.Address]int{}
	var index, sampleCount int64
	var mostFrequentType proc.Address
	decoder := object.NewDecoder(h.collector, h.collector.Layout.Object, 0)
	for _, page := range h.byBody {
		if page.bitmaps == nil {
			continue
		}
		for i := range page.bitmaps.Planes[snapshot.PlaneWBUnprotected] {
			for word := getUnprotectedCandidates(page.bitmaps, i); word != 0; word &= word - 1 {
				if index++; index%stride != 0 {
					continue
				}
				dataType := readDataType(decoder, getBitAddress(page.bitmaps, 64*i+bits.TrailingZeros64(word)))
				sampleCount++
				if counts[dataType]++; counts[dataType] > counts[mostFrequentType] {
					mostFrequentType = dataType
				}
			}
		}
	}
	decoder.Reset()
	if name = decoder.ReadDataTypeName(mostFrequentType); name == "" {
		return "", 0
	}
	return name, float64(counts[mostFrequentType]) / float64(sampleCount)
}

// CountAgedSurvivors returns the number of survivors on p of age 1 or 2, and the
// number of age 2. Both counts are 0 in a version without an age bitmap.
func CountAgedSurvivors(p *snapshot.Page) (agedCount, age2Count int) {
	for i, low := range p.Planes[snapshot.PlaneAgeLow] {
		high, alive := p.Planes[snapshot.PlaneAgeHigh][i], ^uint64(0)
		if p.Flags&snapshot.PageBeforeSweep != 0 {
			alive = p.Planes[snapshot.PlaneMark][i]
		}
		agedCount, age2Count = agedCount+bits.OnesCount64((low^high)&alive), age2Count+bits.OnesCount64(high&^low&alive)
	}
	return agedCount, age2Count
}

// readDataType returns the rb_data_type_t of the object at address, or 0 if it has none.
func readDataType(decoder *object.Decoder, address proc.Address) proc.Address {
	decoder.Reset()
	o := decoder.ReadObject(address)
	if o.Type() != snapshot.TData {
		return 0
	}
	dataType, _ := decoder.LocateData(o)
	return dataType
}
