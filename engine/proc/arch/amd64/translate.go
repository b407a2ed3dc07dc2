package amd64

import (
	"fmt"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"gcview/engine/proc"
	"gcview/engine/proc/arch/emulator"
)

// arithmeticOpcodes are the instructions of the form "destination op= source".
var arithmeticOpcodes = map[x86asm.Op]emulator.Opcode{
	x86asm.ADD: emulator.OpAdd, x86asm.SUB: emulator.OpSubtract, x86asm.CMP: emulator.OpCompare, x86asm.AND: emulator.OpAnd, x86asm.TEST: emulator.OpTest,
	x86asm.OR: emulator.OpOr, x86asm.XOR: emulator.OpXor, x86asm.SHL: emulator.OpShiftLeft, x86asm.SHR: emulator.OpShiftRight,
}

// conditionalOps lists Jcc, CMOVcc and SETcc by [emulator.Condition]. Parity is not
// tracked: only floating-point code tests it.
var conditionalOps = [][3]x86asm.Op{
	{x86asm.JO, x86asm.CMOVO, x86asm.SETO},
	{x86asm.JNO, x86asm.CMOVNO, x86asm.SETNO},
	{x86asm.JB, x86asm.CMOVB, x86asm.SETB},
	{x86asm.JAE, x86asm.CMOVAE, x86asm.SETAE},
	{x86asm.JE, x86asm.CMOVE, x86asm.SETE},
	{x86asm.JNE, x86asm.CMOVNE, x86asm.SETNE},
	{x86asm.JBE, x86asm.CMOVBE, x86asm.SETBE},
	{x86asm.JA, x86asm.CMOVA, x86asm.SETA},
	{x86asm.JS, x86asm.CMOVS, x86asm.SETS},
	{x86asm.JNS, x86asm.CMOVNS, x86asm.SETNS},
	{},
	{},
	{x86asm.JL, x86asm.CMOVL, x86asm.SETL},
	{x86asm.JGE, x86asm.CMOVGE, x86asm.SETGE},
	{x86asm.JLE, x86asm.CMOVLE, x86asm.SETLE},
	{x86asm.JG, x86asm.CMOVG, x86asm.SETG},
}

// The general-purpose registers use the x86-64 register encoding.
const rax, rcx, rdx, rsi, rdi, r8, r9 emulator.Register = 0, 1, 2, 6, 7, 8, 9

// InstructionSet is the integer and SSE2 subset that compilers emit for pointer-chasing C
// and Rust, with the System V calling convention.
var InstructionSet = &emulator.InstructionSet{
	Translate: translateInstruction,
	Arguments: []emulator.Register{rdi, rsi, rdx, rcx, r8, r9}, Result: rax, LinkRegister: emulator.ZeroRegister,
	DTVOffset: 8,
}

// A translator converts one instruction to operations.
type translator struct {
	Instruction
	*emulator.Builder
	// isUnsupported is set for an instruction or operand that has no translation.
	isUnsupported bool
}

func translateInstruction(builder *emulator.Builder) error {
	pc := proc.Address(builder.NextAddress)
	instruction, err := decodeInstruction(builder.Memory, pc)
	if err != nil {
		return err
	}
	t := translator{Instruction: instruction, Builder: builder}
	t.NextAddress += uint64(t.Len)
	if t.translate(); t.isUnsupported {
		return fmt.Errorf("unsupported instruction %q at %v", t.String(), pc)
	}
	return nil
}

