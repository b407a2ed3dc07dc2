package vm

import (
	"slices"

	"gcview/engine/cruby/gc"
	"gcview/engine/cruby/layout"
	"gcview/engine/proc"
)

const (
	// maxStackWords limits a valid VM stack to 1 GiB. The default size is 1 MiB.
	maxStackWords = 1 << 27
	// maxBlockNesting is the maximum number of blocks that enclose a block.
	maxBlockNesting = 256
	// maxWalkAttempts is the number of reads of a stack before it is reported as torn.
	maxWalkAttempts = 3
)

// A Frame is one entry of a backtrace. Its strings come from the process and may
// contain arbitrary bytes.
type Frame struct {
	// IsCFunc is true if backtraces show the frame as a method written in C.
	IsCFunc bool `json:"cfunc,omitzero"`
	// Owner is the method's class or module, such as "A::B", if known.
	Owner string `json:"owner,omitempty"`
	// Singleton is true for a singleton method of Owner, and false for an instance
	// method.
	Singleton bool `json:"singleton,omitzero"`
	// Name is Ruby's label without the owner, such as "block in each".
	Name string `json:"name"`
	Path string `json:"path,omitempty"`
	// Line is 0 if unknown.
	Line int `json:"line,omitzero"`
}

// A Stack is a snapshot of a thread's call stack.
type Stack struct {
	// Frames is ordered innermost first. As in a backtrace, a C method has the path and
	// line of its call site.
	Frames []Frame
	// Confirm is an input: if true, WalkStack reads the GVL owner's frames twice.
	Confirm bool
	StackState
}

// A StackState describes a thread at the time of a stack walk.
type StackState struct {
	// Truncated is true if outer frames were omitted.
	Truncated bool
	// Unconfirmed is true if the second read differed or a GC step ended during the read,
	// so the frames may be torn.
	Unconfirmed bool
	// Collector is the GC state. Collecting is true if this thread was running the
	// collector: when the read began if Confirm is true, and otherwise throughout it. Only
	// the former gives an unbiased share, because a step can be as short as a read.
	Collector  gc.State
	Collecting bool
	// Tag is an address on the machine stack, in the frame of the innermost interpreter
	// loop or rb_protect. The native frames outside that frame execute Frames.
	Tag proc.Address
}

// WalkStack reads at most depth control frames of t into s, reusing s.Frames.
func (vm *VM) WalkStack(t Thread, depth int, s *Stack) error {
	for range maxWalkAttempts {
		vm.decoder.Reset()
		if vm.readStack(t, depth, s); vm.decoder.Err == nil {
			break
		}
	}
	return vm.classifyError()
}

func (vm *VM) readStack(t Thread, depth int, s *Stack) {
	*s = Stack{Frames: s.Frames[:0], Confirm: s.Confirm}
	s.Collector, vm.decoder.Err = vm.ruby.ReadGCState()
	isCollecting := t.State == StateOwnsGVL && s.Collector.Flags&layout.FlagDuringGC != 0 && vm.ownsVMLock(t)
	ec := vm.decoder.Read(t.Context, layout.ContextSize)
	if s.Tag = ec.Pointer(layout.ContextTag); ec.Pointer(layout.ContextStack) == 0 {
		return // The thread has not started or has exited.
	}
	stack, top, size := ec.Pointer(layout.ContextStack), ec.Pointer(layout.ContextFrame), vm.layout.FrameSize
	end := stack.Add(8 * int(ec.Uint64(layout.ContextStackSize)))
	if !vm.decoder.Expect(ec.Uint64(layout.ContextStackSize) <= maxStackWords && stack < top && top <= end) {
		return
	}
	// The outermost frame is a dummy.
	count := max(0, int(end-top)/size-1)
	s.Truncated = count > depth
	controls := vm.decoder.Read(top, min(count, depth)*size)
	// If the step has ended, the frames may belong to later code that did not trigger it.
	hasStepEnded := isCollecting && !vm.isDuringGC(s.Collector.GCCount)
	s.Collecting = isCollecting && (s.Confirm || !hasStepEnded)
	values := vm.copyEnvironments(controls, proc.Range{Start: stack, End: top})
	s.Unconfirmed = s.Confirm && t.State == StateOwnsGVL && (hasStepEnded || !vm.confirmFrames(t, top, controls))

	now := computeEpochs(s.Collector, vm.ruby.Layout.Bits)
	vm.iseqs.advanceEpochs(now)
	vm.methods.advanceEpochs(now)
	s.Frames = vm.appendFrames(controls, values, s.Frames)
	slices.Reverse(s.Frames)
}

// confirmFrames reports whether the control frames of t at top still equal
// controls. The innermost frame's pc may have advanced. Retrying until the result
// is true would bias samples toward long calls.
func (vm *VM) confirmFrames(t Thread, top proc.Address, controls proc.Struct) bool {
	if vm.decoder.Read(t.Context, layout.ContextSize).Pointer(layout.ContextFrame) != top {
		return false
	}
	current := vm.decoder.Read(top, len(controls))
	for offset := 0; offset < len(controls); offset += vm.layout.FrameSize {
		for _, field := range [...]int{layout.FrameIseq, layout.FrameEP, layout.FramePC} {
			if current.Pointer(offset+field) != controls.Pointer(offset+field) && (offset > 0 || field != layout.FramePC) {
				return false
			}
		}
	}
	return true
}

