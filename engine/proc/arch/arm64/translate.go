package arm64

import (
	"fmt"

	"gcview/engine/proc"
	"gcview/engine/proc/arch/emulator"
)

// x0 is the first of 31 consecutive registers.
const (
	x0           = emulator.StackPointer + 1
	linkRegister = x0 + 30
)

// InstructionSet is the integer, atomic and Advanced SIMD subset that compilers emit for
// pointer-chasing C and Rust, with the AAPCS64 calling convention. Return addresses are
// never signed, so the pointer authentication instructions have no effect.
var InstructionSet = &emulator.InstructionSet{
	Translate: translateInstruction,
	Arguments: []emulator.Register{x0, x0 + 1, x0 + 2, x0 + 3, x0 + 4, x0 + 5, x0 + 6, x0 + 7}, Result: x0, LinkRegister: linkRegister,
}

// An encoding is a class of instructions. translate returns false for a member that is
// unallocated or not supported.
type encoding struct {
	mask, value instruction
	translate   func(translator) bool
}

// encodings is searched in order.
var encodings = []encoding{
	{0x1f000000, 0x10000000, translator.translateRelativeAddress},
	{0x1f800000, 0x11000000, translator.translateAddImmediate},
	{0x1f800000, 0x12000000, translator.translateLogicalImmediate},
	{0x1f800000, 0x12800000, translator.translateMoveWide},
	{0x1f800000, 0x13000000, translator.translateBitfield},
	{0x7fa00000, 0x13800000, translator.translateExtract},

	{0x1f000000, 0x0a000000, translator.translateLogicalRegister},
	{0x1f200000, 0x0b000000, translator.translateAddShifted},
	{0x1fe00000, 0x0b200000, translator.translateAddExtended},
	{0x1fe0fc00, 0x1a000000, translator.translateAddWithCarry},
	{0x3fe00410, 0x3a400000, translator.translateConditionalCompare},
	{0x3fe00800, 0x1a800000, translator.translateConditionalSelect},
	{0x7fe00000, 0x1ac00000, translator.translateTwoSource},
	{0x7fff0000, 0x5ac00000, translator.translateOneSource},
	{0x7f000000, 0x1b000000, translator.translateMultiply},

	{0x7c000000, 0x14000000, translator.translateJump},
	{0xff000010, 0x54000000, translator.translateConditionalBranch},
	{0x7c000000, 0x34000000, translator.translateTestAndBranch},
	{0xfe000000, 0xd6000000, translator.translateIndirectJump},
	{0xffc00000, 0xd5000000, translator.translateSystem},

	{0x3fff7c00, 0x085f7c00, translator.translateExclusiveLoad},
	{0x3fe07c00, 0x08007c00, translator.translateExclusiveStore},
	{0x3fa07c00, 0x08a07c00, translator.translateCompareAndSwap},
	{0x3f208c00, 0x38200000, translator.translateAtomic},
	{0x3f20fc00, 0x38208000, translator.translateAtomic},
	{0x3b000000, 0x18000000, translator.translateLiteralLoad},
	{0xbf200000, 0x0c000000, translator.translateVectorAccess},
	{0xbf200000, 0x0d000000, translator.translateLaneAccess},
	{0x0a000000, 0x08000000, translator.translateAccess},

	{0x7f36fc00, 0x1e260000, translator.translateGeneralMove},
	{0xffbffc00, 0x1e204000, translator.translateScalarMove},
	{0x9fe08400, 0x0e000400, translator.translateCopy},
	{0xffe0fc00, 0x5e000400, translator.translateScalarCopy},
	{0x9ff80c00, 0x0f000400, translator.translateVectorImmediate},
	{0x8f800400, 0x0f000400, translator.translateVectorShift},
	{0x8f200400, 0x0e200400, translator.translateThreeSame},
	{0x9f200c00, 0x0e200000, translator.translateThreeDifferent},
	{0x8f3e0c00, 0x0e200800, translator.translateTwoRegister},
	{0x8f3e0c00, 0x0e300800, translator.translateAcrossLanes},
	{0xbf208c00, 0x0e000800, translator.translatePermute},
	{0xbfe08400, 0x2e000000, translator.translateVectorExtract},
	{0xbfe09c00, 0x0e000000, translator.translateTableLookup},
}

// A translator converts one instruction to operations.
type translator struct {
	instruction
	*emulator.Builder
	pc uint64
}

func translateInstruction(builder *emulator.Builder) error {
	pc := proc.Address(builder.NextAddress)
	i, err := readInstruction(builder.Memory, pc)
	if err != nil {
		return err
	}
	builder.NextAddress += instructionSize
	for _, e := range encodings {
		if i.matches(e.mask, e.value) {
			if pc%instructionSize == 0 && e.translate(translator{i, builder, uint64(pc)}) {
				return nil
			}
			break
		}
	}
	return fmt.Errorf("unsupported instruction %q at %v", i, pc)
}

// The lowest bits of the register fields. Rd is also Rt, and Rm is also Rs.
const rd, rn, ra, rm = 0, 5, 10, 16

// selectRegister returns the register number, where 31 denotes alternative.
func selectRegister(number uint64, alternative emulator.Register) emulator.Register {
	if number == register31 {
		return alternative
	}
	return x0 + emulator.Register(number)
}

func (t translator) getNumber(field int) uint64 { return t.getField(field+4, field) }

// getSource returns the register in field, which may be the zero register.
func (t translator) getSource(field int) emulator.Register {
	return selectRegister(t.getNumber(field), emulator.ZeroRegister)
}

// getDestination returns the register in field. A write to the zero register is discarded.
func (t translator) getDestination(field int) emulator.Register {
	return selectRegister(t.getNumber(field), emulator.ScratchDestination)
}

// getRegisterOrSP returns the register in field, which may be the stack pointer.
func (t translator) getRegisterOrSP(field int) emulator.Register {
	return selectRegister(t.getNumber(field), emulator.StackPointer)
}

// getWidth returns the operand size in bits that the sf bit selects.
func (t translator) getWidth() int { return 32 << t.getField(31, 31) }

// getMask returns the bit mask of an operand of getWidth bits.
func (t translator) getMask() uint64 { return computeBitMask(t.getWidth()) }

func computeBitMask(width int) uint64 { return 1<<width - 1 }

func (t translator) emitConstant(destination emulator.Register, value uint64) {
	t.Emit(emulator.Operation{Opcode: emulator.OpMove, Destination: destination, Source: emulator.ZeroRegister, Immediate: value, Mask: computeBitMask(64)})
}

// emitComputation emits "Rd = compute(Rn, Rm)". The operands and the result are truncated
// to getWidth bits.
func (t translator) emitComputation(compute func(m *emulator.Machine, x, y uint64) uint64) {
	destination, first, second, mask := t.getDestination(rd), t.getSource(rn), t.getSource(rm), t.getMask()
	t.EmitFunction(func(m *emulator.Machine, _ *emulator.Operation) {
		m.Registers[destination] = compute(m, m.Registers[first]&mask, m.Registers[second]&mask) & mask
	})
}
