package vm_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"gcview/engine/cruby/vm"
	"gcview/engine/live"
	"gcview/engine/proc/tracer/tracertest"
	"gcview/engine/profile/stacks"
	"gcview/engine/rubytest"
)

// A location is a Thread::Backtrace::Location.
type location struct {
	Label, Path string
	Line        int
}

type fixture struct {
	*tracertest.Target
	*vm.VM
	ruby *live.Ruby
	t    *testing.T
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startFixture(t *testing.T, ruby rubytest.Ruby) *fixture {
	t.Helper()
	program := tracertest.Start(t, ruby.Command(t.Context(), "-W0", "testdata/stacks.rb"))
	program.ExpectLine("ready")
	return openFixture(t, program, program.Pid)
}

func openFixture(t *testing.T, program *tracertest.Target, pid int) *fixture {
	t.Helper()
	ruby, err := live.Open(pid)
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, ruby.Close()) })
	machine, err := ruby.OpenVM()
	requireNoError(t, err)
	return &fixture{program, machine, ruby, t}
}

// waitUntilEqual polls until computeDiff returns "", and fails the test with the
// last diff on timeout.
func waitUntilEqual(t *testing.T, computeDiff func() string) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(time.Millisecond) {
		if diff := computeDiff(); diff == "" {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("(-Ruby +gcview):\n%s", diff)
		}
	}
}

// waitForBlockedStack returns the main thread's stack once it is blocked in the
// gets call of the Ruby method hold.
func (s *fixture) waitForBlockedStack(depth int) (stack vm.Stack) {
	s.t.Helper()
	waitUntilEqual(s.t, func() string {
		thread, err := s.FindThread(s.ruby.PID)
		if err == nil {
			err = s.WalkStack(thread, depth, &stack)
		}
		if err != nil || len(stack.Frames) < 2 || stack.Frames[0].Name != "gets" || stack.Frames[1].Name != "hold" {
			return fmt.Sprint(err, stack.Frames)
		}
		// The frame of gets is pushed before the thread releases the GVL.
		if thread, err = s.FindThread(s.ruby.PID); err != nil || thread.State != vm.StateWithoutGVL {
			return fmt.Sprint(err, thread)
		}
		return ""
	})
	return stack
}

// assertStackMatches runs code until it calls hold, and compares the stack there
// with caller_locations.
func (s *fixture) assertStackMatches(code string) []stacks.Frame {
	s.t.Helper()
	var expected []location
	s.SendLine(code)
	requireNoError(s.t, json.Unmarshal([]byte(s.ReadLine()), &expected))
	frames := stacks.AppendRubyFrames(nil, s.waitForBlockedStack(2048).Frames[1:])
	var got []location
	for _, f := range frames {
		if s.ruby.Layout.Version < "3.4" {
			f.Owner = "" // Before 3.4, labels do not include the owner.
		}
		got = append(got, location{f.Label(0), f.Path, f.Line})
	}
	if diff := cmp.Diff(expected, got); diff != "" {
		s.t.Fatalf("(-caller_locations +gcview):\n%s", diff)
	}
	s.SendLine("")
	return frames
}

func TestDeepStackEqualsCallerLocations(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		frames := startFixture(t, ruby).assertStackMatches("Outer::Walker.start(30)")
		labels := map[string]stacks.Kind{}
		for _, f := range frames {
			labels[f.Label(0)] = f.Kind
		}
		for label, kind := range map[string]stacks.Kind{
			"Outer::Walker.start": stacks.Ruby, "block in Outer::Walker#descend": stacks.Ruby,
			"Outer::Mixin.shared": stacks.Ruby, "Outer::Mixin#shared": stacks.Ruby, "Outer::Walker#matching": stacks.Ruby,
			"größe": stacks.Ruby, "Hash#each_pair": stacks.CFunc, "Kernel#eval": stacks.CFunc,
		} {
			if got, ok := labels[label]; !ok || got != kind {
				t.Errorf("no %v frame %q among %v", kind, label, labels)
			}
		}
		if t.Logf("%d frames", len(frames)); len(frames) < 100 {
			t.Error("the stack has fewer than 100 frames")
		}
	})
}

