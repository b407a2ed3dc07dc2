package subprocess

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// A Script is Ruby code that is preloaded before a command's own code.
type Script struct {
	// Dir contains the script. The caller may store other files in it.
	Dir  string
	path string
}

// NewScript writes a script to a new temporary directory.
func NewScript(name string, source []byte) (*Script, error) {
	// Ruby resolves symlinks in __FILE__, and a script may search RUBYOPT for that
	// path.
	temp, err := filepath.Abs(os.TempDir())
	if err == nil {
		temp, err = filepath.EvalSymlinks(temp)
	}
	if err != nil {
		return nil, fmt.Errorf("installing the %s: %w", name, err)
	}
	if strings.ContainsAny(temp, " \t\n") {
		return nil, fmt.Errorf("RUBYOPT cannot name a file in %q; set TMPDIR to a path without spaces", temp)
	}
	dir, err := os.MkdirTemp(temp, "gcview-"+name+"-")
	if err != nil {
		return nil, fmt.Errorf("installing the %s: %w", name, err)
	}

	// The script is not sensitive, and is world-readable so that a Ruby that runs as
	// another user can load it.
	s := &Script{Dir: dir, path: filepath.Join(dir, name+".rb")}
	if err := errors.Join(os.WriteFile(s.path, source, 0o600), os.Chmod(s.path, 0o644), os.Chmod(dir, 0o711)); err != nil {
		return nil, errors.Join(fmt.Errorf("installing the %s: %w", name, err), s.Remove())
	}
	return s, nil
}

// Preload adds the script to the RUBYOPT of cmd.
func (s *Script) Preload(cmd *exec.Cmd) {
	options := "-r" + s.path
	for _, variable := range cmd.Environ() {
		if existing, ok := strings.CutPrefix(variable, "RUBYOPT="); ok && existing != "" {
			options = existing + " -r" + s.path
		}
	}
	cmd.Env = append(cmd.Environ(), "RUBYOPT="+options)
}

// Remove deletes the script and its directory.
func (s *Script) Remove() error { return os.RemoveAll(s.Dir) }
