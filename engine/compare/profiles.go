package compare

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"time"

	"gcview/engine/profile/stacks"
	"gcview/engine/units"
)

// A ProfilePair contains two profiles of the same event.
type ProfilePair struct {
	// Sides contains the earlier and the later profile. Their frames are normalized, so
	// that equal code has equal labels.
	Sides [2]*stacks.Profile
	// Unit is the unit of the values that [ProfilePair.ConvertTotal] returns.
	Unit Unit
	// BeforeScale is the factor that is applied to the earlier profile's totals.
	BeforeScale float64
	// designEffects multiply the variance of each side; see computeDesignEffect.
	designEffects [2]float64
	Caveats       []string
}

// runSpecificPattern matches the parts of a label that differ between two runs of one
// program: a thread's id, and the address of an anonymous class.
var runSpecificPattern = regexp.MustCompile(`\b ?tid=\d+|:?0x[0-9a-f]{8,16}\b`)

// With minSampleCount samples, a method with 10% of a profile must grow by about two thirds
// for its change to be significant.
const minSampleCount = 1000

// NewProfilePair pairs two profiles, which it modifies. hasTotals is false if their
// format stores one counter of unknown unit. With normalize, the earlier profile is
// scaled to the total of the later one.
func NewProfilePair(before, after *stacks.Profile, hasTotals, normalize bool) (*ProfilePair, error) {
	if before.Event != after.Event {
		return nil, fmt.Errorf("the earlier profile is of the event %s, and the later one of %s", before.Event, after.Event)
	}
	pair := &ProfilePair{Sides: [2]*stacks.Profile{before, after}, BeforeScale: 1}
	for side, p := range pair.Sides {
		pair.designEffects[side] = computeDesignEffect(p)
		for i := range p.Frames {
			frame := &p.Frames[i]
			frame.Owner, frame.Name = runSpecificPattern.ReplaceAllString(frame.Owner, ""), runSpecificPattern.ReplaceAllString(frame.Name, "")
		}
	}
	switch {
	case before.Event == "":
		pair.Caveats = append(pair.Caveats, "Collapsed stacks store neither their unit nor the sampling interval, so both profiles must use the same options. "+
			"The counts are taken as samples: if they are bytes or nanoseconds, the listed changes include sampling error. Prefer .pb.gz.")
	case !hasTotals:
		pair.Caveats = append(pair.Caveats, "This format stores no sampling interval, so the counts are comparable only if both profiles used the same one.")
	case before.Event.IsMeasuredInBytes():
		pair.Unit = Bytes
	default:
		pair.Unit = Seconds
	}

	beforeSampleCount, beforeTotal := before.Sum()
	afterSampleCount, afterTotal := after.Sum()
	if sampleCount := min(beforeSampleCount, afterSampleCount); sampleCount < minSampleCount && !before.Event.IsHeapSnapshot() {
		pair.Caveats = append(pair.Caveats, fmt.Sprintf("One profile has only %s, so only large changes exceed the sampling error. Profile for longer.",
			units.FormatQuantity(sampleCount, before.Event.SampleUnit())))
	}
	if max(pair.designEffects[0], pair.designEffects[1]) > 1 {
		pair.Caveats = append(pair.Caveats, "An alloc profile of under 20 s has too few time windows to compare methods reliably. Profile for longer.")
	}
	if normalize && beforeTotal > 0 {
		pair.BeforeScale = float64(afterTotal) / float64(beforeTotal)
		pair.Caveats = append(pair.Caveats, fmt.Sprintf("The methods of the earlier profile are scaled by %.3g, to the total of the later one.", pair.BeforeScale))
	} else if before.Duration > 0 && after.Duration > 0 && haveDifferentDurations(before.Duration, after.Duration) {
		pair.Caveats = append(pair.Caveats, fmt.Sprintf("The profiles cover %s and %s. Unless both cover the same work, compare their proportions with --normalize.",
			units.FormatSeconds(before.Duration.Seconds()), units.FormatSeconds(after.Duration.Seconds())))
	}
	return pair, nil
}

// computeDesignEffect returns the number of samples per independent observation. alloc
// samples in about five time windows a second, and watches some pools in only a third of
// them. In a short profile, a phase of the program can fall between those windows.
func computeDesignEffect(p *stacks.Profile) float64 {
	const observationsPerSecond, maxShortDuration = 5.0 / 3, 20 * time.Second
	if p.Event != stacks.Alloc || p.Duration >= maxShortDuration {
		return 1
	}
	sampleCount, _ := p.Sum()
	return max(1, float64(sampleCount)/max(1, observationsPerSecond*p.Duration.Seconds()))
}

// ConvertTotal converts the total of a trace to p.Unit.
func (p *ProfilePair) ConvertTotal(total float64) float64 {
	if p.Unit == Seconds {
		return total / 1e9
	}
	return total
}

