package native

import (
	"testing"

	"gcview/engine/proc"
	"gcview/engine/proc/arch"
)

// computeARM64Rule returns the rule at offset pc of this function:
//
//	0  paciasp
//	4  stp x29, x30, [sp, #-32]!
//	8  mov x29, sp
//	12 bl callee
//	16 ldp x29, x30, [sp], #32
//	20 autiasp
//	24 ret
func computeARM64Rule(pc proc.Address) unwindRule {
	common := cie{codeFactor: 4, dataFactor: -8, program: decoder{data: []byte{opDefCFA, 31, 0}}}
	return common.computeRule(arch.ARM64, decoder{data: []byte{
		opAdvance | 1, opNegateRAState,
		opAdvance | 1, opDefCFAOffset, 32, opOffset | 29, 4, opOffset | 30, 3,
		opAdvance | 3, opRestore | 30, opRestore | 29, opDefCFAOffset, 0,
		opAdvance | 1, opNegateRAState,
	}}, 0, pc)
}

// readARM64Stack reads a stack whose one frame record is at 0x7fe0.
func readARM64Stack(address proc.Address) (proc.Address, bool) {
	word, ok := map[proc.Address]proc.Address{0x7fe0: 0x9000, 0x7fe8: 0x400100}[address]
	return word, ok
}

func TestARM64RulesFollowTheReturnAddress(t *testing.T) {
	t.Parallel()
	outside, inside := Registers{SP: 0x8000, BP: 0x9000, LR: 0x400100}, Registers{SP: 0x7fe0, BP: 0x7fe0, LR: 16}
	for pc, registers := range map[proc.Address]Registers{0: outside, 4: outside, 12: inside, 16: inside, 20: outside, 24: outside} {
		caller, ok := computeARM64Rule(pc).apply(registers, readARM64Stack)
		if expected := (Registers{PC: 0x400100, SP: 0x8000, BP: 0x9000}); !ok || caller != expected {
			t.Errorf("at offset %d the caller is %+v (%v), expected %+v", pc, caller, ok, expected)
		}
	}
}

func TestLinkRegisterAppliesOnlyToTheInnermostFrame(t *testing.T) {
	t.Parallel()
	caller, _ := stubRule.apply(Registers{SP: 0x8000, LR: 0x400100}, readARM64Stack)
	if next, ok := stubRule.apply(caller, readARM64Stack); ok {
		t.Errorf("the second caller is %+v, expected a failure", next)
	}
}

func TestStackPointerIsRecoveredAfterAFrameWithoutFDE(t *testing.T) {
	t.Parallel()
	registers := Registers{SP: 0x7f10, BP: 0x7fe0}
	if sp, ok := computeARM64Rule(12).recoverSP(registers); !ok || sp != 0x7fe0 {
		t.Errorf("the stack pointer is %v (%v), expected 0x7fe0", sp, ok)
	}
	if sp, ok := computeARM64Rule(0).recoverSP(registers); ok {
		t.Errorf("the stack pointer without a frame record is %v, expected a failure", sp)
	}
}

func TestSignatureIsRemovedForEachAddressWidth(t *testing.T) {
	t.Parallel()
	for codeEnd, expected := range map[proc.Address]proc.Address{0xffff_9000_0000: 0xaaaa_0000_1234, 0x7f_9000_0000: 0x2a_0000_1234} {
		space := AddressSpace{regions: []region{{End: codeEnd}}}
		if actual := space.removeSignature(0x0035_aaaa_0000_1234); actual != expected {
			t.Errorf("with code below %v the address is %v, expected %v", codeEnd, actual, expected)
		}
	}
}
