package malloc

import (
	"path"
	"slices"
	"strings"

	"gcview/engine/proc"
)

// The names of the allocators that have an implementation of [Allocator].
const (
	Glibc    = "glibc"
	Jemalloc = "jemalloc"
)

// slotCachePageCount is sufficient for the global offset table of libruby.
const slotCachePageCount = 16

// signatureSymbols identifies an allocator by a symbol that only it exports. The
// order matters if an image matches several.
var signatureSymbols = []struct{ allocator, symbol string }{
	{"tcmalloc", "tc_malloc"},
	{"tcmalloc", "TCMallocInternalMalloc"},
	{"mimalloc", "mi_malloc"},
	{Jemalloc, "mallctl"},
	{Jemalloc, "je_mallctl"},
	{Glibc, "gnu_get_libc_version"},
	{"musl", "__dls3"},
}

// A Library is a loaded image that may implement malloc.
type Library struct {
	// Allocator is the name of the implementation, or "" if it is not recognized.
	Allocator string
	Image     *proc.Image
}

// GetName returns the allocator's name or, if it is not recognized, the file name.
func (l Library) GetName() string {
	if l.Allocator != "" {
		return l.Allocator
	}
	return path.Base(l.Image.Mapping.Path)
}

// FindLibraries returns the image that serves the allocations of client, which must
// have called calloc. If that image is not recognized it may be a wrapper, so the
// loaded copies of jemalloc and glibc follow it. The result is empty if the process
// cannot be read.
func FindLibraries(memory proc.Memory, maps []proc.Mapping, client *proc.Image) []Library {
	provider := findProvider(memory, maps, client)
	if provider == nil {
		return nil
	}
	libraries := []Library{identifyImage(provider)}
	if libraries[0].Allocator != "" {
		return libraries
	}
	for _, m := range maps {
		name := path.Base(m.Path)
		if m.Offset != 0 || !strings.HasPrefix(name, "libjemalloc") && !m.IsGlibc() {
			continue
		}
		if image, err := proc.ReadImage(memory, m); err == nil {
			libraries = append(libraries, identifyImage(image))
		}
	}
	return libraries
}

// findProvider returns the image to which the dynamic linker bound client's import
// of calloc, or client if it is linked statically with its allocator.
func findProvider(memory proc.Memory, maps []proc.Mapping, client *proc.Image) *proc.Image {
	imports, err := client.ReadImports()
	if err != nil {
		return nil
	}
	slots, clientExtent := NewWordCache(memory, slotCachePageCount), client.Extent()
	for slot, entry := range imports {
		// A slot that points into client is unbound, or bound to its own definition.
		function := slots.ReadWord(slot)
		if clientExtent.Contains(function) {
			continue
		}
		if name, _ := client.ReadSymbolName(entry.SymbolIndex); name == "calloc" {
			return findImageAt(memory, maps, function)
		}
	}
	return client
}

// findImageAt returns the image whose code contains function, or nil.
func findImageAt(memory proc.Memory, maps []proc.Mapping, function proc.Address) *proc.Image {
	index := slices.IndexFunc(maps, func(m proc.Mapping) bool { return m.Contains(function) })
	for _, m := range slices.Backward(maps[:index+1]) {
		if m.Offset == 0 && m.Path == maps[index].Path {
			if image, err := proc.ReadImage(memory, m); err == nil {
				return image
			}
		}
	}
	return nil
}

func identifyImage(image *proc.Image) Library {
	for _, signature := range signatureSymbols {
		if _, err := image.LookupSymbol(signature.symbol); err == nil {
			return Library{signature.allocator, image}
		}
	}
	return Library{Image: image}
}
