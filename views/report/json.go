package report

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"gcview/engine/analysis"
	"gcview/engine/snapshot"
	"gcview/engine/task"
)

// WriteJSON writes the report as one JSON object. Unknown values are omitted.
func (r *Report) WriteJSON(w io.Writer) error { return r.writeJSONWith(w, recordingMembers{}) }

// writeJSONWith is like WriteJSON, and adds the members of a recording before the records.
func (r *Report) writeJSONWith(w io.Writer, recording recordingMembers) error {
	s, summary := r.buildReportSnapshot(), r.Summarize()
	var pools []jsonObject
	for _, pool := range s.Pools {
		if len(pool.Stat) > 0 {
			pools = append(pools, buildValuesObject(pool.Stat))
		}
	}
	var header bytes.Buffer
	err := WriteJSON(&header, struct {
		Source    snapshot.Source    `json:"source"`
		Problems  []task.Warning     `json:"problems"`
		Summary   jsonObject         `json:"summary"`
		Findings  []analysis.Finding `json:"findings"`
		Pauses    jsonObject         `json:"pauses,omitempty"`
		Stat      jsonObject         `json:"stat"`
		Pools     []jsonObject       `json:"pools"`
		Counters  jsonObject         `json:"counters"`
		Profile   jsonObject         `json:"profile"`
		Memory    jsonObject         `json:"memory,omitempty"`
		Growth    jsonObject         `json:"memory_growth,omitempty"`
		Sharing   jsonObject         `json:"sharing,omitempty"`
		Exit      jsonObject         `json:"exit,omitempty"`
		Histogram jsonObject         `json:"histogram,omitempty"`
		Promotion jsonObject         `json:"promotions,omitempty"`
		DumpPause *float64           `json:"dump_pause,omitzero"`
		Objects   *Objects           `json:"objects,omitzero"`
		recordingMembers
	}{
		s.Source, r.Warnings, buildSummaryObject(&summary, s.TornFrameCount), r.collectFindings(&summary), buildPausesObject(s),
		buildValuesObject(s.Stat), pools, buildValuesObject(s.Counters), buildProfileObject(s), buildMemoryObject(s), buildGrowthObject(summary.Memory), buildSharingObject(s), buildExitObject(s),
		r.buildHistogramObject(), r.buildPromotionsObject(), r.DumpPause, r.Objects, recording,
	})
	if err != nil {
		return err
	}

	// There may be a million records, so they are streamed, one per line.
	text := append(bytes.TrimSuffix(header.Bytes(), []byte("\n}\n")), ",\n  \"records\": ["...)
	formatCycle := r.newCycleFormatter()
	for i := range r.Records {
		if i > 0 {
			text = append(text, ',')
		}
		if _, err := w.Write(appendRecord(append(text, "\n    "...), &r.Records[i], formatCycle(i))); err != nil {
			return err
		}
		text = text[:0]
	}
	_, err = w.Write(append(text, "]\n}\n"...))
	return err
}

// WriteJSON writes v with the formatting options common to all of gcview's JSON
// output.
func WriteJSON(w io.Writer, v any) error {
	text, err := json.Marshal(v, jsontext.WithIndent("  "), json.Deterministic(true), json.FormatNilMapAsNull(true),
		jsontext.EscapeForJS(true), jsontext.AllowInvalidUTF8(true)) // A Ruby string may contain arbitrary bytes.
	if err != nil {
		return err
	}
	_, err = w.Write(append(escapeControls(text), '\n'))
	return err
}

// escapeControls escapes the characters that a terminal interprets but JSON does
// not escape: DEL, the C1 controls and the bidirectional controls.
func escapeControls(text []byte) []byte {
	var escaped []byte
	for {
		i := bytes.IndexFunc(text, func(r rune) bool { return r > '~' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) })
		if i < 0 {
			return append(escaped, text...)
		}
		r, size := utf8.DecodeRune(text[i:])
		escaped, text = fmt.Appendf(append(escaped, text[:i]...), `\u%04x`, r), text[i+size:]
	}
}

// A jsonObject is a JSON object that preserves member order.
type jsonObject []jsonMember

type jsonMember struct {
	name  string
	value any
}

