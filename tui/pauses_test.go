package tui

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	tea "charm.land/bubbletea/v2"

	"gcview/engine"
	"gcview/engine/sim"
	"gcview/engine/snapshot"
	"gcview/engine/snapshot/pausetest"
	"gcview/engine/trace"
	"gcview/heapmap/palette"
)

// openPausesScreen returns a UI that shows the Pauses screen of source.
func openPausesScreen(tb testing.TB, source engine.Source, width, height int, depth palette.ColorDepth) (*uiHarness, *pausesScreen) {
	r := newUIHarness(tb, Target{Source: source, StartPaused: true}, width, height, depth)
	for {
		if screen, ok := r.m.currentScreen.(*pausesScreen); ok {
			return r, screen
		}
		r.pressKeys("]")
	}
}

func generatePauseSource(count int, method snapshot.PauseMethod) engine.Source {
	g := pausetest.NewGenerator(1, 300, method)
	g.AppendPauses(count)
	g.SetOverhead(0.021)
	return &staticSource{fixedSnapshot: g.BuildSnapshot()}
}

func TestPausesScreenMatchesGoldenFiles(t *testing.T) {
	t.Parallel()
	for _, screen := range []struct {
		name          string
		method        snapshot.PauseMethod
		width, height int
		keys          string
	}{
		{"pauses", snapshot.PauseMethodWatchpoint, 80, 24, ""},
		{"pauses", snapshot.PauseMethodWatchpoint, 200, 50, "j f"},
		{"pause-stack", snapshot.PauseMethodWatchpoint, 80, 24, "z"},
		{"pauses-polled", snapshot.PauseMethodPolling, 80, 24, ""},
	} {
		r, _ := openPausesScreen(t, generatePauseSource(3000, screen.method), screen.width, screen.height, palette.NoColor)
		r.pressKeys(screen.keys)
		text := r.renderText()
		if checkGolden(t, fmt.Sprintf("%s-%dx%d", screen.name, screen.width, screen.height), text); screen.method == snapshot.PauseMethodPolling && strings.Contains(text, "p99") {
			t.Error("the screen shows a percentile of polled pauses")
		}
	}
}

func TestPausesScreenNamesTheFlagWithoutPauses(t *testing.T) {
	t.Parallel()
	r, _ := openPausesScreen(t, newProcessTarget().Source, 80, 24, palette.NoColor)
	r.expectText("--pauses")
	r.pressKeys("enter")
	r.expectText("There is no pause")
}

func TestPausesScreenExplainsEmptyPanesBeforeFirstPause(t *testing.T) {
	t.Parallel()
	r, _ := openPausesScreen(t, generatePauseSource(0, snapshot.PauseMethodWatchpoint), 200, 50, palette.NoColor)
	if text := r.renderText(); strings.Count(text, "No pause has been measured yet.") != 2 || strings.Contains(text, "go to GC") {
		t.Errorf("expected a notice in both lower panes, and no key that needs a pause:\n%s", text)
	}
}

func TestZoomReachesSinglePauses(t *testing.T) {
	t.Parallel()
	source := generatePauseSource(50_000, snapshot.PauseMethodWatchpoint)
	r, screen := openPausesScreen(t, source, 120, 36, palette.NoColor)
	log := source.Snapshot().Pauses
	index := log.Search(log.Longest[0].Start)
	r.pressKeys(strings.Repeat("+", 12))
	for _, offset := range []int64{1, 2, 1, 0, -1} {
		if r.pressKeys(map[bool]string{true: "right", false: "left"}[log.At(index+offset).Start > screen.view.SelectedPause().Start]); *screen.view.SelectedPause() != *log.At(index + offset) {
			t.Fatalf("selected %+v, expected the pause at offset %d from the longest", screen.view.SelectedPause(), offset)
		}
		r.expectText("with 1 pause,")
	}
	r.pressKeys("esc")
	r.expectText("with 50,000 pauses")
}

