package native

import (
	"bytes"

	"gcview/engine/proc"
	"gcview/engine/proc/arch"
)

// A cfaBase is the register from which the canonical frame address (CFA), the stack
// pointer before the call, is computed.
type cfaBase uint8

const (
	baseUnknown cfaBase = iota
	baseSP
	baseBP
	// baseFrameRecord is like baseBP, but the CFA is only a lower bound: on arm64 the saved
	// frame pointer and return address may be anywhere in a frame.
	baseFrameRecord
)

// An unwindRule recovers the caller's registers at one instruction.
type unwindRule struct {
	// The CFA is base plus offset.
	base   cfaBase
	offset int64
	// savedBP and savedReturn are offsets from the CFA, or 0 if the register is not
	// saved.
	savedBP, savedReturn int64
	// isReturnInLR is true while the link register contains the return address.
	isReturnInLR bool
}

// stubRule is the rule of an arm64 procedure linkage table, which has no FDE.
var stubRule = unwindRule{base: baseSP, isReturnInLR: true}

// getFramePointerRule returns the rule of a function whose frame pointer is the address of
// the saved frame pointer, which the return address follows.
func getFramePointerRule(architecture *arch.Architecture) unwindRule {
	rule := unwindRule{base: baseBP, offset: 16, savedBP: -16, savedReturn: -8}
	if architecture.HasLinkRegister() {
		rule.base = baseFrameRecord
	}
	return rule
}

// recoverSP returns the stack pointer of a frame with rule r, whose callee had
// baseFrameRecord. A function that saves the frame pointer on arm64 sets it to the address of
// the saved value. ok is false if r needs the stack pointer, and that remains unknown.
func (r unwindRule) recoverSP(regs Registers) (sp proc.Address, ok bool) {
	if r.base != baseSP {
		return regs.SP, true
	}
	sp = regs.BP.Add(-int(r.savedBP + r.offset))
	if r.savedBP == 0 || sp < regs.SP {
		return regs.SP, false
	}
	return sp, true
}

// apply returns the caller's registers. readWord reads a word of the stack.
func (r unwindRule) apply(regs Registers, readWord func(proc.Address) (proc.Address, bool)) (caller Registers, ok bool) {
	// The call has overwritten the caller's link register.
	caller = Registers{SP: regs.SP, BP: regs.BP}
	switch r.base {
	case baseSP:
		caller.SP = regs.SP.Add(int(r.offset))
	case baseBP, baseFrameRecord:
		caller.SP = regs.BP.Add(int(r.offset))
	case baseUnknown:
		return caller, false
	}
	// In an epilogue the slot is below SP, and the register is already restored.
	if bp, saved := readWord(caller.SP.Add(int(r.savedBP))); saved && r.savedBP != 0 {
		caller.BP = bp
	}
	if r.isReturnInLR {
		caller.PC = regs.LR
		return caller, caller.SP >= regs.SP && regs.LR != 0
	}
	caller.PC, ok = readWord(caller.SP.Add(int(r.savedReturn)))
	return caller, ok && caller.SP > regs.SP && r.savedReturn != 0
}

// The call frame instructions (DW_CFA_*). The first three have an operand in
// their low six bits.
const (
	opAdvance = 0x40
	opOffset  = 0x80
	opRestore = 0xc0

	opNop              = 0x00
	opSetLocation      = 0x01
	opAdvance1         = 0x02
	opAdvance2         = 0x03
	opAdvance4         = 0x04
	opOffsetExtended   = 0x05
	opRestoreExtended  = 0x06
	opUndefined        = 0x07
	opSameValue        = 0x08
	opRegister         = 0x09
	opRememberState    = 0x0a
	opRestoreState     = 0x0b
	opDefCFA           = 0x0c
	opDefCFARegister   = 0x0d
	opDefCFAOffset     = 0x0e
	opDefCFAExpression = 0x0f
	opExpression       = 0x10
	opOffsetSigned     = 0x11
	opDefCFASigned     = 0x12
	opDefCFAOffsetSign = 0x13
	opValOffset        = 0x14
	opValOffsetSigned  = 0x15
	opValExpression    = 0x16
	opNegateRAState    = 0x2d
	opArgsSize         = 0x2e
)

// A cfiInterpreter executes the call frame instructions that define a function's
// unwind rules.
type cfiInterpreter struct {
	cie
	numbers       arch.DWARFRegisters
	rule, initial unwindRule
	savedRules    []unwindRule
	location, pc  proc.Address
}

