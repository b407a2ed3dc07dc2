package tune_test

import (
	"testing"

	"gcview/engine/proc/reexec"
	"gcview/engine/proc/tracer"
)

func TestMain(m *testing.M) {
	reexec.Dispatch(tracer.AllowPtraceEntryPoint)
	m.Run()
}