func (o jsonObject) MarshalJSONTo(out *jsontext.Encoder) error {
	err := out.WriteToken(jsontext.BeginObject)
	for _, m := range o {
		err = cmp.Or(err, out.WriteToken(jsontext.String(m.name)), json.MarshalEncode(out, m.value))
	}
	return cmp.Or(err, out.WriteToken(jsontext.EndObject))
}

// appendIfKnown adds a member to o if its value is known.
func (o jsonObject) appendIfKnown[T int64 | float64](name string, v snapshot.Optional[T]) jsonObject {
	if !v.Known {
		return o
	}
	return append(o, jsonMember{name, v.Value})
}

func buildValuesObject(values snapshot.Values) jsonObject {
	o := make(jsonObject, len(values))
	for i, v := range values {
		o[i] = jsonMember{v.Name, v.Count}
	}
	return o
}

// buildProfileObject nests the rows of each table by type under the table's name.
func buildProfileObject(s *snapshot.Snapshot) jsonObject {
	o := jsonObject{{"enabled", s.Switches&snapshot.SwitchProfiler != 0}}
	tables := map[string]*jsonObject{}
	for _, v := range s.Profile {
		table, row, nested := strings.Cut(v.Name, ".")
		if !nested {
			o = append(o, jsonMember{v.Name, v.Count})
			continue
		}
		if tables[table] == nil {
			tables[table] = &jsonObject{}
			o = append(o, jsonMember{table, tables[table]})
		}
		*tables[table] = append(*tables[table], jsonMember{row, v.Count})
	}
	return o
}

// appendRecord appends r as a JSON object. The fields of GC.latest_gc_info have
// Ruby's values: major_by is null for a minor collection. None of the strings needs
// escaping.
func appendRecord(b []byte, r *snapshot.Record, cycle cycleValues) []byte {
	b = fmt.Appendf(b, `{"gc": %d, "cycles": %d, "majors": %d`, r.GC, r.CycleCount, r.MajorCount)
	add := func(name, value string) { b = append(append(append(append(b, `, "`...), name...), `": `...), value...) }
	if cause := r.Reason.MajorBy(); cause != "" {
		add("major_by", `"`+cause+`"`)
	} else if r.Reason != 0 {
		add("major_by", "null")
	}
	if cause := r.Reason.GCBy(); cause != "" {
		add("gc_by", `"`+cause+`"`)
	}
	if r.Reason != 0 {
		add("have_finalizer", strconv.FormatBool(r.Reason&snapshot.HaveFinalize != 0))
		add("immediate_sweep", strconv.FormatBool(r.Reason&snapshot.ImmediateSweep != 0))
	}
	for name, number := range iterateNumericFields(r) {
		if number != "" {
			add(name, number)
		}
	}
	return append(cycle.appendMembers(b), '}')
}

func buildSummaryObject(s *analysis.Summary, tornFrameCount int64) jsonObject {
	o := jsonObject{
		{"duration", s.DurationSeconds},
		{"minor", s.MinorCount},
		{"major", s.MajorCount},
		{"gc_by", buildValuesObject(s.GCBy)},
		{"major_by", buildValuesObject(s.MajorBy)},
	}
	o = o.appendIfKnown("gc_time", s.GCTime)
	o = o.appendIfKnown("gc_share", s.GCTimeFraction)
	if t := s.CycleTimes; t.CycleCount > 0 {
		o = append(o,
			jsonMember{"gc_time_percentiles", jsonObject{{"p50", t.P50}, {"p90", t.P90}, {"p99", t.P99}, {"max", t.Max}}},
			jsonMember{"longest_gc", t.MaxGC})
	}
	o = o.appendIfKnown("allocated_objects", s.AllocationCount)
	o = o.appendIfKnown("allocation_rate", s.AllocationRate)
	o = o.appendIfKnown("promoted_objects", s.PromotionCount)
	o = o.appendIfKnown("promotion_rate", s.PromotionRate)
	o = o.appendIfKnown("heap_slope", s.Slope.PerSecond)
	o = o.appendIfKnown("heap_slope_per_major", s.Slope.PerMajor)
	o = o.appendIfKnown("heap_slope_late", s.LateSlope.PerSecond)
	if s.Memory != nil && s.Memory.Trend != analysis.TrendUnknown {
		o = append(o, jsonMember{"rss_trend", s.Memory.Trend})
	}
	return append(o, jsonMember{"torn_frames", tornFrameCount})
}
