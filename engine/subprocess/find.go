package subprocess

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"gcview/engine/cruby"
	"gcview/engine/live"
	"gcview/engine/proc"
)

// ErrNoRuby indicates that a command exited before a Ruby process was found in it.
var ErrNoRuby = errors.New("ended before a Ruby could be watched")

// unreadableTimeout is how long a Ruby must remain unreadable before its error is
// returned. A partially loaded Ruby can cause any error.
const unreadableTimeout = time.Second

// Watch waits for the first Ruby found by [Program.NewFinder], and monitors it.
func (p *Program) Watch(ctx context.Context) (*live.Source, error) {
	source, err := live.Watch(ctx, p.NewFinder())
	if errors.Is(err, io.EOF) { // A Ruby was found, but it exited before its first frame.
		return nil, p.newNoRubyError()
	}
	return source, err
}

// WatchUntilExit is like [Program.Watch], but the recording ends with Ruby's final
// counters.
func (p *Program) WatchUntilExit(ctx context.Context) (*live.ExitSource, error) {
	source, err := live.WatchUntilExit(ctx, p.NewFinder())
	if errors.Is(err, io.EOF) {
		return nil, p.newNoRubyError()
	}
	p.exitSource.Store(source)
	return source, err
}

func (p *Program) newNoRubyError() error {
	return fmt.Errorf("%s %w (%v)", p.name, ErrNoRuby, p.WaitForState())
}

// NewFinder returns a function that finds a Ruby in the command or its descendants.
// After that Ruby exits or calls exec, the function finds the next Ruby, until the
// command exits.
func (p *Program) NewFinder() live.FindFunc {
	var unreadableSince time.Time
	var previous foundRuby
	return func() (*live.Ruby, error) {
		if !p.IsRunning() {
			if previous.pid != 0 {
				return nil, io.EOF
			}
			return nil, p.newNoRubyError()
		}
		ruby, openErr := p.findRuby(previous)
		switch {
		case ruby != nil:
			p.rubyPID.Store(int64(ruby.PID))
			if ruby.PID == p.PID() {
				ruby.WaitForStatus = p.WaitForStatus
			} else {
				ruby.WrapperPID = p.PID()
			}
			previous, unreadableSince = foundRuby{ruby.PID, proc.ReadAuxv(ruby.PID)}, time.Time{}
			return ruby, nil
		case openErr == nil:
			unreadableSince = time.Time{}
		case unreadableSince.IsZero():
			unreadableSince = time.Now()
		case time.Since(unreadableSince) > unreadableTimeout:
			return nil, openErr
		}
		return nil, cruby.ErrStarting
	}
}

// A foundRuby is the Ruby that a finder has returned last. Its pid is 0 before the first.
type foundRuby struct {
	pid int
	// auxv identifies the processes that were forked from it.
	auxv []byte
}

// listSuccessors returns the processes of p that can follow previous. While previous exits,
// or loads another program after exec, its own children are the only readable Rubies.
func (p *Program) listSuccessors(previous foundRuby) []int {
	if _, isRunning := proc.ReadStat(previous.pid); !isRunning {
		return p.ListProcesses()
	}
	if status, _ := proc.ReadStatus(previous.pid); !status.HasMemory() {
		return nil
	}
	return slices.DeleteFunc(p.ListProcesses(), func(pid int) bool {
		return pid != previous.pid && bytes.Equal(proc.ReadAuxv(pid), previous.auxv)
	})
}

// findRuby opens the successor of previous that is nearest to the command. If there is
// none, openErr is the error of a Ruby that could not be opened, or nil.
func (p *Program) findRuby(previous foundRuby) (ruby *live.Ruby, openErr error) {
	for _, pid := range p.listSuccessors(previous) {
		ruby, err := live.Open(pid)
		if err == nil {
			// Check after Open: earlier, the process may still have been the shell that execs
			// Bundler.
			if !isBundleExec(pid) {
				return ruby, nil
			}
			_ = ruby.Close() // The handle is read-only, so the error is irrelevant.
		}
		if _, denied := errors.AsType[*proc.PermissionError](err); errors.Is(err, cruby.ErrUnsupported) || denied && live.HasRubyProcessName(pid) {
			openErr = err
		}
	}
	return nil, openErr
}

// isBundleExec reports whether process pid is still running bundle exec rather than
// the user's program. Bundler then execs the command, or loads it and sets the
// process title.
func isBundleExec(pid int) bool {
	args, _ := proc.ReadStrings(pid, "cmdline") // If the process has exited, args is empty.
	i := slices.Index(args, "exec")
	if i < 1 {
		return false
	}
	name := strings.TrimRight(path.Base(args[i-1]), "0123456789.") // Debian names the executable with a version suffix, such as bundle3.1.
	return name == "bundle" || name == "bundler"
}
