package layout

// Object describes the objects of one minor version.
type Object struct {
	// Undefined is Qundef.
	Undefined uint64
	// OldFlags are the flags that are set in an old-generation object.
	OldFlags uint64
	// LastOperatorID is tLAST_OP_ID: larger IDs have their kind in the low 4 bits.
	LastOperatorID uint64
	// SharedFlag marks a String or Array whose buffer belongs to a shared root.
	SharedFlag uint64

	// EmbeddedString is the offset of a short String's bytes. If it is 16, the
	// length is in the flags.
	EmbeddedString int
	// ArrayRootFlag marks a shared root, and ArrayTransientFlag a buffer in the
	// transient heap. ArrayLengthMask applies to the flags from bit 15.
	ArrayRootFlag, ArrayTransientFlag, ArrayLengthMask uint64
	// StructLengthMask applies to the flags from bit 13.
	StructLengthMask uint64

	// HashDefault is the offset of ifnone. If HasInlineHash is true, the table follows
	// ifnone in the slot; otherwise offset 16 points to the table.
	HashDefault   int
	HasInlineHash bool

	Fields Fields
	Class  Class

	// TypedDataFlag indicates typed data, whose type pointer is then at offset 24. If
	// TypedDataFlag is 0, the word at offset 24 indicates typed data, and the type
	// pointer is at offset 16.
	TypedDataFlag uint64
	// HasCoreSet is true if a Set is a T_DATA that contains a set_table.
	HasCoreSet bool
	// ImemoNames is indexed by imemo_type.
	ImemoNames []string

	// LocalTable and LocalTableSize are offsets in rb_iseq_constant_body. The size
	// field is 4 bytes.
	LocalTable, LocalTableSize int
	// HasFixnumLine is set if first_lineno is a VALUE and not an int.
	HasFixnumLine bool

	// ContextFiber, ContextLocals and ContextMachineStack are offsets in
	// rb_execution_context_t. The fiber pointer is followed by the thread pointer, and
	// the machine stack's start by its end and its maximum size.
	ContextFiber, ContextLocals, ContextMachineStack int
	// HasHashedLocals is set if fiber-local variables are in an st_table and not
	// in an rb_id_table.
	HasHashedLocals bool
}

// Fields describes where a T_OBJECT stores its instance variables.
type Fields struct {
	// The variables are in the slot, from offset 16, if flags&EmbedMask == EmbedValue.
	// Otherwise Pointer is the offset of their address.
	EmbedMask, EmbedValue uint64
	Pointer               int
	// HasShapes is set if the upper half of the flags is a shape ID. The variables
	// are in a hash table if ID&ComplexMask == ComplexValue.
	HasShapes                 bool
	ComplexMask, ComplexValue uint32
	// GenericMask selects the flags that are nonzero if an object other than a T_OBJECT
	// has instance variables.
	GenericMask uint64
}

// Class describes a class or module.
type Class struct {
	SingletonFlag uint64
	Superclass    int
	// Constants is the offset of the constant table: in the rb_classext_t that
	// [ClassExtension] points to if HasExternalExtension, and otherwise in the slot.
	Constants            int
	HasExternalExtension bool
	// If Path is 0, the name and the attached object are hidden instance variables.
	// They are indexed by shape if VMShapes, the offset of the shape list in rb_vm_t,
	// is nonzero, and are otherwise stored in a table.
	Path, Attached, VMShapes int
}

// The flags that are the same in every version.
const (
	TypeMask = 0x1f
	// AgeShift locates the two bits of an object's age through 3.2.
	AgeShift   = 5
	FrozenFlag = 1 << 11
	ImemoShift = 12
	ImemoMask  = 0xf
	// EmbedFlag is set in an Array that is embedded, and in a String that is not.
	EmbedFlag = 1 << 13
	// HashTableFlag selects an st_table instead of an array of pairs, whose bound
	// is in 4 bits from HashBoundShift.
	HashTableFlag  = 1 << 15
	HashBoundShift = 20
	// StringEncodingMask applies to the flags from StringEncodingShift.
	StringEncodingShift = 22
	StringEncodingMask  = 0x7f
	// StringNoFreeFlag marks a String that does not own its buffer.
	StringNoFreeFlag = 1 << 30
	// FinalizeFlag marks an object that has a finalizer.
	FinalizeFlag = 1 << 7
)

// The values of imemo_type that are the same in every version.
const (
	ImemoEnv    = 0
	ImemoSvar   = 2
	ImemoMethod = 6
	ImemoIseq   = 7
)

// The offsets in objects that are the same in every version.
const (
	// MinSlotSize is the size of the smallest slot.
	MinSlotSize = 40
	ObjectClass = 8
	// ObjectBody is where the embedded contents of most types begin.
	ObjectBody = 16

	StringLength   = 16
	StringPointer  = 24
	StringCapacity = 32 // or the shared root

	ArrayLength   = 16
	ArrayCapacity = 24 // or the shared root
	ArrayPointer  = 32

	StructLength  = 16
	StructPointer = 24

	SymbolString = 24

	DataPointer = 32 // or the start of an embedded struct

	ClassExtension = 24 // through 3.1
	// ExtensionVariables is the st_table of a class's variables, through 3.1.
	ExtensionVariables = 8
	// ClassVariables points to a class's variables on 3.2.
	ClassVariables = 32
	// ConstantValue is in rb_const_entry_t.
	ConstantValue = 8

	// In rb_shape_t on 3.2:
	ShapeName      = 8
	ShapeNextIndex = 16 // 4 bytes
	ShapeParent    = 28 // 4 bytes
	ShapeSize      = 32

	// In rb_env_t:
	EnvObjectIseq   = 8
	EnvObjectValues = 24
	EnvObjectCount  = 32 // 4 bytes

	// In rb_proc_t and rb_binding_t:
	BlockSelf = 0
	BlockCode = 16
	BlockType = 24 // 4 bytes; 0 for an iseq

	// In rb_global_variable, which is the first field of rb_global_entry:
	GlobalData = 8

	// MachineRegisters is the jmp_buf of saved registers, relative to
	// [Object.ContextMachineStack].
	MachineRegisters = 24

	// In rb_context_t, relative to its execution context. The size is in words.
	FiberSavedStack     = -24
	FiberSavedStackSize = -8
)

