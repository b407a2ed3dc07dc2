package proc

import (
	"bytes"
	"os"
	"strconv"
)

// An Identity distinguishes a process from a later one that reuses its pid.
type Identity struct {
	PID int
	// StartTicks is the result of [ReadStartTicks].
	StartTicks string
}

// A Stat contains the fields of /proc/PID/stat that process discovery uses.
type Stat struct {
	Identity
	ParentPID int
	// Program is an opaque value that changes when the process calls exec or changes
	// its name.
	Program string
}

// ReadStat reads the stat file of process pid. It does not lock the address space,
// so it does not block on a process whose memory cannot be read. isRunning is false
// for a zombie and for a process that does not exist.
func ReadStat(pid int) (_ Stat, isRunning bool) {
	text, _ := os.ReadFile(Path(pid, "stat")) // A process that has exited has no fields.
	return parseStat(pid, text)
}

func parseStat(pid int, text []byte) (_ Stat, isRunning bool) {
	const statThreadCount, statStackStart StatField = 17, 25
	nameEnd := bytes.LastIndexByte(text, ')') + 1
	fields := bytes.Fields(text[nameEnd:])
	if len(fields) <= int(statStackStart) {
		return Stat{}, false
	}
	parentPID, _ := strconv.Atoi(string(fields[statParent]))
	// The main thread is a zombie while another thread calls exec.
	isZombie := bytes.ContainsAny(fields[StatState], "ZX") && string(fields[statThreadCount]) == "1"
	return Stat{
		PID: pid, StartTicks: string(fields[statStartTime]), ParentPID: parentPID,
		Program: string(text[:nameEnd]) + string(fields[statStackStart]),
	}, !isZombie
}

// IsRunning reports whether the process has not exited.
func (id Identity) IsRunning() bool {
	stat, isRunning := ReadStat(id.PID)
	return isRunning && stat.Identity == id
}
