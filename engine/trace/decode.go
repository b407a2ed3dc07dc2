package trace

import (
	"slices"
	"strings"

	"gcview/engine/snapshot"
)

// A frameDecoder applies frames sequentially, starting at a key frame. It builds a
// snapshot only on demand, so the cost of skipping a frame is proportional to its
// encoded size.
type frameDecoder struct {
	codecState
	// current contains the source, state, depths and records of the last frame. Its
	// pools are owned by the decoder and have neither statistics nor pages.
	current   snapshot.Snapshot
	pageState pageDecoder
	// pauseSections belongs to the last frame.
	pauseSections pauseSections
	// skipPages disables page decoding.
	skipPages bool
	// recordEditCount counts the frames that changed the records.
	recordEditCount int64
}

// readFrame applies the frame at the start of w. After an error the decoder state
// is invalid.
func (d *frameDecoder) readFrame(w *wireReader) {
	var body wireReader
	for t := sectionTag(w.readUvarint()); t != tagEnd; t = sectionTag(w.readUvarint()) {
		body.data = w.readBytes(w.readCount("the size of a section", maxRawChunkBytes))
		if w.err != nil {
			return
		}
		d.readSection(t, &body)
		if body.err != nil {
			w.setError("%w", body.err)
		}
	}
}

func (d *frameDecoder) readSection(t sectionTag, w *wireReader) {
	switch {
	case t == tagSource:
		d.current.Source = readSource(w)
	case t == tagState:
		d.current.Progress, d.current.WorkerCPUFraction = snapshot.Optional[float64]{}, snapshot.Optional[float64]{}
		d.current.MarkStack = snapshot.MarkStack{Depths: d.current.MarkStack.Depths}
		d.state.readInto(w, &d.current, stateFields)
	case t == tagClassSummary:
		d.classes.summary.readDelta(w)
	case t == tagClassRows:
		d.classes.readRows(w)
	case t == tagSizeClasses:
		d.current.MallocSizeClasses = readSizeClasses(w)
	case t == tagPauses:
		d.pauseSections.pauses = w.data
	case t == tagPauseMeasurement:
		d.pauseSections.measurement = w.data
	case t == tagStep:
		d.current.Step = readStepDetails(w)
	case t == tagDepths:
		d.readDepths(w)
	case t == tagRecords:
		d.readRecords(w)
	case t == tagPools:
		d.readPools(w)
	case t == tagPages && !d.skipPages:
		d.pageState.readPools(w, d.current.PageSize)
	case t >= tagValues && t < tagValues+numValueLists:
		d.values[t-tagValues].readDelta(w)
	case t >= tagUsage && t <= tagMemorySeries:
		d.process.readSection(t, w, &d.current)
	}
}

func readSource(w *wireReader) snapshot.Source {
	var s snapshot.Source
	for range w.readCount("the number of settings", maxNames) {
		switch name, text := w.readString(), w.readString(); name {
		case "kind":
			s.Kind = snapshot.SourceKind(text)
		case "ruby":
			s.Ruby = text
		case "release":
			s.Release = text
		case "allocator":
			s.Allocator = text
		case "settings_unknown":
			s.SettingsUnknown = true
		case "ruby_inferred":
			s.RubyInferred = true
		case "modelled":
			s.Simulated = true
		case "name":
			s.Name = text
		case "lesson":
			s.Description = text
		default:
			if !strings.HasPrefix(name, settingPrefix) {
				setProcessField(w, &s.Process, name, text)
				continue
			}
			if s.Settings == nil {
				s.Settings = map[string]string{}
			}
			s.Settings[name] = text
		}
	}
	return s
}

func (d *frameDecoder) readDepths(w *wireReader) {
	last := d.current.MarkStack.Depths
	keptCount := w.readCount("the number of depths kept", len(last))
	depths := make([]uint32, keptCount+w.readCount("the number of depths", snapshot.DepthSamples-keptCount))
	copy(depths, last[:keptCount])
	depth := int64(0)
	for i := keptCount; i < len(depths); i++ {
		depth += w.readVarint()
		depths[i] = uint32(depth)
	}
	d.current.MarkStack.Depths = depths
}

func (d *frameDecoder) readRecords(w *wireReader) {
	window := d.current.Records
	window = window[w.readCount("the number of records dropped", len(window)):]
	// Snapshots share the backing array of window, so it may be appended to in place
	// only at its end.
	if keptCount := w.readCount("the number of records kept", len(window)); keptCount < len(window) {
		window = slices.Clip(window[:keptCount])
	}
	for range w.readCount("the number of records", snapshot.RecordWindow-len(window)) {
		window = append(window, snapshot.Record{})
		d.records.readInto(w, &window[len(window)-1], recordFields)
	}
	d.current.Records = window
	d.recordEditCount++
}

func (d *frameDecoder) readPools(w *wireReader) {
	pageSize := w.readCount("the page size", snapshot.LargePageSize)
	if pageSize != snapshot.SmallPageSize && pageSize != snapshot.LargePageSize {
		w.setError("pages of %d bytes are not CRuby's", pageSize)
	}
	if pageSize != d.current.PageSize {
		d.current.PageSize, d.pageState = pageSize, pageDecoder{}
	}
	d.current.Pools = d.current.Pools[:0]
	for i := range w.readCount("the number of pools", maxPools) {
		d.current.Pools = append(d.current.Pools, snapshot.Pool{SlotSize: snapshot.BaseSlotSize})
		d.ensurePoolSeries(i).fields.readInto(w, &d.current.Pools[i], poolFields)
		d.ensurePoolSeries(i).stat.readDelta(w)
	}
	d.pageState.setPoolCount(len(d.current.Pools))
}

// buildSnapshot returns the last decoded frame. Unchanged data is shared with
// earlier snapshots.
func (d *frameDecoder) buildSnapshot() *snapshot.Snapshot {
	s := d.current
	for i, values := range getValueLists(&s) {
		*values = d.values[i].currentValues()
	}
	s.Classes = d.classes.buildTable()
	s.Pools = slices.Clone(s.Pools)
	for i := range s.Pools {
		s.Pools[i].Stat, s.Pools[i].Pages = d.pools[i].stat.currentValues(), d.pageState.publishPages(i)
	}
	return &s
}
