package compare

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"gcview/engine/profile/stacks"
)

const methodCount = 200

// sampleProfile draws sampleCount samples from methodCount equally frequent methods, and
// extraCount more from the first. Each is called recursively, in an anonymous class.
func sampleProfile(seed uint64, sampleCount, extraCount int) *stacks.Profile {
	random := rand.New(rand.NewPCG(seed, 0))
	builder := stacks.NewBuilder(stacks.Info{Event: stacks.CPU}, math.MaxInt)
	owner := fmt.Sprintf("#<Class:%#016x>", random.Uint64())
	caller := builder.InternFrame(stacks.Frame{Name: "caller"})
	for i := range sampleCount + extraCount {
		method := 0
		if i < sampleCount {
			method = random.IntN(methodCount)
		}
		builder.AddTotal([]stacks.FrameID{builder.InternFrame(stacks.Frame{Owner: owner, Name: fmt.Sprint("m", method)}), caller, caller}, 1, 1e7)
	}
	return builder.Profile()
}

func listSignificantChanges(t *testing.T, before, after *stacks.Profile, normalize bool) []MethodChange {
	t.Helper()
	pair, err := NewProfilePair(before, after, true, normalize)
	if err != nil {
		t.Fatal(err)
	}
	return slices.DeleteFunc(pair.ComputeMethodChanges(), func(c MethodChange) bool { return !c.IsSignificant })
}

func TestOnlyThePlantedChangeIsSignificant(t *testing.T) {
	t.Parallel()
	for seed := range uint64(10) {
		changes := listSignificantChanges(t, sampleProfile(2*seed, 10_000, 0), sampleProfile(2*seed+1, 10_000, 150), false)
		if len(changes) != 1 || changes[0].Name != "#<Class>#m0" || math.Abs(changes[0].After-changes[0].Before-1.5) > 0.4 {
			t.Errorf("seed %d: significant changes %+v, expected 1.5 s more in m0", seed, changes)
		}
	}
}

func TestNormalizationRemovesADifferenceInLength(t *testing.T) {
	t.Parallel()
	if count := len(listSignificantChanges(t, sampleProfile(1, 10_000, 0), sampleProfile(2, 40_000, 0), false)); count != methodCount {
		t.Errorf("%d methods changed without normalization, expected all %d", count, methodCount)
	}
	if changes := listSignificantChanges(t, sampleProfile(1, 10_000, 0), sampleProfile(2, 40_000, 0), true); len(changes) > 0 {
		t.Errorf("significant changes after normalization: %+v", changes)
	}
}

func TestRecursionCountsOnceInATotal(t *testing.T) {
	t.Parallel()
	pair, _ := NewProfilePair(sampleProfile(1, 100, 0), sampleProfile(1, 100, 100), true, false)
	changes := pair.ComputeMethodChanges()
	caller := changes[slices.IndexFunc(changes, func(c MethodChange) bool { return c.Name == "caller" })]
	if math.Abs(caller.TotalBefore-1) > 1e-9 || math.Abs(caller.TotalAfter-2) > 1e-9 || caller.After != 0 {
		t.Errorf("%+v, expected totals of 1 s and 2 s, and no self time", caller)
	}
}
