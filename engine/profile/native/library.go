package native

import (
	"bytes"
	"debug/elf"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path"

	"gcview/engine/proc"
	"gcview/engine/proc/arch"
	"gcview/engine/profile/stacks"
)

// vdsoPath is the label of the library that the kernel maps, which has no file.
const vdsoPath = "[vdso]"

// debugRoot is the directory in which distributions install separate debug symbols.
const debugRoot = "/usr/lib/debug"

// A library is a loaded executable or shared library.
type library struct {
	process      *proc.Process
	firstMapping proc.Mapping

	// The following fields are set by load.
	bias     proc.Address
	symbols  symbolTable
	stripped bool
	frames   frameTable
	// stubs is the procedure linkage table.
	stubs        proc.Range
	instructions map[proc.Address]*instructionInfo
}

// An instructionInfo is the symbolised frame and unwind rule of one instruction.
type instructionInfo struct {
	frame stacks.Frame
	rule  unwindRule
}

func (l *library) lookupInstruction(pc proc.Address) *instructionInfo {
	if l.instructions == nil {
		l.load()
	}
	s := l.instructions[pc]
	if s != nil {
		return s
	}
	s = &instructionInfo{frame: stacks.Frame{Kind: stacks.Native, Name: l.symbols.lookupName(uint64(pc - l.bias)), Path: l.firstMapping.Path}}
	function, found := l.frames.findRule(arch.Host, pc, &s.rule)
	if !found && arch.Host.HasLinkRegister() && l.stubs.Contains(pc) {
		s.rule = stubRule
	} else if !found {
		s.rule = getFramePointerRule(arch.Host)
	}
	if s.frame.Name == "" {
		s.frame.Name = path.Base(l.firstMapping.Path)
		if found { // The offset distinguishes functions, and addr2line can resolve it later.
			s.frame.Name += fmt.Sprintf("+%v", function-l.bias)
		}
	}
	l.instructions[pc] = s
	return s
}

// load reads the library's symbols and unwind table. Errors are ignored and leave
// functions without names or without rules.
func (l *library) load() {
	l.instructions = map[proc.Address]*instructionInfo{}
	image, err := proc.ReadImage(l.process, l.firstMapping)
	if err != nil {
		return
	}
	l.bias, l.frames = image.Bias, readFrameTable(l.process, image.FindSegment(elf.PT_GNU_EH_FRAME))

	var content io.ReaderAt
	if l.firstMapping.Path == vdsoPath {
		mapped, _ := proc.ReadStruct(l.process, l.firstMapping.Start, l.firstMapping.Size()) // After an error, elf.NewFile rejects the zeroed buffer.
		content = bytes.NewReader(mapped)
	} else if f, err := l.process.OpenFile(l.firstMapping); err == nil {
		defer f.Close() //nolint:errcheck // The file is read-only.
		content = f
	} else {
		return
	}
	if file, err := elf.NewFile(content); err == nil {
		l.symbols = l.loadSymbols(file)
		if section := file.Section(".plt"); section != nil {
			l.stubs = proc.Range{Start: l.bias + proc.Address(section.Addr), End: l.bias + proc.Address(section.Addr+section.Size)}
		}
	}
}

// loadSymbols returns the first available of file's symbol table, its separate
// debug symbols and its dynamic symbols.
func (l *library) loadSymbols(file *elf.File) symbolTable {
	if symbols, err := file.Symbols(); err == nil {
		return newFunctionTable(symbols)
	}
	// Debug symbols for a container's library may be installed in the container or on
	// the host.
	pathInRoot, _ := l.process.TrimRoot(l.firstMapping.Path)
	if symbols := findDebugSymbols(file, proc.Path(l.process.PID, "root"), path.Dir(pathInRoot)); symbols != nil {
		return newFunctionTable(symbols)
	}
	if symbols := findDebugSymbols(file, "/", path.Dir(l.firstMapping.Path)); symbols != nil {
		return newFunctionTable(symbols)
	}
	l.stripped = true
	symbols, _ := file.DynamicSymbols() // The file may have no dynamic symbols.
	return newFunctionTable(symbols)
}

// findDebugSymbols searches for the separate debug symbols of file, which is in
// dir, as GDB does: by build id, then by the name and checksum in .gnu_debuglink.
func findDebugSymbols(file *elf.File, root, dir string) []elf.Symbol {
	const noteHeader = 16
	if note := readSection(file, ".note.gnu.build-id"); len(note) > noteHeader+1 {
		id := hex.EncodeToString(note[noteHeader:])
		if symbols := readSymbols(path.Join(root, debugRoot, ".build-id", id[:2], id[2:]+".debug"), nil); symbols != nil {
			return symbols
		}
	}
	link := readSection(file, ".gnu_debuglink")
	name, rest, _ := bytes.Cut(link, []byte{0})
	if len(rest) < 4 {
		return nil
	}
	checksum := link.Uint32(len(link) - 4)
	for _, searchDir := range []string{dir, path.Join(dir, ".debug"), path.Join(debugRoot, dir)} {
		if symbols := readSymbols(path.Join(root, searchDir, path.Base(string(name))), &checksum); symbols != nil {
			return symbols
		}
	}
	return nil
}

func readSection(file *elf.File, name string) (data proc.Struct) {
	if s := file.Section(name); s != nil {
		data, _ = s.Data() // A corrupt section is treated as absent.
	}
	return data
}

// readSymbols returns the symbols of the file name, or nil if checksum is non-nil
// and does not match.
func readSymbols(name string, checksum *uint32) []elf.Symbol {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	f, err := os.Open(name)
	if err != nil {
		return nil
	}
	defer f.Close() //nolint:errcheck // The file is read-only.
	if checksum != nil {
		sum := crc32.NewIEEE()
		if _, err := io.Copy(sum, f); err != nil || sum.Sum32() != *checksum {
			return nil
		}
	}
	file, err := elf.NewFile(f)
	if err != nil {
		return nil
	}
	symbols, _ := file.Symbols() // nil if the file has no symbol table
	return symbols
}
