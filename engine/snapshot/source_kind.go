package snapshot

// SourceKind identifies a type of source.
type SourceKind string

// The kinds of source.
const (
	KindSimulator SourceKind = "engine"
	KindProcess   SourceKind = "process"
	KindTrace     SourceKind = "trace"
	KindDump      SourceKind = "dump"
)

// SourceTraits are the properties of a source that are derived from its SourceKind,
// and are therefore not stored in a trace. Views use them instead of comparing
// kinds.
type SourceTraits struct {
	// Label names the source, and EndLabel its state after the last frame.
	Label, EndLabel string
	// IsRecording is true if every frame is historical, so that none is the current state.
	IsRecording bool
	// IsRealTime is true if the source advances in wall-clock time, so that rates can
	// be measured by observing it.
	IsRealTime bool
	// IsHeapImage is true if the source starts from a saved heap with no past
	// collections. Source.Name is then the path of its file.
	IsHeapImage bool
	// IsReproducible is true if the same seed yields the same run.
	IsReproducible bool
}

var traitsByKind = map[SourceKind]SourceTraits{
	KindSimulator: {Label: "SIMULATED", EndLabel: "END", IsReproducible: true},
	KindProcess:   {Label: "LIVE", EndLabel: "EXITED", IsRealTime: true},
	KindTrace:     {Label: "TRACE", EndLabel: "END", IsRecording: true},
	KindDump:      {Label: "DUMP", EndLabel: "PAUSED", IsHeapImage: true},
}

// Traits returns the traits of s.
func (s *Source) Traits() SourceTraits { return traitsByKind[s.Kind] }
