package engine

// ClassSampling selects how much a [ClassSampler] reads.
type ClassSampling uint8

// The sampling modes.
const (
	// ClassSamplingOff reads nothing, and is the initial mode.
	ClassSamplingOff ClassSampling = iota
	// ClassSamplingBackground updates the histogram and the promotions at a recording's cost.
	ClassSamplingBackground
	// ClassSamplingReport blocks while it reads the whole heap, and then continues in the
	// background.
	ClassSamplingReport
	// ClassSamplingDisplayed updates them at the UI's cost, and adds the class of each slot.
	ClassSamplingDisplayed
)

// A ClassSampler counts objects by class, in Snapshot.Classes and Page.Classes.
type ClassSampler interface {
	SetClassSampling(mode ClassSampling)
}
