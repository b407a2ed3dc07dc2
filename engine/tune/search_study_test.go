package tune

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"gcview/engine"
	"gcview/engine/live"
	"gcview/engine/proc"
	"gcview/engine/rubytest"
	"gcview/engine/subprocess"
	"gcview/engine/trace"
)

// A studyCase is a program or, if requestCount is not 0, an HTTP server.
type studyCase struct {
	path         string
	requestCount int
	gems         []string
}

// Those in held_out were not used to design the search or the margins.
var studyCases = []studyCase{
	{path: "programs/csv"},
	{path: "programs/ripper"},
	{path: "programs/strings"},
	{path: "programs/web"},
	{"http/rails", 400, []string{"railties", "activerecord", "sqlite3", "kramdown", "puma"}},
	{"http/prefork", 1500, nil},
	{"http/feeds", 1200, []string{"nokogiri", "puma"}},
	{path: "held_out/jobs"},
	{path: "held_out/markov"},
	{"held_out/search", 1500, nil},
	{"held_out/invoices", 1200, []string{"puma"}},
}

// A studyProgram is a studyCase that is ready to run.
type studyProgram struct {
	corpusProgram
	trial *Trial
}

// findFreePort returns a loopback port that was unused.
func findFreePort(tb testing.TB) string {
	tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	defer func() { _ = listener.Close() }() // Nothing has connected.
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

// newServerTrial returns a trial of the Ruby script at path, whose first argument is a port.
func newServerTrial(tb testing.TB, ruby rubytest.Ruby, path string, requestCount int) *Trial {
	tb.Helper()
	if err := proc.CheckPlatform(); err != nil {
		tb.Skip(err)
	}
	port := findFreePort(tb)
	return &Trial{
		Command: []string{ruby.Path, path, port}, ReadyURL: "http://127.0.0.1:" + port + "/",
		LoadCommand: fmt.Sprintf("'%s' --disable-gems testdata/http/load.rb %s %d", ruby.Path, port, requestCount),
		Output:      os.Stderr, RunCount: 5, Timeout: 2 * time.Minute, OnRunStart: func(string) {},
	}
}

func forEachStudyProgram(t *testing.T, test func(*testing.T, studyProgram)) {
	t.Helper()
	if !*studyFlag {
		t.Skip("needs -study")
	}
	for _, c := range studyCases {
		t.Run(strings.ReplaceAll(c.path, "/", "-"), func(t *testing.T) {
			ruby, path := rubytest.RequireNewest(t, "3.4"), "testdata/"+c.path+".rb"
			if c.gems != nil {
				ruby = rubytest.RequireGems(t, c.gems...)
			}
			p := studyProgram{newCorpusProgram(t, ruby, path), newServerTrial(t, ruby, path, c.requestCount)}
			if c.requestCount == 0 {
				p.trial.Command, p.trial.LoadCommand, p.trial.ReadyURL = p.newCommand(t, nil).Args, "", ""
				p.trial.Output = nil
			}
			test(t, p)
		})
	}
}

func (p studyProgram) isServer() bool { return p.trial.LoadCommand != "" }

// measureSetting runs the program once. A program reports its own metrics.
func (p studyProgram) measureSetting(t *testing.T, env Env) RunMetrics {
	t.Helper()
	if !p.isServer() {
		return p.measureFreshRun(t, env)
	}
	run, err := (&runner{Trial: p.trial}).runOnce(t.Context(), env)
	if err != nil {
		t.Fatal(err)
	}
	return run.RunMetrics
}

// measureGridSetting summarizes the first runCount cached runs of setting.
func (p studyProgram) measureGridSetting(t *testing.T, setting namedEnv, runCount int) *RunSummary {
	t.Helper()
	runs := make([]RunMetrics, runCount)
	for i := range runs {
		runs[i] = p.measureCachedMetrics(t, fmt.Sprint(setting.name, ".", i), func() RunMetrics { return p.measureSetting(t, setting.env) })
	}
	return summarizeRuns(runs)
}

// recordTrace records the whole program or, of a server, one worker during the load.
func (p studyProgram) recordTrace(t *testing.T) *Recording {
	t.Helper()
	if !p.isServer() {
		return mustNewRecording(t, p.recordRun(t, namedEnv{name: "defaults"}))
	}
	return mustNewRecording(t, parseTrace(t, p.readCachedFile(t, "worker.trace", func() []byte {
		server, err := subprocess.StartSession(exec.Command(p.trial.Command[0], p.trial.Command[1:]...))
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = server.Stop() }() // A server that remains fails the next run.
		if err := (&runner{Trial: p.trial}).waitUntilReady(t.Context(), server); err != nil {
			t.Fatal(err)
		}
		pids := server.ListProcesses()
		src, err := live.Attach(t.Context(), pids[len(pids)-1])
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = src.Close() }() // The source is read-only.
		src.SetRSSSampling(true)
		ctx, cancel := context.WithCancelCause(t.Context())
		go func() { cancel(cmp.Or(exec.Command("/bin/sh", "-c", p.trial.LoadCommand).Run(), context.Canceled)) }()
		var out bytes.Buffer
		if _, err := trace.Record(ctx, &out, src, trace.Options{Granularity: engine.GranularityPhase}); err != nil || context.Cause(ctx) != ctx.Err() { //nolint:errorlint // Neither is wrapped.
			t.Fatal(err, context.Cause(ctx))
		}
		return out.Bytes()
	})))
}

