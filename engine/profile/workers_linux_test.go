package profile

import (
	"slices"
	"strings"
	"testing"

	"gcview/engine/profile/stacks"
	"gcview/engine/rubytest"
)

// childRubyCode starts a Ruby that exits when its parent's end of the pipe closes.
const childRubyCode = `$child = IO.popen([File.readlink("/proc/self/exe"), "--disable-gems", "-e", "STDIN.read"], "w")`

func TestNoteNamesStartedRuby(t *testing.T) {
	t.Parallel()
	program := startProgram(t, rubytest.RequireNewest(t), childRubyCode+"; tight")
	var notes []string
	waitUntil(t, program.startSession(newSamplingOptions(stacks.Wall, 0)), func(s *Session) bool {
		notes = s.Profile().Notes
		return slices.ContainsFunc(notes, func(note string) bool { return strings.Contains(note, "has started another Ruby") })
	})
	if slices.ContainsFunc(notes, func(note string) bool { return strings.Contains(note, "has forked") }) {
		t.Errorf("the started Ruby is described as a worker: %q", notes)
	}
}

func TestWorkerIsNotedAfterStartedRuby(t *testing.T) {
	t.Parallel()
	program := startProgram(t, rubytest.RequireNewest(t), childRubyCode+`; puts "ready"`)
	s := program.startSession(newSamplingOptions(stacks.Wall, 0))
	waitUntil(t, s, func(s *Session) bool { return hasNote(s.Profile(), "has started another Ruby") })
	program.SendLine("worker { sleep 0.01 }")
	waitUntil(t, s, func(s *Session) bool { return hasNote(s.Profile(), "has forked 1 worker") })
}
