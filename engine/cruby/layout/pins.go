package layout

// The offsets and flags that determine whether an object is movable or pins other
// objects. They are the same in every version.
const (
	// TableType is the offset of the st_hash_type in an st_table.
	TableType = 8
	// DynamicSymbolID is the offset of the ID in an RSymbol. Only the IDScopeMask bits
	// of the ID are set until the Symbol is used as an ID.
	DynamicSymbolID = 32
	IDScopeMask     = 0xe
	// MethodEntryDefinition is the offset of rb_method_entry_t.def. From 3.1 the
	// definition's first word contains DefinitionOverloadFlag, which is iseq_overload.
	MethodEntryDefinition  = 16
	DefinitionOverloadFlag = 1 << 4
	// IseqIncompleteFlags is ISEQ_NOT_LOADED_YET and ISEQ_USE_COMPILE_DATA.
	IseqIncompleteFlags = 3 << 17
	// NeedMajorParentObject is the offset of rgengc.parent_object from [Layout.NeedMajor].
	NeedMajorParentObject = -8
)
