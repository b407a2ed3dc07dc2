package monitor

import (
	"fmt"
	"slices"

	"gcview/engine/snapshot"
)

// The values of the label cause.
const (
	causeExit    = "exit"
	causeSignal  = "signal"
	causeOOMKill = "oom_kill"
	causeUnknown = "unknown"
)

func classifyExit(exit *snapshot.Exit) string {
	switch {
	case exit.OOMKilled.Value != 0:
		return causeOOMKill
	case exit.Signal.Known:
		return causeSignal
	case exit.Code.Known:
		return causeExit
	}
	return causeUnknown
}

// DescribeExit returns a predicate such as "was killed by SIGKILL".
func DescribeExit(exit *snapshot.Exit) string {
	switch classifyExit(exit) {
	case causeOOMKill:
		return "was killed by the OOM killer"
	case causeSignal:
		return "was killed by " + exit.FormatSignal()
	case causeExit:
		return fmt.Sprintf("exited with code %d", exit.Code.Value)
	}
	return "ended with an unknown status"
}

// shutdownSignals are the signals with which a user or a supervisor requests an exit.
var shutdownSignals = []string{"SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM"}

// rankExit returns 2 for an OOM kill, 1 for any other abnormal exit, and otherwise 0.
// exit may be nil.
func rankExit(exit *snapshot.Exit) int {
	switch {
	case exit == nil:
		return 0
	case exit.OOMKilled.Value != 0:
		return 2
	case exit.Code.Value != 0, exit.Signal.Known && !slices.Contains(shutdownSignals, exit.FormatSignal()):
		return 1
	}
	return 0
}