func TestDepthLimitKeepsInnermostFrames(t *testing.T) {
	t.Parallel()
	s := startFixture(t, rubytest.RequireNewest(t))
	s.SendLine("Outer::Walker.start(30)")
	if stack := s.waitForBlockedStack(5); !stack.Truncated || len(stack.Frames) > 5 {
		t.Errorf("got %d frames, truncated %v", len(stack.Frames), stack.Truncated)
	}
	if s.waitForBlockedStack(2048).Truncated {
		t.Error("Truncated is true for a complete stack")
	}
}

// Methods of equal size that are defined and removed in sequence reuse each other's
// addresses.
func TestCachesAreInvalidatedWhenCodeIsFreedOrMoved(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		s := startFixture(t, ruby)
		for i := range 30 {
			collect := []string{"GC.start(full_mark: false)", "4.times { GC.start }", "GC.compact"}[i/10]
			s.assertStackMatches(fmt.Sprintf(`Object.class_eval("def m%d; hold; end", "f%[1]d.rb", %[1]d+1); %[2]s; m%[1]d; Object.remove_method(:m%[1]d); %[2]s`,
				i, collect))
		}
		s.assertStackMatches("Outer::Walker.start(12)")
		s.assertStackMatches("GC.verify_compaction_references(toward: :empty); Outer::Walker.start(12)")
	})
}

func TestThreadStates(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		s := startFixture(t, ruby)
		s.SendLine(`m = Mutex.new; m.lock; r, $w = IO.pipe; ` +
			`{ sleeps: -> { sleep }, locks: -> { m.lock }, reads: -> { r.read }, spins: -> { loop {} }, "also spins": -> { loop {} } }` +
			`.each { |name, work| Thread.new(&work).name = name.to_s }`)
		expected := map[string]vm.State{"": vm.StateWithoutGVL, "sleeps": vm.StateSleeping, "locks": vm.StateWaitingForMutex, "reads": vm.StateWithoutGVL, "spins": vm.StateOwnsGVL, "also spins": vm.StateWaitingForGVL}
		waitUntilEqual(t, func() string {
			threads, _ := s.ListThreads(nil)
			got, ids := map[string]vm.State{}, map[int]bool{}
			for _, thread := range threads {
				got[thread.Name], ids[thread.ID] = thread.State, true
			}
			if maps.Equal(expected, got) && (len(ids) != len(expected) || ids[0]) {
				return fmt.Sprint("thread ids ", ids)
			}
			return cmp.Diff(expected, got)
		})
	})
}

func TestForkedChildThreadIsFoundByTID(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		parent := startFixture(t, ruby)
		parent.SendLine("fork ? Process.wait : puts($$)")
		child, err := strconv.Atoi(parent.ReadLine())
		requireNoError(t, err)
		openFixture(t, parent.Target, child).assertStackMatches("Outer::Walker.start(3)")
	})
}

func TestThreadsOfOtherRactors(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		s := startFixture(t, ruby)
		if s.HasOtherRactors() {
			t.Error("HasOtherRactors is true before Ractor.new")
		}
		s.SendLine(`Warning[:experimental] = false; def elsewhere; sleep; end; $r = Ractor.new { elsewhere }`)
		waitUntilEqual(t, func() string {
			threads, _ := s.ListThreads(nil)
			var stack vm.Stack
			if len(threads) == 2 && s.WalkStack(threads[1], 10, &stack) == nil && len(stack.Frames) > 1 {
				return cmp.Diff("Object#elsewhere", stacks.AppendRubyFrames(nil, stack.Frames)[1].Label(0))
			}
			return fmt.Sprint(threads)
		})
		if !s.HasOtherRactors() {
			t.Error("HasOtherRactors is false while a second Ractor sleeps")
		}
	}, "3.0", "3.1", "3.2", "3.3", "3.4", "4.0")
}
