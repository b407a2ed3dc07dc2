// Package browsertest starts Chromium for the tests of files that a browser reads.
package browsertest

import (
	"context"
	"os/exec"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"gcview/engine/rubytest"
)

// timeout guards against a hang of Chromium.
const timeout = 5 * time.Minute

// Start returns the context of a tab in a new Chromium that cannot resolve host names.
func Start(tb testing.TB) context.Context {
	tb.Helper()
	path, err := exec.LookPath("chromium")
	rubytest.RequireDependency(tb, err == nil, "chromium on PATH")
	ctx, stop := chromedp.NewExecAllocator(tb.Context(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WindowSize(1280, 800),
		chromedp.StartTimeout(timeout), // The default of 30 s is too short for a loaded machine with a cold page cache.
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND"),
	)...)
	tb.Cleanup(stop)
	ctx, stop = chromedp.NewContext(ctx)
	tb.Cleanup(stop)
	ctx, stop = context.WithTimeout(ctx, timeout)
	tb.Cleanup(stop)
	return ctx
}
