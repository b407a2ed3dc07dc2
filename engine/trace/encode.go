package trace

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"

	"gcview/engine/snapshot"
)

// A sectionTag identifies a section of a frame. An omitted section is unchanged,
// and a reader skips unknown sections.
type sectionTag uint64

const (
	tagEnd sectionTag = iota // terminates the frame; has neither length nor body
	tagSource
	tagState
	tagDepths
	tagRecords
	tagPools
	tagPages
	tagValues // the first of the sections that getValueLists returns
)

// getValueLists returns the value lists of s in section order, starting at tagValues.
func getValueLists(s *snapshot.Snapshot) [numValueLists]*snapshot.Values {
	return [...]*snapshot.Values{&s.Stat, &s.Counters, &s.ValuesAtCycleStart, &s.Profile, &s.Memory}
}

const numValueLists = 5

// codecState is the state that encoder and decoder each accumulate from the last
// key frame.
type codecState struct {
	state   structSeries[snapshot.Snapshot]
	records structSeries[snapshot.Record]
	values  [numValueLists]valueSeries
	pools   []poolSeries
	process processCodec
	classes classSeries
}

type poolSeries struct {
	fields structSeries[snapshot.Pool]
	stat   valueSeries
}

// ensurePoolSeries returns the series of pool i, appending one if i ==
// len(c.pools). i must not be greater.
func (c *codecState) ensurePoolSeries(i int) *poolSeries {
	if i == len(c.pools) {
		c.pools = append(c.pools, poolSeries{})
	}
	return &c.pools[i]
}

// A frameEncoder encodes snapshots as frames. Its first frame is a key frame.
type frameEncoder struct {
	codecState
	previous *snapshot.Snapshot
	pages    pageEncoder
	pauses   pauseEncoder
	body     []byte
}

func newFrameEncoder() *frameEncoder { return &frameEncoder{previous: &snapshot.Snapshot{}} }

// appendFrame appends the delta from the previous snapshot to s. After an error the
// encoder state is invalid.
func (e *frameEncoder) appendFrame(b []byte, s *snapshot.Snapshot) ([]byte, error) {
	if len(s.Pools) > maxPools {
		return nil, fmt.Errorf("the heap has %d pools, over the limit of %d", len(s.Pools), maxPools)
	}
	appendSection := func(t sectionTag, body []byte) {
		if len(body) > 0 {
			b = append(appendCount(binary.AppendUvarint(b, uint64(t)), len(body)), body...)
		}
		e.body = body[:0]
	}
	appendSection(tagSource, appendSource(e.body, &e.previous.Source, &s.Source))
	appendSection(tagState, e.state.appendDeltaIfChanged(e.body, e.state.collectValues(s, stateFields)))
	appendSection(tagDepths, appendDepths(e.body, e.previous.MarkStack.Depths, s.MarkStack.Depths))
	appendSection(tagRecords, e.appendRecords(e.body, e.previous.Records, s.Records))
	appendSection(tagPools, e.appendPools(e.body, s))
	pages, err := e.pages.appendHeap(e.body, e.previous, s)
	if err != nil {
		return nil, err
	}
	appendSection(tagPages, pages)
	for i, values := range getValueLists(s) {
		appendSection(tagValues+sectionTag(i), e.values[i].appendDeltaIfChanged(e.body, *values))
		if len(e.values[i].entries) > maxNames {
			return nil, errTooManyNames
		}
	}
	appendSection(tagClassSummary, e.classes.appendSummary(e.body, s.Classes))
	appendSection(tagClassRows, e.classes.appendRows(e.body, s.Classes))
	appendSection(tagPauses, e.pauses.appendPauses(e.body, s.Pauses))
	appendSection(tagPauseMeasurement, appendPauseMeasurement(e.body, e.previous.Pauses, s.Pauses))
	appendSection(tagSizeClasses, appendSizeClasses(e.body, e.previous.MallocSizeClasses, s.MallocSizeClasses))
	appendSection(tagUsage, e.process.appendUsage(e.body, &s.Usage))
	appendSection(tagExit, e.process.appendExit(e.body, s.Exit))
	appendSection(tagUsageSeries, appendSeries(e.body, &e.process.usagePoints, e.previous.UsageSeries, s.UsageSeries))
	appendSection(tagMemorySeries, appendSeries(e.body, &e.process.memoryPoints, e.previous.MemorySeries, s.MemorySeries))
	appendSection(tagStep, appendStepDetails(e.body, &e.previous.Step, &s.Step))
	e.previous = s
	return append(b, byte(tagEnd)), nil
}

