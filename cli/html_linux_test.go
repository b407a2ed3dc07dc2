package cli_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"

	"gcview/engine/browsertest"
	"gcview/engine/rubytest"
)

// markupLeakScript leaks a secret through a hash whose Symbol key is markup.
const markupLeakScript = `
Session = Struct.new(:token, :rows)
module Registry
  ENTRIES = {}
end
$stdout.sync = true
markup = :"<img src=x onerror=alert(1)></summary><script>alert(2)</script>"
Registry::ENTRIES[markup] = sessions = {}
2000.times { |i| sessions["secret-key-#{i}@example.com"] = Session.new("secret-" + "value" * 20, Array.new(50) { [] }) }
puts "ready"
loop { 5000.times { [] }; sleep 0.01 }
`

// openPage opens path, and calls inspect. It fails the test if the page writes to the
// console or requests anything but a data URL.
func openPage(browser context.Context, t *testing.T, path string, inspect func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(browser)
	defer cancel()
	messages, requests := chromedp.Console(ctx), chromedp.Events(ctx, network.RequestWillBeSent)
	requireActions(browser, t, chromedp.Navigate("file://"+path))
	inspect()
	// Both queues are read up to a marker that follows all of the page's own events.
	evaluateInPage[bool](browser, t, `console.log("end"), true`)
	requireActions(browser, t, chromedp.Navigate("data:,end"))
	for message, err := range messages {
		if err == nil && message.Text == "end" {
			break
		}
		t.Fatalf("%s: console message %q, error %v", path, message.Text, err)
	}
	for event, err := range requests {
		if err != nil {
			t.Fatal(err)
		}
		if url := event.Request.URL; url == "data:,end" {
			break
		} else if url != "file://"+path && !strings.HasPrefix(url, "data:") {
			t.Errorf("%s requests %s", path, url)
		}
	}
}

func requireActions(browser context.Context, t *testing.T, actions ...chromedp.Action[chromedp.Void]) {
	t.Helper()
	if err := chromedp.Do(browser, actions...); err != nil {
		t.Fatal(err)
	}
}

type point struct {
	X float64 `json:"x"`
	Y float64 `json:"y"`
}

func evaluateInPage[T bool | int | string | point](browser context.Context, t *testing.T, expression string) T {
	t.Helper()
	value, err := chromedp.Run(browser, chromedp.Evaluate[T](expression))
	if err != nil {
		t.Fatalf("%s: %v", expression, err)
	}
	return value
}

func TestChromiumShowsHTMLReports(t *testing.T) {
	rubytest.SkipIfShort(t, "starts Chromium")
	t.Parallel()
	directory := t.TempDir()
	getPath := func(name string) string { return filepath.Join(directory, name) }
	process := startHeapProcess(t, rubytest.RequireNewest(t).Command(t.Context(), "--disable-gems", "-e", markupLeakScript))
	if _, err := process.stdout.ReadString('\n'); err != nil {
		t.Fatal(err)
	}
	pid := process.pid
	runGCView(t, 0, "report", pid, "--duration", "3s", "--pauses", "--objects", "-o", getPath("process.html"))
	runGCView(t, 0, "report", pid, "--objects", "--values", "-o", getPath("values.html"))
	for name, hasSecrets := range map[string]bool{"process.html": false, "values.html": true} {
		if content, err := os.ReadFile(getPath(name)); err != nil || strings.Contains(string(content), "secret-") != hasSecrets {
			t.Errorf("%s: expected secrets = %v; error %v", name, hasSecrets, err)
		}
	}

	browser := browsertest.Start(t)
	requireActions(browser, t)
	countElements := func(selector string) int {
		return evaluateInPage[int](browser, t, "document.querySelectorAll('"+selector+"').length")
	}
	readText := func() string { return evaluateInPage[string](browser, t, "document.body.innerText") }
	openPage(browser, t, getPath("process.html"), func() {
		if text := readText(); !strings.Contains(text, "<script>alert(2)</script>") || strings.Contains(text, "= #<Session>") {
			t.Errorf("expected the retainer's name as text, and its objects hidden:\n%s", text)
		}
		box := evaluateInPage[point](browser, t, `{
			const row = document.querySelector(".tree summary");
			row.scrollIntoView();
			row.getBoundingClientRect().toJSON()
		}`)
		requireActions(browser, t, chromedp.MouseClickXY(box.X+5, box.Y+5))
		if text := readText(); !strings.Contains(text, "= #<Session>") {
			t.Errorf("a click did not expand the retainer:\n%s", text)
		}
		if countElements("figure") != 3 || countElements("img") != 1 || countElements("script") != 0 {
			t.Errorf("%d plots, %d images and %d scripts, expected 3, 1 and 0", countElements("figure"), countElements("img"), countElements("script"))
		}
	})

	runGCView(t, 0, "record", "--cycles", "10", "-o", getPath("run.trace"))
	if err := os.WriteFile(getPath("run.collapsed"), []byte("main;</title><b>x 100\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for input, selector := range map[string]string{"run.trace": "figure", "run.collapsed": "iframe"} {
		runGCView(t, 0, "diff", getPath(input), getPath(input), "-o", getPath(input+".html"))
		openPage(browser, t, getPath(input+".html"), func() {
			if countElements(selector) == 0 {
				t.Errorf("the diff of %s has no %s", input, selector)
			}
		})
	}
}
