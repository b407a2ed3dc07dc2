package layout

import "debug/elf"

// An ABI contains the sizes and offsets that depend on the architecture and the C
// library. CRuby's own types have the same layout in every ABI.
type ABI struct {
	IsGlibc bool
	// ThreadID is the offset of the 4-byte thread id in struct pthread, and ThreadSelf that
	// of a pointer to itself.
	ThreadID, ThreadSelf int
	// JumpBufferSize is the size of a jmp_buf.
	JumpBufferSize int
	// mutexGrowth is the number of bytes by which a pthread_mutex_t is larger than on x86-64.
	mutexGrowth int
}

// conditionVariableSize is the size of a pthread_cond_t in every ABI.
const conditionVariableSize = 48

var (
	amd64Glibc = ABI{IsGlibc: true, ThreadID: 720, JumpBufferSize: 200}
	amd64Musl  = ABI{ThreadID: 48, JumpBufferSize: 200}
	// ThreadSelf is the empty list of the thread's robust mutexes.
	arm64Glibc = ABI{IsGlibc: true, ThreadID: 208, ThreadSelf: 224, JumpBufferSize: 312, mutexGrowth: 8}
	arm64Musl  = ABI{ThreadID: 32, JumpBufferSize: 312}
)

// FindABI returns the ABI of EM_X86_64 or EM_AARCH64 with glibc or musl.
func FindABI(machine elf.Machine, isGlibc bool) ABI {
	switch {
	case machine == elf.EM_AARCH64 && isGlibc:
		return arm64Glibc
	case machine == elf.EM_AARCH64:
		return arm64Musl
	case isGlibc:
		return amd64Glibc
	}
	return amd64Musl
}

// ConvertToABI returns l, a result of [Find], with the offsets that it has in abi.
// rb_objspace and heap_page contain no type of the C library, so they do not change.
func (l *Layout) ConvertToABI(abi ABI) *Layout {
	if abi == amd64Glibc {
		return l
	}
	converted := *l
	converted.Object, converted.VMCandidates = new(*l.Object), nil
	if l.Object.Class.VMShapes != 0 {
		converted.Object.Class.VMShapes += 2 * abi.mutexGrowth
	}
	for _, vm := range l.VMCandidates {
		converted.VMCandidates = append(converted.VMCandidates, new(vm.convertToABI(abi)))
	}
	return &converted
}

// ConvertToPageSize returns l for a kernel with pages of pageSize bytes. mmap cannot allocate
// a page body that is smaller than that.
func (l *Layout) ConvertToPageSize(pageSize int) *Layout {
	if pageSize <= l.Page.BodySize {
		return l
	}
	converted := *l
	converted.Page.FromMalloc = true
	return &converted
}

// convertToABI moves each offset by the growth of the fields that precede it.
func (vm VM) convertToABI(abi ABI) VM {
	shiftOffsets := func(distance int, offsets ...*int) {
		for _, offset := range offsets {
			if *offset != 0 {
				*offset += distance
			}
		}
	}
	// Through 3.1 a thread has one condition variable with glibc, and otherwise two.
	if vm.NativeThread == 0 && !abi.IsGlibc {
		shiftOffsets(conditionVariableSize, &vm.BlockingRegion, &vm.LockingMutex, &vm.Name)
	}
	shiftOffsets(abi.mutexGrowth, &vm.LockOwner, &vm.LockingMutex, &vm.Name, &vm.Threads, &vm.GVLQueue)
	if vm.RactorNode == 0 {
		shiftOffsets(abi.mutexGrowth, &vm.Threads)
		return vm
	}
	shiftOffsets(2*abi.mutexGrowth, &vm.RactorNode, &vm.Cache.RactorOffset)
	shiftOffsets(abi.mutexGrowth, &vm.GVLOwner, &vm.GVLQueue)
	if vm.isOwnerAfterSchedulerLock {
		shiftOffsets(abi.mutexGrowth, &vm.GVLOwner)
	}
	return vm
}
