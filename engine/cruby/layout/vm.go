package layout

// A VM contains the offsets of thread and frame fields in one CRuby release.
// Offsets are in bytes; an optional offset is 0 if the release lacks the field.
type VM struct {
	// Offsets in rb_ractor_t. If RactorNode is 0, the release has no Ractors and the
	// other offsets are in rb_vm_t.
	RactorNode, Threads, GVLOwner, GVLQueue int
	// isOwnerAfterSchedulerLock is true if the mutex of the GVL precedes GVLOwner.
	isOwnerAfterSchedulerLock bool
	// LockOwner is the optional offset in rb_vm_t of the Ractor that holds the VM lock. The
	// 4-byte recursion depth follows it.
	LockOwner int

	// Offsets in rb_thread_t. If NativeThread is nonzero, Pthread is an offset in
	// rb_native_thread.
	EC, NativeThread, Pthread, QueueNode, BlockingRegion, LockingMutex, Name int

	FrameSize int
	// Offsets in rb_iseq_constant_body. At InsnsInfo is a pointer to the entries, of
	// InsnSize bytes each, with their count at +16 and their index at +24. The parent
	// iseq precedes LocalIseq.
	InsnsInfo, InsnSize, LocalIseq int
	// CTrace is the offset of the attribute that makes backtraces show a Ruby method as
	// a C method.
	CTrace int

	// MergesClauseFrames is true if backtraces label rescue, ensure and eval frames as
	// their enclosing code. HidesInternalFrames is true if they show Ruby's prelude as
	// C methods.
	MergesClauseFrames, HidesInternalFrames bool

	Cache AllocationCache
}

// An AllocationCache locates using_page: the page that a pool allocates from.
type AllocationCache struct {
	// RactorOffset is the offset in rb_ractor_t of the cache, or of a pointer to it. If
	// it is 0, the cache is in rb_objspace.
	RactorOffset        int
	IsIndirect          bool
	FirstOffset, Stride int
}

// The offsets that are the same in every release.
const (
	// In rb_vm_t:
	VMRactors    = 8
	VMMainRactor = 32

	// In rb_thread_t. Without Ractors, this field points to the VM.
	ThreadRactor = 24

	// In rb_execution_context_t:
	ContextStack     = 0
	ContextStackSize = 8 // in words
	ContextFrame     = 16
	ContextTag       = 24
	ContextSize      = 32

	// In rb_control_frame_t:
	FramePC   = 0
	FrameSP   = 8
	FrameIseq = 16
	FrameSelf = 24
	FrameEP   = 32

	// In the last three words of an environment, which end with ep[0]:
	EnvMethod   = 0
	EnvPrevious = 8
	EnvFlags    = 16
	EnvSize     = 24

	// In rb_iseq_t and its body:
	IseqBody      = 16
	BodyType      = 0 // 4 bytes
	BodyLength    = 4 // 4 bytes, in words
	BodyEncoded   = 8
	BodyPath      = 64
	BodyLabel     = 80
	BodyFirstLine = 88
	// AttrCTrace is a bit of the field at [VM.CTrace].
	AttrCTrace = 8

	// Relative to [VM.InsnsInfo]:
	InsnsInfoCount = 16 // 4 bytes
	InsnsInfoIndex = 24

	// In rb_method_entry_t and its definition:
	MethodDefinition = 16
	MethodOwner      = 32
	DefinitionIseq   = 8
	DefinitionID     = 32
	// In vm_svar, which replaces the method entry once $~ is set:
	SvarMethod = 8
)

// The flags of an environment.
const (
	EnvMagicMask   = 0x7fff0001
	EnvMagicCFunc  = 0x55550001
	EnvLocal       = 2
	EnvEscapedFlag = 4
)

// Values of rb_iseq_type.
const (
	IseqMethod = 1
	IseqRescue = 4
	IseqEnsure = 5
	IseqEval   = 6
)

