// Package agent enables allocation tracing in a Ruby process that gcview starts,
// through a script in RUBYOPT. gcview reads the tracer's table and the script's
// state from the process's memory.
package agent

import (
	_ "embed"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"

	"gcview/engine/subprocess"
)

//go:embed agent.rb
var script []byte

// An Agent manages the file of the preloaded script.
type Agent struct {
	script     *subprocess.Script
	isDetached bool
}

// Preload installs the agent and configures cmd so that its Ruby loads it.
func Preload(cmd *exec.Cmd) (*Agent, error) {
	s, err := subprocess.NewScript("agent", script)
	if err != nil {
		return nil, err
	}
	s.Preload(cmd)
	return &Agent{script: s}, nil
}

// IsScript reports whether file, an allocation site in a dump, is the agent's
// script.
func IsScript(file string) bool {
	dir, name := path.Split(file)
	return name == "agent.rb" && strings.HasPrefix(path.Base(dir), "gcview-agent-")
}

// Detach prepares for a command that outlives gcview. Close then keeps the script,
// which may still be in a RUBYOPT, but a Ruby that loads it starts no tracing.
func (a *Agent) Detach() error {
	a.isDetached = true
	return os.WriteFile(filepath.Join(a.script.Dir, "detached"), nil, 0o600)
}

// Close deletes the script, unless the agent is detached.
func (a *Agent) Close() error {
	if a.isDetached {
		return nil
	}
	return a.script.Remove()
}
