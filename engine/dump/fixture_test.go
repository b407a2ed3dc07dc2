package dump

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"gcview/engine/graph"
	"gcview/engine/rubytest"
)

var update = flag.Bool("update", false, "record the dumps in testdata again, with every Ruby")

// fixtureVersions lists the Ruby versions with a stored dump of testdata/heap.rb,
// so that the reader is tested on real files without an installed Ruby.
var fixtureVersions = []string{"2.7", "3.1", "3.2", "3.3", "3.4", "4.0"}

// compactedVersion is the version whose second dump is also stored. Its compaction
// discards allocation sites.
const compactedVersion = "3.1"

// statCommentFormat is the format of a fixture's gzip comment, which holds the
// GC.stat values.
const statCommentFormat = "heap_eden_pages %d, and heap_live_slots %d after GC.start"

func fixturePath(name string) string { return filepath.Join("testdata", name+".json.gz") }

// hostPathPattern matches a value or file name that could be a path on the
// recording host.
var hostPathPattern = regexp.MustCompile(`"(value":"(\\.|[^"\\])*|file":")/\w(\\.|[^"\\])*"`)

func recordFixtures(t *testing.T, ruby rubytest.Ruby) {
	t.Helper()
	dir, program := t.TempDir(), filepath.Join("testdata", "heap.rb")
	var pages, live int
	if _, err := fmt.Sscan(string(ruby.Output(t, nil, program, dir)), &pages, &live); err != nil {
		t.Fatal(err)
	}
	save := func(from, name, comment string) {
		text, err := os.ReadFile(filepath.Join(dir, from))
		if err != nil {
			t.Fatal(err)
		}
		var out bytes.Buffer
		w, _ := gzip.NewWriterLevel(&out, gzip.BestCompression)
		w.Comment = comment
		_, _ = w.Write(hostPathPattern.ReplaceAllFunc(text, func(path []byte) []byte {
			key, _, _ := bytes.Cut(path, []byte(":"))
			return fmt.Appendf(nil, `%s:"path %.4x"`, key, sha256.Sum256(path))
		}))
		_ = w.Close()
		if err := os.WriteFile(fixturePath(name), out.Bytes(), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	save("before", ruby.Version, fmt.Sprintf(statCommentFormat, pages, live))
	if ruby.Version == compactedVersion {
		save("after", ruby.Version+"-after", "")
	}
}

func unzipFixture(t *testing.T, name string) (text []byte, comment string) {
	t.Helper()
	zipped, err := os.ReadFile(fixturePath(name))
	if err != nil {
		t.Fatal(err)
	}
	r, err := gzip.NewReader(bytes.NewReader(zipped))
	if err == nil {
		text, err = io.ReadAll(r)
	}
	if err != nil {
		t.Fatal(err)
	}
	return text, r.Comment
}

// TestFixtureDumps is not parallel, because -update rewrites the files that other
// tests read.
func TestFixtureDumps(t *testing.T) {
	for _, version := range fixtureVersions {
		t.Run(version, func(t *testing.T) {
			if *update {
				recordFixtures(t, rubytest.RequireAll(t, version)[0])
			}
			checkFixture(t, version)
		})
	}
}

func checkFixture(t *testing.T, version string) {
	t.Helper()
	text, comment := unzipFixture(t, version)
	var pages, live int64
	if _, err := fmt.Sscanf(comment, statCommentFormat, &pages, &live); err != nil {
		t.Fatal(err)
	}
	if path := regexp.MustCompile(`"/\w+/\w+`).Find(text); path != nil {
		t.Errorf("the dump holds the path %s", path)
	}

	d := readWithoutWarnings(t, text)
	a := mustAnalyze(t, d)
	if d.Ruby != version || int64(a.Pages.Count) != pages {
		t.Errorf("detected Ruby %s with %d pages, but Ruby had %d", d.Ruby, a.Pages.Count, pages)
	}
	if survivorCount := countLiveAfterMajorGC(t, d); !isWithinTolerance(survivorCount, live, 0.01) || a.Garbage.Count < 1000 {
		t.Errorf("%d objects are garbage and a collection leaves %d, but Ruby left %d", a.Garbage.Count, survivorCount, live)
	}
	if !slices.ContainsFunc(a.Retainers, func(h graph.Retainer) bool { return h.Path == "Audit > #<Array>" && h.RetainedBytes > 300_000 }) {
		t.Errorf("Retainers = %+v", a.Retainers)
	}
	if tags := findTotal(a.Classes.Totals, "Tag"); tags.Count != 300 {
		t.Errorf("there are %d of Tag, expected 300", tags.Count)
	}
	for _, site := range []string{"a\"b.rb:1", "a\nb.rb:1"} {
		if findTotal(a.Lines.Totals, site).Count == 0 {
			t.Errorf("no object is from %q", site)
		}
	}
}

func TestDiffOfFixtureDumps(t *testing.T) {
	t.Parallel()
	before, _ := unzipFixture(t, compactedVersion)
	after, _ := unzipFixture(t, compactedVersion+"-after")
	diff := graph.Compare(readWithoutWarnings(t, before).Graph, readWithoutWarnings(t, after).Graph)
	if len(diff.Retainers) == 0 {
		t.Fatal("the diff has no retainers")
	}
	if h := diff.Retainers[0]; h.Path != "Audit > #<Array>" || findTotal(h.Classes, "Tag").Count != 200 || !strings.HasSuffix(h.Sites[0].Name, "heap.rb:10") {
		t.Errorf("%s grew by %+v from %+v", h.Path, h.Classes, h.Sites)
	}
}
