package report

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"gcview/engine/analysis"
	"gcview/engine/snapshot"
)

// The tracks that are not threads have thread IDs above Linux's maximum of 1<<22.
const (
	collectionTrack = 1<<22 + 1 + iota
	measurementTrack
	unknownThreadTrack
)

// maxPendingCycles bounds the records that wait for their pauses, and the reverse.
const maxPendingCycles = snapshot.RecordWindow

// A perfettoStream writes the JSON object form of the trace event format. Timestamps
// are Unix time if the source has a clock time.
type perfettoStream struct {
	pauseCursor
	out io.Writer
	// event is the text of the event being built, and separator precedes the next one.
	event     []byte
	separator string
	err       error

	// pid and epoch describe the current heap. epoch is the timestamp of Time 0.
	pid          int
	epoch        time.Duration
	namedThreads map[int32]bool
	// A collection is written once it has both its record and all of its pauses.
	records      []snapshot.Record
	cycles       []analysis.CyclePauses
	lastRecordGC int64
	// counterArgs has the last written values of each counter.
	counterArgs map[string]string
}

// NewPerfettoStream returns a stream of pauses, collections and memory counters in the
// trace event format, which Perfetto and the Performance panel of DevTools read.
func NewPerfettoStream(w io.Writer) Stream {
	_, err := io.WriteString(w, `{"displayTimeUnit":"ms","traceEvents":[`)
	return &perfettoStream{out: w, separator: "\n", err: err}
}

func (t *perfettoStream) Add(s *snapshot.Snapshot) error {
	if t.hasRestarted(s) {
		t.finishHeap()
	}
	if t.last == nil || t.hasRestarted(s) {
		t.startHeap(&s.Source)
	}
	for p := range t.advance(s) {
		t.writePause(p)
	}
	// The source may have updated the newest record, so it is read again.
	if records := s.RecordsAfter(t.lastRecordGC - 1); len(records) > 0 {
		if records[0].GC == t.lastRecordGC {
			t.records = t.records[:max(0, len(t.records)-1)]
		}
		t.records, t.lastRecordGC = append(t.records, records...), records[len(records)-1].GC
	}
	for len(t.records) > 1 && (len(t.records) > maxPendingCycles || len(t.cycles) > 0 && t.cycles[len(t.cycles)-1].GC > t.records[0].GC) {
		t.writeNextCollection()
	}
	t.cycles = t.cycles[max(0, len(t.cycles)-maxPendingCycles):]
	t.writeCounters(s)
	return t.err
}

func (t *perfettoStream) Close() error {
	if t.last != nil {
		t.finishHeap()
	}
	if t.err == nil {
		_, t.err = io.WriteString(t.out, "\n]}\n")
	}
	return t.err
}

func (t *perfettoStream) startHeap(source *snapshot.Source) {
	t.pid, t.epoch, t.namedThreads, t.counterArgs = cmp.Or(source.PID, 1), 0, map[int32]bool{}, map[string]string{}
	t.cycles, t.lastRecordGC = nil, 0
	if !source.StartedAt.IsZero() {
		t.epoch = time.Duration(source.StartedAt.Round(time.Microsecond).UnixNano())
	}
	t.writeName("process_name", 0, fmt.Sprintf("Ruby %s %s", source.Ruby, source.Name))
	t.writeName("thread_name", collectionTrack, "GC cycles")
}

// finishHeap writes the remaining collections, and the intervals in which pauses were
// measured.
func (t *perfettoStream) finishHeap() {
	for len(t.records) > 0 {
		t.writeNextCollection()
	}
	log := t.last.Pauses
	if log == nil || t.last.Source.Simulated {
		return
	}
	t.writeName("thread_name", measurementTrack, "Pause measurement")
	for _, interval := range log.Intervals {
		name := "measured"
		if interval.Method == snapshot.PauseMethodPolling {
			name = "polled: only long pauses"
		}
		t.beginSlice(name, "measurement", measurementTrack, interval.Start, min(interval.End, snapshot.ConvertSeconds(t.last.Time))-interval.Start)
		t.endEvent("{}")
	}
}

// encodeArgs returns args as JSON.
func (t *perfettoStream) encodeArgs(args jsonObject) string {
	text, err := json.Marshal(args, jsontext.AllowInvalidUTF8(true))
	t.err = cmp.Or(t.err, err)
	return string(escapeControls(text))
}

// appendMicroseconds appends d exactly; a float64 cannot hold a Unix time in nanoseconds.
func appendMicroseconds(b []byte, d time.Duration) []byte {
	d = max(0, d)
	b = strconv.AppendInt(b, d.Microseconds(), 10)
	if fraction := d % time.Microsecond; fraction != 0 {
		b = fmt.Appendf(b, ".%03d", fraction)
	}
	return b
}

// beginEvent starts an event. name and category need no escaping.
func (t *perfettoStream) beginEvent(phase byte, name, category string, track int32, start time.Duration) {
	t.event = fmt.Appendf(t.event[:0], `%s{"ph":"%c","name":"%s","cat":"%s","pid":%d,"tid":%d,"ts":`, t.separator, phase, name, category, t.pid, track)
	t.event, t.separator = appendMicroseconds(t.event, t.epoch+start), ",\n"
}

