package vm_test

import (
	"debug/elf"
	"errors"
	"testing"

	"gcview/engine/cruby"
	"gcview/engine/cruby/layout"
	"gcview/engine/cruby/vm"
	"gcview/engine/rubytest"
)

func TestOffsetsOfAnotherABIAreRefused(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		s := startFixture(t, ruby)
		otherMachine := map[elf.Machine]elf.Machine{elf.EM_X86_64: elf.EM_AARCH64, elf.EM_AARCH64: elf.EM_X86_64}[s.ruby.Image.Machine]
		otherArchitecture, otherLibrary := *s.ruby.Ruby, *s.ruby.Ruby
		otherArchitecture.Layout = layout.Find(s.ruby.Release).ConvertToABI(layout.FindABI(otherMachine, true))
		otherLibrary.ABI = layout.FindABI(s.ruby.Image.Machine, false)
		for name, c := range map[string]struct {
			ruby    *cruby.Ruby
			options vm.Options
		}{
			"the other architecture's offsets":                {&otherArchitecture, vm.Options{MainThreadID: s.Pid}},
			"the other architecture's offsets in a core file": {&otherArchitecture, vm.Options{}},
			"musl's struct pthread":                           {&otherLibrary, vm.Options{MainThreadID: s.Pid}},
		} {
			if _, err := vm.OpenWithOptions(c.ruby, c.options); !errors.Is(err, cruby.ErrUnsupported) {
				t.Errorf("with %s the error is %v, expected ErrUnsupported", name, err)
			}
		}
	})
}
