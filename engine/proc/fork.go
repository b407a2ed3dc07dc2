package proc

import (
	"os"
	"strconv"
)

// IsForkedWithoutExec reports whether process pid has not called exec since its fork.
// Unlike [FindMaster], it does not need the parent.
func IsForkedWithoutExec(pid int) bool {
	const forkNoExecFlag = 0x40               // PF_FORKNOEXEC
	text, _ := os.ReadFile(Path(pid, "stat")) // A process that has exited has no flags.
	flags, _ := strconv.ParseUint(statFlags.Extract(text), 10, 64)
	return flags&forkNoExecFlag != 0
}
