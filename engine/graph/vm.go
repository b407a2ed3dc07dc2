package graph

import (
	"slices"

	"gcview/engine/snapshot"
)

// The names of root groups in CRuby.
const (
	// FinalizerRoots holds one hidden Array of callables for each object with a finalizer.
	FinalizerRoots = "finalizers"
	// RegisteredRoots holds the C variables passed to rb_gc_register_address, up to Ruby 3.3.
	RegisteredRoots = "global_list"
	atExitRoots     = "end_proc"
	symbolRoots     = "global_symbols"
	vmRoots         = "vm"
)

const (
	symbolTableLabel  = "symbol table"
	threadStacksLabel = "thread stacks"
)

// rootLabels maps the name of a root group to its label in a path.
var rootLabels = map[string]string{
	vmRoots:              "VM",
	globalRoots:          "global variables",
	MachineRoots:         "machine stack",
	FinalizerRoots:       "finalizer table",
	atExitRoots:          "at_exit blocks (end_proc)",
	symbolRoots:          symbolTableLabel,
	RegisteredRoots:      "C global variables",
	"registered_globals": "C global variables",
}

func formatRootGroup(name string) string {
	if label, ok := rootLabels[name]; ok {
		return label
	}
	return name
}

// The values of [Kind.Class] for the VM's objects that the analyses identify.
const (
	methodEntryClass = "(ment)"
	methodCacheClass = "(VM/cc_table)"
	weakSetClass     = "(VM/concurrent_set)"
	// HiddenArrayClass is the class of an Array that Ruby code cannot access.
	HiddenArrayClass = "(hidden Array)"
)

// stepLabels maps the class of a VM object to its label in a path.
var stepLabels = map[string]string{
	methodEntryClass:      "(method)",
	methodCacheClass:      "(method cache)",
	"(callcache)":         "(call cache)",
	"(constcache)":        "(constant cache)",
	"(cref)":              "(lexical scope)",
	"(env)":               "(captured variables)",
	"(iclass)":            "(included module)",
	"(iseq)":              "(bytecode)",
	"(svar)":              "(special variables)",
	"(VM/pin_array_list)": "(objects registered from C)",
}

// nameVMTables populates [Graph.VMTables] from g.Roots.
func (g *Graph) nameVMTables() {
	g.VMTables = map[ID]string{}
	for _, group := range g.Roots {
		for _, id := range group.Objects {
			switch {
			case group.Name == symbolRoots:
				g.VMTables[id] = symbolTableLabel
			case g.Class(id) == "RubyVM" && len(g.References(id)) <= 1: // The size of RubyVM is the size of the VM's internal tables.
				g.VMTables[id] = "VM internal tables"
			case group.Name != vmRoots:
			case g.Class(id) == weakSetClass:
				g.VMTables[id] = "interned string table"
			default:
				g.nameSymbolTable(id)
			}
		}
	}
}

// nameSymbolTable searches the VM root object root for the symbol table. Ruby 3.4
// references the table from a linked list of registered objects, and older versions
// reference it directly.
func (g *Graph) nameSymbolTable(root ID) {
	visited := map[ID]bool{}
	for queue := []ID{root}; len(queue) > 0; queue = queue[1:] {
		switch id := queue[0]; {
		case g.isSymbolTable(id):
			g.VMTables[id] = symbolTableLabel
		case g.Class(id) == "(VM/pin_array_list)" && !visited[id]:
			visited[id] = true
			queue = append(queue, g.References(id)...)
		}
	}
}

// elementsPerSymbol is the stride of a chunk of the symbol table.
const elementsPerSymbol = 2

// isSymbolTable reports whether id has the structure of ruby_global_symbols.ids: a
// hidden Array of hidden Arrays, each with a String and a Symbol for 512 IDs.
func (g *Graph) isSymbolTable(id ID) bool {
	const chunkLength = elementsPerSymbol * 512
	chunks := g.References(id)
	if g.Class(id) != HiddenArrayClass || len(chunks) == 0 || g.Objects[chunks[0]].Length != chunkLength {
		return false
	}
	return !slices.ContainsFunc(chunks, func(chunk ID) bool { return g.Class(chunk) != HiddenArrayClass }) &&
		!slices.ContainsFunc(g.References(chunks[0]), func(entry ID) bool {
			return g.Objects[entry].Type != snapshot.TString && g.Objects[entry].Type != snapshot.TSymbol
		})
}

// getMethodOwner returns the module whose method table contains the method entry
// id. ok is false for any other object, and for the copy of an entry that Ruby
// caches for each class that includes the module.
func (g *Graph) getMethodOwner(id ID) (owner ID, ok bool) {
	if g.Objects[id].Type != snapshot.TImemo || g.Class(id) != methodEntryClass {
		return Root, false
	}
	hasIclass := false
	for _, to := range g.References(id) {
		o := &g.Objects[to]
		hasIclass = hasIclass || o.Type == snapshot.TIclass
		if owner == Root && o.isModule() {
			owner = to
		}
	}
	// A class's own entry references an iclass too, if the class prepends a module.
	return owner, owner != Root && (!hasIclass || g.Objects[owner].Type == snapshot.TClass)
}

// hasMethodTableOf reports whether id is owner, or the iclass to which prepend
// moved the methods of owner.
func (g *Graph) hasMethodTableOf(id, owner ID) bool {
	references := g.References(id)
	return id == owner || g.Objects[id].Type == snapshot.TIclass && references[len(references)-1] == owner
}

// isImplementationDetail reports whether id only implements part of parent, as a
// method table, a singleton class or a shared buffer does. Its memory is
// attributed to parent.
func (g *Graph) isImplementationDetail(id, parent ID) bool {
	switch o := &g.Objects[id]; o.Type {
	case snapshot.TImemo:
		return g.Class(id) != "(env)"
	case snapshot.TArray:
		return g.Objects[parent].Flags&SharesBuffer != 0
	case snapshot.TClass:
		return g.lookupName(id) == "" && g.Objects[parent].isModule()
	default:
		return o.Type == snapshot.TIclass || g.Class(id) == methodCacheClass
	}
}
