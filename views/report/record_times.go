package report

import (
	"fmt"

	"gcview/engine/snapshot"
)

// cycleKeys name the clock times of a record, and then the numbers that describe its
// pauses.
var cycleKeys = [...]string{"start", "end", "pause_count", "pause_total", "pause_max"}

const clockTimeKeyCount = 2

// cycleValues has the value of each of cycleKeys, or "" if it is unknown.
type cycleValues [len(cycleKeys)]string

// newCycleFormatter returns a function that formats the values of r.Records[index].
// Unless all of its pauses are known, it has only start, as the time at which polling
// first saw the collection.
func (r *Report) newCycleFormatter() func(index int) cycleValues {
	process, cycles := &r.Last.Source.Process, r.MapCyclePauses()
	return func(index int) cycleValues {
		if index < r.CountEarlierRecords() {
			return cycleValues{}
		}
		record := &r.Records[index]
		firstGC := record.GC - max(1, record.CycleCount) + 1
		var totals snapshot.PauseTotals
		for gc := firstGC; gc <= record.GC; gc++ {
			cycle, ok := cycles[gc]
			if !ok {
				return cycleValues{record.InvokeTime.FormatOr(func(seconds float64) string { return formatClockTime(process, seconds) }, "")}
			}
			totals.Add(cycle.PauseTotals)
		}
		return cycleValues{
			formatClockTime(process, cycles[firstGC].Start.Seconds()), formatClockTime(process, cycles[record.GC].End.Seconds()),
			formatInt(totals.Count), formatExactDuration(totals.Total), formatExactDuration(totals.Max),
		}
	}
}

// appendMembers appends the known values as further members of a JSON object.
func (v *cycleValues) appendMembers(b []byte) []byte {
	for i, value := range v {
		if value != "" && i < clockTimeKeyCount {
			b = fmt.Appendf(b, `, "%s": "%s"`, cycleKeys[i], value)
		} else if value != "" {
			b = fmt.Appendf(b, `, "%s": %s`, cycleKeys[i], value)
		}
	}
	return b
}