func (t *perfettoStream) beginSlice(name, category string, track int32, start, duration time.Duration) {
	t.beginEvent('X', name, category, track, start)
	t.event = appendMicroseconds(append(t.event, `,"dur":`...), duration)
}

func (t *perfettoStream) endEvent(args string) {
	if t.event = append(append(append(t.event, `,"args":`...), args...), '}'); t.err == nil {
		_, t.err = t.out.Write(t.event)
	}
}

func (t *perfettoStream) writeName(metadataName string, track int32, name string) {
	t.beginEvent('M', metadataName, "__metadata", track, 0)
	t.endEvent(t.encodeArgs(jsonObject{{"name", name}}))
}

func (t *perfettoStream) writePause(p *snapshot.Pause) {
	const maxNamedThreads = 1 << 16
	track := cmp.Or(p.Thread, unknownThreadTrack)
	if !t.namedThreads[track] && len(t.namedThreads) < maxNamedThreads {
		t.namedThreads[track] = true
		t.writeName("thread_name", track, "GC pauses")
	}
	t.beginSlice(analysis.DescribePause(p), "pause", track, p.Start, p.Duration)
	var args jsonObject
	if p.GC != 0 {
		args = append(args, jsonMember{"gc", p.GC})
		if len(t.cycles) == 0 || t.cycles[len(t.cycles)-1].GC != p.GC {
			t.cycles = append(t.cycles, analysis.CyclePauses{})
		}
		t.cycles[len(t.cycles)-1].AddPause(p)
	}
	if p.CPUTime != snapshot.UnknownCPUTime && p.CPUTime != p.Duration {
		args = append(args, jsonMember{"off_cpu_time", jsontext.Value(formatExactDuration(p.Duration - p.CPUTime))})
	}
	if p.Stack != nil {
		args = append(args, jsonMember{"stack", p.Stack.Frames})
	}
	t.endEvent(t.encodeArgs(args))
}

// writeNextCollection writes and removes the first pending record. It is a slice from
// the first pause to the last if every pause was observed, and otherwise an instant,
// because a record has no wall time.
func (t *perfettoStream) writeNextCollection() {
	record := &t.records[0]
	t.records = t.records[1:]
	var span analysis.CyclePauses
	for ; len(t.cycles) > 0 && t.cycles[0].GC <= record.GC; t.cycles = t.cycles[1:] {
		if t.cycles[0].GC == record.GC-record.CycleCount+1 {
			span = t.cycles[0]
		}
		span.End = t.cycles[0].End
	}
	name := "minor GC"
	if record.CycleCount > 1 {
		name = "merged GCs"
	} else if record.MajorCount > 0 {
		name = "major GC"
	}
	switch {
	case span.Count > 0 && t.last.Pauses != nil && span.IsComplete(t.last.Pauses):
		t.beginSlice(name, "collection", collectionTrack, span.Start, span.End-span.Start)
	case record.InvokeTime.Known:
		// DevTools ignores the newer phase 'i'.
		t.beginEvent('I', name, "collection", collectionTrack, snapshot.ConvertSeconds(record.InvokeTime.Value))
		t.event = append(t.event, `,"s":"t"`...)
	default:
		return
	}
	t.endEvent(string(appendRecord(nil, record, cycleValues{})))
}

// heapCounters lists the GC.stat keys of each counter.
var heapCounters = []struct {
	name string
	keys []string
}{
	{"slots", []string{"heap_live_slots", "heap_free_slots"}},
	{"objects", []string{"old_objects"}},
	{"pages", []string{"heap_allocated_pages"}},
	{"malloc", []string{"malloc_increase_bytes", "oldmalloc_increase_bytes"}},
}

func (t *perfettoStream) writeCounters(s *snapshot.Snapshot) {
	selectKeys := func(values snapshot.Values, keys []string) (args jsonObject) {
		for _, key := range keys {
			args = args.appendIfKnown(key, values.Get(key))
		}
		return args
	}
	for _, counter := range heapCounters {
		// Major marking recounts old_objects from zero.
		if s.Phase.State() != "marking" || !slices.Contains(counter.keys, "old_objects") {
			t.writeCounter(counter.name, s.Time, selectKeys(s.Stat, counter.keys))
		}
	}
	t.writeCounter("memory", s.Time, jsonObject{}.appendIfKnown(snapshot.KeyRSS, s.Usage.RSS))
	t.writeCounter("RSS breakdown", max(0, s.Time-s.ComputeMemoryAge().Value), selectKeys(s.Memory, snapshot.RSSCategories))
}

// writeCounter writes the values of a counter at seconds, if they have changed.
func (t *perfettoStream) writeCounter(name string, seconds float64, values jsonObject) {
	if args := t.encodeArgs(values); len(values) > 0 && args != t.counterArgs[name] {
		t.counterArgs[name] = args
		t.beginEvent('C', name, "memory", 0, snapshot.ConvertSeconds(seconds))
		t.endEvent(args)
	}
}
