// Package live monitors the garbage collector of a running CRuby. The process is
// never written to, and continues to run while it is read.
//
// A [Source] reads at two rates. A poller copies objspace several times per
// collection, which is cheap, and a history converts those samples into records. A
// frame adds the pages: their structs for the bitmaps and, within a budget, their
// bodies for the slot types. All data is validated against GC invariants. A frame
// that violates an invariant is dropped; a Ruby with no valid frame is rejected.
package live

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"gcview/engine/cruby"
	"gcview/engine/proc"
)

// A Ruby is a running CRuby process whose rb_objspace has been located.
type Ruby struct {
	*proc.Process
	*cruby.Ruby
	allocator allocatorCache
	// WaitForStatus is set if the process is a child of gcview. It blocks until the
	// process has been reaped.
	WaitForStatus func() proc.WaitStatus
	// WrapperPID is the pid of the command that gcview started, if that is an ancestor of the
	// process, such as a shell. Otherwise it is 0.
	WrapperPID int
}

// Open locates the collector of process pid. The caller must close the result.
func Open(pid int) (*Ruby, error) {
	process, err := proc.Open(pid)
	if err != nil {
		return nil, err
	}
	ruby, err := cruby.Load(process)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("pid %d: %w", pid, annotateLoadError(pid, err)), process.Close())
	}
	return &Ruby{Process: process, Ruby: ruby}, nil
}

// annotateLoadError adds the name of the program that process pid runs to err, if
// err is [cruby.ErrNotRuby].
func annotateLoadError(pid int, err error) error {
	if !errors.Is(err, cruby.ErrNotRuby) {
		return err
	}
	// Read errors are ignored: maps and exe are used only in the error message.
	maps, _ := proc.ReadMaps(pid)
	exe, _ := os.Readlink(proc.Path(pid, "exe"))
	if name := detectOtherEngine(maps, proc.ReadCommandLine(pid)); name != "" {
		return fmt.Errorf("%s is %w: it runs on a Java VM's collector, so use that VM's tools, such as JFR", name, cruby.ErrUnsupported)
	}
	return fmt.Errorf("%w but %s; `gcview top` lists the running Rubies", err, path.Base(strings.TrimSuffix(exe, " (deleted)")))
}

// detectOtherEngine returns the name of the non-CRuby implementation that a process
// runs, or "".
func detectOtherEngine(maps []proc.Mapping, commandLine string) string {
	isLoaded := func(prefix string) bool {
		return slices.ContainsFunc(maps, func(m proc.Mapping) bool { return strings.HasPrefix(path.Base(m.Path), prefix) })
	}
	onJVM := func(name string) bool { return isLoaded("libjvm") && strings.Contains(commandLine, name) }
	switch {
	case isLoaded("truffleruby"), isLoaded("librubyvm"), onJVM("truffleruby"):
		return "TruffleRuby"
	case onJVM("jruby"):
		return "JRuby"
	default:
		return ""
	}
}