// settingPrefix is the name prefix of the only environment variables that a trace
// may contain.
const settingPrefix = "RUBY_GC_"

func buildSourceMap(s *snapshot.Source) map[string]string {
	fields := map[string]string{"kind": string(s.Kind), "ruby": s.Ruby, "name": s.Name, "lesson": s.Description}
	if s.Release != "" {
		fields["release"] = s.Release
	}
	if s.Allocator != "" {
		fields["allocator"] = s.Allocator
	}
	for name, set := range map[string]bool{"ruby_inferred": s.RubyInferred, "modelled": s.Simulated, "settings_unknown": s.SettingsUnknown} {
		if set {
			fields[name] = "true"
		}
	}
	for name, value := range s.Settings {
		if strings.HasPrefix(name, settingPrefix) {
			fields[name] = value
		}
	}
	addProcessFields(fields, &s.Process)
	return fields
}

func appendSource(b []byte, last, s *snapshot.Source) []byte {
	if last.Kind == s.Kind && last.Ruby == s.Ruby && last.RubyInferred == s.RubyInferred && last.Simulated == s.Simulated &&
		last.Release == s.Release && last.Allocator == s.Allocator && last.SettingsUnknown == s.SettingsUnknown && last.Process == s.Process &&
		last.Name == s.Name && last.Description == s.Description && maps.Equal(last.Settings, s.Settings) {
		return b
	}
	fields := buildSourceMap(s)
	b = appendCount(b, len(fields))
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		b = appendString(appendString(b, name), fields[name])
	}
	return b
}

func commonPrefixLength[T comparable](a, b []T) int {
	n := min(len(a), len(b))
	if n > 0 && &a[0] == &b[0] {
		return n
	}
	for i := range n {
		if a[i] != b[i] {
			return i
		}
	}
	return n
}

func appendDepths(b []byte, last, depths []uint32) []byte {
	kept := commonPrefixLength(last, depths)
	if kept == len(last) && kept == len(depths) {
		return b
	}
	b = appendCount(appendCount(b, kept), len(depths)-kept)
	before := int64(0)
	for _, depth := range depths[kept:] {
		b, before = binary.AppendVarint(b, int64(depth)-before), int64(depth)
	}
	return b
}

// appendRecords encodes window as the range of last that is retained, followed by
// the new records.
func (e *frameEncoder) appendRecords(b []byte, last, window []snapshot.Record) []byte {
	dropped := 0
	for dropped < len(last) && len(window) > 0 && last[dropped].GC < window[0].GC {
		dropped++
	}
	kept := commonPrefixLength(last[dropped:], window)
	if kept == len(last) && kept == len(window) {
		return b
	}
	b = appendCount(appendCount(appendCount(b, dropped), kept), len(window)-kept)
	for i := kept; i < len(window); i++ {
		b = e.records.appendDelta(b, e.records.collectValues(&window[i], recordFields))
	}
	return b
}

func (e *frameEncoder) appendPools(b []byte, s *snapshot.Snapshot) []byte {
	if s.PageSize == e.previous.PageSize && slices.EqualFunc(s.Pools, e.previous.Pools, func(a, b snapshot.Pool) bool {
		return a.SlotSize == b.SlotSize && a.SweepCursor == b.SweepCursor && a.CompactCursor == b.CompactCursor &&
			slices.Equal(a.Stat, b.Stat)
	}) {
		return b
	}
	b = appendCount(appendCount(b, s.PageSize), len(s.Pools))
	for i := range s.Pools {
		pool := e.ensurePoolSeries(i)
		b = pool.fields.appendDelta(b, pool.fields.collectValues(&s.Pools[i], poolFields))
		b = pool.stat.appendDelta(b, s.Pools[i].Stat)
	}
	return b
}
