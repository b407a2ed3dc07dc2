package vm_test

import (
	"fmt"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"gcview/engine/cruby"
	"gcview/engine/cruby/vm"
	"gcview/engine/proc/capture"
	"gcview/engine/rubytest"
)

func TestCopyIsReadWithoutAPID(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		s := startFixture(t, ruby)
		s.SendLine(`t = Thread.new { sleep }; t.name = "idle"; Thread.pass until t.stop?; ` +
			`GC.start; GC.disable; puts GC.stat(:heap_available_slots); hold`)
		expectedSlotCount, err := strconv.Atoi(s.ReadLine())
		requireNoError(t, err)
		s.ReadLine()
		expectedStack := s.waitForBlockedStack(100)
		expectedThreads, err := s.ListThreads(nil)
		requireNoError(t, err)
		memory, err := capture.Take(t.Context(), s.Pid, capture.Options{NoPause: true})
		requireNoError(t, err)
		defer func() { requireNoError(t, memory.Close()) }()

		loaded, err := cruby.Load(memory.Copy)
		requireNoError(t, err)
		state, pages, err := loaded.ReadPages(true)
		requireNoError(t, err)
		slotCount := 0
		for _, page := range pages {
			slotCount += int(page.SlotCount)
		}
		// The Ruby method hold may have allocated pages since GC.stat was printed.
		currentSlotCount := int(state.BuildStats().Get("heap_available_slots").Value)
		if slotCount != currentSlotCount || slotCount < expectedSlotCount || state.IsMoving() || state.IsSweeping() {
			t.Errorf("the pages have %d slots, expected %d and at least %d; the flags are %#x", slotCount, currentSlotCount, expectedSlotCount, state.Flags())
		}

		machine, err := vm.Open(loaded)
		requireNoError(t, err)
		threads, err := machine.ListThreads(nil)
		requireNoError(t, err)
		if !slices.Equal(threads, expectedThreads) || len(threads) != 2 || threads[0].ID != s.Pid || threads[1].Name != "idle" {
			t.Fatalf("the threads are %+v, expected %+v", threads, expectedThreads)
		}
		if *machine.Layout() != *s.Layout() || machine.NewDecoder().ReadIDName('-') != "-" {
			t.Error("the layout or the ID table differs from that of the process")
		}
		var stack vm.Stack
		requireNoError(t, machine.WalkStack(threads[0], 100, &stack))
		if !slices.Equal(stack.Frames, expectedStack.Frames) {
			t.Errorf("the frames are %v, expected %v", stack.Frames, expectedStack.Frames)
		}
	})
}

func TestIsMovingOnlyDuringCompaction(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		s := startFixture(t, ruby)
		s.SendLine(`$stop = false; trap("USR1") { $stop = true }; puts "trapped"; GC.compact until $stop; hold`)
		s.ExpectLine("trapped")
		waitUntilEqual(t, func() string {
			if state, err := s.ruby.ReadStateIn(s.ruby); !state.IsMoving() {
				return fmt.Sprint("no compaction was observed: ", err)
			}
			return ""
		})
		requireNoError(t, syscall.Kill(s.Pid, syscall.SIGUSR1))
		s.ReadLine()
		if state, err := s.ruby.ReadStateIn(s.ruby); state.IsMoving() || err != nil {
			t.Errorf("after compaction IsMoving() = %v, %v", state.IsMoving(), err)
		}
	})
}
