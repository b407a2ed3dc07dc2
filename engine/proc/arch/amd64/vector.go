package amd64

import (
	"golang.org/x/arch/x86/x86asm"

	"gcview/engine/proc/arch/emulator"
)

// A vectorFunction computes the destination from its old value x, the source y
// and the immediate.
type vectorFunction func(x, y emulator.Vector, immediate int) emulator.Vector

func mapLanes(size int, combine func(x, y uint64) uint64) vectorFunction {
	return func(x, y emulator.Vector, _ int) emulator.Vector {
		return emulator.BuildVector(size, func(i int) uint64 { return combine(x.GetLane(size, i), y.GetLane(size, i)) })
	}
}

// interleaveLanes alternates the elements of one half of x and y. half is 0 for the
// low half and 1 for the high half.
func interleaveLanes(size, half int) vectorFunction {
	return func(x, y emulator.Vector, _ int) emulator.Vector {
		return emulator.BuildVector(size, func(i int) uint64 { return [2]emulator.Vector{x, y}[i%2].GetLane(size, half*8/size+i/2) })
	}
}

func shiftLanes(size int, isLeft bool) vectorFunction {
	return func(x, count emulator.Vector, _ int) emulator.Vector {
		return emulator.BuildVector(size, func(i int) uint64 {
			if isLeft {
				return x.GetLane(size, i) << count[0]
			}
			return x.GetLane(size, i) >> count[0]
		})
	}
}

var (
	moveVector vectorFunction = func(_, y emulator.Vector, _ int) emulator.Vector { return y }

	xorVectors    = mapLanes(8, func(x, y uint64) uint64 { return x ^ y })
	addLanes      = func(x, y uint64) uint64 { return x + y }
	subtractLanes = func(x, y uint64) uint64 { return x - y }
	compareLanes  = func(x, y uint64) uint64 { return -emulator.ToBit(x == y) }
)

// vectorFunctions implements the instructions whose destination is an XMM register.
var vectorFunctions = map[x86asm.Op]vectorFunction{
	x86asm.MOVAPS: moveVector, x86asm.MOVUPS: moveVector, x86asm.MOVAPD: moveVector, x86asm.MOVUPD: moveVector,
	x86asm.MOVDQA: moveVector, x86asm.MOVDQU: moveVector, x86asm.MOVD: moveVector,
	x86asm.MOVQ:    func(_, y emulator.Vector, _ int) emulator.Vector { return emulator.Vector{y[0]} },
	x86asm.MOVDDUP: func(_, y emulator.Vector, _ int) emulator.Vector { return emulator.Vector{y[0], y[0]} },
	x86asm.MOVLPS:  func(x, y emulator.Vector, _ int) emulator.Vector { return emulator.Vector{y[0], x[1]} },
	x86asm.MOVHLPS: func(x, y emulator.Vector, _ int) emulator.Vector { return emulator.Vector{y[1], x[1]} },
	x86asm.MOVHPS:  interleaveLanes(8, 0), x86asm.MOVLHPS: interleaveLanes(8, 0),

	x86asm.PXOR: xorVectors, x86asm.XORPS: xorVectors, x86asm.XORPD: xorVectors,
	x86asm.PAND:  mapLanes(8, func(x, y uint64) uint64 { return x & y }),
	x86asm.PANDN: mapLanes(8, func(x, y uint64) uint64 { return y &^ x }),
	x86asm.POR:   mapLanes(8, func(x, y uint64) uint64 { return x | y }),
	x86asm.PADDD: mapLanes(4, addLanes), x86asm.PADDQ: mapLanes(8, addLanes),
	x86asm.PSUBD: mapLanes(4, subtractLanes), x86asm.PSUBQ: mapLanes(8, subtractLanes),
	x86asm.PCMPEQB: mapLanes(1, compareLanes), x86asm.PCMPEQD: mapLanes(4, compareLanes),
	x86asm.PCMPGTB: mapLanes(1, func(x, y uint64) uint64 { return -emulator.ToBit(int8(x) > int8(y)) }),
	x86asm.PCMPGTD: mapLanes(4, func(x, y uint64) uint64 { return -emulator.ToBit(int32(x) > int32(y)) }),

	x86asm.PUNPCKLBW: interleaveLanes(1, 0), x86asm.PUNPCKLWD: interleaveLanes(2, 0),
	x86asm.PUNPCKLDQ: interleaveLanes(4, 0), x86asm.PUNPCKHDQ: interleaveLanes(4, 1),
	x86asm.PUNPCKLQDQ: interleaveLanes(8, 0), x86asm.PUNPCKHQDQ: interleaveLanes(8, 1),
	x86asm.PSLLD: shiftLanes(4, true), x86asm.PSRLD: shiftLanes(4, false),
	x86asm.PSLLQ: shiftLanes(8, true), x86asm.PSRLQ: shiftLanes(8, false),
	x86asm.PSRLDQ: func(x, count emulator.Vector, _ int) emulator.Vector {
		return emulator.BuildVector(1, func(i int) uint64 {
			if i += int(count[0]); i < 16 {
				return x.GetLane(1, i)
			}
			return 0
		})
	},
	x86asm.PSHUFD: func(_, y emulator.Vector, order int) emulator.Vector {
		return emulator.BuildVector(4, func(i int) uint64 { return y.GetLane(4, order>>(2*i)&3) })
	},
	x86asm.PSHUFLW: func(_, y emulator.Vector, order int) emulator.Vector {
		return emulator.Vector{emulator.BuildVector(2, func(i int) uint64 { return y.GetLane(2, order>>(2*i)&3) })[0], y[1]}
	},
	x86asm.SHUFPS: func(x, y emulator.Vector, order int) emulator.Vector {
		return emulator.BuildVector(4, func(i int) uint64 { return [2]emulator.Vector{x, y}[i/2].GetLane(4, order>>(2*i)&3) })
	},
	x86asm.SHUFPD: func(x, y emulator.Vector, order int) emulator.Vector {
		return emulator.Vector{x[order&1], y[order>>1&1]}
	},
	x86asm.PINSRQ: func(x, y emulator.Vector, index int) emulator.Vector { x[index&1] = y[0]; return x },
}