func (t *translator) translate() {
	destination, source := t.Args[0], t.Args[1]
	if code, ok := arithmeticOpcodes[t.Op]; ok {
		t.emitUpdate(emulator.Operation{Opcode: code}, destination, source, code != emulator.OpCompare && code != emulator.OpTest)
		return
	}
	switch t.Op {
	case x86asm.NOP, x86asm.PAUSE, x86asm.MFENCE, x86asm.LFENCE, x86asm.SFENCE,
		x86asm.PREFETCHT0, x86asm.PREFETCHT1, x86asm.PREFETCHT2, x86asm.PREFETCHNTA, x86asm.PREFETCHW:
	case x86asm.MOV, x86asm.MOVZX:
		t.translateMove(destination, source)
	case x86asm.MOVSX, x86asm.MOVSXD:
		t.emitSignExtension(destination, source)
	case x86asm.CDQE:
		t.emitSignExtension(x86asm.RAX, x86asm.EAX)
	case x86asm.CWDE:
		t.emitSignExtension(x86asm.EAX, x86asm.AX)
	case x86asm.LEA:
		t.Emit(t.withMemory(t.newWrite(emulator.OpLoadAddress, destination), source))
	case x86asm.PUSH:
		t.Emit(t.withSource(emulator.Operation{Opcode: emulator.OpPush}, destination))
	case x86asm.POP:
		t.Emit(t.newWrite(emulator.OpPop, destination))
	case x86asm.LEAVE:
		t.translateMove(x86asm.RSP, x86asm.RBP)
		t.Emit(t.newWrite(emulator.OpPop, x86asm.RBP))
	case x86asm.RET:
		t.FinishWithReturn()
	case x86asm.CALL, x86asm.JMP:
		t.translateJump(destination)
	default:
		if !t.translateConditional() && !t.translateInteger() && !t.translateVector() {
			t.isUnsupported = true
		}
	}
}

// translateJump continues the block at the jump's target if that address is known
// at translation time, and otherwise ends the block with an indirect jump.
func (t *translator) translateJump(operand x86asm.Arg) {
	var target uint64
	if offset, ok := operand.(x86asm.Rel); ok {
		target = t.NextAddress + uint64(offset)
	} else if t.Global != 0 {
		target = t.ResolveImport(t.Global)
	}
	if target == 0 {
		t.Emit(t.withSource(emulator.Operation{Opcode: emulator.OpMove, Destination: emulator.ScratchSource, Mask: emulator.ComputeMask(8)}, operand))
		t.FinishWithJump(emulator.ScratchSource)
	}
	if t.Op == x86asm.CALL {
		t.Emit(emulator.Operation{Opcode: emulator.OpPush, Source: emulator.ZeroRegister, Immediate: t.NextAddress})
	}
	t.NextAddress = target
}

func (t *translator) translateConditional() bool {
	index := slices.IndexFunc(conditionalOps, func(ops [3]x86asm.Op) bool { return t.Op != 0 && slices.Contains(ops[:], t.Op) })
	if index < 0 {
		return false
	}
	switch c := emulator.Condition(index); t.Op {
	case conditionalOps[c][0]:
		offset, _ := t.Args[0].(x86asm.Rel)
		t.FinishWithBranch(c, t.NextAddress+uint64(offset))
	case conditionalOps[c][1]:
		t.emitUpdate(emulator.Operation{Opcode: emulator.OpConditionalMove, Scale: uint8(c)}, t.Args[0], t.Args[1], true)
	default:
		t.emitUnary(func(m *emulator.Machine, _ *emulator.Operation, _ uint64) uint64 { return emulator.ToBit(m.IsTrue(c)) })
	}
	return true
}

func (t *translator) translateMove(destination, source x86asm.Arg) {
	_, isStore := destination.(x86asm.Mem)
	_, isLoad := source.(x86asm.Mem)
	if isStore {
		t.Emit(t.withMemory(t.withSource(emulator.Operation{Opcode: emulator.OpStore}, source), destination))
		return
	}
	if isHighByte(destination) {
		t.emitUpdate(emulator.Operation{Opcode: emulator.OpMove}, destination, source, true)
		return
	}
	var o emulator.Operation
	if isLoad {
		o = t.withMemory(t.newWrite(emulator.OpLoad, destination), source)
	} else {
		o = t.withSource(t.newWrite(emulator.OpMove, destination), source)
	}
	if t.Op == x86asm.MOVZX {
		o.Mask = emulator.ComputeMask(t.getSize(source))
	}
	t.Emit(o)
}

func (t *translator) emitSignExtension(destination, source x86asm.Arg) {
	o := t.withSource(t.newWrite(emulator.OpSignExtend, destination), source)
	o.Shift = uint8(64 - 8*t.getSize(source))
	t.Emit(o)
}
