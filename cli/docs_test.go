package cli

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// TestCommandsDocIsUpToDate compares the tables of docs/commands.md with the
// command definitions. -update rewrites the tables.
func TestCommandsDocIsUpToDate(t *testing.T) {
	const path, end = "../docs/commands.md", "<!-- end -->"
	escapeCell := strings.NewReplacer("|", `\|`).Replace
	tables := map[string]string{"commands": "| Command | What it does |\n|---|---|\n"}
	root := newRootCommand()
	root.InitDefaultCompletionCmd()
	for _, cmd := range listVisibleCommands(root) {
		tables["commands"] += fmt.Sprintf("| `%s` | %s |\n", escapeCell(strings.Replace(cmd.UseLine(), flagsPlaceholder, "", 1)), cmd.Short)
		flags := cmd.Name() + " flags"
		tables[flags] = "| Flag | What it does |\n|---|---|\n"
		visitFlags(cmd, func(synopsis, usage string) {
			// The simulator's flags are listed only for the root command.
			if name, _, _ := strings.Cut(strings.TrimLeft(synopsis, "-"), " "); cmd == root || root.Flag(name) == nil {
				tables[flags] += fmt.Sprintf("| `%s` | %s |\n", escapeCell(synopsis), escapeCell(usage))
			}
		})
	}

	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	got := string(content)
	expected := got
	for _, name := range []string{"commands", "gcview flags", "record flags", "report flags", "dump flags", "diff flags"} {
		start := "<!-- " + name + ": go test ./cli -run Doc -update -->\n"
		before, rest, started := strings.Cut(expected, start)
		_, after, ended := strings.Cut(rest, end)
		if !started || !ended {
			t.Fatalf("%s has no table of %s", path, name)
		}
		expected = before + start + "\n" + tables[name] + "\n" + end + after
	}
	if *updateGolden {
		if err := os.WriteFile(path, []byte(expected), 0o666); err != nil {
			t.Fatal(err)
		}
	} else if d := cmp.Diff(expected, got); d != "" {
		t.Errorf("%s is stale; run go test ./cli -run Doc -update\n%s", path, d)
	}
}
