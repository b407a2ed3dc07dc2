package collector

import (
	"math/rand/v2"
	"slices"
	"strconv"

	"gcview/engine/snapshot"
)

// An objectID uniquely identifies an object across moves. A random program stores
// it in the low bits of the object's malloc size.
type objectID uint16

// A randomProgram mutates a heap randomly and maintains a shadow copy of the object
// graph.
type randomProgram struct {
	*Heap
	random *rand.Rand
	roots  []*Ref
	lastID objectID
	// edges and rootIDs are the shadow graph. ID 0 is nil.
	edges   map[objectID][]objectID
	rootIDs []objectID
}

// newRandomProgram returns a program whose heap is small enough to trigger frequent
// collections with every reason.
func newRandomProgram(policy Policy, seed uint64) (*randomProgram, error) {
	random := rand.New(rand.NewPCG(seed, 1))
	settings := map[string]string{
		"RUBY_GC_HEAP_FREE_SLOTS":             "16",
		"RUBY_GC_HEAP_OLDOBJECT_LIMIT_FACTOR": []string{"0.9", "1.1", "2"}[seed%3],
		"RUBY_GC_MALLOC_LIMIT":                "8m",
	}
	for name, defaultValue := range policy.ResolveValues(nil) {
		if defaultValue == defaultInitSlots {
			settings[name] = strconv.Itoa(1 + int(seed%4)*300)
		}
	}
	h, err := New(Options{Policy: policy, Settings: settings, Seed: seed})
	if err != nil {
		return nil, err
	}
	p := &randomProgram{Heap: h, random: random, edges: map[objectID][]objectID{}, rootIDs: make([]objectID, 12)}
	for i := range p.rootIDs {
		p.roots = append(p.roots, h.AddRoot("$"+strconv.Itoa(i)))
	}
	return p, nil
}

func (p *randomProgram) getObjectID(r Ref) objectID {
	if r == 0 {
		return 0
	}
	return objectID(p.MallocBytes(r))
}

// selectReachableObject returns a reachable object, or nil.
func (p *randomProgram) selectReachableObject() Ref {
	r := *p.roots[p.random.IntN(len(p.roots))]
	for r != 0 && p.RefCount(r) > 0 && p.random.IntN(6) != 0 {
		next := p.RefAt(r, p.random.IntN(p.RefCount(r)))
		if next == 0 {
			break
		}
		r = next
	}
	return r
}

func (p *randomProgram) allocateRandom() Ref {
	types := []snapshot.Type{snapshot.TArray, snapshot.THash, snapshot.TObject, snapshot.TData, snapshot.TClass}
	p.lastID++
	s := ObjectSpec{
		Type: types[p.random.IntN(len(types))], RefCount: p.random.Uint32N(4), MallocBytes: uint32(p.lastID),
		PoolIndex: uint8(max(p.random.IntN(p.policy.PoolCount()), p.random.IntN(p.policy.PoolCount()))),
		Shady:     p.random.IntN(10) == 0, HasFinalizer: p.random.IntN(20) == 0,
	}
	if p.random.IntN(300) == 0 {
		s.MallocBytes += 9 << 20
	}
	p.edges[p.lastID] = make([]objectID, s.RefCount)
	return p.Allocate(s)
}

// storeReference stores b in a root or in some reachable object.
func (p *randomProgram) storeReference(b Ref) {
	switch a := p.selectReachableObject(); {
	case a == 0 || p.random.IntN(200) == 0:
		i := p.random.IntN(len(p.roots))
		*p.roots[i], p.rootIDs[i] = b, p.getObjectID(b)
	case p.RefCount(a) == 0 || p.random.IntN(2) == 0:
		p.Append(a, b)
		p.edges[p.getObjectID(a)] = append(p.edges[p.getObjectID(a)], p.getObjectID(b))
	default:
		i := p.random.IntN(p.RefCount(a))
		p.Store(a, i, b)
		p.edges[p.getObjectID(a)][i] = p.getObjectID(b)
	}
}

func (p *randomProgram) step() {
	switch n, r := p.random.IntN(1000), p.selectReachableObject(); {
	case n < 550:
		p.allocateRandom()
	case n < 780:
		p.storeReference(p.allocateRandom())
	case n < 870:
		p.storeReference(r)
	case n < 950 && r != 0 && p.RefCount(r) > 0:
		// Moving a reference can leave its target unmarked unless the write barrier works.
		last := p.RefCount(r) - 1
		moved := p.RefAt(r, last)
		p.Truncate(r, last)
		p.edges[p.getObjectID(r)] = slices.Clone(p.edges[p.getObjectID(r)][:last])
		p.storeReference(moved)
	case n < 960 && r != 0:
		p.Unprotect(r)
	case n < 975:
		p.PushRoot(r)
		p.PushWord(p.Address(r) + snapshot.Address(p.random.IntN(5))*8)
	case n < 980:
		p.TruncateStack(0)
	case n < 996:
		p.RunFinalizers()
	case n == 999:
		p.Collect([]snapshot.Reason{0, snapshot.FullMark, snapshot.FullMark | snapshot.Compact}[p.random.IntN(3)])
	}
}

// run executes the given number of steps and then compacts, so that every seed
// tests compaction.
func (p *randomProgram) run(steps int) {
	for range steps {
		p.step()
	}
	p.Collect(snapshot.FullMark | snapshot.Compact)
}
