package group

import (
	"slices"
	"time"

	"gcview/engine/cruby/vm"
)

// The limits on the size of [Stacks].
const (
	maxStackCount = 32
	maxStackDepth = 48
)

// readsPerVM is the number of reads after which the VM is opened again. Its cache would
// otherwise grow to all the code that the process runs between two major collections.
const readsPerVM = 16

// Stacks contains the Ruby stacks of a process, which were read while it ran. The flight
// recorder stores it as JSON.
type Stacks struct {
	Time time.Time `json:"time"`
	// Threads lists the thread that holds the GVL first. ThreadCount includes the threads
	// that are omitted, because there are too many or because their stacks kept changing.
	Threads     []ThreadStack `json:"threads"`
	ThreadCount int           `json:"thread_count"`
}

// A ThreadStack is the stack of one thread.
type ThreadStack struct {
	vm.Identity
	HoldsGVL bool `json:"holds_gvl"`
	// Frames is ordered innermost first. IsTruncated is true if outer frames are omitted.
	Frames      []vm.Frame `json:"frames"`
	IsTruncated bool       `json:"truncated,omitzero"`
}

// readStacks keeps the previous stacks if no thread can be read.
func (f *follower) readStacks() {
	if f.stackReadCount++; f.vm == nil || f.stackReadCount%readsPerVM == 0 {
		if f.vm, _ = f.probe.Ruby().OpenVM(); f.vm == nil { // The next call retries.
			return
		}
	}
	threads, err := f.vm.ListThreads(nil)
	if err != nil {
		return
	}
	if i := slices.IndexFunc(threads, vm.Thread.HoldsGVL); i > 0 {
		threads[0], threads[i] = threads[i], threads[0]
	}
	stacks := &Stacks{Time: time.Now(), ThreadCount: len(threads)}
	for _, thread := range threads[:min(len(threads), maxStackCount)] {
		stack := vm.Stack{Confirm: true}
		if f.vm.WalkStack(thread, maxStackDepth, &stack) == nil && !stack.Unconfirmed {
			stacks.Threads = append(stacks.Threads, ThreadStack{thread.Identity, thread.HoldsGVL(), stack.Frames, stack.Truncated})
		} else if thread.HoldsGVL() && f.member.Stacks != nil {
			return // The stack of the running thread is the most informative one.
		}
	}
	if len(stacks.Threads) > 0 {
		f.member.Stacks = stacks
	}
}
