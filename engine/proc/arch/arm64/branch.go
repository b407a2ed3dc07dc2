package arm64

import (
	"slices"

	"gcview/engine/proc"
	"gcview/engine/proc/arch/emulator"
)

// conditions contains EQ, CS, MI, VS, HI, GE and GT, by the upper three bits of a cond
// field. Its low bit negates the condition.
var conditions = [...]emulator.Condition{
	emulator.ConditionEqual, emulator.ConditionBelow ^ 1, emulator.ConditionSign, emulator.ConditionOverflow,
	emulator.ConditionBelowOrEqual ^ 1, emulator.ConditionLess ^ 1, emulator.ConditionLessOrEqual ^ 1,
}

// getCondition decodes the cond field whose lowest bit is low. ok is false for AL and NV,
// which compilers do not emit.
func (t translator) getCondition(low int) (_ emulator.Condition, ok bool) {
	index := t.getField(low+3, low+1)
	if index >= uint64(len(conditions)) {
		return 0, false
	}
	return conditions[index] ^ emulator.Condition(t.getField(low, low)), true
}

// getTarget decodes the word offset in the bits from high down to low.
func (t translator) getTarget(high, low int) uint64 {
	return t.pc + instructionSize*t.getSignedField(high, low)
}

// translateJump translates B and BL.
func (t translator) translateJump() bool {
	if t.hasBit(31) {
		t.emitConstant(linkRegister, t.NextAddress)
	}
	t.NextAddress = t.getTarget(25, 0)
	return true
}

func (t translator) translateConditionalBranch() bool {
	condition, ok := t.getCondition(0)
	t.FinishWithBranch(condition, t.getTarget(23, 5))
	return ok
}

// translateTestAndBranch translates CBZ, CBNZ, TBZ and TBNZ.
func (t translator) translateTestAndBranch() bool {
	mask, clearTarget, setTarget := t.getMask(), t.getTarget(23, 5), t.NextAddress
	if t.hasBit(25) {
		mask, clearTarget = 1<<(t.getField(31, 31)<<5|t.getField(23, 19)), t.getTarget(18, 5)
	}
	if t.hasBit(24) {
		clearTarget, setTarget = setTarget, clearTarget
	}
	t.FinishWithBitTest(t.getSource(rd), mask, clearTarget, setTarget)
	return true
}

// translateIndirectJump translates BR, BLR, RET, RETAA and RETAB.
func (t translator) translateIndirectJump() bool {
	target := t.getSource(rn)
	switch {
	case t.matches(0xfffffbff, 0xd65f0bff):
		t.FinishWithReturn()
		return true
	case t.matches(0xfffffc1f, 0xd63f0000):
		if target == linkRegister {
			t.Emit(emulator.Operation{Opcode: emulator.OpMove, Destination: emulator.ScratchSource, Source: target, Mask: computeBitMask(64)})
			target = emulator.ScratchSource
		}
		t.emitConstant(linkRegister, t.NextAddress)
	case !t.matches(0xffbffc1f, 0xd61f0000):
		return false
	}
	if t.NextAddress = t.resolveTarget(target); t.NextAddress == 0 {
		t.FinishWithJump(target)
	}
	return true
}

// resolveTarget returns the imported function that target points to, or 0. A stub of the
// procedure linkage table, like a call without one, loads it with an ADRP and an LDR.
func (t translator) resolveTarget(target emulator.Register) uint64 {
	load, earlier := findLastWrite(t.GetOperations(), target)
	if load == nil || load.Opcode != emulator.OpLoad || load.Index != emulator.ZeroRegister || load.Size != 8 {
		return 0
	}
	page, _ := findLastWrite(earlier, load.Base)
	if page == nil || page.Opcode != emulator.OpMove || page.Source != emulator.ZeroRegister || page.PreservedMask != 0 {
		return 0
	}
	return t.ResolveImport(proc.Address(page.Immediate + load.Displacement))
}

// findLastWrite returns the last of operations that may write r, or nil, and the
// operations before it.
func findLastWrite(operations []emulator.Operation, r emulator.Register) (_ *emulator.Operation, earlier []emulator.Operation) {
	for index, o := range slices.Backward(operations) {
		if o.Destination == r || o.Opcode == emulator.OpFunction {
			return &o, operations[:index]
		}
	}
	return nil, nil
}

// translateSystem translates the hints, which include BTI and PACIASP, the barriers, and
// the read of the thread pointer.
func (t translator) translateSystem() bool {
	if t.matches(0xffffffe0, 0xd53bd040) { // MRS from TPIDR_EL0
		t.Emit(emulator.Operation{Opcode: emulator.OpMove, Destination: t.getDestination(rd), Source: emulator.ThreadPointer, Mask: computeBitMask(64)})
		return true
	}
	isHint, isBarrier := t.matches(0xfffff01f, 0xd503201f), t.matches(0xfffff09f, 0xd503309f) && t.getField(6, 5) != 3
	return isHint || isBarrier || t.matches(0xfffff0ff, 0xd503305f) // CLREX
}
