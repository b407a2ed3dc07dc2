//go:build amd64 || arm64

package mallocprobe

import (
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"gcview/engine/proc/arch"
)

// cpuStats is the per-CPU value of Probes.stats.
type cpuStats struct {
	// LastTime is the time of the previous probe on the CPU, and MinGap the shortest time
	// between two probes, or 0. Both are in nanoseconds. Back-to-back calls make MinGap the
	// cost of the cheapest probe.
	LastTime, MinGap        int64
	CallCount, SampledCount int64
}

// loadRegister loads a register of the probed thread. The program's context, struct
// pt_regs, has the order of [arch.Architecture.StatusRegisters].
func loadRegister(destination asm.Register, index int) asm.Instruction {
	return asm.LoadMem(destination, contextRegister, int16(8*index), asm.DWord)
}

// loadArgument loads the argument at a position of a signature, which starts at 1.
func loadArgument(destination asm.Register, position int) asm.Instruction {
	return loadRegister(destination, arch.Host.ArgumentRegisters[position-1])
}

// The program's callee-saved registers.
const (
	contextRegister = asm.R6
	statsRegister   = asm.R7
	timeRegister    = asm.R8
	sizeRegister    = asm.R9
)

// The program's local variables, as offsets from the frame pointer.
const (
	// keyVariable is a map key. As a struct bpf_pidns_info, it is a thread id followed by a pid.
	keyVariable  = -8
	callVariable = keyVariable - int16(unsafe.Sizeof(Call{}))
)

// buildProgram returns the instructions for a function with the signature s.
func (p *Probes) buildProgram(s signature) asm.Instructions {
	program := p.buildStatsUpdate()
	if s.freed != 0 {
		program = append(program, p.buildFreeProgram(s)...)
	}
	program = append(program, asm.Mov.Imm(asm.R0, 0).WithSymbol("allocate"))
	if s.size != 0 {
		program = append(program, p.buildAllocate(s)...)
	}
	// Returning 0 suppresses the perf sample.
	return append(program, asm.Mov.Imm(asm.R0, 0).WithSymbol("exit"), asm.Return())
}

// buildMapCall calls helper with m and the address of keyVariable. It preserves R3 and R4.
func buildMapCall(helper asm.BuiltinFunc, m *ebpf.Map) asm.Instructions {
	return asm.Instructions{asm.LoadMapPtr(asm.R1, m.FD()), asm.Mov.Reg(asm.R2, asm.RFP), asm.Add.Imm(asm.R2, keyVariable), helper.Call()}
}

// buildStatsUpdate initialises the callee-saved registers and updates cpuStats.
func (p *Probes) buildStatsUpdate() (program asm.Instructions) {
	const (
		lastTime  = int16(unsafe.Offsetof(cpuStats{}.LastTime))
		minGap    = int16(unsafe.Offsetof(cpuStats{}.MinGap))
		callCount = int16(unsafe.Offsetof(cpuStats{}.CallCount))
	)
	program = append(program, asm.Mov.Reg(contextRegister, asm.R1), asm.StoreImm(asm.RFP, keyVariable, 0, asm.Word))
	program = append(program, buildMapCall(asm.FnMapLookupElem, p.stats)...)
	return append(program,
		asm.JEq.Imm(asm.R0, 0, "exit"),
		asm.Mov.Reg(statsRegister, asm.R0),
		asm.FnKtimeGetNs.Call(),
		asm.Mov.Reg(timeRegister, asm.R0),
		// R0 = time - LastTime
		asm.LoadMem(asm.R1, statsRegister, lastTime, asm.DWord),
		asm.Sub.Reg(asm.R0, asm.R1),
		// Subtracting 1 makes the initial 0 the largest unsigned value.
		asm.LoadMem(asm.R1, statsRegister, minGap, asm.DWord),
		asm.Sub.Imm(asm.R1, 1),
		asm.JGT.Reg(asm.R0, asm.R1, "count"),
		asm.StoreMem(statsRegister, minGap, asm.R0, asm.DWord),
		asm.StoreMem(statsRegister, lastTime, timeRegister, asm.DWord).WithSymbol("count"),
		asm.Mov.Imm(asm.R1, 1),
		asm.AddAtomic.Mem(statsRegister, asm.R1, asm.DWord, callCount),
	)
}