// computeCap returns the baseline's peak RSS times factor.
func (p studyProgram) computeCap(t *testing.T, factor float64) int64 {
	t.Helper()
	return int64(factor * float64(*p.measureGridSetting(t, buildSearchGrid(p.ruby.Version)[0], groundTruthRunCount).RSS))
}

// measureInterleavedRuns appends roundCount fresh runs of settings[i] to runs[i], and summarizes
// all runs of each setting.
func (p studyProgram) measureInterleavedRuns(t *testing.T, runs [][]RunMetrics, roundCount int, settings ...Env) (summaries []*RunSummary) {
	t.Helper()
	for i := range roundCount * len(settings) {
		index := (i + i/len(settings)) % len(settings)
		runs[index] = append(runs[index], p.measureSetting(t, settings[index]))
	}
	for _, metrics := range runs {
		summaries = append(summaries, summarizeRuns(metrics))
	}
	return summaries
}

// checkWithinCap returns the highest peak RSS of fresh as a percentage of maxRSS.
func checkWithinCap(t *testing.T, fresh *RunSummary, maxRSS int64) float64 {
	t.Helper()
	if fresh.Ranges.RSS[1] > maxRSS {
		t.Errorf("peak RSS = %d, expected at most %d", fresh.Ranges.RSS[1], maxRSS)
	}
	return 100 * float64(fresh.Ranges.RSS[1]) / float64(maxRSS)
}

// TestStudyPredictionMargin logs how often a real run of the grid exceeds the predicted peak
// RSS with its margin.
func TestStudyPredictionMargin(t *testing.T) {
	forEachStudyProgram(t, func(t *testing.T, p studyProgram) {
		m, err := Fit(t.Context(), p.recordTrace(t))
		if err != nil {
			t.Fatal(err)
		}
		var errors []float64
		exceededCount := 0
		for _, setting := range buildSearchGrid(p.ruby.Version) {
			if m.findUnpredictableVariable(setting.env) != "" { // It gets no verdict.
				continue
			}
			predicted, _, err := m.Predict(t.Context(), setting.env)
			if err != nil {
				t.Fatal(err)
			}
			actual, bound := *p.measureGridSetting(t, setting, 1).RSS, addPredictionMargin(predicted.Ranges.RSS[1], *m.RSS)
			if errors = append(errors, 100*computeRelativeError(*predicted.RSS, actual)); actual > bound {
				exceededCount++
				t.Logf("%s: %d MiB, predicted %d, bound %d, baseline %d", setting.name, actual>>20, *predicted.RSS>>20, bound>>20, *m.RSS>>20)
			}
		}
		median, bounds := computeMedianAndRange(errors)
		isTrusted := m.ValidationWarnings() == nil
		t.Logf("| %s | trusted: %t | error %+.0f%% (%+.0f to %+.0f) | %d of %d above the bound |", p.name, isTrusted, median, bounds[0], bounds[1], exceededCount, len(errors))
		if isTrusted && exceededCount > 0 {
			t.Error("the margin is too small")
		}
	})
}

// TestStudyTraceRecommendation runs each recommendation from a trace three times.
func TestStudyTraceRecommendation(t *testing.T) {
	forEachStudyProgram(t, func(t *testing.T, p studyProgram) {
		recording := p.recordTrace(t)
		for _, factor := range []float64{1.25, 2.5, 4} {
			result, err := Predict(t.Context(), recording, Options{MaxRSS: p.computeCap(t, factor), Progress: ignoreProgress})
			if err != nil {
				t.Fatal(err)
			}
			if result.Recommended == nil {
				t.Logf("| %s | %gx | %s |", p.name, factor, result.Conclusion)
				continue
			}
			t.Logf("| %s | %gx | %.0f%% of the cap |", p.name, factor, checkWithinCap(t, p.measureInterleavedRuns(t, make([][]RunMetrics, 1), 3, result.Recommended)[0], result.MaxRSS))
		}
	})
}

// findBestGridSetting screens the grid with one run of each setting, and runs the five
// fastest within maxRSS three times.
func (p studyProgram) findBestGridSetting(t *testing.T, maxRSS int64) namedEnv {
	t.Helper()
	settings := buildSearchGrid(p.ruby.Version)
	for _, runCount := range []int{1, groundTruthRunCount} {
		settings = slices.DeleteFunc(settings, func(s namedEnv) bool { return p.measureGridSetting(t, s, runCount).Ranges.RSS[1] > maxRSS })
		slices.SortFunc(settings, func(a, b namedEnv) int {
			return cmp.Compare(*p.measureGridSetting(t, a, runCount).GCTime, *p.measureGridSetting(t, b, runCount).GCTime)
		})
		settings = settings[:min(5, len(settings))]
	}
	return append(settings, buildSearchGrid(p.ruby.Version)[0])[0]
}

