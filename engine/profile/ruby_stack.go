package profile

import (
	"gcview/engine/cruby/vm"
	"gcview/engine/profile/stacks"
)

// A rubyStack is a [vm.Stack] whose frames are converted to [stacks.Frame].
type rubyStack struct {
	vm.StackState
	// Frames is ordered innermost first.
	Frames []stacks.Frame
}

// copyFrom copies the state and frames of walked into s, reusing s.Frames.
func (s *rubyStack) copyFrom(walked *vm.Stack) {
	s.StackState, s.Frames = walked.StackState, stacks.AppendRubyFrames(s.Frames[:0], walked.Frames)
}
