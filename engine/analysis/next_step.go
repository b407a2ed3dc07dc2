package analysis

import (
	"fmt"
	"strconv"
	"strings"

	"gcview/engine/snapshot"
)

// The commands that findings and reports recommend. "PID" stands for a pid.
const (
	DiffCommand          = "gcview diff PID --duration 30s"
	GrowthCommand        = "gcview report --duration 60s PID"
	objectsCommand       = "gcview report PID --objects"
	pausesCommand        = "gcview report --pauses --duration 60s PID"
	MallocProfileCommand = "gcview profile -e malloc -d 30 PID"
	gcProfileCommand     = "gcview profile -e gc -d 30 PID"
	allocProfileCommand  = "gcview profile -e alloc -d 30 PID"
)

// FormatNextStep returns a sentence that recommends command for process pid, which is 0
// if there is no running process. The sentence ends with the command in backticks only if
// the command is complete.
func FormatNextStep(pid int, purpose, command string) string {
	if pid == 0 {
		return fmt.Sprintf("%s, run `%s` on a running process.", purpose, command)
	}
	return fmt.Sprintf("%s, run `%s`.", purpose, strings.ReplaceAll(command, "PID", strconv.Itoa(pid)))
}

// GetRunningPID returns the pid of s, or 0 if s has none or the process has exited.
func GetRunningPID(s *snapshot.Snapshot) int {
	if s.Exit != nil {
		return 0
	}
	return s.Source.PID
}

func formatNextStep(s *snapshot.Snapshot, purpose, command string) string {
	return FormatNextStep(GetRunningPID(s), purpose, command)
}

// formatTuneStep recommends tune, which takes a trace of a running process.
func formatTuneStep(s *snapshot.Snapshot, question string) string {
	if GetRunningPID(s) == 0 {
		return "gcview tune predicts whether " + question + "."
	}
	return formatNextStep(s, "To predict whether "+question, "gcview record -o PID.trace --duration 5m PID && gcview tune PID.trace")
}
