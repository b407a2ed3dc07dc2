package cli

import (
	"context"
	"errors"
	"strings"
	"testing"

	"gcview/engine"
	"gcview/engine/heap"
	"gcview/engine/target"
	"gcview/engine/trace"
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readDumpFile(t *testing.T, path string) (d *heap.Heap, done, total int64) {
	t.Helper()
	in, err := target.OpenInput(path)
	requireNoError(t, err)
	d, err = in.ReadDump(t.Context(), target.Options{Progress: func(_ string, n, totalBytes int64) { done, total = n, totalBytes }})
	requireNoError(t, errors.Join(err, in.Close()))
	return d, done, total
}

func TestInterruptedTraceReportHasWarning(t *testing.T) {
	r, err := trace.Open("../engine/trace/testdata/v1.trace")
	requireNoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	got, err := buildReport(ctx, &target.Source{Source: r, Replay: r}, engine.ClassSamplingOff)
	if requireNoError(t, errors.Join(err, r.Close())); len(got.Warnings) != 1 || !strings.Contains(got.Warnings[0].Message, "interrupted") {
		t.Errorf("warnings = %v, expected one about the interrupt", got.Warnings)
	}
}
