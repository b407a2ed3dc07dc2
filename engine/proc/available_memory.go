package proc

import (
	"io/fs"
	"os"
)

// AvailableMemory returns how many more bytes process pid can make resident before
// the system or one of its cgroups runs out of memory.
func AvailableMemory(pid int) int64 { return readAvailableMemory(os.DirFS("/"), pid) }

func readAvailableMemory(root fs.FS, pid int) int64 {
	available, _ := parseKeyedInt(readText(root, "proc/meminfo"), "MemAvailable:")
	available <<= 10
	if limit, usage, ok := findCgroup(root, pid).ReadLimit(); ok {
		available = min(available, limit-usage)
	}
	return max(0, available)
}