// buildFreeProgram moves the freed block from p.tracked to p.freed, if it is tracked.
func (p *Probes) buildFreeProgram(s signature) (program asm.Instructions) {
	program = append(program, loadArgument(asm.R1, s.freed), asm.StoreMem(asm.RFP, keyVariable, asm.R1, asm.DWord))
	program = append(program, buildMapCall(asm.FnMapDeleteElem, p.tracked)...)
	program = append(program, asm.JNE.Imm32(asm.R0, 0, "allocate"), asm.Mov.Imm(asm.R3, 0))
	return append(program, buildMapCall(asm.FnMapPushElem, p.freed)...)
}

// buildAllocate samples the call. It first deletes the thread's previous Call: if
// realloc calls malloc, only the inner call may be sampled.
func (p *Probes) buildAllocate(s signature) (program asm.Instructions) {
	storeField := func(offset uintptr, value asm.Register) asm.Instruction {
		return asm.StoreMem(asm.RFP, callVariable+int16(offset), value, asm.DWord)
	}
	program = append(program,
		asm.LoadImm(asm.R1, int64(p.namespace.Dev), asm.DWord),
		asm.LoadImm(asm.R2, int64(p.namespace.Ino), asm.DWord),
		asm.Mov.Reg(asm.R3, asm.RFP),
		asm.Add.Imm(asm.R3, keyVariable),
		asm.Mov.Imm(asm.R4, 8),
		asm.FnGetNsCurrentPidTgid.Call(),
		// A child of vfork shares the address space, but is not traced. After an error the pid is 0.
		asm.LoadMem(asm.R1, asm.RFP, keyVariable+4, asm.Word),
		asm.JNE.Imm(asm.R1, int32(p.namespacePID), "exit"),
	)
	program = append(program, buildMapCall(asm.FnMapDeleteElem, p.calls)...)
	program = append(program, loadArgument(sizeRegister, s.size))
	if s.count != 0 {
		program = append(program, loadArgument(asm.R1, s.count), asm.Mul.Reg(sizeRegister, asm.R1))
	}
	loadResult, loadLR := asm.Mov.Imm(asm.R1, 0), asm.Mov.Imm(asm.R1, 0)
	if index := arch.Host.StatusRegisters.LR; index != arch.NoRegister {
		loadLR = loadRegister(asm.R1, index)
	}
	if s.result != 0 {
		loadResult = loadArgument(asm.R1, s.result)
	}
	program = append(program,
		// R0 = a uniform random number below the interval, R1.
		asm.FnGetPrandomU32.Call(),
		asm.Mov.Reg32(asm.R0, asm.R0),
		asm.LoadMapValue(asm.R1, p.interval.FD(), 0),
		asm.LoadMem(asm.R1, asm.R1, 0, asm.DWord),
		asm.JEq.Imm(asm.R1, 0, "exit"),
		asm.Mul.Reg(asm.R0, asm.R1),
		asm.RSh.Imm(asm.R0, 32),
		asm.JGE.Reg(asm.R0, sizeRegister, "exit"),

		storeField(unsafe.Offsetof(Call{}.Interval), asm.R1),
		storeField(unsafe.Offsetof(Call{}.Size), sizeRegister),
		storeField(unsafe.Offsetof(Call{}.Time), timeRegister),
		loadRegister(asm.R1, arch.Host.StatusRegisters.SP),
		storeField(unsafe.Offsetof(Call{}.SP), asm.R1),
		loadLR,
		storeField(unsafe.Offsetof(Call{}.LR), asm.R1),
		loadResult,
		storeField(unsafe.Offsetof(Call{}.Result), asm.R1),
		asm.Mov.Reg(asm.R3, asm.RFP),
		asm.Add.Imm(asm.R3, int32(callVariable)),
		asm.Mov.Imm(asm.R4, unix.BPF_ANY),
	)
	program = append(program, buildMapCall(asm.FnMapUpdateElem, p.calls)...)
	return append(program,
		asm.Mov.Imm(asm.R1, 1),
		asm.AddAtomic.Mem(statsRegister, asm.R1, asm.DWord, int16(unsafe.Offsetof(cpuStats{}.SampledCount))),
		asm.Mov.Imm(asm.R1, int32(unix.SIGURG)),
		asm.FnSendSignalThread.Call(),
	)
}
