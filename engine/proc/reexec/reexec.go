// Package reexec runs the current executable as a subprocess with a different entry
// point, which argv[0] selects.
package reexec

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
)

// An EntryPoint is the main function of a subprocess. The zero value represents an
// entry point that this platform does not support.
type EntryPoint struct {
	// Name is argv[0] of the subprocess.
	Name string
	// Main runs on the main thread. The process exits with code 0 if it returns.
	Main func(args []string)
}

// registeredEntryPoints is written once by Dispatch, before any call of NewCommand.
var registeredEntryPoints []EntryPoint

// Only a LockOSThread call during initialization binds main to the main thread.
// Linux reports a tracer by its thread id, which must be the pid of the subprocess.
func init() { runtime.LockOSThread() }

// Dispatch registers entryPoints for [NewCommand]. If argv[0] equals the Name of an
// entry point, Dispatch runs its Main and exits. Dispatch must be the first call of
// main or TestMain.
func Dispatch(entryPoints ...EntryPoint) {
	registeredEntryPoints = entryPoints // A subprocess may start another: the sampler starts the tracer.
	for _, entryPoint := range entryPoints {
		if entryPoint.Main != nil && entryPoint.Name == os.Args[0] {
			entryPoint.Main(os.Args[1:])
			os.Exit(0)
		}
	}
	runtime.UnlockOSThread()
}

// NewCommand returns a command that runs the entry point name with args. It fails to
// start unless name was passed to [Dispatch]: the subprocess would otherwise run
// the whole program, or a test binary's tests, recursively.
func NewCommand(name string, args ...string) *exec.Cmd {
	// This path is valid even after the executable's file has been replaced.
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: append([]string{name}, args...)}
	if runtime.GOOS != "linux" {
		cmd.Path, cmd.Err = os.Executable()
	}
	if !slices.ContainsFunc(registeredEntryPoints, func(e EntryPoint) bool { return e.Name == name }) {
		cmd.Err = fmt.Errorf("entry point %s was not passed to reexec.Dispatch in main or TestMain", name)
	}
	return cmd
}