func TestMouseSelectsAndZoomsPauses(t *testing.T) {
	t.Parallel()
	source := generatePauseSource(3000, snapshot.PauseMethodWatchpoint)
	r, screen := openPausesScreen(t, source, 120, 36, palette.NoColor)
	findRow := func(text string) int { return strings.Count(strings.SplitN(r.renderText(), text, 2)[0], "\n") }
	r.sendMsg(tea.MouseClickMsg{X: 50, Y: findRow("Longest") + 4, Button: tea.MouseLeft})
	if p := screen.view.SelectedPause(); *p != source.Snapshot().Pauses.Longest[2] {
		t.Errorf("a click on the third row selected %+v", p)
	}
	laneRow := findRow("  4245 ")
	for x := 20; x < 30; x++ {
		r.sendMsg(tea.MouseClickMsg{X: x, Y: laneRow, Button: tea.MouseLeft})
	}
	if p := screen.view.SelectedPause(); p.Thread != 4245 || p.Start > 3*time.Second {
		t.Errorf("a click on the start of lane 4245 selected %+v", p)
	}
	if r.sendMsg(tea.MouseWheelMsg{X: 50, Y: laneRow, Button: tea.MouseWheelUp}); strings.Contains(r.renderText(), "with 3,000 pauses") {
		t.Error("the wheel did not zoom in")
	}
}

func TestEnterOpensTheRecordOfAPauseInATrace(t *testing.T) {
	t.Parallel()
	simulator, err := sim.New(sim.Config{Workload: "leak"})
	if err != nil {
		t.Fatal(err)
	}
	var file bytes.Buffer
	if _, err := trace.Record(t.Context(), &file, simulator, trace.Options{Granularity: engine.GranularityPhase, MaxCycleCount: 12}); err != nil {
		t.Fatal(err)
	}
	replay, err := trace.OpenStream(t.Context(), &file)
	if err != nil {
		t.Fatal(err)
	}
	log := simulator.Snapshot().Pauses
	r, screen := openPausesScreen(t, replay, 120, 36, palette.NoColor)
	count := fmt.Sprint(log.Count(), " pauses  total")
	r.expectText(count)
	r.pressKeys("j enter")
	gc := log.Longest[1].GC
	r.waitUntil("the collection's last frame", func() bool { return r.m.frame.Snapshot.CompletedGCCount() == gc })
	r.expectText(fmt.Sprintf("─ GC %d ─", gc))
	r.pressKeys("]")
	if r.expectText(count); screen.view.SelectedPause().Start != log.Longest[1].Start {
		t.Errorf("the selection changed to %+v", screen.view.SelectedPause())
	}
}

func TestPausesScreenSurvivesRandomKeys(t *testing.T) {
	t.Parallel()
	words := strings.Fields("+ + + - left right up down pgup pgdown home end f W z z esc")
	for seed, count := range []int{0, 1, 700, 3000} {
		g, random := pausetest.NewGenerator(1, 300, snapshot.PauseMethodWatchpoint), rand.New(rand.NewPCG(uint64(seed), 0))
		g.Limit = 600
		g.AppendPauses(count)
		r, screen := openPausesScreen(t, &staticSource{fixedSnapshot: g.BuildSnapshot()}, 80+30*seed, 24+3*seed, palette.NoColor)
		for range 300 {
			r.pressKeys(words[random.IntN(len(words))])
			if r.m.switchScreen(screen); (screen.view.SelectedPause() == nil) != (count == 0) {
				t.Fatalf("selected %v of %d pauses", screen.view.SelectedPause(), count)
			}
		}
	}
}

// BenchmarkPausesFrame times a 200x50 frame of a million pauses in true color, at each
// zoom level. worst-ms is the median of the slowest level.
func BenchmarkPausesFrame(b *testing.B) {
	const zoomLevelCount = 16
	r, _ := openPausesScreen(b, generatePauseSource(1_000_000, snapshot.PauseMethodWatchpoint), 200, 50, palette.TrueColor)
	var elapsed [zoomLevelCount][]time.Duration
	for b.Loop() {
		for level := range elapsed {
			start := time.Now()
			r.pressKeys(map[bool]string{true: "esc", false: "+"}[level == zoomLevelCount-1])
			elapsed[level] = append(elapsed[level], time.Since(start))
		}
	}
	b.ReportMetric(b.Elapsed().Seconds()*1000/float64(b.N*zoomLevelCount), "ms/frame")
	var worst time.Duration
	for _, samples := range elapsed {
		slices.Sort(samples)
		worst = max(worst, samples[len(samples)/2])
	}
	b.ReportMetric(worst.Seconds()*1000, "worst-ms")
}
