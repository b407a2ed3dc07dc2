package trace

import (
	"slices"
	"strconv"
	"time"

	"gcview/engine/snapshot"
)

// The sections that describe a process.
const (
	tagUsage sectionTag = 14 + iota
	tagExit
	tagUsageSeries
	tagMemorySeries
)

var usageFields = []fieldCodec[snapshot.Usage]{
	newOptionalField("rss", func(u *snapshot.Usage) *snapshot.Optional[int64] { return &u.RSS }),
	newOptionalField("rss_peak", func(u *snapshot.Usage) *snapshot.Optional[int64] { return &u.PeakRSS }),
	newOptionalField("cgroup_limit", func(u *snapshot.Usage) *snapshot.Optional[int64] { return &u.CgroupLimit }),
	newOptionalField("cgroup_usage", func(u *snapshot.Usage) *snapshot.Optional[int64] { return &u.CgroupUsage }),
}

var exitFields = []fieldCodec[snapshot.Exit]{
	{
		"time",
		func(e *snapshot.Exit) snapshot.Optional[int64] { return snapshot.Known(encodeFloat(e.Time)) },
		func(e *snapshot.Exit, n int64) bool { e.Time = decodeFloat(n); return isValidFloat(e.Time) },
	},
	newOptionalField("code", func(e *snapshot.Exit) *snapshot.Optional[int64] { return &e.Code }),
	newOptionalField("signal", func(e *snapshot.Exit) *snapshot.Optional[int64] { return &e.Signal }),
	newOptionalField("oom_killed", func(e *snapshot.Exit) *snapshot.Optional[int64] { return &e.OOMKilled }),
	newBoolField("totals_final", func(e *snapshot.Exit) *bool { return &e.HasFinalTotals }),
}

// A processCodec is the part of codecState for the sections of this file.
type processCodec struct {
	usage                     structSeries[snapshot.Usage]
	exit                      structSeries[snapshot.Exit]
	usagePoints, memoryPoints valueSeries
}

func (c *processCodec) appendUsage(b []byte, usage *snapshot.Usage) []byte {
	return c.usage.appendDeltaIfChanged(b, c.usage.collectValues(usage, usageFields))
}

// appendExit encodes a nil exit as an empty list.
func (c *processCodec) appendExit(b []byte, exit *snapshot.Exit) []byte {
	if exit == nil {
		return c.exit.appendDeltaIfChanged(b, nil)
	}
	return c.exit.appendDeltaIfChanged(b, c.exit.collectValues(exit, exitFields))
}

// readSection applies section t to s.
func (c *processCodec) readSection(t sectionTag, w *wireReader, s *snapshot.Snapshot) {
	switch t {
	case tagUsage:
		s.Usage = snapshot.Usage{}
		c.usage.readInto(w, &s.Usage, usageFields)
	case tagExit:
		s.Exit = new(snapshot.Exit)
		if c.exit.readInto(w, s.Exit, exitFields); len(c.exit.entryIndexes) == 0 {
			s.Exit = nil
		}
	case tagUsageSeries:
		s.UsageSeries = readSeries(w, &c.usagePoints, s.UsageSeries, snapshot.MaxUsagePoints)
	case tagMemorySeries:
		s.MemorySeries = readSeries(w, &c.memoryPoints, s.MemorySeries, snapshot.MaxMemoryPoints)
	}
}

// appendSeries encodes series as the indexes of the points removed from last,
// followed by the new points.
func appendSeries(b []byte, codec *valueSeries, last, series snapshot.Series) []byte {
	if len(last) == len(series) && (len(last) == 0 || &last[0] == &series[0]) {
		return b
	}
	var removedIndexes []int
	keptCount := 0
	for i, point := range last {
		if keptCount < len(series) && series[keptCount].Time == point.Time && slices.Equal(series[keptCount].Values, point.Values) {
			keptCount++
		} else {
			removedIndexes = append(removedIndexes, i)
		}
	}
	b = appendCount(b, len(removedIndexes))
	for _, i := range slices.Backward(removedIndexes) {
		b = appendCount(b, i)
	}
	b = appendCount(b, len(series)-keptCount)
	for _, point := range series[keptCount:] {
		b = codec.appendDelta(b, slices.Concat(snapshot.Values{{Name: "time", Count: encodeFloat(point.Time)}}, point.Values))
	}
	return b
}

// readSeries returns a modified copy of last.
func readSeries(w *wireReader, codec *valueSeries, last snapshot.Series, maxLength int) snapshot.Series {
	series := slices.Clone(last)
	for range w.readCount("the number of points removed", len(series)) {
		i := w.readCount("the index of a removed point", len(series)-1)
		series = slices.Delete(series, i, i+1)
	}
	for range w.readCount("the number of points", maxLength-len(series)) {
		codec.readDelta(w)
		values := codec.currentValues()
		if len(values) == 0 || values[0].Name != "time" || !isValidFloat(decodeFloat(values[0].Count)) {
			w.setError("a point has no valid time")
			return nil
		}
		point := snapshot.Point{Time: decodeFloat(values[0].Count), Values: values[1:]}
		if len(series) > 0 && point.Time < series[len(series)-1].Time {
			w.setError("the point at %g s is out of order", point.Time)
			return nil
		}
		series = append(series, point)
	}
	if len(series) == 0 {
		return nil
	}
	return series
}

// addProcessFields adds the known fields of p to the fields of a source section.
func addProcessFields(fields map[string]string, p *snapshot.Process) {
	if p.Host != "" {
		fields["host"] = p.Host
	}
	for name, pid := range map[string]int{"pid": p.PID, "master_pid": p.MasterPID} {
		if pid != 0 {
			fields[name] = strconv.Itoa(pid)
		}
	}
	for name, clockTime := range map[string]time.Time{"started_at": p.StartedAt, "process_started_at": p.ForkedAt} {
		if !clockTime.IsZero() {
			fields[name] = clockTime.Format(time.RFC3339Nano)
		}
	}
}

// setProcessField is the inverse of addProcessFields. It ignores any other name.
func setProcessField(w *wireReader, p *snapshot.Process, name, text string) {
	var err error
	switch name {
	case "host":
		p.Host = text
	case "pid":
		p.PID, err = strconv.Atoi(text)
	case "master_pid":
		p.MasterPID, err = strconv.Atoi(text)
	case "started_at":
		p.StartedAt, err = time.Parse(time.RFC3339Nano, text)
	case "process_started_at":
		p.ForkedAt, err = time.Parse(time.RFC3339Nano, text)
	}
	if err != nil {
		w.setError("the source's %s is invalid", name)
	}
}
