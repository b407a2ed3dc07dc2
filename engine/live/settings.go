package live

import (
	"bytes"
	"os"
	"strings"

	"gcview/engine/cruby"
	"gcview/engine/proc"
)

// readSettings returns the RUBY_GC_* variables that the process started with. A
// long process title overwrites the original environment.
func (r *Ruby) readSettings() (map[string]string, error) {
	original, err := os.ReadFile(proc.Path(r.PID, "environ"))
	if err != nil {
		return nil, err
	}
	title, err := os.ReadFile(proc.Path(r.PID, "cmdline"))
	if err != nil {
		return nil, err
	}
	// Ruby pads the process title with NULs, unless title overwrites the whole
	// environment block.
	if len(original) == 0 || !bytes.Contains(original, []byte{0, 0}) && !bytes.HasSuffix(title, original) {
		return cruby.ParseSettings(strings.Split(string(original), "\x00")), nil
	}
	return r.RecoverSettings()
}
