package flame

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/shenwei356/xopen"

	"gcview/engine/compare"
	"gcview/engine/profile/stacks"
)

// renderDecompressedProfile returns the content of p in format, as a reader of files sees it.
func renderDecompressedProfile(tb testing.TB, p *stacks.Profile, format string) []byte {
	tb.Helper()
	reader, err := xopen.Buf(bytes.NewReader(renderProfile(tb, p, format)))
	if err != nil {
		tb.Fatal(err)
	}
	content, err := io.ReadAll(reader)
	if err != nil {
		tb.Fatal(err)
	}
	return content
}

func readContent(content []byte) (*stacks.Profile, bool, error) {
	format, _ := DetectFormat(content)
	return Read(bytes.NewReader(content), format)
}

func TestReadReturnsTheWrittenStacks(t *testing.T) {
	t.Parallel()
	for _, event := range stacks.ListEvents() {
		for _, format := range []string{"pprof", "jfr", "collapsed=samples"} {
			original := newExampleProfile(event)
			restored, hasTotals, err := readContent(renderDecompressedProfile(t, original, format))
			if err != nil {
				t.Fatalf("%s as %s: %v", event, format, err)
			}
			counter := map[bool]string{true: "collapsed=total", false: "collapsed=samples"}[hasTotals]
			if diff := cmp.Diff(string(renderProfile(t, original, counter)), string(renderProfile(t, restored, counter))); diff != "" {
				t.Errorf("%s as %s:\n%s", event, format, diff)
			}
		}
	}
}

func TestCollapsedStacksMayHaveCRLFAndAByteOrderMark(t *testing.T) {
	t.Parallel()
	clean := renderProfile(t, newExampleProfile(stacks.CPU), "collapsed")
	restored, _, err := readContent([]byte(byteOrderMark + strings.ReplaceAll(string(clean), "\n", "\r\n") + "\r\n"))
	if err != nil || !bytes.Equal(renderProfile(t, restored, "collapsed=samples"), clean) {
		t.Errorf("the stacks differ from those of the clean file; error %v", err)
	}
	if _, _, err := readContent([]byte("a;b 1\ra;c 2\r")); err == nil {
		t.Error("lines that end with CR were read as one stack")
	}
}

func TestReadRejectsLossyAndTruncatedFiles(t *testing.T) {
	t.Parallel()
	p := newExampleProfile(stacks.CPU)
	for _, format := range []string{"svg", "tree", "summary"} {
		if _, _, err := readContent(renderProfile(t, p, format)); err == nil || !strings.Contains(err.Error(), "omit small stacks") {
			t.Errorf("%s: error %v", format, err)
		}
	}
	for _, format := range []string{"pprof", "jfr", "collapsed"} {
		content := renderDecompressedProfile(t, p, format)
		if _, _, err := readContent(content[:len(content)-14]); err == nil {
			t.Errorf("%s: a truncated file was accepted", format)
		}
	}
}

func TestHeapDumpIsNotDetectedAsAProfile(t *testing.T) {
	t.Parallel()
	for _, prefix := range []string{`{"type":"ROOT", "root":"vm"}`, "log line 1\n" + `{"address":"0x10", "type":"STRING"}`, "some notes\n"} {
		if _, isProfile := DetectFormat([]byte(prefix)); isProfile {
			t.Errorf("%q was detected as a profile", prefix)
		}
	}
}

func TestDifferentialGraphColorsEachChange(t *testing.T) {
	t.Parallel()
	before, _, _ := readContent([]byte("main;removed 500\nmain;same 1000\nmain;grown 100\n"))
	after, _, _ := readContent([]byte("main;same 1010\nmain;grown 590\n"))
	pair, err := compare.NewProfilePair(before, after, false, false)
	if err != nil {
		t.Fatal(err)
	}
	actual := map[string]string{}
	newDifferentialGraph(pair).root().walk(func(n node) bool { actual[n.name()] = n.fillColor() + " " + n.formatStats(); return true })
	const unchanged = "#e4e4e4 1,600 before, 1,600 after, no significant change"
	expected := map[string]string{
		"all": unchanged, "main": unchanged,
		"removed": "#5a9cff 500 before, 0 after, -500",
		"same":    "#e4e4e4 1,000 before, 1,010 after, no significant change",
		"grown":   "#fb7b6c 100 before, 590 after, +490",
	}
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Error(diff)
	}
}

func FuzzRead(f *testing.F) {
	for _, format := range []string{"pprof", "jfr", "collapsed"} {
		f.Add(renderDecompressedProfile(f, newExampleProfile(stacks.Alloc), format))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		p, hasTotals, err := readContent(content)
		if err != nil {
			return
		}
		pair, err := compare.NewProfilePair(p, p, hasTotals, false)
		if err != nil || len(pair.ComputeMethodChanges()) > 0 {
			t.Fatalf("a profile differs from itself; error %v", err)
		}
		if err := WriteDifferential(io.Discard, pair, 1200); err != nil {
			t.Fatal(err)
		}
	})
}
