//go:build !unix

package ptytest

import (
	"os"
	"os/exec"
)

// setControllingTerminal is never called on platforms without pseudo-terminals.
func setControllingTerminal(*exec.Cmd, *os.File) {}
