//go:build unix

package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"gcview/engine/proc"
	"gcview/engine/rubytest"
	"gcview/tui/ptytest"
)

// writeDump runs a Ruby program with allocation tracing enabled, and returns the
// path of its heap dump.
func writeDump(tb testing.TB, program string) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "heap.json")
	rubytest.RequireNewest(tb).Output(tb, nil, "-robjspace", "-e", "ObjectSpace.trace_object_allocations_start\n"+program+
		"\nGC.start; File.open(ARGV[0], 'w') { |file| ObjectSpace.dump_all(output: file) }", path)
	return path
}

// switchToObjectsScreen switches from the Heap screen to the Objects screen and
// waits for pattern.
func switchToObjectsScreen(term *ptytest.Terminal, pattern string) {
	header := strings.Fields(term.Expect(`Heap .*Objects`)[0])
	term.SendKeys(strings.Repeat("]", len(header)-1))
	term.Expect(pattern)
}

func TestObjectsScreenNavigatesDump(t *testing.T) {
	path := writeDump(t, `module Audit; TRAIL = Array.new(30_000) { eval('"hunter" + "2\e[2J"', nil, "evil\e[2J.rb") }; end`)
	term := ptytest.Start(t, "attach", path)
	switchToObjectsScreen(term, `30,001 +Audit > #<Array>`)

	term.SendKeys(ptytest.Enter)
	term.Expect(`Retained by: Audit > #<Array>`)
	term.Expect(`\[Retains\]`)
	term.SendKeys(ptytest.Enter)
	term.Expect(`Value: hidden`)
	term.Expect(`evil\\x1b\[2J\.rb:1`)
	if strings.Contains(term.ScreenText(), "hunter") {
		t.Errorf("a string value is visible by default:\n%s", term.ScreenText())
	}
	term.SendKeys("v")
	term.Expect(`Value: "hunter2\\x1b\[2J"`)
	term.SendKeys(ptytest.Tab)
	term.Expect(`(?s)\[Referrers\].*#<Array> size 30,000`)
	term.SendKeys(ptytest.Tab)
	term.Expect(`(?s)\[Shortest path from [\w ]+\].*Audit.*#<Array>.*#<String>`)

	// Navigate from a row to its slot, and from the slot back to its object.
	term.SendKeys("\x1b[F")
	address := term.Expect(`(0x\w+)  T_STRING`)[1]
	term.SendKeys("o")
	term.Expect(`(?s)1 Heap.*` + address)
	term.SendKeys(ptytest.Enter)
	term.Expect(`heap.json / #<String> `)
	term.Expect(address + `  T_STRING`)

	term.SendKeys(ptytest.Esc)
	term.Expect(`\[Retainers\]`)
	term.SendKeys(ptytest.Tab + ptytest.Tab + "/strin" + ptytest.Enter)
	term.Expect(`rows? with strin`)
	term.SendKeys(ptytest.Enter)
	term.Expect(`heap.json / String`)
	quitUI(t, term)
}

func TestKeysStartCollectionOnDump(t *testing.T) {
	term := ptytest.Start(t, "attach", writeDump(t, "$keep = Array.new(9000) { [] }"))
	term.Expect(`DUMP .*PAUSED`)
	term.SendKeys("G")
	term.Expect(`GC 1`)
	term.SendKeys("c")
	term.Expect(`\[ MUTATOR`)
	term.SendKeys("C")
	term.Expect(`GC 2`)
	quitUI(t, term)
}

func TestRunTakesDumpsAndReportsLeak(t *testing.T) {
	if err := proc.CheckPlatform(); err != nil {
		t.Skip(err)
	}
	tempDir, saved := t.TempDir(), filepath.Join(t.TempDir(), "saved.json")
	term := startUI(t, ptytest.Options{Env: []string{"TMPDIR=" + tempDir}}, "run", "--dumps", "--", rubytest.RequireNewest(t).Path, "--disable-gems", "-e", `
module Audit; TRAIL = []; end
parent = Process.ppid
while Process.ppid == parent
  Audit::TRAIL << "entry" * 2000
  sleep 0.005
end`)
	switchToObjectsScreen(term, `Press d to take a heap dump`)
	term.SendKeys("d")
	term.Expect(`paused briefly`)
	term.SendKeys("y")
	term.Expect(`Dump 1 of process \d+, paused for \d`)
	term.WaitUntil("the leak shows", func() bool {
		number := term.Expect(`Dump (\d+) of process`)[1]
		term.SendKeys("d")
		term.ExpectAbsent(`Dump ` + number + ` of process`)
		return strings.Contains(term.ScreenText(), "Audit::TRAIL")
	})
	term.Expect(`\[Growth\](?s:.*)objects +path.*\n.*\+.* Audit::TRAIL`)

	term.SendKeys("S")
	term.Expect(`Save the dump as`)
	term.SendKeys("\x15" + saved + ptytest.Enter)
	term.Expect(`Saved `)
	term.SendKeys(ptytest.Esc)
	term.Expect(`1 Heap`)
	term.SendKeys("[k")
	term.Expect(`> sites`)
	term.SendKeys(ptytest.Enter)
	term.Expect(`(?s)sites: [\d,]+ objects.*▏-e`)
	term.SendKeys("q")
	term.Expect(`still running`)
	term.SendKeys("e")
	term.Wait()

	if entries, _ := os.ReadDir(tempDir); len(entries) > 0 {
		t.Errorf("temporary files not removed: %v", entries)
	}
	if info, err := os.Stat(saved); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the saved dump is %v, %v", info, err)
	}
	if d, _, _ := readDumpFile(t, saved); !d.Graph.HasAllocationSites() || d.Warnings != nil {
		t.Errorf("the saved dump has warnings or no allocation sites: %v", d.Warnings)
	}
}
