package heapwalk

import (
	"slices"
	"sync"

	"gcview/engine/proc"
)

// A linker maps the import slots of a process's images to symbol names, and
// resolves the imports that the dynamic linker has not bound yet. It is safe for
// concurrent use.
type linker struct {
	memory proc.Memory
	// libraries begins with the interpreter, as in the symbol search order of
	// extensions.
	libraries []*library
}

type library struct {
	*proc.Image
	getImports func() (map[proc.Address]proc.Import, error)
}

func newLinker(memory proc.AddressSpace, interpreter *proc.Image) (*linker, error) {
	mappings, err := memory.ListMappings()
	l := &linker{memory: memory}
	l.addImage(interpreter)
	for i, m := range mappings {
		// An image's first mapping is followed by its code. Data files are not read.
		isImage := m.Offset == 0 && m.Inode != 0 && slices.ContainsFunc(mappings[i:min(i+4, len(mappings))], func(next proc.Mapping) bool {
			return next.Path == m.Path && next.IsExecutable()
		})
		if isImage && m.Start != interpreter.Mapping.Start {
			if image, err := proc.ReadImage(memory, m); err == nil {
				l.addImage(image)
			}
		}
	}
	return l, err
}

func (l *linker) addImage(image *proc.Image) {
	l.libraries = append(l.libraries, &library{image, sync.OnceValues(image.ReadImports)})
}

// resolveImport returns the name of the symbol that is imported at slot, or "".
// target is 0 unless slot is still unbound.
func (l *linker) resolveImport(slot proc.Address) (name string, target proc.Address) {
	index := slices.IndexFunc(l.libraries, func(library *library) bool { return library.Extent().Contains(slot) })
	if index < 0 {
		return "", 0
	}
	owner := l.libraries[index]
	// If getImports fails, the call uses the slot's current value.
	imports, _ := owner.getImports()
	entry, ok := imports[slot]
	if !ok {
		return "", 0
	}
	name, _ = owner.ReadSymbolName(entry.SymbolIndex)
	// An unbound slot points back into its image's procedure linkage table.
	if current, _ := proc.ReadPointer(l.memory, slot); entry.IsLazy && owner.Extent().Contains(current) {
		for _, library := range slices.Concat([]*library{owner}, l.libraries) {
			if symbol, err := library.LookupSymbol(name); err == nil {
				return name, symbol.Start
			}
		}
	}
	return name, 0
}
