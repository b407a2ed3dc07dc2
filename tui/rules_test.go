package tui

import (
	"compress/gzip"
	"crypto/sha256"
	"flag"
	"fmt"
	"image"
	"math/rand/v2"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	tea "charm.land/bubbletea/v2"
	"charm.land/cvt"

	"gcview/engine/dump"
	"gcview/engine/snapshot"
	"gcview/engine/trace"
	"gcview/engine/tune"
	"gcview/heapmap/palette"
	"gcview/keys"
	"gcview/views/objects"
)

// newTestObjectsScreen returns the Objects screen of a small real dump.
func newTestObjectsScreen(t *testing.T) Screen {
	requireNoError := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	file, err := os.Open("../engine/dump/testdata/3.4.json.gz")
	requireNoError(err)
	defer func() { requireNoError(file.Close()) }()
	text, err := gzip.NewReader(file)
	requireNoError(err)
	d, err := dump.Read(t.Context(), text, dump.Options{KeepValues: true})
	requireNoError(err)
	analysis, structure, err := d.Analyze(t.Context(), "")
	requireNoError(err)
	return NewObjectsScreen(objects.NewHeap(analysis, structure), "heap.json")
}

// newTestTuneScreen returns a Tune screen whose content does not fit a small
// terminal.
func newTestTuneScreen() Screen {
	r := &tune.Result{
		Ruby: "3.4", Baseline: &tune.RunSummary{}, Replay: &tune.RunSummary{}, IsValidated: true, MemoryLimit: 120 << 20,
		EvaluatedPoints: []tune.Point{{RelativeTime: 1, MemoryBytes: 100 << 20}, {RelativeTime: 0.5, MemoryBytes: 110 << 20}},
		Conclusion:      strings.Repeat("It helps. ", 12), Advice: []string{strings.Repeat("Do more. ", 20) + "The last word."},
	}
	for i := range 5 {
		r.Recommended = tune.Env{}
		for pool := range i + 1 {
			r.Recommended[fmt.Sprintf("RUBY_GC_HEAP_%d_INIT_SLOTS", pool)] = "100000"
		}
		r.Candidates = append(r.Candidates, &tune.Candidate{Env: r.Recommended, Predicted: &tune.RunSummary{}, Point: r.EvaluatedPoints[1]})
	}
	return &tuneScreen{result: r}
}

// newTargetWithAllScreens returns a process target with every screen and every map marker.
func newTargetWithAllScreens(t *testing.T) Target {
	target := newProcessTarget()
	s := target.Source.Snapshot()
	pages := s.Pools[0].Pages
	s.Pools[0].SweepCursor, s.Pools[0].CompactCursor, s.Work.Address = pages[0].Start, pages[1].Start, pages[0].Address(200)
	for _, page := range pages {
		page.Flags = snapshot.PageBeforeSweep | snapshot.PageHasRemembered | snapshot.PageInTomb
		page.Planes[snapshot.PlanePinned].Set(page.BitIndex(9))
	}
	pages[2].Types, pages[2].Planes[snapshot.PlaneUsed] = nil, nil
	target.Program, target.Screens = &fakeProgram{lines: []string{"Listening."}}, []Screen{newTestObjectsScreen(t), newTestTuneScreen()}
	return target
}

// The fake clock, and the wait for idle goroutines after each event, make every frame a
// function of the seed.
func TestLayoutIsValidForRandomInputAndSize(t *testing.T) {
	t.Parallel()
	for name, newTarget := range map[string]func(*testing.T) Target{
		"simulator": func(t *testing.T) Target {
			return Target{Source: trace.WithHistory(newSimulatorInMarkPhase(t, 2), 1<<20)}
		},
		"process":  newTargetWithAllScreens,
		"no pause": func(*testing.T) Target { return Target{Source: generatePauseSource(0, snapshot.PauseMethodWatchpoint)} },
		"empty": func(*testing.T) Target {
			return Target{Source: &staticSource{fixedSnapshot: &snapshot.Snapshot{Source: snapshot.Source{Kind: snapshot.KindTrace}}}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				target := newTarget(t)
				t.Cleanup(func() { _ = target.Source.Close() }) // It ends the simulator's coroutine, and never fails.
				checkRandomLayouts(newUIHarness(t, target, 80, 24, palette.NoColor))
			})
		})
	}
}

