package collector

import (
	"strconv"
	"strings"
	"testing"

	"gcview/engine/rubytest"
	"gcview/engine/snapshot"
)

func newHeapOfRelease(t *testing.T, release string, settings map[string]string) (*Heap, error) {
	t.Helper()
	p, err := LookupPolicy(release)
	if err != nil {
		t.Fatal(err)
	}
	return New(Options{Policy: p, Settings: settings, LifetimeMode: true})
}

// expectedPages is derived from gc_set_initial_pages of each release, with 408 or
// 1638 slots per page.
func TestInitialPagesDependOnTheRelease(t *testing.T) {
	t.Parallel()
	for release, expectedPages := range map[string]int{"3.0.7": 244, "3.1.3": 244, "3.1.4": 24, "3.1": 24, "3.2.0": 61, "3.2.1": 6} {
		h, err := newHeapOfRelease(t, release, map[string]string{"RUBY_GC_HEAP_INIT_SLOTS": "100000"})
		if err != nil {
			t.Fatal(err)
		}
		if pages := len(h.sortedPages); pages != expectedPages {
			t.Errorf("Ruby %s boots with %d pages, expected %d", release, pages, expectedPages)
		}
	}
}

func TestAllocatableSlotsDeferMajorGCInPatchedReleases(t *testing.T) {
	t.Parallel()
	for release, expectMajor := range map[string]bool{"3.4.8": true, "3.4.9": false, "3.4": false, "4.0.1": true, "4.0.2": false} {
		h, err := newHeapOfRelease(t, release, nil)
		if err != nil {
			t.Fatal(err)
		}
		// Simulate a minor GC that freed no slots, 10 cycles after lastMajorGC.
		h.addPage(h.pools[0])
		h.isMinor, h.gcCount, h.allocatableSlots = true, 10, 1_000_000
		h.resizeAfterSweeping(h.pools[0])
		if major := h.needMajor&snapshot.MajorByNofree != 0; major != expectMajor {
			t.Errorf("Ruby %s: major GC requested = %t, expected %t", release, major, expectMajor)
		}
	}
}

func TestOnlyPagesAllocatedAtBootAreLimited(t *testing.T) {
	t.Parallel()
	settings := map[string]string{"RUBY_GC_HEAP_INIT_SLOTS": "10g"}
	if _, err := newHeapOfRelease(t, "2.7", settings); err == nil || !strings.Contains(err.Error(), "134,217,728") {
		t.Errorf("Ruby 2.7: error = %v, expected the engine's limit", err)
	}
	if _, err := newHeapOfRelease(t, "3.2", settings); err != nil {
		t.Errorf("Ruby 3.2: %v", err)
	}
}

// With -w, Ruby prints the value of each variable that it accepts.
func TestValuesParseAsInRuby(t *testing.T) {
	t.Parallel()
	const sizeName, doubleName = "RUBY_GC_HEAP_GROWTH_MAX_SLOTS", "RUBY_GC_HEAP_GROWTH_FACTOR"
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		t.Parallel()
		p, err := LookupPolicy(ruby.Version)
		if err != nil {
			t.Fatal(err)
		}
		for _, text := range []string{
			"64m ", " 15", " 1.5", "1.5 ", "64 m", "40000000", "2048G", "0b1000", "0o777", "0777", "089", "0x1F", "0x1p1",
			"+7k", "-7", "1_5", "2.", ".5e1", "2e", "inf", "nan", "9000000000g", "k",
		} {
			cmd := ruby.Command(t.Context(), "-w", "-e", "")
			cmd.Env = append(cmd.Env, sizeName+"="+text, doubleName+"="+text)
			out, err := cmd.CombinedOutput()
			if err != nil {
				t.Fatalf("%q: %v: %s", text, err, out)
			}
			expected := p.ResolveValues(nil)
			for line := range strings.Lines(string(out)) {
				if assignment, _, ok := strings.Cut(line, " (default value"); ok && !strings.Contains(line, "ignored") {
					name, number, _ := strings.Cut(assignment, "=")
					expected[name], _ = strconv.ParseFloat(number, 64)
				}
			}
			actual := p.ResolveValues(map[string]string{sizeName: text, doubleName: text})
			if actual[sizeName] != expected[sizeName] || actual[doubleName] != expected[doubleName] {
				t.Errorf("%q is read as size %v and factor %v, but Ruby prints:\n%s", text, actual[sizeName], actual[doubleName], out)
			}
		}
	})
}
