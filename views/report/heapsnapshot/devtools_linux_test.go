package heapsnapshot

import (
	"bufio"
	_ "embed"
	"encoding/json/v2"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"gcview/engine/browsertest"
	"gcview/engine/extract"
	"gcview/engine/graph"
	"gcview/engine/rubytest"
)

//go:embed testdata/load.js
var loadScript string

// A devToolsResult is the return value of loadScript.
type devToolsResult struct {
	Classes       map[string]struct{ Count, Bytes, RetainedBytes int64 }
	RetainedSizes map[int64]int64
	Edges         []string
}

// extractGraph returns the heap of testdata/retainers.rb.
func extractGraph(t *testing.T, keepValues bool) *graph.Graph {
	t.Helper()
	cmd := rubytest.RequireNewest(t).Command(t.Context(), "--disable-gems", "testdata/retainers.rb")
	stdin, err := cmd.StdinPipe()
	requireNoError(t, err)
	stdout, err := cmd.StdoutPipe()
	requireNoError(t, err)
	requireNoError(t, cmd.Start())
	defer func() { requireNoError(t, errors.Join(stdin.Close(), cmd.Wait())) }()
	_, err = bufio.NewReader(stdout).ReadString('\n')
	requireNoError(t, err)
	result, err := extract.FromProcess(t.Context(), cmd.Process.Pid, extract.Options{KeepValues: keepValues, PrintsAllKeys: keepValues})
	requireNoError(t, err)
	return result.Heap.Graph
}

// loadInDevTools opens g in the DevTools front end that Chromium bundles, with host
// name resolution disabled. The result contains the edges of the nodes in nodeIDs.
func loadInDevTools(t *testing.T, g *graph.Graph, nodeIDs []int64) devToolsResult {
	t.Helper()
	ctx := browsertest.Start(t)
	text, err := json.Marshal(formatSnapshot(t, g))
	requireNoError(t, err)
	ids, err := json.Marshal(nodeIDs)
	requireNoError(t, err)
	requireNoError(t, chromedp.Do(ctx, chromedp.Navigate("devtools://devtools/bundled/js_app.html")))
	result, err := chromedp.Run(ctx, chromedp.Evaluate[devToolsResult](fmt.Sprintf("(%s)(%s, %s)", loadScript, text, ids), chromedp.EvalAwaitPromise))
	requireNoError(t, err)
	return result
}

func TestDevToolsComputesTheSameSizes(t *testing.T) {
	t.Parallel()
	g := extractGraph(t, false)
	tree := g.ComputeDominators()
	var inspectedIDs []int64
	for id, o := range g.All() {
		name := g.FormatLabel(id)
		if tree.IsReachable(id) && (name == "Registry" || slices.Contains([]string{"Hash", "Array", "Session", "Proc", "Thread"}, g.Class(id)) && o.Length < 2 ||
			o.Length == 500 || g.Kinds[o.Kind].Detail == "env" || g.Kinds[o.Kind].Detail == "fields") {
			inspectedIDs = append(inspectedIDs, computeNodeID(g.Address(id)))
		}
	}
	actual := loadInDevTools(t, g, inspectedIDs)

	counts := map[string]int64{}
	reachableCount, mismatchCount := 0, 0
	for id, o := range g.All() {
		if !tree.IsReachable(id) || o.Bytes == 0 {
			continue
		}
		reachableCount++
		counts[g.Class(id)]++
		if _, expected := tree.RetainedSize(id); actual.RetainedSizes[computeNodeID(g.Address(id))] != expected && mismatchCount < 10 {
			mismatchCount++
			t.Errorf("%s retains %d bytes in DevTools, expected %d", g.FormatLabel(id), actual.RetainedSizes[computeNodeID(g.Address(id))], expected)
		}
	}
	t.Logf("compared %d objects in %d classes", reachableCount, len(counts))
	if len(actual.RetainedSizes) != reachableCount || len(actual.Classes) != len(counts) || counts["Session"] != 500 {
		t.Errorf("DevTools has %d objects in %d groups, expected %d in the classes %v", len(actual.RetainedSizes), len(actual.Classes), reachableCount, counts)
	}
	for class, expected := range counts {
		if count := actual.Classes[class].Count + actual.Classes["<"+class+">"].Count; count != expected {
			t.Errorf("DevTools has %d instances of %s, expected %d", count, class, expected)
		}
	}
	for _, pattern := range []string{
		// Ruby 4.0 stores the variables of a module in a separate object.
		`^(<Module Registry>|\(fields\)) property @entries Hash$`, `^Hash property \[:tenant\] Array$`, `^Array element 499 Session$`,
		`^Session property token String$`, `^Session internal class <Class Session>$`, ` context buffer String$`,
		`^<Proc \S*retainers.rb:9> `, `^<Thread .*mail.*queue.*> `,
	} {
		if !slices.ContainsFunc(actual.Edges, regexp.MustCompile(pattern).MatchString) {
			t.Errorf("no edge in DevTools matches %s", pattern)
		}
	}
}

func TestStringContentsRequireKeepValues(t *testing.T) {
	t.Parallel()
	for _, keepValues := range []bool{false, true} {
		if hasValue := strings.Contains(formatSnapshot(t, extractGraph(t, keepValues)), "secret-499"); hasValue != keepValues {
			t.Errorf("snapshot contains a string's value = %v with KeepValues = %v", hasValue, keepValues)
		}
	}
}
