package emulator_test

import (
	"errors"
	"fmt"
	"testing"

	"gcview/engine/proc"
	"gcview/engine/proc/arch"
	"gcview/engine/proc/arch/emulator"
	"gcview/engine/proc/proctest"
)

func TestTraceGetterFindsStructForAllCompilerFlags(t *testing.T) {
	for _, flags := range []string{
		"-O3 -s",
		"-O0 -fstack-protector-all",
		"-O2 -fno-pie -no-pie",
		"-O2 -fno-omit-frame-pointer " + branchProtectionFlag,
		"-O1 -Wl,--hash-style=sysv",
	} {
		t.Run(flags, func(t *testing.T) {
			p := proctest.Start(t, "testdata/getter.c", flags)
			var inner, outer proc.Address
			if _, err := fmt.Sscan(p.FirstLine, &inner, &outer); err != nil {
				t.Fatal(err)
			}
			getter, err1 := p.Image.LookupSymbol("get_count")
			release, err2 := p.Image.LookupSymbol("release")
			loads, err3 := emulator.TraceGetter(arch.Host.InstructionSet, p, getter.Start)
			text, err4 := proc.ReadString(p, release.Start, 100)
			if err := errors.Join(err1, err2, err3, err4); err != nil || len(loads) < 2 {
				t.Fatalf("%v, with loads %+v", err, loads)
			}
			expected := [2]emulator.Load{{Base: outer, Offset: 56, Value: uint64(inner)}, {Base: inner, Offset: 320, Value: 42}}
			if got := [2]emulator.Load(loads[len(loads)-2:]); got != expected || text != "1.2.3" {
				t.Errorf("the last loads are %+v, expected %+v; the release is %q", got, expected, text)
			}
			for _, name := range []string{"inner", "printf", "get_coun", "get_count2"} {
				if _, err := p.Image.LookupSymbol(name); !errors.Is(err, proc.ErrNoSymbol) {
					t.Errorf("Symbol(%s) error is %v, expected ErrNoSymbol", name, err)
				}
			}
		})
	}
}
