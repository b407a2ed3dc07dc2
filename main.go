// Gcview is a terminal inspector for CRuby's garbage collector.
package main

import (
	"os"

	"gcview/cli"
	"gcview/engine/monitor"
	"gcview/engine/proc/exitstop"
	"gcview/engine/proc/reexec"
	"gcview/engine/proc/tracer"
	"gcview/engine/profile/detached"
	"gcview/tui/guard"
)

func main() {
	// gcview re-executes its own binary for each of these subprocess entry points.
	reexec.Dispatch(
		tracer.ServerEntryPoint,      // suspends a process with ptrace
		tracer.AllowPtraceEntryPoint, // execs a command that the tracer may attach to under Yama
		exitstop.EntryPoint,          // stops a process at its exit
		detached.EntryPoint,          // samples a process for profile start
		monitor.DumpEntryPoint,       // writes a heap dump for the flight recorder
		guard.EntryPoint,             // restores the terminal after a crash
	)
	os.Exit(cli.Main())
}
