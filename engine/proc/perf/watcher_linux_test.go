package perf

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestParseCPUList(t *testing.T) {
	t.Parallel()
	for text, expected := range map[string][]int{
		"0\n": {0}, "0-2,5,7-8\n": {0, 1, 2, 5, 7, 8}, "": nil, "3-1": nil, "0-3,2": nil, "0-99999999": nil, "0,": nil,
	} {
		if cpus, err := parseCPUList(text); !slices.Equal(cpus, expected) || (err == nil) != (expected != nil) {
			t.Errorf("parseCPUList(%q) = %v, %v, expected %v", text, cpus, err, expected)
		}
	}
}

func TestTooManyEventsAreRefused(t *testing.T) {
	if err := newIdleWatcher(t).reserveEvents(1000, 128, 3); !errors.Is(err, ErrUnavailable) || !strings.Contains(err.Error(), "1000 threads on 128 CPUs") {
		t.Errorf("error %v", err)
	}
}

// newIdleWatcher returns a watcher without descriptors, which is closed when t ends.
func newIdleWatcher(t *testing.T) *ProcessWatcher {
	w := &ProcessWatcher{interruptFD: -1}
	t.Cleanup(w.Close)
	return w
}

func TestWatchersShareHalfOfTheDescriptors(t *testing.T) {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	count := min(int(limit.Cur/3), maxEventCount)
	for range 2 { // Closed watchers release their part.
		t.Run("", func(t *testing.T) {
			watcherCount := 0
			for uint64(watcherCount*count) <= limit.Cur && newIdleWatcher(t).reserveEvents(count, 1, 1) == nil {
				watcherCount++
			}
			if expected := int(limit.Cur/2) / count; watcherCount != expected {
				t.Errorf("%d watchers of %d events fit, expected %d", watcherCount, count, expected)
			}
		})
	}
}

func FuzzParseCPUList(f *testing.F) {
	f.Add("0-2,5")
	f.Fuzz(func(t *testing.T, text string) {
		if cpus, err := parseCPUList(text); err == nil && (len(cpus) == 0 || !slices.IsSorted(cpus)) {
			t.Errorf("parseCPUList(%q) = %v", text, cpus)
		}
	})
}

func FuzzParseActivity(f *testing.F) {
	f.Add(uint32(unix.PERF_RECORD_SAMPLE), uint16(0), make([]byte, 168))
	f.Add(uint32(unix.PERF_RECORD_SWITCH), uint16(unix.PERF_RECORD_MISC_SWITCH_OUT), make([]byte, 16))
	f.Fuzz(func(t *testing.T, recordType uint32, misc uint16, body []byte) {
		activity, ok := parseActivity(Record{Type: recordType, Misc: misc, Body: body})
		if isSample := activity.Kind == ActivityWrite || activity.Kind == ActivityClockSample; ok && isSample != (recordType == unix.PERF_RECORD_SAMPLE) {
			t.Errorf("record of type %d has kind %d", recordType, activity.Kind)
		}
	})
}