// compareSavings returns the percentages of GC time that gridBest and recommended save in five
// fresh rounds, interleaved with the baseline, and the summary of recommended. A difference
// within 6 points of maxSavingDeficit, on either side, may be noise, and gets ten more rounds.
func (p studyProgram) compareSavings(t *testing.T, gridBest, recommended Env) (gridSaving, saving float64, summary *RunSummary) {
	t.Helper()
	runs := make([][]RunMetrics, 3)
	for _, roundCount := range []int{5, 10} {
		fresh := p.measureInterleavedRuns(t, runs, roundCount, nil, gridBest, recommended)
		gridSaving, saving = -100*computeRelativeError(*fresh[1].GCTime, *fresh[0].GCTime), -100*computeRelativeError(*fresh[2].GCTime, *fresh[0].GCTime)
		t.Logf("after %d rounds: grid %.0f%%, tune %.0f%%", len(runs[0]), gridSaving, saving)
		if summary = fresh[2]; gridSaving < minGridSaving-6 || math.Abs(gridSaving-saving-maxSavingDeficit) > 6 {
			break
		}
	}
	return gridSaving, saving, summary
}

// Where the grid saves minGridSaving percent of GC time, a trial must come within
// maxSavingDeficit percentage points of it.
const (
	minGridSaving    = 30
	maxSavingDeficit = 5
)

// TestStudySearch compares a trial's recommendation with the best setting of the grid.
func TestStudySearch(t *testing.T) {
	forEachStudyProgram(t, func(t *testing.T, p studyProgram) {
		for _, factor := range []float64{2.5, 1.25} {
			t.Run(fmt.Sprint(factor), func(t *testing.T) {
				maxRSS := p.computeCap(t, factor)
				gridBest := p.findBestGridSetting(t, maxRSS)
				result, err := p.trial.Run(t.Context(), Options{MaxRSS: maxRSS, Progress: ignoreProgress})
				if err != nil {
					t.Fatal(err)
				}
				for _, c := range slices.Concat(result.Explored, result.Candidates) {
					t.Logf("%4.0f ms, %3d GCs, %3.0f%% of the cap: %s %s", 1e3**c.Measured.GCTime, c.Measured.GCCount, 100*float64(*c.Measured.RSS)/float64(maxRSS),
						strings.ReplaceAll(c.Env.canonicalKey(), envPrefix, ""), c.RejectionReason)
				}
				gridSaving, saving, fresh := p.compareSavings(t, gridBest.env, result.Recommended)
				t.Logf("| %s | %gx | grid %.0f%% (%s) | tune %.0f%% | %d runs | %.0f%% of the cap | recommended: %t, trusted: %t |", p.name, factor, gridSaving, gridBest.name,
					saving, result.RunCount, checkWithinCap(t, fresh, maxRSS), result.Recommended != nil, result.IsValidated)
				if gridSaving >= minGridSaving && saving < gridSaving-maxSavingDeficit {
					t.Errorf("the saving is %.0f%%, expected within %d points of the grid's %.0f%%", saving, maxSavingDeficit, gridSaving)
				}
			})
		}
	})
}

// buildSearchGrid returns the 30 settings that a search is compared with, defaults first:
// five heap sizes, three malloc limits and two sets of free slot ratios.
func buildSearchGrid(ruby string) (grid []namedEnv) {
	for _, slots := range []int{0, 100_000, 200_000, 400_000, 800_000} {
		for _, mallocMiB := range []int{0, 32, 96} {
			for ratioIndex, ratios := range []Env{{}, newFreeRatioEnv(0.4, 0.6)} {
				env := ratios.With(nil)
				if slots > 0 && ruby < "3.3" {
					env[envPrefix+"HEAP_INIT_SLOTS"] = strconv.Itoa(slots)
				} else if slots > 0 {
					for pool, divisor := range []int{1, 3, 6} {
						env[fmt.Sprintf("%sHEAP_%d_INIT_SLOTS", envPrefix, pool)] = strconv.Itoa(slots / divisor)
					}
				}
				if mallocMiB > 0 {
					for _, name := range []string{"MALLOC_LIMIT", "MALLOC_LIMIT_MAX", "OLDMALLOC_LIMIT"} {
						env[envPrefix+name] = fmt.Sprint(mallocMiB, "m")
					}
				}
				grid = append(grid, namedEnv{fmt.Sprintf("slots-%d-malloc-%d-ratios-%d", slots, mallocMiB, ratioIndex), env})
			}
		}
	}
	return grid
}
