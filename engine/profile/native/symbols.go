package native

import (
	"bufio"
	"cmp"
	"debug/elf"
	"io"
	"math"
	"os"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/ianlancetaylor/demangle"

	"gcview/engine/profile/stacks"
)

// A symbolTable lists a library's functions, sorted by address.
type symbolTable []symbol

type symbol struct {
	start, end uint64
	name       string
}

func newFunctionTable(symbols []elf.Symbol) (t symbolTable) {
	for _, s := range symbols {
		if kind := elf.ST_TYPE(s.Info); (kind == elf.STT_FUNC || kind == elf.STT_GNU_IFUNC) && s.Size > 0 {
			t = append(t, symbol{s.Value, s.Value + s.Size, s.Name})
		}
	}
	return t.sortAndDeduplicate()
}

// sortAndDeduplicate sorts t by address and keeps the shortest alias of each
// function: malloc, not __libc_malloc.
func (t symbolTable) sortAndDeduplicate() symbolTable {
	slices.SortFunc(t, func(a, b symbol) int {
		if a.start != b.start {
			return cmp.Compare(a.start, b.start)
		}
		return cmp.Or(cmp.Compare(len(a.name), len(b.name)), cmp.Compare(a.name, b.name))
	})
	return slices.CompactFunc(t, func(a, b symbol) bool { return a.start == b.start })
}

// symbolSuffixPattern matches a symbol's version, and the suffixes that compilers
// add to split or cloned functions.
var symbolSuffixPattern = regexp.MustCompile(`(\.(cold|isra|part|constprop|lto_priv|llvm|localalias)\b|@).*`)

// lookupName returns the demangled name of the function that contains address, or
// "".
func (t symbolTable) lookupName(address uint64) string {
	i := sort.Search(len(t), func(i int) bool { return t[i].start > address }) - 1
	if i < 0 || address >= t[i].end {
		return ""
	}
	return demangle.Filter(symbolSuffixPattern.ReplaceAllString(t[i].name, ""), demangle.NoParams, demangle.NoTemplateParams)
}

// KernelSymbols symbolises kernel addresses.
type KernelSymbols struct {
	symbols symbolTable
	frames  map[uint64]stacks.Frame
}

// LoadKernelSymbols reads /proc/kallsyms. If the addresses are hidden from this
// user, every kernel frame is named "[kernel]".
func LoadKernelSymbols() *KernelSymbols {
	k := &KernelSymbols{frames: map[uint64]stacks.Frame{}}
	if f, err := os.Open("/proc/kallsyms"); err == nil {
		defer f.Close() //nolint:errcheck // The file is read-only.
		k.symbols = parseKallsyms(f)
	}
	return k
}

// parseKallsyms parses lines of "ADDRESS TYPE NAME", which include no symbol sizes.
func parseKallsyms(r io.Reader) (t symbolTable) {
	for lines := bufio.NewScanner(r); lines.Scan(); {
		fields := strings.Fields(lines.Text())
		if len(fields) < 3 || !strings.ContainsAny(fields[1], "tTwW") {
			continue
		}
		if start, err := strconv.ParseUint(fields[0], 16, 64); err == nil && start != 0 {
			t = append(t, symbol{start, math.MaxUint64, fields[2]})
		}
	}
	return t.sortAndDeduplicate()
}

// LookupFrame returns the frame of an address in the kernel.
func (k *KernelSymbols) LookupFrame(pc uint64) stacks.Frame {
	frame, ok := k.frames[pc]
	if !ok {
		frame = stacks.Frame{Kind: stacks.Kernel, Name: cmp.Or(k.symbols.lookupName(pc), "[kernel]")}
		k.frames[pc] = frame
	}
	return frame
}
