package mallocprobe

import (
	"errors"
	"fmt"
	"slices"

	"gcview/engine/proc"
	"gcview/engine/proc/arch"
)

// A signature gives the positions of a function's arguments, from 1. 0 means none.
type signature struct {
	// freed is the block that the function frees.
	freed int
	// The function allocates size times count bytes, and stores the block at result.
	size, count, result int
}

// signatures lists the entry points of glibc, musl and jemalloc. An allocator that
// defines C++'s operators does not call malloc and free from them.
var signatures = []struct {
	signature
	names []string
}{
	{signature{size: 1}, []string{"malloc", "valloc", "mallocx", "_Znwm", "_Znam", "_ZnwmRKSt9nothrow_t", "_ZnamRKSt9nothrow_t"}},
	{signature{count: 1, size: 2}, []string{"calloc"}},
	{signature{freed: 1, size: 2}, []string{"realloc", "rallocx"}},
	{signature{size: 2}, []string{"aligned_alloc", "memalign"}},
	{signature{result: 1, size: 3}, []string{"posix_memalign"}},
	{signature{freed: 1}, []string{
		"free", "free_sized", "free_aligned_sized", "dallocx", "sdallocx",
		"_ZdlPv", "_ZdaPv", "_ZdlPvm", "_ZdaPvm", "_ZdlPvRKSt9nothrow_t", "_ZdaPvRKSt9nothrow_t",
	}},
}

// A function is an entry point of the allocator.
type function struct {
	signature
	name string
	// address is that of the probed instruction.
	address proc.Address
}

// An Allocator is the library or executable that defines a process's malloc.
type Allocator struct {
	// Text is the mapping that contains the functions.
	Text      proc.Mapping
	functions []function
}

// FindAllocator returns the allocator that the code of image calls.
func FindAllocator(process *proc.Process, image *proc.Image) (*Allocator, error) {
	malloc, err := resolveMalloc(process, image)
	if err != nil {
		return nil, err
	}
	maps, err := proc.ReadMaps(process.PID)
	if err != nil {
		return nil, err
	}
	index := slices.IndexFunc(maps, func(m proc.Mapping) bool { return m.Contains(malloc) && m.IsExecutable() && m.Inode != 0 })
	if index < 0 {
		return nil, fmt.Errorf("malloc is at %v, which is in no executable file", malloc)
	}
	a := &Allocator{Text: maps[index]}
	for index > 0 && (maps[index].Offset != 0 || maps[index].Inode != a.Text.Inode) {
		index--
	}
	library, err := proc.ReadImage(process, maps[index])
	if err != nil {
		return nil, err
	}
	isProbed := map[proc.Address]bool{} // Some names are aliases.
	for _, group := range signatures {
		for _, name := range group.names {
			symbol, err := library.LookupSymbol(name)
			switch {
			case err == nil && !isProbed[symbol.Start] && a.Text.Contains(symbol.Start):
				isProbed[symbol.Start] = true
				address := symbol.Start
				if arch.Host == arch.AMD64 {
					address = findProbeAddress(process, address, group.signature)
				}
				a.functions = append(a.functions, function{group.signature, name, address})
			case err != nil && (!errors.Is(err, proc.ErrNoSymbol) || name == "malloc" || name == "free"):
				return nil, err
			}
		}
	}
	return a, nil
}

// resolveMalloc returns the address that the dynamic linker bound image's import of
// malloc to, or that of image's own definition.
func resolveMalloc(process *proc.Process, image *proc.Image) (proc.Address, error) {
	imports, err := image.ReadImports()
	if err != nil {
		return 0, err
	}
	for entry, symbol := range imports {
		if name, _ := image.ReadSymbolName(symbol.SymbolIndex); name == "malloc" { // An unreadable name is not a match.
			return proc.ReadPointer(process, entry)
		}
	}
	symbol, err := image.LookupSymbol("malloc")
	if errors.Is(err, proc.ErrNoSymbol) {
		err = fmt.Errorf("%s neither imports nor exports malloc", image.Mapping.Path)
	}
	return symbol.Start, err
}
