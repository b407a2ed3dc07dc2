// Package cruby locates an unmodified CRuby in an address space: a running process,
// a copy of one, or a core file.
//
// [Load] finds rb_objspace without debug information, by interpreting two exported
// getters, and selects the [layout.Layout] of that version. Neither this package
// nor its subpackages use a clock, a pid or a file, and they never write to memory.
package cruby

import (
	"errors"
	"fmt"
	"path"
	"strings"

	"gcview/engine/cruby/gc"
	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
	"gcview/engine/proc/arch"
	"gcview/engine/proc/arch/emulator"
)

// Errors for an address space that cannot be loaded.
var (
	ErrNotRuby     = errors.New("not a Ruby")
	ErrUnsupported = errors.New("not supported")
	// ErrStarting indicates that the interpreter has not initialized its heap yet.
	ErrStarting = errors.New("still starting")
)

// A Ruby is a CRuby interpreter in an address space.
type Ruby struct {
	gc.Collector
	// Image contains the interpreter: libruby, or a static executable.
	Image *proc.Image
	// Architecture is that of Image.
	Architecture *arch.Architecture
	// ABI is valid once objspace is located.
	ABI layout.ABI
	// Release is RUBY_VERSION, such as "3.4.8".
	Release string
	// VM is the address of rb_vm_t.
	VM proc.Address
}

// Load finds the interpreter in memory and locates its collector.
func Load(memory proc.AddressSpace) (*Ruby, error) {
	ruby, err := Identify(memory)
	if err != nil {
		return nil, err
	}
	if err := ruby.LocateObjspace(); err != nil {
		return nil, err
	}
	return ruby, nil
}

// Identify is the first step of [Load]. It sets only Image, Architecture and Release, so
// it also succeeds for an unsupported release.
func Identify(memory proc.AddressSpace) (*Ruby, error) {
	maps, err := memory.ListMappings()
	if err != nil || len(maps) == 0 {
		return nil, proc.ErrExited
	}
	for _, m := range findInterpreterMappings(maps) {
		image, err := proc.ReadImage(memory, m)
		if err != nil {
			continue
		}
		if version, err := image.LookupSymbol("ruby_version"); err == nil {
			release, err := proc.ReadString(memory, version.Start, 32)
			return &Ruby{AddressSpace: memory, Image: image, Architecture: arch.Find(image.Machine), Release: release}, err
		}
	}
	return nil, ErrNotRuby
}

// findInterpreterMappings returns the first mappings of the images that may contain
// the interpreter: libruby, and each file with executable code that is not named
// as a shared library. libruby is listed first, because an executable linked with
// it can have a copy of ruby_version but none of its code.
func findInterpreterMappings(maps []proc.Mapping) []proc.Mapping {
	hasCode := map[string]bool{}
	for _, m := range maps {
		if strings.Contains(m.Perms, "x") {
			hasCode[m.Path] = true
		}
	}
	var libraries, programs []proc.Mapping
	for _, m := range maps {
		switch name := path.Base(m.Path); {
		case m.Offset != 0 || m.Inode == 0:
		case strings.HasPrefix(name, "libruby"):
			libraries = append(libraries, m)
		case strings.HasPrefix(name, "ruby"), hasCode[m.Path] && !strings.Contains(name+".", ".so."):
			programs = append(programs, m)
		}
	}
	return append(libraries, programs...)
}

// LocateObjspace selects the layout and finds objspace. Its offset in rb_vm_t
// varies between patch releases, so it is always decoded from the getters.
func (r *Ruby) LocateObjspace() error {
	if _, isRunning := r.AddressSpace.(*proc.Process); isRunning && r.Architecture != arch.Host {
		// The kernel would report the registers and stacks of the emulator.
		return fmt.Errorf("a Ruby for %s that is emulated on %s is %w: run a Ruby for %[2]s", r.Architecture.Name, arch.Host.Name, ErrUnsupported)
	}
	if r.Layout = layout.Find(r.Release); r.Layout == nil {
		return fmt.Errorf("version %s of Ruby is %w: this gcview reads %s to %s",
			r.Release, ErrUnsupported, layout.All[0].Version, layout.All[len(layout.All)-1].Version)
	}
	countLoads, err := r.traceGetter("rb_gc_count")
	if err != nil {
		return err
	}
	flagsLoads, err := r.traceGetter("rb_during_gc")
	if err != nil {
		return err
	}
	// The dynamic linker maps libruby before the C library, so the mappings are complete only
	// after a getter has found the VM.
	r.ABI = layout.FindABI(r.Image.Machine, r.hasGlibcMapping())
	r.Layout = r.Layout.ConvertToABI(r.ABI).ConvertToPageSize(r.GetPageSize())

	count, flags := countLoads[len(countLoads)-1], flagsLoads[len(flagsLoads)-1]
	if count.Base != flags.Base || count.Offset != r.Layout.GCCount || !r.readsDuringGCFlag(flags) {
		return r.NewLayoutError(fmt.Errorf("its count and flags are at offsets %d and %d, not %d and %d",
			count.Offset, flags.Offset, r.Layout.GCCount, r.Layout.Flags))
	}
	r.Objspace = count.Base
	for _, load := range countLoads {
		if proc.Address(load.Value) == r.Objspace {
			r.VM = load.Base
		}
	}
	return nil
}

// readsDuringGCFlag reports whether load, the last of rb_during_gc, reads the layout's
// during_gc. On arm64 a compiler may load the aligned word that contains the flags, and then
// the function must return true if no other bit of that word is set.
func (r *Ruby) readsDuringGCFlag(load emulator.Load) bool {
	if load.Offset != r.Layout.Flags&^7 || load.Offset == r.Layout.Flags {
		return load.Offset == r.Layout.Flags
	}
	getter, err := r.Image.LookupSymbol("rb_during_gc")
	if err != nil {
		return false
	}
	m := emulator.NewMachine(r.Architecture.InstructionSet, r, nil)
	m.Patch(load.Base.Add(load.Offset), 8, uint64(layout.FlagDuringGC)<<(r.Layout.Flags%8*8))
	result, err := m.CallGetter(getter.Start)
	return err == nil && uint32(result) == 1
}

// traceGetter returns the memory loads of the exported getter name. The last load
// reads a field of objspace.
func (r *Ruby) traceGetter(name string) ([]emulator.Load, error) {
	getter, err := r.Image.LookupSymbol(name)
	if err != nil {
		return nil, r.NewLayoutError(err)
	}
	loads, err := emulator.TraceGetter(r.Architecture.InstructionSet, r, getter.Start)
	if _, unmapped := errors.AsType[*proc.FaultError](err); unmapped {
		return nil, ErrStarting // An intermediate pointer is still null, or not yet relocated.
	}
	if err == nil && len(loads) == 0 {
		err = fmt.Errorf("%s performs no memory loads", name)
	}
	if err != nil {
		return nil, r.NewLayoutError(err)
	}
	return loads, nil
}

// NewLayoutError returns an [ErrUnsupported] for a build that does not match
// r.Layout. If cause is [proc.ErrExited], it returns cause unchanged.
func (r *Ruby) NewLayoutError(cause error) error {
	if errors.Is(cause, proc.ErrExited) {
		return cause
	}
	return fmt.Errorf("this build of Ruby %s is %w (%w): a patched or modular collector cannot be read, but its heap dumps can",
		r.Release, ErrUnsupported, cause)
}
