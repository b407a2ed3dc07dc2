package cli

import (
	"os"
	"path/filepath"
	"testing"

	"gcview/tui/ptytest"
)

// openDumpProfile opens the Profile screen on a dump of two objects. first and
// second are additional JSON fields of the respective object.
func openDumpProfile(t *testing.T, first, second string) *ptytest.Terminal {
	t.Helper()
	path := filepath.Join(t.TempDir(), "heap.json")
	dump := `{"type":"ROOT", "root":"vm", "references":["0x10028", "0x10050"]}
{"address":"0x10028", "type":"OBJECT", ` + first + `"memsize":300}
{"address":"0x10050", "type":"OBJECT", ` + second + `"memsize":100}
`
	if err := os.WriteFile(path, []byte(dump), 0o666); err != nil {
		t.Fatal(err)
	}
	term := ptytest.Start(t, "attach", path)
	term.Expect(`PAUSED`)
	term.SendKeys("[")
	return term
}

func TestProfileScreenZoomsAndSearchesADump(t *testing.T) {
	t.Parallel()
	term := openDumpProfile(t, `"file":"big.rb", "line":1, "generation":1, `, `"file":"small.rb", "line":2, "generation":1, `)
	term.Expect(`(?s)sites: 2 objects, 400 B.*▏big.rb +▏small.rb`)
	term.SendKeys("/SMALL" + ptytest.Enter)
	term.Expect(`(?s)matches 25.00%.*>small.rb`)
	term.SendKeys(ptytest.Enter)
	term.Expect(`zoomed to 25.00%`)
	term.ExpectAbsent(`big.rb`)
	term.SendKeys(ptytest.Esc)
	term.Expect(`big.rb`)
	term.Click(10, 6)
	term.Expect(`(?s)zoomed to 75.00%.*>big.rb`)
	term.SendKeys("u")
	term.Expect(`matches 50.00%`)
	term.SendKeys("e")
	term.Expect(`Flame graph of retained`)
}

func TestProfileScreenShowsPathsOfAnUntracedDump(t *testing.T) {
	t.Parallel()
	openDumpProfile(t, "", "").Expect(`(?s)retained: 2 objects, 400 B.*VM`)
}

func TestObjectsScreenMergesThePathsOfAClass(t *testing.T) {
	t.Parallel()
	term := openDumpProfile(t, "", "")
	term.Expect(`retained: 2 objects`)
	term.SendKeys("[")
	term.Expect(`\[Retainers\]`)
	term.SendKeys("\t\t")
	term.Expect(`\[Classes\]`)
	term.SendKeys(ptytest.Enter)
	term.Expect(`2 instances reachable by 1 path`)
	term.SendKeys("\t")
	term.Expect(`(?s)\[Retention paths\].*400 B +2 +400 B +VM > \(object\)`)
}
