package cruby

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"gcview/engine/proc"
	"gcview/engine/proc/arch/emulator"
)

// hasGlibcMapping reports whether the address space maps glibc as a shared library.
func (r *Ruby) hasGlibcMapping() bool {
	maps, _ := r.ListMappings() // A process that has exited has no mappings.
	return slices.ContainsFunc(maps, proc.Mapping.IsGlibc)
}

// findLibc returns the image of the C library, or nil if it is not a shared library.
func (r *Ruby) findLibc() *proc.Image {
	maps, _ := r.ListMappings() // A process that has exited has no mappings.
	for _, m := range maps {
		name := path.Base(m.Path)
		isLibc := m.IsGlibc() || strings.HasPrefix(name, "libc.so") || strings.HasPrefix(name, "ld-musl")
		if !isLibc || m.Offset != 0 {
			continue
		}
		if image, err := proc.ReadImage(r.AddressSpace, m); err == nil {
			return image
		}
	}
	return nil
}

// FindThreadPointer returns the thread pointer of the thread whose pthread_t is pthread.
// On arm64 it is the end of struct pthread, whose size depends on the version of the C
// library, and is the distance that pthread_self subtracts.
func (r *Ruby) FindThreadPointer(ctx context.Context, pthread proc.Address) (proc.Address, error) {
	if !r.Architecture.HasTLSAboveThreadPointer {
		return pthread, nil
	}
	libc := r.findLibc()
	if libc == nil {
		return 0, errors.New("the thread pointer is unknown, because the C library is not a shared library")
	}
	function, err := libc.LookupSymbol("pthread_self")
	if err != nil {
		return 0, err
	}
	const maxInstructions = 100
	negatedSize, err := emulator.NewMachine(r.Architecture.InstructionSet, r, nil).Call(ctx, function.Start, maxInstructions)
	return pthread - proc.Address(negatedSize), err
}

// FindExitFunctions returns the functions that an exiting Ruby calls after its
// at_exit blocks and finalizers, before objspace is freed. Process.exit! skips
// ruby_vm_destruct and calls libc's _exit, which a static executable does not
// export.
func (r *Ruby) FindExitFunctions() ([]proc.Address, error) {
	destruct, err := r.Image.LookupSymbol("ruby_vm_destruct")
	if err != nil {
		return nil, err
	}
	if libc := r.findLibc(); libc != nil {
		if exit, err := libc.LookupSymbol("_exit"); err == nil {
			return []proc.Address{destruct.Start, exit.Start}, nil
		}
	}
	return []proc.Address{destruct.Start}, nil
}
