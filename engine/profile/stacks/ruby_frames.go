package stacks

import "gcview/engine/cruby/vm"

// AppendRubyFrames appends the frames of a Ruby backtrace to frames.
func AppendRubyFrames(frames []Frame, backtrace []vm.Frame) []Frame {
	for i := range backtrace {
		f, kind := &backtrace[i], Ruby
		if f.IsCFunc {
			kind = CFunc
		}
		frames = append(frames, Frame{Kind: kind, Owner: f.Owner, Singleton: f.Singleton, Name: f.Name, Path: f.Path, Line: f.Line})
	}
	return frames
}