// The offsets in CRuby's hash tables, which are the same in every version.
const (
	// In st_table. The first three bytes determine its allocated size.
	TableCount   = 16
	TableBins    = 24
	TableStart   = 32
	TableBound   = 40
	TableEntries = 48
	TableSize    = 56
	// In st_table_entry, whose hash has all bits set once it is deleted:
	EntryKey   = 8
	EntryValue = 16
	EntrySize  = 24

	// In set_table, whose first three bytes are those of st_table, and in set_table_entry:
	SetTableCount = 16
	SetEntrySize  = 16

	// In rb_id_table:
	IDTableCapacity = 0 // 4 bytes
	IDTableCount    = 4 // 4 bytes
	IDTableItems    = 16
	IDTableSize     = 24
	// In item_t of rb_id_table, which begins with the 4-byte serial of an ID, or 0:
	ItemValue = 8
	ItemSize  = 16
)

// The offsets in the allocation tracer of objspace.so.
const (
	// In traceobj_arg:
	TracerNewObjectHook = 8
	TracerFreeHook      = 16
	TracerObjects       = 24
	TracerSize          = 40
	// In allocation_info:
	AllocationFlags      = 8
	AllocationClass      = 16
	AllocationPath       = 24
	AllocationLine       = 32
	AllocationMethod     = 48
	AllocationGeneration = 56
	AllocationSize       = 64
)

var (
	commonImemoNames  = []string{"env", "cref", "svar", "throw_data", "ifunc", "memo", "ment", "iseq", "tmpbuf"}
	classicImemoNames = append(commonImemoNames[:9:9], "ast", "parser_strterm", "callinfo", "callcache", "constcache")

	indexedFields = Fields{EmbedMask: 1 << 13, EmbedValue: 1 << 13, Pointer: 24, GenericMask: 1 << 10}
)

// deriveObjectLayout returns a copy of base modified by change, so that each
// version lists only its differences from the previous version.
func deriveObjectLayout(base Object, change func(*Object)) Object {
	change(&base)
	return base
}

var (
	object27 = Object{
		Undefined: 0x34, OldFlags: 3 << 5, LastOperatorID: 168, SharedFlag: 1 << 14,
		EmbeddedString: 16, ArrayRootFlag: 1 << 17, ArrayTransientFlag: 1 << 25, ArrayLengthMask: 3, StructLengthMask: 3,
		HashDefault: 24, Fields: indexedFields, ImemoNames: classicImemoNames,
		Class:      Class{SingletonFlag: 1 << 12, Superclass: 16, Constants: 24, HasExternalExtension: true},
		LocalTable: 152, LocalTableSize: 232, HasFixnumLine: true,
		ContextFiber: 48, ContextLocals: 64, ContextMachineStack: 152, HasHashedLocals: true,
	}
	object30 = deriveObjectLayout(object27, func(o *Object) { o.HasHashedLocals = false })
	object31 = deriveObjectLayout(object30, func(o *Object) {
		o.LastOperatorID, o.LocalTableSize = 169, 240
		o.ContextFiber, o.ContextLocals, o.ContextMachineStack = 40, 56, 144
	})
	object32 = deriveObjectLayout(object31, func(o *Object) {
		o.Undefined, o.EmbeddedString, o.ArrayRootFlag, o.ArrayLengthMask = 0x24, 24, 1<<24, 0x7f
		o.Fields.Pointer, o.Fields.HasShapes, o.Fields.ComplexMask, o.Fields.ComplexValue = 16, true, ^uint32(0), 11
		o.Class.Constants, o.Class.HasExternalExtension, o.Class.VMShapes = 40, false, 376
		o.LocalTable, o.LocalTableSize, o.HasFixnumLine, o.ContextMachineStack = 144, 232, false, 152
	})
	object33 = deriveObjectLayout(object32, func(o *Object) {
		o.OldFlags, o.ArrayTransientFlag, o.StructLengthMask = 1<<5, 0, 0x7f
		o.HashDefault, o.HasInlineHash = 16, true
		o.Class.Path, o.Class.Attached, o.Class.VMShapes = 152, 128, 0
	})
	object34 = deriveObjectLayout(object33, func(o *Object) {
		o.LastOperatorID, o.SharedFlag, o.Fields.ComplexValue = 170, 1<<12, 2
		o.Class.SingletonFlag, o.ContextMachineStack = 1<<13, 144
	})
	object40 = deriveObjectLayout(object34, func(o *Object) {
		o.LastOperatorID, o.TypedDataFlag, o.HasCoreSet = 171, 1<<6, true
		o.Fields = Fields{
			EmbedMask: 1 << 16, Pointer: 16, HasShapes: true, ComplexMask: 1 << 27, ComplexValue: 1 << 27,
			GenericMask: (1<<19 - 1 | 1<<27) << 32,
		}
		o.Class.Superclass, o.Class.Constants, o.Class.Attached = 32, 56, 136
		o.ImemoNames = append(commonImemoNames[:9:9], "cvar_entry", "callinfo", "callcache", "constcache", "fields")
		o.LocalTableSize, o.ContextLocals, o.ContextMachineStack = 240, 72, 176
	})
)
