package live

import (
	"errors"
	"fmt"

	"gcview/engine/cruby"
	"gcview/engine/cruby/vm"
	"gcview/engine/proc"
)

// OpenVM returns a reader of the threads and stacks of r, with thread ids in
// gcview's PID namespace. See [vm.Open] for its errors.
func (r *Ruby) OpenVM() (*vm.VM, error) {
	status, err := proc.ReadStatus(r.PID)
	if err != nil {
		return nil, proc.ErrExited
	}
	options := vm.Options{MainThreadID: status.GetNamespaceTID()}
	if options.MainThreadID != r.PID {
		options.TranslateID = newTIDTranslator(r.PID)
	}
	machine, err := vm.OpenWithOptions(r.Ruby, options)
	if errors.Is(err, cruby.ErrUnsupported) {
		err = fmt.Errorf("pid %d: %w", r.PID, err)
	}
	return machine, err
}

// newTIDTranslator returns a function that maps a thread id in the PID namespace of
// process pid to the id in gcview's, or to 0.
func newTIDTranslator(pid int) func(inner int) int {
	hostTIDs := map[int]int{}
	return func(inner int) int {
		if hostTIDs[inner] == 0 {
			clear(hostTIDs)
			tids, _ := proc.ListThreads(pid) // The next read detects an exit.
			for _, tid := range tids {
				if status, err := proc.ReadStatus(tid); err == nil {
					hostTIDs[status.GetNamespaceTID()] = tid
				}
			}
		}
		return hostTIDs[inner]
	}
}