// extractFunctions implements the instructions that move up to 8 bytes out of
// an XMM register.
var extractFunctions = map[x86asm.Op]func(v emulator.Vector, immediate int) uint64{
	x86asm.MOVQ: getLowHalf, x86asm.MOVD: getLowHalf, x86asm.MOVLPS: getLowHalf, x86asm.MOVSD_XMM: getLowHalf,
	x86asm.MOVHPS: func(v emulator.Vector, _ int) uint64 { return v[1] },
	x86asm.PEXTRQ: func(v emulator.Vector, index int) uint64 { return v[index&1] },
	x86asm.PMOVMSKB: func(v emulator.Vector, _ int) (signs uint64) {
		for i := range 16 {
			signs |= v.GetLane(1, i) >> 7 << i
		}
		return signs
	},
}

func getLowHalf(v emulator.Vector, _ int) uint64 { return v[0] }

func getVectorIndex(operand x86asm.Arg) (index int, ok bool) {
	r, _ := operand.(x86asm.Reg)
	return int(r) - int(x86asm.X0), x86asm.X0 <= r && r <= x86asm.X15
}

// translateVector translates an SSE instruction, and reports whether t.Op is
// supported.
func (t *translator) translateVector() bool {
	immediate, _ := t.Args[2].(x86asm.Imm)
	compute, extract := vectorFunctions[t.Op], extractFunctions[t.Op]
	if t.Op == x86asm.MOVSD_XMM { // MOVSD clears the high half only when it loads from memory.
		if compute = vectorFunctions[x86asm.MOVLPS]; t.MemBytes != 0 {
			compute = moveVector
		}
	}
	destination, isVector := getVectorIndex(t.Args[0])
	switch {
	case isVector && compute != nil:
		source := t.loadVector(t.Args[1])
		t.EmitFunction(func(m *emulator.Machine, _ *emulator.Operation) {
			m.Vectors[destination] = compute(m.Vectors[destination], m.Vectors[source], int(immediate))
		})
	case !isVector && extract != nil:
		source := t.loadVector(t.Args[1])
		t.emitUnary(func(m *emulator.Machine, _ *emulator.Operation, _ uint64) uint64 {
			return extract(m.Vectors[source], int(immediate))
		})
	case !isVector && compute != nil && t.MemBytes == 16:
		source := t.loadVector(t.Args[1])
		t.Emit(t.withMemory(emulator.Operation{Opcode: emulator.OpFunction, Function: func(m *emulator.Machine, o *emulator.Operation) {
			m.Store(m.GetAddress(o), 8, m.Vectors[source][0])
			m.Store(m.GetAddress(o)+8, 8, m.Vectors[source][1])
		}}, t.Args[0]))
	default:
		return false
	}
	return true
}

// loadVector returns the index of a vector register that contains operand,
// zero-extended.
func (t *translator) loadVector(operand x86asm.Arg) int {
	if index, ok := getVectorIndex(operand); ok {
		return index
	}
	if _, ok := operand.(x86asm.Mem); ok && t.MemBytes == 16 {
		t.Emit(t.withMemory(emulator.Operation{Opcode: emulator.OpFunction, Function: func(m *emulator.Machine, o *emulator.Operation) {
			m.Vectors[emulator.ScratchVector] = emulator.Vector{m.Load(m.GetAddress(o), 8), m.Load(m.GetAddress(o)+8, 8)}
		}}, operand))
		return emulator.ScratchVector
	}
	mask := emulator.ComputeMask(1)
	if _, isImmediate := operand.(x86asm.Imm); !isImmediate {
		mask = emulator.ComputeMask(t.getSize(operand))
	}
	t.Emit(t.withSource(emulator.Operation{Opcode: emulator.OpFunction, Function: func(m *emulator.Machine, o *emulator.Operation) {
		m.Vectors[emulator.ScratchVector] = emulator.Vector{(m.Registers[o.Source] + o.Immediate) & mask}
	}}, operand))
	return emulator.ScratchVector
}