// isDuringGC reports whether a step of the collection with the given GC.count is running.
func (vm *VM) isDuringGC(gcCount int64) bool {
	state, _ := vm.ruby.ReadGCState() // The next read reports any error.
	return state.Flags&layout.FlagDuringGC != 0 && state.GCCount == gcCount
}

// ownsVMLock reports whether no Ractor but that of t can be running the collector.
func (vm *VM) ownsVMLock(t Thread) bool {
	if vm.layout.RactorNode == 0 {
		return true
	}
	// The VM lock is acquired only if there are several Ractors.
	lockOwner := vm.decoder.ReadPointer(vm.address.Add(vm.layout.LockOwner))
	return lockOwner == 0 || lockOwner == t.ractor
}

// A stackCopy is a copy of part of a VM stack.
type stackCopy struct {
	proc.Range
	bytes proc.Struct
}

// copyEnvironments reads, in one call, the environments of the frames in controls
// that have not escaped to the heap.
func (vm *VM) copyEnvironments(controls proc.Struct, values proc.Range) stackCopy {
	span := proc.Range{Start: values.End}
	for ; len(controls) > 0; controls = controls[vm.layout.FrameSize:] {
		if env := controls.Pointer(layout.FrameEP).Add(-layout.EnvFlags); values.Contains(env) {
			span = proc.Range{Start: min(span.Start, env), End: max(span.End, env.Add(layout.EnvSize))}
		}
	}
	if span.End == 0 {
		return stackCopy{}
	}
	return stackCopy{span, vm.decoder.Read(span.Start, span.Size())}
}

func (vm *VM) readEnvironment(ep proc.Address, values stackCopy) proc.Struct {
	env := ep.Add(-layout.EnvFlags)
	if values.Contains(env) && values.Contains(ep.Add(7)) {
		return values.bytes[env-values.Start:][:layout.EnvSize]
	}
	return vm.decoder.Read(env, layout.EnvSize)
}

// appendFrames appends the frames that a backtrace would show, outermost first.
func (vm *VM) appendFrames(controls proc.Struct, values stackCopy, frames []Frame) []Frame {
	var caller Frame // the innermost Ruby frame so far
	inPrelude := false
	for end := len(controls); end > 0 && vm.decoder.Err == nil; end -= vm.layout.FrameSize {
		control := controls[end-vm.layout.FrameSize:]
		iseq, pc, ep := control.Pointer(layout.FrameIseq), control.Pointer(layout.FramePC), control.Pointer(layout.FrameEP)
		if iseq == 0 {
			env := vm.readEnvironment(ep, values)
			m := vm.readMethodEntry(env.Pointer(layout.EnvMethod))
			if m == nil || env.Uint64(layout.EnvFlags)&layout.EnvMagicMask != layout.EnvMagicCFunc {
				// This frame and the frames inside it have returned since the stack was copied.
				break
			}
			if !inPrelude {
				frames = append(frames, Frame{
					IsCFunc: true, Owner: m.owner.name, Singleton: m.owner.singleton, Name: m.name,
					Path: caller.Path, Line: caller.Line,
				})
			}
			continue
		}
		if pc == 0 {
			continue // a block written in C
		}
		c := vm.readIseq(iseq)
		o := vm.findIseqOwner(c, ep, values)
		frame := Frame{Owner: o.name, Singleton: o.singleton, Name: c.label, Path: c.path, Line: c.lookupLine(pc)}
		switch {
		case c.shownAsCFunc && caller.Path != "":
			frame.IsCFunc, frame.Path, frame.Line = true, caller.Path, caller.Line
			if !inPrelude {
				frames = append(frames, frame)
			}
			inPrelude = vm.layout.HidesInternalFrames
		case vm.layout.MergesClauseFrames && (c.kind == layout.IseqRescue || c.kind == layout.IseqEnsure) && len(frames) > 0:
			caller.Line = frame.Line
			frames[len(frames)-1].Line = frame.Line
		default:
			frames, caller, inPrelude = append(frames, frame), frame, false
		}
	}
	return frames
}

// findIseqOwner returns the owner of the method that lexically contains c. One body
// can belong to several classes, so the owner is read from the frame's environment.
func (vm *VM) findIseqOwner(c *iseqInfo, ep proc.Address, values stackCopy) methodOwnerInfo {
	if c.kind != layout.IseqMethod && vm.readIseq(c.localIseq).kind != layout.IseqMethod {
		return methodOwnerInfo{}
	}
	vm.decoder.TryReads(func() {
		env := vm.readEnvironment(ep, values)
		for n := 0; env.Uint64(layout.EnvFlags)&layout.EnvLocal == 0 && vm.decoder.Expect(n < maxBlockNesting); n++ {
			env = vm.readEnvironment(env.Pointer(layout.EnvPrevious)&^3, values)
		}
		// If the frame has returned, its stack slot may contain another frame's method
		// entry.
		if m := vm.readMethodEntry(env.Pointer(layout.EnvMethod)); m != nil && m.iseq == c.localIseq {
			c.owner = m.owner
		}
	})
	return c.owner
}
