//go:build unix

package cli

import (
	"testing"

	"gcview/tui/ptytest"
)

func TestPausesScreenShowsTheWholeTrace(t *testing.T) {
	t.Parallel()
	path := recordSimulator(t, 8)
	term := ptytest.Start(t, "attach", path)
	term.Expect(`1 Heap`)
	term.SendKeys("{]]")
	term.Expect(`\d+ pauses  total`)
	term.Expect(`\^ [\d.]+ ms  GC 3 minor`)
	term.SendKeys("\r")
	term.Expect(buildHeaderPattern(3, "MUTATOR"))
	term.Expect(`─ History`)
}
