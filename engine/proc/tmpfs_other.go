//go:build !linux

package proc

import (
	"io"
	"os"
)

// LimitToFreeMemory returns file: only Linux charges files to a cgroup.
func LimitToFreeMemory(file *os.File, _ string) io.Writer { return file }
