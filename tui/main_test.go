package tui_test

import (
	"testing"

	"gcview/engine/proc/reexec"
	"gcview/tui/guard"
)

func TestMain(m *testing.M) {
	reexec.Dispatch(guard.EntryPoint)
	m.Run()
}
