package emulator_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"gcview/engine/proc"
	"gcview/engine/proc/arch"
	"gcview/engine/proc/arch/emulator"
	"gcview/engine/proc/proctest"
)

const instructionLimit = 1 << 22

// branchProtectionFlag adds endbr64, or BTI and pointer authentication instructions.
var branchProtectionFlag = map[*arch.Architecture]string{arch.AMD64: "-fcf-protection", arch.ARM64: "-mbranch-protection=standard"}[arch.Host]

// A fixture is a running testdata/functions.c, and a Machine that reads its memory.
type fixture struct {
	*proctest.Program
	machine *emulator.Machine
	// nativeResults contains the results of native execution, which are the expected
	// values.
	nativeResults *strings.Reader
}

func startFixture(t *testing.T, flags string) *fixture {
	t.Helper()
	f := &fixture{Program: proctest.Start(t, "testdata/functions.c", flags)}
	f.machine = emulator.NewImageMachine(arch.Host.InstructionSet, f.Process, f.Image)
	f.nativeResults = strings.NewReader(f.FirstLine)
	var threadPointer proc.Address
	if _, err := fmt.Fscan(f.nativeResults, &threadPointer); err != nil {
		t.Fatal(err)
	}
	f.machine.SetThreadPointer(threadPointer)
	return f
}

func (f *fixture) callFunction(ctx context.Context, name string, arguments ...uint64) (uint64, error) {
	symbol, err := f.Image.LookupSymbol(name)
	if err != nil {
		return 0, err
	}
	return f.machine.Call(ctx, symbol.Start, instructionLimit, arguments...)
}

func TestEmulationMatchesTheProcessor(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{"-O0 -fstack-protector-all", "-Os", "-O2 " + branchProtectionFlag, "-O3 -fno-pie -no-pie"} {
		t.Run(flags, func(t *testing.T) {
			t.Parallel()
			f := startFixture(t, flags)
			for range 1000 {
				var name string
				var x, y, expected uint64
				if _, err := fmt.Fscan(f.nativeResults, &name, &x, &y, &expected); err != nil {
					t.Fatal(err)
				}
				if actual, err := f.callFunction(t.Context(), name, x, y); err != nil || actual != expected {
					t.Fatalf("%s(%#x, %#x) = %#x, %v; expected %#x", name, x, y, actual, err, expected)
				}
			}
		})
	}
}

func TestCallsAreIsolatedAndBounded(t *testing.T) {
	t.Parallel()
	f := startFixture(t, "-O2")
	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := f.callFunction(canceled, "loop_forever"); !errors.Is(err, context.Canceled) {
		t.Errorf("a canceled loop returned %v", err)
	}
	if _, err := f.callFunction(t.Context(), "loop_forever"); !errors.Is(err, emulator.ErrInstructionLimit) {
		t.Errorf("an endless loop returned %v", err)
	}
	if _, err := f.callFunction(t.Context(), "read_address", 8); !errors.As(err, new(*proc.FaultError)) {
		t.Errorf("a load from address 8 returned %v", err)
	}

	multiply := f.machine.DefineHostFunction(func(m *emulator.Machine) uint64 { return m.Argument(0) * m.Argument(1) })
	for _, c := range []struct {
		name     string
		expected uint64
	}{{"count_calls", 1}, {"count_calls", 1}, {"read_thread_local", 7}, {"call_back", 43}} {
		if actual, err := f.callFunction(t.Context(), c.name, uint64(multiply), 21); err != nil || actual != c.expected {
			t.Errorf("%s = %d, %v; expected %d", c.name, actual, err, c.expected)
		}
	}
}

// repeatedCode is an address space filled with repetitions of a byte sequence.
type repeatedCode []byte

func (c repeatedCode) Read(buffer []byte, address proc.Address) error {
	for i := range buffer {
		buffer[i] = c[address.Add(i)%proc.Address(len(c))]
	}
	return nil
}

func FuzzMachine(f *testing.F) {
	f.Add([]byte{0x48, 0x8b, 0x47, 0x08, 0xc3})                                           // a load and a return
	f.Add([]byte{0xeb, 0xfe})                                                             // an infinite loop
	f.Add([]byte{0xc9, 0xff, 0xd0})                                                       // leave, and call rax
	f.Add([]byte{0x48, 0xf7, 0xf1, 0xf3, 0x48, 0xab})                                     // div rcx, and rep stosq
	f.Add([]byte{0x66, 0x0f, 0x73, 0xd8, 0x08, 0xc3})                                     // psrldq
	f.Add([]byte{0x00, 0x04, 0x40, 0xf9, 0xc0, 0x03, 0x5f, 0xd6})                         // arm64: a load and a return
	f.Add([]byte{0x10, 0x00, 0x00, 0x90, 0x11, 0x02, 0x40, 0xf9, 0x20, 0x02, 0x1f, 0xd6}) // arm64: a PLT stub
	f.Add([]byte{0x00, 0x58, 0x20, 0x0e, 0x00, 0xb8, 0x31, 0x0e})                         // arm64: cnt and addv
	f.Fuzz(func(t *testing.T, code []byte) {
		if len(code) == 0 {
			return
		}
		entry := proc.Address(4 * len(code))
		for _, set := range []*emulator.InstructionSet{arch.AMD64.InstructionSet, arch.ARM64.InstructionSet} {
			runCode := func() (uint64, error) {
				return emulator.NewMachine(set, repeatedCode(code), nil).Call(t.Context(), entry, 1000, 1, 2, 3, 4)
			}
			first, firstErr := runCode()
			if second, err := runCode(); first != second || (err == nil) != (firstErr == nil) {
				t.Errorf("two machines returned %#x, %v and %#x, %v", first, firstErr, second, err)
			}
			if loads, err := emulator.TraceGetter(set, repeatedCode(code), entry); err == nil && len(loads) > 1000 {
				t.Errorf("a getter made %d loads", len(loads))
			}
		}
	})
}
