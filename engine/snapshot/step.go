package snapshot

// Limits on the lists of [StepDetails].
const (
	// MaxStackTopEntries is the number of mark stack entries that StackTop covers.
	MaxStackTopEntries = 64
	// MaxStepClasses is the maximum length of [ObjectCounts.Classes].
	MaxStepClasses = 8
)

// StepDetails names the classes of the objects that the collector is processing. A
// process has them only while it is suspended. The names are untrusted text.
type StepDetails struct {
	// StackTop lists the top entries of the mark stack, top first. Consecutive entries
	// of one class are one Value. An empty name is an unknown class.
	StackTop Values
	// Marked and Freed describe the last step of a process.
	Marked, Freed ObjectCounts
}

// AppendStackEntry adds an entry of class below the entries of StackTop.
func (d *StepDetails) AppendStackEntry(class string) {
	if last := len(d.StackTop) - 1; last >= 0 && d.StackTop[last].Name == class {
		d.StackTop[last].Count++
	} else {
		d.StackTop = append(d.StackTop, Value{class, 1})
	}
}

// ObjectCounts counts a set of objects by class.
type ObjectCounts struct {
	// Total is the size of the set, and ReadCount the number of its objects whose class
	// was read.
	Total, ReadCount int64
	// Classes lists the most frequent classes among those read, in descending order.
	Classes Values
}
