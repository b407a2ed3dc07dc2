package profile

import (
	"slices"
	"strings"
	"time"

	"gcview/engine/proc"
	"gcview/engine/profile/native"
	"gcview/engine/profile/stacks"
)

// maxBacklog is the maximum number of samples queued while a library's symbols are
// loaded.
const maxBacklog = 1024

// maxStackCopySize is the maximum number of machine stack bytes that are unwound.
const maxStackCopySize = 64 << 10

var callerUnknownFrame = stacks.Frame{Kind: stacks.Marker, Name: "[caller unknown]"}

// A rawSample is a copy of the thread state captured at one sample.
type rawSample struct {
	timestamp time.Time
	thread    stacks.Thread
	ruby      rubyStack
	// stack is the machine stack starting at user.SP.
	user  native.Registers
	stack proc.Struct
	// kernel is the kernel stack, innermost first, if the tick occurred in kernel mode.
	kernel []stacks.Frame
}

// cloneSample returns a copy of sample that shares no buffer with t, with the current
// time and the most recently walked Ruby stack.
func (t *target) cloneSample(sample rawSample) rawSample {
	sample.timestamp, sample.ruby = time.Now(), t.stack
	sample.ruby.Frames, sample.stack = slices.Clone(sample.ruby.Frames), slices.Clone(sample.stack)
	return sample
}

// copyMachineStack reads the machine stack at sp of the most recently walked thread into
// buffer, and returns the part that was read.
func (t *target) copyMachineStack(sp proc.Address, buffer proc.Struct) proc.Struct {
	stack := t.truncateAtRubyFrame(sp, buffer)
	// Without a Ruby frame as a bound, the copy may extend past the end of the stack.
	for len(stack) > 0 && t.ruby.Read(stack, sp) != nil {
		stack = stack[:max(0, len(stack)-proc.MinPageSize/4)]
	}
	return stack
}

// truncateAtRubyFrame truncates a copy of the machine stack at the innermost
// interpreter frame, which the Ruby stack replaces.
func (t *target) truncateAtRubyFrame(sp proc.Address, stack proc.Struct) proc.Struct {
	if tag := t.stack.Tag; len(t.stack.Frames) > 0 && sp <= tag && tag < sp.Add(len(stack)) {
		return stack[:tag-sp]
	}
	return stack
}

// An unwinder adds native frames to samples. It runs in a separate goroutine, so
// that no target thread stays suspended while a large library is loaded.
type unwinder struct {
	sampleBuilder
	space *native.AddressSpace
}

// unwindSample returns sample with all its frames. The stack is valid until the next call.
func (u *unwinder) unwindSample(sample rawSample) pendingSample {
	u.stack, u.leafFrames = sample.ruby, append(u.leafFrames[:0], sample.kernel...)
	if len(sample.kernel) == 0 || len(sample.stack) > 0 {
		u.addNativeFrames(sample.user, sample.stack)
	}
	if len(sample.kernel) > 0 && !u.stack.Collecting && slices.ContainsFunc(u.leafFrames, isGCFrame) {
		// The GC step ended before the Ruby stack was read, so that stack is not its
		// caller.
		u.stack = rubyStack{Frames: []stacks.Frame{callerUnknownFrame}, Collecting: true}
	}
	u.addGCFrames()
	finished := u.internSample(sample.thread)
	finished.timestamp = sample.timestamp
	return finished
}

func isGCFrame(f stacks.Frame) bool {
	return f.Kind == stacks.Native && strings.HasPrefix(f.Name, "gc_")
}

// addNativeFrames adds the native frames called by the innermost Ruby frame.
// Interpreter frames are omitted, because the Ruby frames represent them.
func (u *unwinder) addNativeFrames(regs native.Registers, stack proc.Struct) {
	first := len(u.leafFrames)
	var complete bool
	if u.leafFrames, complete = u.space.Unwind(u.leafFrames, regs, stack); len(u.stack.Frames) == 0 {
		return
	}
	natives := u.leafFrames[first:]
	keepCount := slices.IndexFunc(natives, isInterpreterFrame)
	// In a stripped build, the frame that contains the tag and the interpreter loop
	// that it calls are identified by their index.
	switch last := len(natives) - 1; {
	case keepCount >= 0 && keepCount < last || keepCount == last && !complete:
	case !complete || regs.SP.Add(len(stack)) != u.stack.Tag:
		keepCount = len(natives)
	case keepCount == last || u.stack.Frames[0].Kind == stacks.Ruby:
		keepCount = max(0, last-1)
	default:
		keepCount = last
	}
	u.leafFrames = u.leafFrames[:first+keepCount]
}

func isInterpreterFrame(f stacks.Frame) bool {
	return slices.ContainsFunc([]string{native.JITFrameName, "rb_vm_exec", "vm_exec", "vm_sendish", "vm_call_cfunc", "vm_call0_"},
		func(prefix string) bool { return strings.HasPrefix(f.Name, prefix) })
}