var layoutSeed = flag.Uint64("layout-seed", 1, "the seed of TestLayoutIsValidForRandomInputAndSize")

// checkRandomLayouts must run in a synctest bubble.
func checkRandomLayouts(r *uiHarness) {
	const frameCount, maxKeyCount = 150, 6
	keyNames := strings.Fields("space enter enter esc esc esc tab shift+tab home end pgup pgdown h j k l s n c b N B , . { } M L g G C < > " +
		"v v V K W + ++++ - f z 1 2 3 4 5 / [ [ ] ] m ? ! p P : o")
	random, digest := rand.New(rand.NewPCG(*layoutSeed, 0)), sha256.New()
	send := func(msg tea.Msg) {
		for isIdle := false; !isIdle; {
			r.sendMsg(msg)
			synctest.Wait()
			select {
			case msg = <-r.msgs:
			default:
				isIdle = true
			}
		}
	}
	for frame := range frameCount {
		sizes := []image.Point{{80, 24}, {120, 36}, {200, 50}, {78 + random.IntN(83), 23 + random.IntN(23)}}
		size := sizes[min(random.IntN(6), len(sizes)-1)]
		send(tea.WindowSizeMsg{Width: size.X, Height: size.Y})
		for range random.IntN(maxKeyCount + 1) {
			for _, press := range parseKeys(keyNames[random.IntN(len(keyNames))]) {
				send(press)
			}
		}
		text := r.renderText()
		if defect := findLayoutDefect(text, size, r.m.dialog != nil || r.m.message.Text != ""); defect != "" {
			r.Fatalf("frame %d: %s:\n%s", frame, defect, text)
		}
		digest.Write([]byte(text))
		send(tea.MouseClickMsg{X: random.IntN(size.X + 1), Y: random.IntN(size.Y + 1), Button: tea.MouseLeft})
		time.Sleep(7 * time.Millisecond) // A running source advances.
		synctest.Wait()
	}
	r.Logf("SHA-256 of all frames: %x", digest.Sum(nil))
}

// truncationPattern matches a trailing ellipsis. An ellipsis in the middle of a
// text is intentional.
var truncationPattern = regexp.MustCompile(`(?m)[^›] ?[^› ]…( |$)`)

// findLayoutDefect returns the first layout defect in text, or "". If overlaid is
// set, empty panes are allowed.
func findLayoutDefect(text string, size image.Point, overlaid bool) string {
	var cells [][]rune
	for line := range strings.SplitSeq(text, "\n") {
		if cells = append(cells, []rune(line)); len(cells[len(cells)-1]) != size.X {
			return "a line is not as wide as the terminal"
		}
	}
	if len(cells) != size.Y {
		return "the lines do not fill the terminal"
	}
	if truncated := truncationPattern.FindString(text); truncated != "" {
		return fmt.Sprintf("%q is truncated", truncated)
	}
	for y, row := range cells {
		for x := range len(row) - 3 {
			if !overlaid && strings.ContainsRune("╭├┬┼", row[x]) && row[x+1] == '─' && row[x+2] == ' ' && isPaneEmpty(cells[y+1:], x) {
				return fmt.Sprintf("the pane at %d,%d is empty", x, y)
			}
		}
	}
	return ""
}

func isPaneEmpty(rows [][]rune, left int) bool {
	for _, row := range rows {
		if row[left+1] == '─' {
			break
		}
		if !strings.ContainsAny(string([]rune(strings.TrimLeft(string(row[left+1:]), " "))[0]), "│├") {
			return false
		}
	}
	return true
}

