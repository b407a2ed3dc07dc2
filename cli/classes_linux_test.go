package cli_test

import (
	"math"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"gcview/engine/rubytest"
	"gcview/tui/ptytest"
)

type classReport struct {
	Findings  []struct{ Kind, Message string }
	Histogram struct {
		ReadFraction float64 `json:"read_fraction"`
		Classes      []classReportRow
	}
	Promotions struct {
		Sampled        bool
		Classes, Types []classReportRow
	}
}

type classReportRow struct {
	Name                           string
	Count, Bytes, Change, Promoted int64
}

// hostileClassName contains a C1 control and a bidirectional override, which are valid in
// a constant's name.
const hostileClassName = "Evil\u009b2J\u202e"

func startClassProcess(t *testing.T) *heapProcess {
	t.Helper()
	p := startIdleProcess(t, rubytest.RequireNewest(t))
	p.evaluateCode(`class Order; end; class Coupon; end; evil = Object.const_set("Evil\u009b2J\u202e", Class.new); GC.disable; ` +
		`$kept = Array.new(30_000) { Order.new } + Array.new(3000) { evil.new } + Array.new(3) { Coupon.new }; ` +
		`GC.enable; GC.start; GC.disable; 250.times { $kept << Order.new }`)
	return p
}

func TestReportListsClassesOfRunningProcess(t *testing.T) {
	t.Parallel()
	p := startClassProcess(t)
	histogram := runJSON[classReport](t, "report", p.pid).Histogram
	expected := classReportRow{Name: "Order", Count: 30_250, Bytes: 40 * 30_250, Change: 250}
	if histogram.ReadFraction != 1 || histogram.Classes[0] != expected ||
		!slices.ContainsFunc(histogram.Classes, func(row classReportRow) bool { return row.Name == hostileClassName }) {
		t.Errorf("the histogram is %+v, expected %+v first", histogram, expected)
	}
	text, _ := runGCView(t, 0, "report", p.pid)
	expectMatch(t, text, `Classes: 100% of the heap read\n.* 30,250 +1.2 MiB +\+250  Order\n.* 3,000 .* Evil.*change: since major GC`)
	if strings.ContainsAny(text, "\u009b\u202e") {
		t.Errorf("the report contains a control character: %q", text)
	}
}

func TestTraceOfCommandKeepsPromotions(t *testing.T) {
	t.Parallel()
	rubytest.ForEach(t, func(t *testing.T, ruby rubytest.Ruby) {
		t.Parallel()
		path := filepath.Join(t.TempDir(), "app.trace")
		// The program waits for the trace's first frame, because earlier promotions are not counted.
		runGCView(t, 0, "record", "-o", path, "--", ruby.Path, "--disable-gems", "-e", `class Kept; end; class Dropped; end; kept = []
			sleep 0.01 until File.size?(ARGV[0]).to_i > 100
			10.times { 20_000.times { |i| a = Kept.new; b = Dropped.new; kept << a if i % 10 != 0; kept << b if i % 100 == 0 }; GC.start(full_mark: false) }
			3.times { GC.start(full_mark: false) }`, path)
		report := runJSON[classReport](t, "report", path)
		top := report.Promotions.Classes[0]
		t.Logf("%s: %d of 180000", top.Name, top.Promoted)
		if !report.Promotions.Sampled || top.Name != "Kept" || math.Abs(float64(top.Promoted)/180_000-1) > 0.05 || report.Promotions.Types[0].Name != "T_OBJECT" {
			t.Errorf("the promotions are %+v, expected 180,000 of Kept", report.Promotions)
		}
		if !slices.ContainsFunc(report.Findings, func(f struct{ Kind, Message string }) bool {
			return f.Kind == "promotion" && strings.Contains(f.Message, "Kept (")
		}) {
			t.Errorf("no promotion finding names Kept: %+v", report.Findings)
		}
	})
}

func TestClassLayerOfEachSource(t *testing.T) {
	t.Parallel()
	p, directory := startClassProcess(t), t.TempDir()
	tracePath, dumpPath := filepath.Join(directory, "app.trace"), filepath.Join(directory, "heap.json")
	runGCView(t, 0, "record", "--cycles", "0", "-o", tracePath, p.pid)
	runGCView(t, 0, "dump", longMaxPauseFlag, "-o", dumpPath, p.pid)
	showClasses := func(readyPattern string, args ...string) *ptytest.Terminal {
		term := ptytest.StartCommand(t, ptytest.Options{Width: 140, Height: 40}, exec.Command(ptytest.BuildBinary(t), args...))
		term.Expect(readyPattern)
		term.SendKeys("K")
		return term
	}
	for _, target := range []string{p.pid, dumpPath} {
		term := showClasses(`1 Heap`, "attach", target)
		term.Expect(`Order +30,250 +1.2 MiB`)
		term.Expect(`│ . Order  . `)
		term.SendKeys("/coup")
		term.Expect(`(?s)Coupon +3 +120 B.*. coup  . has some`)
		term.SendKeys("\r")
		term.ExpectAbsent(`Highlight class`)
		term.SendKeys("3\r")
		term.Expect(`. Coupon  . has some`)
	}
	term := showClasses(`end of the trace`, "attach", tracePath)
	term.Expect(`(?s)3 Classes.*Order.*no class layer`)
	term = showClasses(`1 Heap`)
	term.Expect(`Simulated objects have no classes`)
}