func (c cie) computeRule(architecture *arch.Architecture, program decoder, function, pc proc.Address) unwindRule {
	m := cfiInterpreter{cie: c, numbers: architecture.DWARF, rule: unwindRule{isReturnInLR: architecture.HasLinkRegister()}, location: function, pc: pc}
	m.runProgram(c.program)
	m.initial = m.rule
	m.runProgram(program)
	return m.rule
}

func (m *cfiInterpreter) runProgram(d decoder) {
	for len(d.data) > 0 && m.location <= m.pc && !d.failed {
		switch op := d.readByte(); op & 0xc0 {
		case opAdvance:
			m.advanceLocation(uint64(op & 0x3f))
		case opOffset:
			m.saveRegister(uint64(op&0x3f), int64(d.readULEB()))
		case opRestore:
			m.restoreRegister(uint64(op & 0x3f))
		default:
			m.executeOp(op, &d)
		}
	}
	if d.failed {
		m.rule.base = baseUnknown
	}
}

func (m *cfiInterpreter) executeOp(op byte, d *decoder) {
	switch op {
	case opNop, opNegateRAState: // Unwind removes any signature from every return address.
	case opSetLocation:
		m.location = d.readPointer(m.encoding)
	case opAdvance1, opAdvance2, opAdvance4:
		m.advanceLocation(d.readFixedInteger(1 << (op - opAdvance1)))
	case opOffsetExtended:
		m.saveRegister(d.readULEB(), int64(d.readULEB()))
	case opOffsetSigned:
		m.saveRegister(d.readULEB(), d.readSLEB())
	case opRestoreExtended:
		m.restoreRegister(d.readULEB())
	case opUndefined:
		m.saveRegister(d.readULEB(), 0)
	case opSameValue:
		register := d.readULEB()
		m.saveRegister(register, 0)
		m.rule.isReturnInLR = m.rule.isReturnInLR || register == m.numbers.ReturnAddress
	case opRegister, opValOffset, opValOffsetSigned:
		m.saveRegister(d.readULEB(), 0)
		d.readULEB()
	case opExpression, opValExpression:
		m.saveRegister(d.readULEB(), 0)
		d.readBytes(d.readULEB())
	case opRememberState:
		m.savedRules = append(m.savedRules, m.rule)
	case opRestoreState:
		if last := len(m.savedRules) - 1; last >= 0 {
			m.rule, m.savedRules = m.savedRules[last], m.savedRules[:last]
		}
	case opDefCFA:
		m.rule.base, m.rule.offset = m.getBase(d.readULEB()), int64(d.readULEB())
	case opDefCFASigned:
		m.rule.base, m.rule.offset = m.getBase(d.readULEB()), d.readSLEB()*m.dataFactor
	case opDefCFARegister:
		m.rule.base = m.getBase(d.readULEB())
	case opDefCFAOffset:
		m.rule.offset = int64(d.readULEB())
	case opDefCFAOffsetSign:
		m.rule.offset = d.readSLEB() * m.dataFactor
	case opDefCFAExpression:
		m.defineCFAExpression(d.readBytes(d.readULEB()))
	case opArgsSize:
		d.readULEB()
	default:
		d.failed = true
	}
}

func (m *cfiInterpreter) advanceLocation(delta uint64) {
	m.location += proc.Address(delta * m.codeFactor)
}

func (m *cfiInterpreter) getBase(register uint64) cfaBase {
	switch register {
	case m.numbers.SP:
		return baseSP
	case m.numbers.BP:
		return baseBP
	}
	return baseUnknown
}

func (m *cfiInterpreter) saveRegister(register uint64, factored int64) {
	switch register {
	case m.numbers.BP:
		m.rule.savedBP = factored * m.dataFactor
	case m.numbers.ReturnAddress:
		m.rule.savedReturn, m.rule.isReturnInLR = factored*m.dataFactor, false
	}
}

func (m *cfiInterpreter) restoreRegister(register uint64) {
	switch register {
	case m.numbers.BP:
		m.rule.savedBP = m.initial.savedBP
	case m.numbers.ReturnAddress:
		m.rule.savedReturn, m.rule.isReturnInLR = m.initial.savedReturn, m.initial.isReturnInLR
	}
}

// defineCFAExpression supports only the common CFA expression of an x86-64 PLT: rsp+8,
// plus 8 in the part of each 16-byte stub after its push.
func (m *cfiInterpreter) defineCFAExpression(expression []byte) {
	const literal0 = 0x30
	m.rule.base = baseUnknown
	if rest, ok := bytes.CutPrefix(expression, []byte("\x77\x08\x80\x00\x3f\x1a")); ok && len(rest) > 0 {
		m.rule.base, m.rule.offset = baseSP, 8
		if byte(m.pc%16) >= rest[0]-literal0 {
			m.rule.offset = 16
		}
	}
}
