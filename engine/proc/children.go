package proc

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// maxChildrenReads limits the reads for a process whose child list changes
// continuously.
const maxChildrenReads = 4

const statParent StatField = 1

// hasChildrenFiles reports whether the kernel was built with CONFIG_PROC_CHILDREN.
var hasChildrenFiles = sync.OnceValue(func() bool {
	_, err := os.Stat("/proc/thread-self/children")
	return err == nil
})

// ListChildren returns the child pids of all threads of process pid, or nil if it
// has exited.
func ListChildren(pid int) []int {
	if !hasChildrenFiles() {
		return scanForChildren(pid)
	}
	// The kernel may skip a child when a sibling is reaped during the read, so the list
	// is complete only when two consecutive reads are equal.
	children := readChildrenFiles(pid)
	for range maxChildrenReads - 1 {
		previous := children
		if children = readChildrenFiles(pid); slices.Equal(previous, children) {
			break
		}
	}
	return children
}

func readChildrenFiles(pid int) (children []int) {
	threads, _ := ListThreads(pid)
	for _, thread := range threads {
		text, _ := os.ReadFile(Path(pid, "task/"+strconv.Itoa(thread)+"/children"))
		for field := range strings.FieldsSeq(string(text)) {
			if child, err := strconv.Atoi(field); err == nil {
				children = append(children, child)
			}
		}
	}
	return children
}

// scanForChildren reads the parent pid of every process, and returns the children
// of parent in ascending order.
func scanForChildren(parent int) []int {
	pids, _ := ListPIDs()
	slices.Sort(pids)
	return slices.DeleteFunc(pids, func(pid int) bool {
		stat, _ := os.ReadFile(Path(pid, "stat")) // A process that has exited has no parent.
		return statParent.Extract(stat) != strconv.Itoa(parent)
	})
}
