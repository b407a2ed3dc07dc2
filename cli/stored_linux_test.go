package cli_test

import (
	"path/filepath"
	"reflect"
	"regexp"
	"testing"

	"gcview/engine/snapshot"
	"gcview/engine/trace"
)

// TestStoredRecordingsOpen reads files that an earlier release wrote. They must never be
// regenerated.
func TestStoredRecordingsOpen(t *testing.T) {
	t.Parallel()
	for name, patterns := range map[string][]string{
		"v1-incident.trace": {
			`2027-01-08 02:27:01 UTC on web-1`, `peak 74 MiB; the allocator is glibc`, `exited with code 3`,
			`grows steadily by 15 MiB/s`, `String \(50%\),\s+Session \(50%\)`, `malloc in use +33 MiB +71% +\+14 MiB/s`,
			`count +45\n`, `17.59 ms +10.75 ms +12 +16320 +forced major`, `GC.start <internal:gc>:34`,
		},
		"monitor-1": {
			`pid 17191 \(ruby\) was killed by SIGKILL at 2027-01-08 02:27:06 UTC`, `peak RSS was 74 MiB`,
			`166,422 +12 +74 MiB`, `thread 17191.*\n +Kernel#sleep \(-e:1\)`,
		},
		"workers-1": {
			`3 processes, none still running`, `8730 +8.1M +3.4M +2.1M +\+20M +1.1% +8.6k +256 +3.4.8 +- +└ 8730.trace`,
			`8732.trace\n +The process exited with code 3 at 03:33:52 UTC`, `live slots rose from 43,779 to 55,782`,
		},
	} {
		text, _ := runGCView(t, 0, "report", filepath.Join("testdata", "stored", name))
		for _, pattern := range patterns {
			if !regexp.MustCompile(pattern).MatchString(text) {
				t.Errorf("the report on %s does not match %s:\n%s", name, pattern, text)
			}
		}
	}
}

func TestStoredTraceContainsStepDetails(t *testing.T) {
	t.Parallel()
	replay, err := trace.Open(filepath.Join("testdata", "stored", "v1-steps.trace"))
	if err != nil {
		t.Fatal(err)
	}
	defer replay.Close() //nolint:errcheck // The file is read-only.
	for frame, expected := range map[int64]snapshot.StepDetails{
		10: {
			StackTop: snapshot.Values{{Name: "IO", Count: 3}, {Name: "String", Count: 2}, {Name: "Ractor", Count: 1}},
			Marked: snapshot.ObjectCounts{Total: 7, ReadCount: 7, Classes: snapshot.Values{
				{Name: "IO", Count: 3}, {Name: "String", Count: 2}, {Name: "(VM/pin_array_list)", Count: 1}, {Name: "Ractor", Count: 1},
			}},
		},
		27: {Freed: snapshot.ObjectCounts{Total: 2000, ReadCount: 2000, Classes: snapshot.Values{{Name: "Draft", Count: 2000}}}},
		28: {},
	} {
		if err := replay.SeekFrame(t.Context(), frame); err != nil {
			t.Fatal(err)
		}
		if actual := replay.Snapshot().Step; !reflect.DeepEqual(actual, expected) {
			t.Errorf("frame %d has %+v, expected %+v", frame, actual, expected)
		}
	}
}