// ComputeMetrics returns the totals of both profiles, which are never scaled.
func (p *ProfilePair) ComputeMetrics() []Metric {
	metrics := computeMetrics([]definition[*stacks.Profile]{
		{"total", "Total", p.Unit, func(profile *stacks.Profile) optionalFloat {
			_, total := profile.Sum()
			return optionalFloat{Value: p.ConvertTotal(float64(total)), Known: true}
		}},
		{"samples", "Number of " + p.Sides[0].Event.SampleUnit() + "s", Count, func(profile *stacks.Profile) optionalFloat {
			sampleCount, _ := profile.Sum()
			return newKnownCount(sampleCount)
		}},
	}, p.Sides[0], p.Sides[1])
	if p.Sides[0].Interval != p.Sides[1].Interval {
		markIncomparable(metrics, "the profiles have different sampling intervals; limit total instead", "samples")
	}
	return metrics
}

// A MethodChange is the weight of one method in both profiles, in [ProfilePair.Unit].
type MethodChange struct {
	Name string `json:"name"`
	// Before and After sum the stacks in which the method is the innermost code frame.
	// TotalBefore and TotalAfter sum all stacks that contain it.
	Before      float64 `json:"before"`
	After       float64 `json:"after"`
	TotalBefore float64 `json:"total_before"`
	TotalAfter  float64 `json:"total_after"`
	// IsSignificant and IsTotalSignificant are false if sampling error can explain the
	// respective change.
	IsSignificant      bool `json:"significant"`
	IsTotalSignificant bool `json:"total_significant"`
}

// An Estimate is a sum of sampled weights.
type Estimate struct {
	Value float64
	// Variance treats the sample count of each stack as a Poisson variable. It is 0 for
	// an event that counts everything.
	Variance float64
}

// Add adds other to e.
func (e *Estimate) Add(other Estimate) {
	e.Value, e.Variance = e.Value+other.Value, e.Variance+other.Variance
}

// minZScore is high because thousands of methods are tested at once.
const minZScore = 4

// IsSignificantChange reports whether sampling error is unlikely to explain the
// difference between before and after.
func IsSignificantChange(before, after Estimate) bool {
	return math.Abs(after.Value-before.Value) > minZScore*math.Sqrt(before.Variance+after.Variance)
}

// EstimateTrace returns the weight in p.Unit of a trace of p.Sides[side].
func (p *ProfilePair) EstimateTrace(side int, trace *stacks.Trace) Estimate {
	estimate := Estimate{Value: p.ConvertTotal(float64(trace.Total))}
	if side == 0 {
		estimate.Value *= p.BeforeScale
	}
	if !p.Sides[side].Event.IsHeapSnapshot() {
		estimate.Variance = p.designEffects[side] * estimate.Value * estimate.Value / float64(max(1, trace.Samples))
	}
	return estimate
}

// A methodWeight accumulates one label's self and total weight on each side.
type methodWeight struct {
	self, total [2]Estimate
	// lastTraces are the last traces added to total, so that recursion counts once.
	lastTraces [2]*stacks.Trace
}

// ComputeMethodChanges returns the methods whose weight changed, ordered by
// descending magnitude of the change in self weight, significant changes first.
func (p *ProfilePair) ComputeMethodChanges() []MethodChange {
	weightsByLabel := map[string]*methodWeight{}
	for side := range p.Sides {
		p.addMethodWeights(side, weightsByLabel)
	}
	changes := []MethodChange{}
	for label, w := range weightsByLabel {
		if w.self[0].Value != w.self[1].Value || w.total[0].Value != w.total[1].Value {
			changes = append(changes, MethodChange{
				label, w.self[0].Value, w.self[1].Value, w.total[0].Value, w.total[1].Value,
				IsSignificantChange(w.self[0], w.self[1]), IsSignificantChange(w.total[0], w.total[1]),
			})
		}
	}
	getRank := func(c MethodChange) float64 {
		if !c.IsSignificant {
			return 0
		}
		return math.Abs(c.After - c.Before)
	}
	slices.SortFunc(changes, func(a, b MethodChange) int {
		return cmp.Or(cmp.Compare(getRank(b), getRank(a)), cmp.Compare(math.Abs(b.TotalAfter-b.TotalBefore), math.Abs(a.TotalAfter-a.TotalBefore)), cmp.Compare(a.Name, b.Name))
	})
	return changes
}

func (p *ProfilePair) addMethodWeights(side int, weightsByLabel map[string]*methodWeight) {
	profile := p.Sides[side]
	weightsByFrame := make([]*methodWeight, len(profile.Frames))
	for id, frame := range profile.Frames {
		label := frame.Label(0)
		if weightsByLabel[label] == nil {
			weightsByLabel[label] = &methodWeight{}
		}
		weightsByFrame[id] = weightsByLabel[label]
	}
	for i := range profile.Traces {
		trace := &profile.Traces[i]
		estimate, frames := p.EstimateTrace(side, trace), trace.Frames
		if len(frames) > 1 && profile.Frames[frames[0]].Kind == stacks.Class {
			frames = frames[1:]
		}
		weightsByFrame[frames[0]].self[side].Add(estimate)
		for _, id := range frames {
			if w := weightsByFrame[id]; w.lastTraces[side] != trace {
				w.total[side].Add(estimate)
				w.lastTraces[side] = trace
			}
		}
	}
}
