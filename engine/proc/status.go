package proc

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// Status contains the "Name: value" lines of /proc/PID/status.
type Status map[string]string

// ReadStatus reads the status of a process, or of a thread by its id.
func ReadStatus(pid int) (Status, error) { return readFields(Path(pid, "status")) }

// ReadMemoryTotals reads /proc/PID/smaps_rollup, which has the same format.
func ReadMemoryTotals(pid int) (Status, error) { return readFields(Path(pid, "smaps_rollup")) }

func readFields(path string) (Status, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	status := Status{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(line, ":")
		status[name] = strings.TrimSpace(value)
	}
	return status, nil
}

// Int returns the first number of a field, or 0.
func (s Status) Int(name string) int {
	first, _, _ := strings.Cut(strings.ReplaceAll(s[name], "\t", " "), " ")
	n, _ := strconv.Atoi(first)
	return n
}

// Bytes converts a field in kB, such as VmRSS, to bytes.
func (s Status) Bytes(name string) int64 { return int64(s.Int(name)) << 10 }

// HasMemory reports whether the process has an address space. It is false for a
// zombie, a kernel thread and a nil Status.
func (s Status) HasMemory() bool { return s["VmSize"] != "" }

// Mask returns a hexadecimal field such as CapEff or SigBlk, or 0 if it is absent.
func (s Status) Mask(name string) uint64 {
	mask, _ := strconv.ParseUint(s[name], 16, 64)
	return mask
}

// HasBit reports whether a bit is set in the result of [Status.Mask].
func (s Status) HasBit(name string, bit int) bool { return s.Mask(name)&(1<<bit) != 0 }

// ReadStrings reads a file of NUL-terminated strings: cmdline or environ.
func ReadStrings(pid int, name string) ([]string, error) {
	text, err := os.ReadFile(Path(pid, name))
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == 0 }), err
}

// ReadCommandLine returns the arguments or the title of process pid as one string, or ""
// if it has exited.
func ReadCommandLine(pid int) string {
	args, _ := ReadStrings(pid, "cmdline")
	return strings.TrimSpace(strings.Join(args, " "))
}

// SumPrivateBytes returns the private memory in s, a result of [ReadMemoryTotals].
func (s Status) SumPrivateBytes() int64 { return s.Bytes("Private_Clean") + s.Bytes("Private_Dirty") }

// A StatField is a column index in a stat file, starting at 0 after the comm field.
type StatField int

// The fields that gcview reads.
const (
	StatState     StatField = 0
	statFlags     StatField = 6
	statStartTime StatField = 19
	StatProcessor StatField = 36 // the CPU on which the thread last ran
	statExitCode  StatField = 49
)

// Extract returns the text of field f in the contents of a stat file, or "". The
// comm field may contain any character.
func (f StatField) Extract(stat []byte) string {
	if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); int(f) < len(fields) {
		return string(fields[f])
	}
	return ""
}

// ReadStartTicks returns the start time of process pid as a decimal string of clock
// ticks, or "" if the process does not exist. It distinguishes a process from a
// later one that reuses the pid.
func ReadStartTicks(pid int) string {
	text, _ := os.ReadFile(Path(pid, "stat"))
	return statStartTime.Extract(text)
}

// ReadAge returns the time since process pid was forked. If the process has exited,
// it returns the system uptime.
func ReadAge(pid int) time.Duration {
	const ticksPerSecond = 100
	var uptime float64
	text, _ := os.ReadFile("/proc/uptime")
	_, _ = fmt.Sscan(string(text), &uptime)
	start, _ := strconv.ParseFloat(ReadStartTicks(pid), 64)
	return time.Duration((uptime - start/ticksPerSecond) * float64(time.Second))
}

// ListPIDs returns the pids that are visible in /proc.
func ListPIDs() ([]int, error) {
	if err := CheckPlatform(); err != nil {
		return nil, err
	}
	return listNumericEntries("/proc")
}

// ListThreads lists the thread ids of a process.
func ListThreads(pid int) ([]int, error) { return listNumericEntries(Path(pid, "task")) }

func listNumericEntries(dir string) ([]int, error) {
	entries, err := os.ReadDir(dir)
	var numbers []int
	for _, entry := range entries {
		if n, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers, err
}

// ListProcessTree returns root and the pids of its descendants in breadth-first
// order.
func ListProcessTree(root int) []int {
	pids := []int{root}
	for i := 0; i < len(pids); i++ {
		pids = append(pids, ListChildren(pids[i])...)
	}
	return pids
}
