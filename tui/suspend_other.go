//go:build !unix

package tui

func (suspendCommand) Run() error { return errNoJobControl }
