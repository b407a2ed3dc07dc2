package snapshot

// Phase is the current stage of a collection.
type Phase uint8

// The phases, in the order of a cycle. Traces store these numbers.
const (
	// PhaseMutator is the time between collections.
	PhaseMutator Phase = iota
	// PhaseRoots marks the objects referenced by the roots and the remembered set.
	PhaseRoots
	// PhaseMark drains the mark stack.
	PhaseMark
	// PhaseFinish rescans the objects that changed during incremental marking, and sets
	// the limits for the next cycle.
	PhaseFinish
	// PhaseSweep frees the unmarked objects.
	PhaseSweep
	// PhaseCompact moves objects and rewrites the references to them.
	PhaseCompact
	NumPhases
)

var phaseNames = [NumPhases]string{"mutator", "roots", "mark", "finish", "sweep", "compact"}

func (p Phase) String() string { return phaseNames[p] }

// State returns the :state of GC.latest_gc_info.
func (p Phase) State() string {
	switch p {
	case PhaseMutator:
		return "none"
	case PhaseRoots, PhaseMark, PhaseFinish:
		return "marking"
	default:
		return "sweeping"
	}
}

// Work is one unit of work, the minimum size of a step.
type Work struct {
	Kind WorkKind
	// Address is the address of the processed object, or the Start of the processed
	// page.
	Address Address
	// Count is a count whose meaning depends on Kind.
	Count int64
}

// WorkKind identifies the operation of a unit of work.
type WorkKind uint8

// The kinds of work. Traces store these numbers.
const (
	WorkUnknown  WorkKind = iota
	WorkAllocate          // the program allocated the object at Address
	WorkStart             // a collection began
	WorkRoots             // a group of roots was scanned and Count objects were greyed
	WorkRemember          // Count remembered objects on the page at Address were scanned
	WorkScan              // the object at Address was scanned and Count of its children were greyed
	WorkFinish            // marking ended with Count objects marked
	WorkSweep             // the page at Address was swept and Count objects were freed
	WorkMove              // an object was moved to Address
	WorkUpdate            // Count references on the page at Address were updated
	WorkFinalize          // the finalizer of the zombie at Address ran
	WorkEnd               // the collection ended with Count objects freed
	NumWorkKinds
)
