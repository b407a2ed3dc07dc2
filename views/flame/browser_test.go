package flame

import (
	"context"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"gcview/engine/browsertest"
	"gcview/engine/profile/stacks"
	"gcview/engine/rubytest"
	"gcview/views/sanitize"

	"github.com/chromedp/chromedp"
)

// A browserTab is a page in a Chromium instance with host name resolution disabled.
type browserTab struct {
	t   *testing.T
	ctx context.Context
}

func openBrowser(t *testing.T) browserTab {
	t.Helper()
	rubytest.SkipIfShort(t, "starts Chromium")
	return browserTab{t, browsertest.Start(t)}
}

func (b browserTab) runActions(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

func (b browserTab) openFile(path string) {
	b.t.Helper()
	b.runActions(chromedp.Navigate((&url.URL{Scheme: "file", Path: filepath.ToSlash(path)}).String()))
	// The page handles its first scroll event at the first paint.
	if _, err := chromedp.Run(b.ctx, chromedp.Evaluate[float64](`new Promise(requestAnimationFrame)`, chromedp.EvalAwaitPromise)); err != nil {
		b.t.Fatal(err)
	}
}

func (b browserTab) evaluateExpression[T any](expression string) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](expression))
	if err != nil {
		b.t.Fatalf("%s: %v", expression, err)
	}
	return value
}

func (b browserTab) assertEvaluatesTo(expression, expected string) {
	b.t.Helper()
	if got := b.evaluateExpression[string]("String(" + expression + ")"); got != expected {
		b.t.Errorf("%s is %s, expected %s", expression, got, expected)
	}
}

// buildFindExpression returns a JavaScript expression for the first element that
// matches selector and contains text.
func buildFindExpression(selector, text string) string {
	return fmt.Sprintf("[...document.querySelectorAll(%q)].find((e) => e.textContent.includes(%q))", selector, text)
}

// clickElement clicks the centre of the bounding box of element.
func (b browserTab) clickElement(element string) {
	b.t.Helper()
	box := b.evaluateExpression[struct{ X, Y, Width, Height float64 }](element + ".getBoundingClientRect().toJSON()")
	b.runActions(chromedp.MouseClickXY(box.X+box.Width/2, box.Y+box.Height/2))
}

func TestChromium(t *testing.T) {
	t.Parallel()
	browser := openBrowser(t).ctx
	const matched = `document.getElementById("matched").textContent`

	t.Run("a click zooms the flame graph", func(t *testing.T) {
		b := browserTab{t, browser}
		b.openFile(saveProfile(t, newExampleProfile(stacks.CPU), "p.svg", ""))
		widths := fmt.Sprintf("[%s, %s, %s].map((g) => Math.round(g.children[1].getBoundingClientRect().width))",
			buildFindExpression("#frames g", "Shop.load"), buildFindExpression("#frames g", "vfs_read"), buildFindExpression("#frames g", "Array#each"))
		b.assertEvaluatesTo(widths, "354,177,826")
		b.clickElement(buildFindExpression("#frames g", "Shop.load"))
		b.assertEvaluatesTo(widths, "1180,590,0")
		b.clickElement(buildFindExpression("#frames g", "a;b"))
		b.assertEvaluatesTo(buildFindExpression("#frames g text", "a;b")+".textContent", sanitize.EscapeLine(unsafeName))
		b.assertEvaluatesTo(`[window.ran, document.querySelector("img, parsererror")]`, ",")
		b.clickElement(buildFindExpression("text", "Reset zoom"))
		b.assertEvaluatesTo(widths, "354,177,826")

		for query, expected := range map[string]string{"TOTAL?": "70.00", "/read$/": "15.00", "gc_": "50.00", "/(/": "0.00"} {
			b.evaluateExpression[bool](fmt.Sprintf("(window.prompt = () => %q, true)", query))
			b.clickElement(buildFindExpression("text", "Search"))
			b.assertEvaluatesTo(matched, "Matched: "+expected+"%")
		}
	})

	t.Run("toolbar stays visible while scrolling", func(t *testing.T) {
		b, deep := browserTab{t, browser}, strings.Repeat("t", 100)
		b.openFile(saveProfile(t, newProfileFromPaths(deep+"a"+deep, deep+"b"), "p.svg", ""))
		b.clickElement(buildFindExpression("#frames g", "b (1 sample"))
		width := buildFindExpression("#frames g", "b (1 sample") + `.children[1].getAttribute("width")`
		b.assertEvaluatesTo(width, "1180")
		b.clickElement(buildFindExpression("text", "Reset zoom"))
		b.assertEvaluatesTo(width, "590")
	})

	const visible = `[...document.querySelectorAll("li")].filter((e) => e.offsetHeight > 0)`
	t.Run("click collapses a tree row", func(t *testing.T) {
		b := browserTab{t, browser}
		b.openFile(saveProfile(t, newExampleProfile(stacks.CPU), "p.html", ""))
		b.assertEvaluatesTo(buildFindExpression("li", "total?")+".textContent", "[2] 70.00% 70 self: 30.00% 30 block in Shop::Cart#total?")
		b.assertEvaluatesTo(buildFindExpression("li b", "a;b")+".textContent", sanitize.EscapeLine(unsafeName))
		b.assertEvaluatesTo(`[window.ran, document.querySelector("img")]`, ",")
		b.clickElement(buildFindExpression("button", "Collapse all"))
		b.clickElement(buildFindExpression("li", "<main>"))
		b.clickElement(buildFindExpression("li", "Array#each"))
		b.assertEvaluatesTo(visible+".map((e) => e.lastChild.textContent)", "<main>,Array#each,block in Shop::Cart#total?,gc_marks,Shop.load")
		b.runActions(chromedp.SendKeys(chromedp.CSS("#search"), "read"))
		b.assertEvaluatesTo(matched, "Matched: 15.00%")
		b.assertEvaluatesTo(visible+`.filter((e) => e.matches(".match")).length`, "2")
	})

	t.Run("maximum stack depth is preserved", func(t *testing.T) {
		b := browserTab{t, browser}
		b.openFile(saveProfile(t, newProfileFromPaths(strings.Repeat("a", 2047)+"z"), "p.html", ""))
		b.assertEvaluatesTo(visible+".length", "2048")
		b.assertEvaluatesTo(visible+".at(-1).textContent", "[2047] 100.00% 1 self: 100.00% 1 z")
	})
}
