package proc

import (
	"path"
	"sort"
	"strings"
)

// FindMapping returns the mapping that contains address. mappings must be in
// ascending order of address.
func FindMapping(mappings []Mapping, address Address) (m Mapping, ok bool) {
	index := sort.Search(len(mappings), func(i int) bool { return mappings[i].End > address })
	if index == len(mappings) || !mappings[index].Contains(address) {
		return Mapping{}, false
	}
	return mappings[index], true
}

// IsGlibc reports whether m maps a part of glibc's shared library.
func (m Mapping) IsGlibc() bool {
	name := path.Base(m.Path)
	return name == "libc.so.6" || strings.HasPrefix(name, "libc-2.")
}
