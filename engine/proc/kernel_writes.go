package proc

import (
	"os"
	"strconv"
)

// statMinorFaults is the number of page faults that needed no I/O.
const statMinorFaults StatField = 7

// EstimateKernelWriteBytes returns the cumulative number of bytes that the kernel has
// cleared or copied for process pid: a page for each minor fault, and the data of its read
// and write calls. A counter that cannot be read adds 0.
func EstimateKernelWriteBytes(pid int) int64 {
	stat, _ := os.ReadFile(Path(pid, "stat"))
	faultCount, _ := strconv.ParseInt(statMinorFaults.Extract(stat), 10, 64)
	transfers, _ := readFields(Path(pid, "io"))
	return faultCount*int64(HostPageSize) + int64(transfers.Int("rchar")) + int64(transfers.Int("wchar"))
}
