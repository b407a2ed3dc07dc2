package keys

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
)

var updateDocs = flag.Bool("update", false, "rewrite the tables of docs/keys.md")

func TestManualListsEveryKey(t *testing.T) {
	const path, marker = "../docs/keys.md", "<!-- The rest is written by: go test ./keys -update -->\n"
	manual, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	prose, got, _ := strings.Cut(strings.ReplaceAll(string(manual), "\r\n", "\n"), marker)

	var expected strings.Builder
	for _, group := range Groups {
		fmt.Fprintf(&expected, "\n### %s\n\n| Key | What it does |\n|---|---|\n", group.Title)
		for _, b := range group.Bindings {
			fmt.Fprintf(&expected, "| `%s` | %s |\n", strings.ReplaceAll(b.Help().Key, " ", "` `"), b.Description)
		}
	}
	if *updateDocs {
		if err := os.WriteFile(path, []byte(prose+marker+expected.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if diff := cmp.Diff(expected.String(), got); diff != "" {
		t.Errorf("docs/keys.md is stale; run go test ./keys -update (-expected +got):\n%s", diff)
	}
}

func TestDescriptionsFitHelpScreen(t *testing.T) {
	const maxLength = 54 // The width of the description column in a terminal of 200 columns.
	for _, group := range Groups {
		for _, b := range group.Bindings {
			if n := utf8.RuneCountInString(b.Description); n == 0 || n > maxLength {
				t.Errorf("%s, %s: the description has %d characters, expected 1 to %d", group.Title, b.Help().Key, n, maxLength)
			}
		}
	}
}

func TestHeapScreenHasNoConflictingBindings(t *testing.T) {
	descriptions := map[string]string{}
	for _, group := range []Group{PlaybackGroup, CollectorGroup, TimelineGroup, HeapGroup, NavigationGroup, GeneralGroup} {
		for _, b := range group.Bindings {
			for _, name := range b.Keys() {
				if other, exists := descriptions[name]; exists {
					t.Errorf("%q is bound to both %q and %q", name, other, b.Description)
				}
				descriptions[name] = b.Description
			}
		}
	}
}
