package report

import (
	"encoding/json/v2"
	"fmt"
	"math"
	"testing"

	"github.com/chromedp/chromedp"

	"gcview/engine/browsertest"
	"gcview/engine/snapshot"
)

// importScript parses a trace with the trace engine of DevTools, and returns the slices
// of its threads and the counter samples. Durations are in microseconds.
const importScript = `async (text) => {
  const Trace = await import("./models/trace/trace.js");
  const model = Trace.TraceModel.Model.createWithAllHandlers();
  await model.parse(JSON.parse(text).traceEvents);
  const { data, traceEvents } = model.parsedTrace();
  const categories = {}, counters = {};
  for (const process of data.Renderer.processes.values()) {
    for (const thread of process.threads.values()) {
      for (const entry of thread.entries.filter((entry) => entry.ph !== "C")) {
        const totals = categories[entry.cat] ??= { Count: 0, Duration: 0, NestedCount: 0, ThreadName: thread.name };
        totals.Count++;
        totals.Duration += entry.dur ?? 0;
        totals.NestedCount += data.Renderer.entryToNode.get(entry)?.parent ? 1 : 0;
      }
    }
  }
  for (const event of traceEvents.filter((event) => event.ph === "C")) {
    for (const [name, value] of Object.entries(event.args)) (counters[name] ??= []).push(value);
  }
  return { Categories: categories, Counters: counters };
}`

type importedTrace struct {
	Categories map[string]struct {
		Count, NestedCount int
		Duration           float64
		ThreadName         string
	}
	Counters map[string][]int64
}

func TestDevToolsReadsPerfettoOutput(t *testing.T) {
	if testing.Short() {
		t.Skip("starts Chromium")
	}
	t.Parallel()
	ctx := browsertest.Start(t)
	if err := chromedp.Do(ctx, chromedp.Navigate("devtools://devtools/bundled/js_app.html")); err != nil {
		t.Fatal(err)
	}
	for _, method := range []snapshot.PauseMethod{snapshot.PauseMethodWatchpoint, snapshot.PauseMethodPolling} {
		frames := generatePauseFrames(method)
		text, err := json.Marshal(captureStream(t, NewPerfettoStream, frames))
		if err != nil {
			t.Fatal(err)
		}
		got, err := chromedp.Run(ctx, chromedp.Evaluate[importedTrace](fmt.Sprintf("(%s)(%s)", importScript, text), chromedp.EvalAwaitPromise))
		if err != nil {
			t.Fatal(err)
		}
		last := frames[len(frames)-1]
		pauses, collections, total := got.Categories["pause"], got.Categories["collection"], last.Pauses.ComputeStats().Total.Seconds()*1e6
		if pauses.Count != expectedPauseCount || pauses.NestedCount > 0 || pauses.ThreadName != "GC pauses" || math.Abs(pauses.Duration-total) > 0.001 {
			t.Errorf("%v: pauses = %+v, expected %d of %v µs", method, pauses, expectedPauseCount, total)
		}
		// A collection is a slice around its pauses, or an instant if they were polled.
		if collections.Count != len(last.Records) || (collections.Duration > total) != (method == snapshot.PauseMethodWatchpoint) {
			t.Errorf("%v: collections = %+v, expected %d", method, collections, len(last.Records))
		}
		if rss := got.Counters["rss"]; len(rss) != len(frames) || rss[len(rss)-1] != last.Usage.RSS.Value || len(got.Counters["heap_live_slots"]) != len(frames) {
			t.Errorf("%v: counters = %v", method, got.Counters)
		}
	}
}