func TestLegendListsEveryMapColorAndMarker(t *testing.T) {
	target := newTargetWithAllScreens(t)
	for _, size := range []image.Point{{80, 24}, {100, 24}, {140, 30}} {
		for _, depth := range []palette.ColorDepth{palette.NoColor, palette.Colors256} {
			r := newUIHarness(t, target, size.X, size.Y, depth)
			for _, zoom := range []string{"", "++++++++"} {
				r.pressKeys(zoom)
				for range 5 { // The remaining layers are bitmap layers with the same legend as the fifth layer.
					if missing := findMissingLegendEntry(t, r); missing != "" {
						t.Fatalf("%s is not in the legend:\n%s", missing, r.renderText())
					}
					r.pressKeys("v")
				}
				r.pressKeys("VVVVV")
			}
		}
	}
}

// findMissingLegendEntry returns a color or glyph that is on the map but not in its
// legend, or "".
func findMissingLegendEntry(t *testing.T, r *uiHarness) string {
	screen := cvt.NewEmulator(r.canvas.W, r.canvas.H)
	if _, err := screen.WriteString(strings.ReplaceAll(r.renderFrame(), "\n", "\r\n")); err != nil {
		t.Fatal(err)
	}
	collectSymbols := func(area image.Rectangle) map[string]bool {
		seen := map[string]bool{}
		for i := range area.Dx() * area.Dy() {
			cell := screen.CellAt(area.Min.X+i%area.Dx(), area.Min.Y+i/area.Dx())
			if cell.Style.Bg != nil {
				seen[fmt.Sprint("colour ", cell.Style.Bg)] = true
			}
			if cell.Style.Fg != nil && strings.ContainsAny(cell.Content, "▀▄▆■") {
				seen[fmt.Sprint("colour ", cell.Style.Fg)] = true
			} else if strings.ContainsAny(cell.Content, "»«*PURT█▓▒░·▁▃▅▆?") {
				seen[cell.Content] = true
			}
		}
		return seen
	}
	cells := r.m.heap.heapMap.Area
	legend := collectSymbols(image.Rect(cells.Min.X, cells.Max.Y, cells.Max.X, r.m.heap.paneAreas[paneMap].Max.Y-slotPaneHeight))
	for symbol := range collectSymbols(cells) {
		if !legend[symbol] {
			return symbol
		}
	}
	return ""
}

func TestTuneSummaryIsScrollableAtMinimumSize(t *testing.T) {
	target := newProcessTarget()
	target.Screens = []Screen{newTestTuneScreen()}
	r := newUIHarness(t, target, 80, 24, palette.NoColor)
	r.pressKeys("[ end")
	r.expectText("candidate 5 ✓")
	r.expectText("recommended ✓")
	r.expectText("pgdown")
	r.pressKeys("pgdown")
	r.expectText("The last word.")
}

// Cursor movement keys are excluded, since they have no effect at the end of a
// list.
func TestEveryKeyChangesEveryScreen(t *testing.T) {
	var keyNames []string
	for _, group := range keys.Groups {
		for _, b := range group.Bindings {
			keyName := b.Keys()[0]
			if _, isVertical := getRowDelta(parseKey(keyName), 1); !isVertical && !strings.HasPrefix(keyName, "ctrl+") && !keys.PlaybackGroup.Contains(parseKey(keyName)) {
				keyNames = append(keyNames, keyName)
			}
		}
	}
	target := newTargetWithAllScreens(t)
	target.Source.Snapshot().Records = nil
	for screen := range 4 + len(target.Screens) {
		r := newUIHarness(t, target, 80, 24, palette.NoColor)
		for _, keyName := range keyNames {
			for _, keyName := range []string{"esc", "esc", "esc", "esc", "2"} {
				r.m.handleKey(parseKey(keyName))
			}
			r.m.switchScreen(r.m.screens[screen])
			r.waitUntil("all jobs to finish", func() bool { return len(r.m.jobs) == 0 })
			r.m.message.Text = ""
			before := r.renderFrame()
			r.pressKeys(keyName)
			r.waitUntil(fmt.Sprintf("a response to %s on screen %d", keyName, screen), func() bool { return r.renderFrame() != before })
		}
	}
}
