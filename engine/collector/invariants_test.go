package collector

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"

	"gcview/engine/snapshot"
)

const (
	programStepCount = 3000
	programSeedCount = 6
)

// An invariantChecker verifies a random program's heap after every unit of work.
type invariantChecker struct {
	*randomProgram
	// unreachableAtStart is true for objects that were unreachable when the current
	// major cycle started.
	unreachableAtStart map[objectID]bool
	// stackRootsAtStart contains the objects on the machine stack when that cycle
	// started.
	stackRootsAtStart map[objectID]Ref
	// lastVisitByID maps an id to the visitNumber of the last traversal that reached
	// the object.
	lastVisitByID [math.MaxUint16 + 1]int
	visitNumber   int
	eventCounts   map[string]int
}

// forEachObject calls check for every used slot except T_ZOMBIE and T_MOVED slots.
func (c *invariantChecker) forEachObject(check func(Ref) error) error {
	for _, p := range c.sortedPages {
		for r := range p.selectSlots(func(w *bitmapWord) uint64 { return w[usedPlane] }) {
			if typ := p.object(r).typ; typ == snapshot.TZombie || typ == snapshot.TMoved {
				continue
			}
			if err := check(r); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkReachableGraph traverses the references from the roots and compares them
// with the program's shadow graph.
func (c *invariantChecker) checkReachableGraph() error {
	c.visitNumber++
	worklist := c.scanMachineStack(new(heapMetrics))
	for i, root := range c.roots {
		r := c.resolveForwarding(*root)
		if c.getObjectID(r) != c.rootIDs[i] {
			return fmt.Errorf("root %d references object %d, expected %d", i, c.getObjectID(r), c.rootIDs[i])
		}
		worklist = append(worklist, r)
	}
	for len(worklist) > 0 {
		r := c.resolveForwarding(worklist[len(worklist)-1])
		if worklist = worklist[:len(worklist)-1]; r == 0 || c.lastVisitByID[c.getObjectID(r)] == c.visitNumber {
			continue
		}
		c.lastVisitByID[c.getObjectID(r)] = c.visitNumber
		expected := c.edges[c.getObjectID(r)]
		if !c.hasBit(usedPlane, r) || c.RefCount(r) != len(expected) {
			return fmt.Errorf("reachable object %d was freed or overwritten", c.getObjectID(r))
		}
		for i, expectedID := range expected {
			child := c.resolveForwarding(c.RefAt(r, i))
			if c.getObjectID(child) != expectedID {
				return fmt.Errorf("object %d references %d, expected %d", c.getObjectID(r), c.getObjectID(child), expectedID)
			}
			worklist = append(worklist, child)
		}
	}
	return nil
}

func (c *invariantChecker) checkTriColorInvariant(r Ref) error {
	if !c.hasBit(markPlane, r) || c.hasBit(greyPlane, r) || c.hasBit(shadyPlane, r) && !c.isMinor {
		return nil
	}
	for _, child := range c.Heap.edges.references(c.object(r)) {
		if child != 0 && !c.hasBit(markPlane, child) {
			return fmt.Errorf("black object %d refers to white %d", c.getObjectID(r), c.getObjectID(child))
		}
	}
	return nil
}

func (c *invariantChecker) checkRememberedSet(r Ref) error {
	if !c.isOld(r) || !c.hasBit(uncollectiblePlane, r) || c.hasBit(rememberedPlane, r) {
		return nil
	}
	for _, child := range c.Heap.edges.references(c.object(r)) {
		if child != 0 && !c.hasBit(uncollectiblePlane, c.resolveForwarding(child)) {
			return fmt.Errorf("old object %d refers to young %d and is not remembered", c.getObjectID(r), c.getObjectID(child))
		}
	}
	return nil
}

// checkCounts compares the collector's counters with the counts in its page
// bitmaps.
func (c *invariantChecker) checkCounts() error {
	var got, expected struct{ Used, Grey, Uncollectible int }
	for _, p := range c.sortedPages {
		got.Used += p.countBits(usedPlane)
		got.Grey += p.countBits(greyPlane)
		got.Uncollectible += p.countBits(uncollectiblePlane)
		if p.countBits(usedPlane)+p.freeCount != p.slotCount {
			return fmt.Errorf("page %v has %d used and %d free of %d slots", p.body, p.countBits(usedPlane), p.freeCount, p.slotCount)
		}
	}
	t := c.Totals()
	expected.Used, expected.Grey, expected.Uncollectible = t.LiveSlotCount+t.FinalSlotCount, c.stack.depth(), c.oldCount+c.rememberedShadyCount
	if c.phase == snapshot.PhaseCompact {
		expected.Used = got.Used // forwarding slots are not counted as objects
	}
	if got != expected {
		return fmt.Errorf("bitmap counts = %+v, expected the counter values %+v", got, expected)
	}
	return nil
}

func (c *invariantChecker) checkInvariants() error {
	if err := errors.Join(c.checkReachableGraph(), c.checkCounts()); err != nil {
		return err
	}
	switch kind := c.Meter.LastWork().Kind; {
	case kind == snapshot.WorkStart:
		c.recordCycleStart()
	case kind == snapshot.WorkEnd:
		return errors.Join(c.forEachObject(c.checkRememberedSet), c.forEachObject(func(r Ref) error {
			if c.unreachableAtStart[c.getObjectID(r)] {
				return fmt.Errorf("object %d survived a major cycle but was unreachable at its start", c.getObjectID(r))
			}
			if original, ok := c.stackRootsAtStart[c.getObjectID(r)]; ok && original != r {
				return fmt.Errorf("object %d moved while on the machine stack", c.getObjectID(r))
			}
			return nil
		}))
	case c.phase == snapshot.PhaseMark || kind == snapshot.WorkFinish:
		if kind == snapshot.WorkAllocate {
			c.eventCounts["allocation during marking"]++
		}
		return c.forEachObject(c.checkTriColorInvariant)
	case c.phase != snapshot.PhaseRoots && c.phase != snapshot.PhaseFinish:
		return c.forEachObject(c.checkRememberedSet)
	}
	return nil
}

func (c *invariantChecker) recordCycleStart() {
	c.eventCounts[c.reason.GCBy()]++
	c.eventCounts[c.reason.MajorBy()]++
	c.unreachableAtStart, c.stackRootsAtStart = map[objectID]bool{}, map[objectID]Ref{}
	if c.isMinor {
		return
	}
	for _, r := range c.scanMachineStack(new(heapMetrics)) {
		c.stackRootsAtStart[c.getObjectID(r)] = r
	}
	_ = c.forEachObject(func(r Ref) error {
		c.unreachableAtStart[c.getObjectID(r)] = c.lastVisitByID[c.getObjectID(r)] != c.visitNumber
		return nil
	})
}

func TestRandomProgramsPreserveInvariants(t *testing.T) {
	if testing.Short() {
		t.Skip("simulates many programs on one goroutine")
	}
	for _, policy := range policies {
		t.Run(policy.RubyVersion, func(t *testing.T) {
			t.Parallel()
			eventCounts := map[string]int{}
			for seed := range uint64(programSeedCount) {
				p, err := newRandomProgram(policy, seed)
				if err != nil {
					t.Fatal(err)
				}
				c := &invariantChecker{randomProgram: p, eventCounts: eventCounts}
				p.Meter.Budget, p.Meter.Pause = 0, func() {
					if err := c.checkInvariants(); err != nil {
						t.Fatalf("seed %d, GC %d, %v after %+v: %v", seed, p.gcCount, p.phase, p.Meter.LastWork(), err)
					}
				}
				p.run(programStepCount)
				eventCounts["move"] += p.metrics.movedCount
				eventCounts["finalizer"] += p.metrics.finalizedCount
			}
			for _, event := range []string{"", "newobj", "malloc", "method", "oldgen", "allocation during marking", "move", "finalizer"} {
				if eventCounts[event] == 0 {
					t.Errorf("no program triggered event %q: %v", event, eventCounts)
				}
			}
		})
	}
}

func TestSteppingAndRunningProduceEqualHeaps(t *testing.T) {
	if testing.Short() {
		t.Skip("simulates many programs on one goroutine")
	}
	for _, policy := range policies {
		for seed := range uint64(programSeedCount) {
			var finalSnapshots [2]*snapshot.Snapshot
			for i := range finalSnapshots {
				p, err := newRandomProgram(policy, seed)
				if err != nil {
					t.Fatal(err)
				}
				if steps := 0; i == 1 {
					p.Meter.Budget, p.Meter.Pause = 0, func() {
						if steps++; steps%50 == 0 {
							p.Snapshot()
							p.Inspect(t.Context(), p.Meter.LastWork().Address)
						}
					}
				}
				p.run(programStepCount)
				finalSnapshots[i] = p.Snapshot()
				finalSnapshots[i].Work = snapshot.Work{}
			}
			if !reflect.DeepEqual(finalSnapshots[0], finalSnapshots[1]) {
				t.Errorf("Ruby %s, seed %d (-running +stepping):\n%s", policy.RubyVersion, seed, cmp.Diff(finalSnapshots[0], finalSnapshots[1], cmp.Exporter(func(reflect.Type) bool { return true })))
			}
		}
	}
}
