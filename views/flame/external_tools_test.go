package flame

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"gcview/engine/profile/stacks"
	"gcview/engine/rubytest"
	"gcview/views/sanitize"
)

// requireTool returns the path of the first of names found on PATH. If no name is
// found, [rubytest.RequireDependency] skips or fails the test.
func requireTool(t *testing.T, names ...string) string {
	t.Helper()
	if testing.Short() {
		t.Skipf("starts %s, which is slow", names[0])
	}
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	rubytest.RequireDependency(t, false, names[0]+" on PATH")
	return ""
}

// saveProfile writes p to a temporary file, in the format given by the extension of
// name, and returns the path.
func saveProfile(t *testing.T, p *stacks.Profile, name, extraOptions string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, renderProfile(t, p, "file="+name+","+extraOptions), 0o666); err != nil {
		t.Fatal(err)
	}
	return path
}

func runTool(t *testing.T, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Env = append(os.Environ(), "LC_ALL=C.UTF-8", "TZ=UTC")
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return string(out)
}

func assertMatches(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("no %s in\n%.3000s", pattern, text)
		}
	}
}

func TestJFRPrintParsesEveryEvent(t *testing.T) {
	t.Parallel()
	jfr := requireTool(t, "jfr")
	for event, expected := range map[stacks.Event]struct {
		name, fields string
		count        int
	}{
		stacks.CPU:      {"jdk.ExecutionSample", `sampledThread = "worker"[^}]*state = "STATE_RUNNABLE"`, 100},
		stacks.Lock:     {"jdk.ExecutionSample", `state = "STATE_BLOCKED_ON_MONITOR_ENTER"`, 100},
		stacks.Alloc:    {"jdk.ObjectAllocationSample", `objectClass = Shop::Item [^}]*weight = 9.5 MB[^}]*stackTrace = \[\s+libruby.so.gc_marks`, 100},
		stacks.Malloc:   {"gcview.LiveBlock", `weight = 9.5 MB`, 100},
		stacks.GC:       {"gcview.Collection", `gcTime = 10.0+ ms`, 100},
		stacks.Retained: {"gcview.Retained", `objects = 40\s+size = 381.5 MB`, 6},
	} {
		p := newExampleProfile(event)
		if event == stacks.Retained {
			p.Timeline = nil
		}
		out := runTool(t, jfr, "print", saveProfile(t, p, "p.jfr", ""))
		if got := strings.Count(out, expected.name+" {"); got != expected.count {
			t.Errorf("%s: %d of %s, expected %d", event, got, expected.name, expected.count)
		}
		assertMatches(t, out, expected.fields, `startTime = .*03:04:05`, `stack changed \(5\)`, regexp.QuoteMeta(sanitize.EscapeLine(unsafeName)),
			`libruby.so.gc_marks\(\)\s+Shop::Cart.block in total\?\(\) line: 7\s+Array.each\(\)\s+shop.rb.<main>\(\) line: 30`)
	}
	assertMatches(t, runTool(t, jfr, "summary", saveProfile(t, newProfileFromPaths(), "empty.jfr", "")), `jdk.ExecutionSample +0 `)
	assertMatches(t, runTool(t, jfr, "print", saveProfile(t, newProfileFromPaths(), "empty.jfr", "")), `wall: 0 samples`)
}

func TestJFRPreservesMergedAndUntimedSamples(t *testing.T) {
	t.Parallel()
	p := newExampleProfile(stacks.Alloc)
	p.Timeline = p.Timeline[:30]
	p.Timeline[28].MergedCount, p.Timeline[28].Weight = 2, 3*p.Timeline[28].Weight+1
	p.Traces[0].Total += 7 // not divisible by the number of remaining samples
	var file struct {
		Recording struct {
			Events []struct {
				Values struct {
					StartTime string
					Weight    int64
				}
			}
		}
	}
	out := runTool(t, requireTool(t, "jfr"), "print", "--json", "--events", "jdk.ObjectAllocationSample", saveProfile(t, p, "p.jfr", ""))
	if err := json.Unmarshal([]byte(out), &file); err != nil {
		t.Fatal(err)
	}
	events, total := file.Recording.Events, int64(0)
	var times []string
	for _, event := range events {
		total, times = total+event.Values.Weight, append(times, event.Values.StartTime)
	}
	slices.SortFunc(times, func(a, b string) int { return strings.Compare(strings.TrimSuffix(a, "Z"), strings.TrimSuffix(b, "Z")) })
	if len(events) != 100 || total != 1e9+7 {
		t.Fatalf("%d events have total weight %d, expected 100 and 1000000007", len(events), total)
	}
	assertMatches(t, strings.Join(times[27:33], " "), `^\S+05.270Z (\S+05.280Z ){3}2026-01-02T03:04:05.290Z 2026-01-02T03:04:06Z$`)
}

func TestPprofReadsNamesLinesAndThreads(t *testing.T) {
	t.Parallel()
	pprof := func(p *stacks.Profile, extraOptions string, args ...string) string {
		return runTool(t, requireTool(t, "go"), append(append([]string{"tool", "pprof"}, args...), saveProfile(t, p, "p.pb.gz", extraOptions))...)
	}
	cpu := newExampleProfile(stacks.CPU)
	assertMatches(t, pprof(cpu, "", "-top"), `Type: cpu`, `500ms +50.00% .* gc_marks\n`, `1000ms +100% +<main>\n`,
		`300ms +30.00% .* 700ms .* block in Shop::Cart#total\?\n`, regexp.QuoteMeta(sanitize.EscapeLine(unsafeName)))
	assertMatches(t, pprof(cpu, "samples", "-top", "-lines"), `Type: samples`, `10 +10.00% .*total\? /app/cart.rb:8\n`)
	assertMatches(t, pprof(cpu, "threads", "-top", "-tagfocus=thread=worker"), `150ms +15.00% +\[worker tid=8\]`, `accounting for 150ms`)
	assertMatches(t, pprof(newExampleProfile(stacks.Alloc), "", "-top", "-tagfocus=class=Item"), `85.00% +85.00% .* Shop::Item\n`)
	assertMatches(t, pprof(newExampleProfile(stacks.Retained), "", "-raw"), `retained_objects/count retained_size/bytes\[dflt\]`, `stack changed \(5\)`)
}
