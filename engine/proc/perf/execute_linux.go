package perf

import (
	"golang.org/x/sys/unix"

	"gcview/engine/proc"
)

// NewExecuteAttr describes an event that overflows whenever user code is about to
// execute the instruction at addr.
func NewExecuteAttr(addr proc.Address) unix.PerfEventAttr {
	const breakpointExecute = 4 // HW_BREAKPOINT_X
	attr := NewWatchpointAttr(addr, 1)
	attr.Bp_type, attr.Ext2 = breakpointExecute, unix.SizeofLong
	return attr
}
