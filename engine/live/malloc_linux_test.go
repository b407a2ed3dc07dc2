package live

import (
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"gcview/engine/proc"
	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

// The mapping imitates the stacks of glibc 2.42, and a kernel that merges them with
// the mapping above.
func TestStacksWithGuardRegionsAreFound(t *testing.T) {
	t.Parallel()
	const (
		madviseGuardInstall = 102
		stackSize           = 16 * proc.MinPageSize
	)
	memory := mustSucceed(unix.Mmap(-1, 0, 4*stackSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE|unix.MAP_POPULATE))(t)
	defer func() { _ = unix.Munmap(memory) }()
	self := mustSucceed(proc.Open(os.Getpid()))(t)
	defer func() { _ = self.Close() }()
	start := proc.Address(uintptr(unsafe.Pointer(&memory[0])))
	mapping := proc.Mapping{Start: start, End: start.Add(len(memory)), Perms: "rw-p"}
	sumStacks := func(mallocRanges []proc.Range, rubyPages map[proc.Address]bool) int64 {
		pages := mustSucceed(self.OpenPageCounter())(t)
		defer pages.Close()
		return sumResidentStackBytes(pages, []proc.Mapping{mapping}, mallocRanges, &rubyPageSet{bodies: rubyPages, pageSize: snapshot.SmallPageSize})
	}
	if got := sumStacks(nil, nil); got != 0 {
		t.Errorf("a mapping without a guard has %d bytes of stacks", got)
	}

	for _, offset := range []int{0, stackSize} {
		if err := unix.Madvise(memory[offset:][:proc.MinPageSize], madviseGuardInstall); err != nil {
			t.Skip("needs MADV_GUARD_INSTALL: ", err)
		}
	}
	if got := sumStacks(nil, nil); got != 4*stackSize-2*proc.MinPageSize {
		t.Errorf("stacks = %d, expected the mapping less two guard pages", got)
	}
	mergedStart := start.Add(2 * stackSize).Ceil(snapshot.SmallPageSize)
	expected := int64(mergedStart-start) - 2*proc.MinPageSize
	if got := sumStacks([]proc.Range{{Start: mergedStart, End: mapping.End}, {Start: start - 1, End: start}}, nil); got != expected {
		t.Errorf("stacks below a malloc block = %d, expected %d", got, expected)
	}
	if got := sumStacks(nil, map[proc.Address]bool{mergedStart: true}); got != expected {
		t.Errorf("stacks below a Ruby page = %d, expected %d", got, expected)
	}
}

// BenchmarkMallocWalk reports the CPU time of a walk per GiB of resident malloc memory.
func BenchmarkMallocWalk(b *testing.B) {
	heaps := []struct{ name, code string }{
		{"mixed", "$strings = Array.new(260_000) { 'x' * rand(700..7000) }"},
		// Slabs of one page give the most extents per GiB, and the second round reuses
		// their descriptors in random order.
		{"fragmented", `$strings = Array.new(1_000_000) { 'x' * 1000 }
			$strings.each_slice(4).to_a.shuffle.each { |slab| slab.each(&:clear) if rand < 0.5 }
			$strings.map! { |s| s.empty? ? 'x' * 1000 : s }`},
	}
	for _, allocator := range []string{snapshot.AllocatorJemalloc, snapshot.AllocatorGlibc} {
		for _, heap := range heaps {
			b.Run(allocator+"/"+heap.name, func(b *testing.B) {
				var env []string
				if allocator == snapshot.AllocatorJemalloc {
					env = append(env, preloadJemalloc(b))
				}
				w := startFixture(b, rubytest.RequireNewest(b), env...)
				w.runCode("srand(1); " + heap.code)
				benchmarkMallocWalk(b, mustSucceed(Open(w.pid))(b))
			})
		}
	}
}

func benchmarkMallocWalk(b *testing.B, ruby *Ruby) {
	b.Helper()
	defer func() { _ = ruby.Close() }()
	maps := mustSucceed(proc.ReadMaps(ruby.PID))(b)
	_, reader := ruby.getAllocator()
	start, walkedBytes := readCPUTime(b), int64(0)
	for b.Loop() {
		usage := mustSucceed(reader.Measure(b.Context(), maps, func(proc.Address) bool { return false }))(b)
		walkedBytes += usage.UsedResident + usage.FreeResident
	}
	b.ReportMetric((readCPUTime(b)-start).Seconds()*1000/(float64(walkedBytes)/(1<<30)), "cpu-ms/GiB")
}
