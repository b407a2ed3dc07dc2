package retained

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"gcview/engine/dump"
	"gcview/engine/profile/stacks"
	"gcview/engine/rubytest"
)

func profileDump(t *testing.T, text string) (*stacks.Profile, error) {
	t.Helper()
	d, err := dump.Read(t.Context(), strings.NewReader(text), dump.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return BuildProfile(d, stacks.Sites)
}

func TestCountsAndBytesMatchRuby(t *testing.T) {
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		path := filepath.Join(t.TempDir(), "heap.json")
		expected := string(ruby.Output(t, nil, "testdata/leak.rb", path))
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		p, err := profileDump(t, string(text))
		if err != nil {
			t.Fatal(err)
		}
		var got strings.Builder
		for _, trace := range p.Traces {
			class, site := p.Frames[trace.Frames[0]], p.Frames[trace.Frames[1]]
			if slices.Contains([]string{"Order", "Receipt", "Scrap"}, class.Name) {
				fmt.Fprintln(&got, class.Name, site.Line, trace.Samples, trace.Total)
			}
		}
		if got.String() != expected {
			t.Errorf("the profile has\n%sand Ruby reports\n%s", &got, expected)
		}
		if !slices.ContainsFunc(p.Lost, func(l stacks.DroppedSamples) bool { return l.Reason == "unreachable" && l.Samples >= 1000 }) {
			t.Errorf("Lost does not include the 1000 unreachable Scrap objects: %v", p.Lost)
		}
	})
}

const untracedDump = `{"type":"ROOT", "root":"vm", "references":["0x10028", "0x10050"]}
{"address":"0x10028", "type":"OBJECT", "memsize":40}
`

func TestUntracedDumpIsRejected(t *testing.T) {
	if _, err := profileDump(t, untracedDump); !errors.Is(err, ErrUntraced) {
		t.Errorf("got %v, expected %v", err, ErrUntraced)
	}
}

func TestTruncatedDumpAddsNote(t *testing.T) {
	p, err := profileDump(t, untracedDump+`{"address":"0x10050", "type":"OBJECT", "file":"a.rb", "line":3, "generation":1, "memsize":72}
{"address":"0x100`)
	if err != nil {
		t.Fatal(err)
	}
	if objects, bytes := p.Sum(); objects != 1 || bytes != 72 || p.DroppedSampleCount() != 1 || len(p.Notes) != 1 {
		t.Errorf("the profile is %+v", p)
	}
}

func TestAgentObjectsAreExcluded(t *testing.T) {
	p, err := profileDump(t, untracedDump+`{"address":"0x10050", "type":"OBJECT", "file":"/tmp/gcview-agent-1/agent.rb", "line":3, "generation":1, "memsize":72}`)
	if err != nil || len(p.Traces) > 0 || p.DroppedSampleCount() != 2 {
		t.Errorf("got %+v, %v", p, err)
	}
}