// The layouts on x86-64 with glibc.
var (
	vm27 = VM{
		Threads: 312, GVLOwner: 8, GVLQueue: 56,
		EC: 32, Pthread: 72, QueueNode: 88, BlockingRegion: 152, LockingMutex: 248, Name: 360,
		FrameSize: 56, InsnsInfo: 120, InsnSize: 8, LocalIseq: 176,
		Cache: AllocationCache{FirstOffset: 56},
	}
	vm30 = VM{
		RactorNode: 568, Threads: 304, GVLOwner: 336, GVLQueue: 384, LockOwner: 88,
		EC: 40, Pthread: 80, QueueNode: 96, BlockingRegion: 160, LockingMutex: 256, Name: 384,
		FrameSize: 56, InsnsInfo: 120, InsnSize: 8, LocalIseq: 176,
		Cache: AllocationCache{RactorOffset: 640, FirstOffset: 8},
	}
	vm31 = VM{
		RactorNode: 568, Threads: 304, GVLOwner: 336, GVLQueue: 384, LockOwner: 88,
		EC: 40, Pthread: 80, QueueNode: 104, BlockingRegion: 168, LockingMutex: 264, Name: 352,
		FrameSize: 64, InsnsInfo: 120, InsnSize: 12, LocalIseq: 176,
		Cache: AllocationCache{RactorOffset: 640, FirstOffset: 8},
	}
	vm32 = VM{
		RactorNode: 568, Threads: 304, GVLOwner: 336, GVLQueue: 384, LockOwner: 88,
		EC: 48, NativeThread: 40, Pthread: 8, QueueNode: 56, BlockingRegion: 120, LockingMutex: 216, Name: 304,
		FrameSize: 64, InsnsInfo: 112, InsnSize: 12, LocalIseq: 168,
		Cache: AllocationCache{RactorOffset: 640, FirstOffset: 16, Stride: 16},
	}
	vm33 = VM{
		RactorNode: 432, Threads: 256, GVLOwner: 328, GVLQueue: 344, isOwnerAfterSchedulerLock: true, LockOwner: 88,
		EC: 48, NativeThread: 40, Pthread: 16, QueueNode: 72, BlockingRegion: 248, LockingMutex: 344, Name: 432,
		FrameSize: 56, InsnsInfo: 112, InsnSize: 12, LocalIseq: 168,
		Cache: AllocationCache{RactorOffset: 504, FirstOffset: 16, Stride: 16},
	}
	vm34 = VM{
		RactorNode: 432, Threads: 256, GVLOwner: 328, GVLQueue: 344, isOwnerAfterSchedulerLock: true, LockOwner: 88,
		EC: 48, NativeThread: 40, Pthread: 16, QueueNode: 72, BlockingRegion: 248, LockingMutex: 344, Name: 448,
		FrameSize: 56, InsnsInfo: 112, InsnSize: 12, LocalIseq: 168, CTrace: 260,
		MergesClauseFrames: true,
		Cache:              AllocationCache{RactorOffset: 512, IsIndirect: true, FirstOffset: 16, Stride: 16},
	}
	vm400 = VM{ // as in 4.0.0
		RactorNode: 360, Threads: 184, GVLOwner: 256, GVLQueue: 272, isOwnerAfterSchedulerLock: true, LockOwner: 88,
		EC: 48, NativeThread: 40, Pthread: 16, QueueNode: 72, BlockingRegion: 256, LockingMutex: 352, Name: 448,
		FrameSize: 56, InsnsInfo: 112, InsnSize: 12, LocalIseq: 176, CTrace: 268,
		MergesClauseFrames: true, HidesInternalFrames: true,
		Cache: AllocationCache{RactorOffset: 456, IsIndirect: true, FirstOffset: 16, Stride: 24},
	}
	vm406 = VM{ // as in 4.0.6
		RactorNode: 368, Threads: 184, GVLOwner: 256, GVLQueue: 280, isOwnerAfterSchedulerLock: true, LockOwner: 88,
		EC: 48, NativeThread: 40, Pthread: 16, QueueNode: 72, BlockingRegion: 264, LockingMutex: 360, Name: 456,
		FrameSize: 56, InsnsInfo: 112, InsnSize: 12, LocalIseq: 176, CTrace: 268,
		MergesClauseFrames: true, HidesInternalFrames: true,
		Cache: AllocationCache{RactorOffset: 464, IsIndirect: true, FirstOffset: 16, Stride: 24},
	}
)
